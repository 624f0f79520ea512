"""Scoring queries against every cell or block at once, in low precision."""

import math

import numba
import numpy as np
import torch

from cluster.base import Floats, Ints, Mask, in_threads
from cluster.codes import ERROR, SCALE, encode, products, quickest_precision

_LANE = 32


class Codebook:
    """Vectors that can be replaced one by one. `error` bounds how far a code is from its vector."""

    def __init__(self, capacity: int, dim: int) -> None:
        self._values = torch.empty((capacity, dim), dtype=quickest_precision())
        self._scale = np.zeros(capacity, np.float32)
        self._origin = np.zeros(dim, np.float32)
        self._scratch = torch.empty(0, dtype=torch.int32)  # fresh memory would double the time
        self.size, self.error = 0, 0.0

    def set(self, places: Ints, vectors: Floats) -> None:
        codes = encode(vectors, self._origin, self._values.dtype)
        self._values[places], self._scale[places] = codes.values, codes.stats[SCALE]
        self.size = max(self.size, int(places.max(initial=-1)) + 1)
        self.error = max(self.error, float(codes.stats[ERROR].max(initial=0)) + codes.slack)

    def score(self, queries: Floats, wanted: Mask) -> "Products":
        """Dot products with the vectors; minus infinity for those that are not `wanted`.

        The result lasts until the next call.
        """
        codes = encode(queries, self._origin, self._values.dtype)
        if len(self._scratch) < (count := len(queries) * self.size):
            self._scratch = self._scratch.new_empty(count)
        out = self._scratch[:count].view(len(queries), self.size)
        dots = products(codes.values, self._values[: self.size], out).numpy()
        maxima = np.full((len(queries), math.ceil(self.size / _LANE)), -np.inf, np.float32)
        scores = dots.view(np.float32)
        scales = (codes.stats[SCALE], self._scale)
        in_threads(_scale, slice(0, len(queries)), dots, *scales, wanted, scores, maxima)
        return Products(scores, maxima, self.error + codes.stats[ERROR] * (1 + self.error))


class Products:
    """A row for each query. Its `maxima` are those of interleaved lanes, so that few are read."""

    def __init__(self, scores: Floats, maxima: Floats, error: Floats) -> None:
        self.scores, self._maxima, self.error = scores, maxima, error

    def level(self, queries: Ints, count: int) -> Floats:
        """For each, a score that at least `count` reach; minus infinity if there are fewer."""
        if count >= self.scores.shape[1]:
            return np.full(len(queries), -np.inf, np.float32)
        among = self._maxima if 2 * count < self._maxima.shape[1] else self.scores
        return np.partition(among[queries], -count, axis=1)[:, -count]

    def between(self, queries: Ints, low: Floats, high: Floats) -> tuple[Ints, Ints]:
        """The pairs that score from `low` to under `high`: places in `queries`, and columns."""
        low = np.maximum(low, np.finfo("f").min, dtype=np.float32)
        return _between(self.scores, self._maxima, queries, low, high)


@numba.njit(cache=True, nogil=True, fastmath={"nnan", "nsz"})
def _scale(
    start: int,
    stop: int,
    dots: Floats,
    own: Floats,
    scale: Floats,
    wanted: Mask,
    scores: Floats,
    maxima: Floats,
) -> None:
    """`scores` is the memory of `dots`, so each stretch passes through a buffer."""
    width = maxima.shape[1]
    nothing = np.float32(-np.inf)
    buffer = np.empty(width, np.float32)
    for row in range(start, stop):
        best, factor = maxima[row], own[row]
        for at in range(0, dots.shape[1], width):
            part, out = dots[row, at : at + width], scores[row, at : at + width]
            scales, keep = scale[at : at + width], wanted[at : at + width]
            for place in range(len(part)):
                score = np.float32(part[place]) * scales[place] * factor
                buffer[place] = score if keep[place] else nothing
            for place in range(len(part)):
                out[place], best[place] = buffer[place], max(best[place], buffer[place])


@numba.njit(cache=True, nogil=True)
def _between(
    scores: Floats, maxima: Floats, queries: Ints, low: Floats, high: Floats
) -> tuple[Ints, Ints]:
    owners = [np.int64(none) for none in range(0)]  # Numba must see the type of an empty list
    columns = owners.copy()
    width = maxima.shape[1]
    for place, query in enumerate(queries):
        for lane in range(width):
            if maxima[query, lane] >= low[place]:
                for column in range(lane, scores.shape[1], width):
                    if low[place] <= scores[query, column] < high[place]:
                        owners.append(np.int64(place))
                        columns.append(np.int64(column))
    return np.array(owners, np.int64), np.array(columns, np.int64)
