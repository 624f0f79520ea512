"""Finding the cells or blocks that score best with each query, by their int8 codes."""

import math
import threading
from collections.abc import Sequence
from typing import NamedTuple, Self

import numba
import numpy as np
import torch
from numpy.typing import NDArray

from cluster.base import Floats, Ints, Mask, in_threads, slices
from cluster.codes import products, quickest_precision

type Bytes = NDArray[np.int8]

_LANE = 32
_FEW_QUERIES = 3  # up to here, reading the codes takes longer than multiplying them
_TILE = 2048
_NO_KEY, _LAST_NAME = -(2**63), 2**31 - 1
_scratch = threading.local()  # fresh memory for the products would double the time


class Best(NamedTuple):
    """Each query's best `names`, and their `scores`, in order. Short lists end in -1 and -inf.

    Attributes:
        error: For each query, a bound on how far a score is from the exact one.
    """

    names: Ints
    scores: Floats
    error: Floats

    @classmethod
    def merged(cls, parts: Sequence[Self], count: int) -> Self:
        """Return what one codebook would, if it had the vectors of all of these."""
        if len(parts) == 1:
            return parts[0]
        names = np.hstack([part.names for part in parts])
        scores = np.hstack([part.scores for part in parts])
        order = np.lexsort((names, -scores))[:, :count]
        error = np.stack([part.error for part in parts]).max(axis=0)
        return cls(np.take_along_axis(names, order, 1), np.take_along_axis(scores, order, 1), error)

    def of(self, queries: Mask) -> "Best":
        return Best._make(column[queries] for column in self)


class Codebook:
    """Vectors that can be replaced one by one. Their *names* are numbers below `capacity`."""

    def __init__(self, capacity: int, dim: int) -> None:
        self._slot_of = np.full(capacity, -1, np.int32)
        self._names = np.zeros(capacity, np.int64)  # by slot, like the next three
        self._values = np.zeros((capacity, dim), np.int8)
        self._scale = np.zeros(capacity, np.float32)
        self._present = np.zeros(capacity, bool)
        self._size = 0
        self._error = 0.0
        self._multiplies_bytes = quickest_precision() == torch.int8

    def slots(self, names: Ints) -> Ints:
        """Return where each is kept. A new name takes the next place, so that none lies empty."""
        new = np.unique(names[self._slot_of[names] < 0])
        places = np.arange(self._size, self._size + len(new))
        self._slot_of[new], self._names[places] = places, new
        self._size += len(new)
        return self._slot_of[names]

    def set(self, names: Ints, vectors: Floats, present: Mask) -> None:
        slots = self.slots(names)
        self._values[slots], self._scale[slots], error = _quantised(vectors)
        self._present[slots] = present
        self._error = max(self._error, float(error[present].max(initial=0)))

    def best(self, queries: Floats, count: int, low: Floats, wanted: Mask | None) -> Best:
        """Find up to `count` for each query, whose dot products with it are at least its `low`.

        Args:
            wanted: By name. If None, all are.
        """
        size = self._size
        names, present = self._names[:size], self._present[:size]
        if wanted is not None:
            present = present & wanted[names]
        values, scale, error = _quantised(queries)
        shape = len(queries), min(count, size)
        found = np.empty(shape, np.int64), np.empty(shape, np.float32)
        if size:
            scores = self._dots(values), scale, self._scale, present
            in_threads(_select, slice(0, len(queries)), *scores, names, low, *found)
        return Best(*found, self._error + error * (1 + self._error))

    def _dots(self, queries: Bytes) -> np.ndarray:
        """The result lasts until this thread's next call."""
        codes = self._values[: self._size]
        count = len(queries) * len(codes)
        if len(getattr(_scratch, "dots", ())) < count:
            _scratch.dots = np.empty(count, np.int32)
        dots = _scratch.dots[:count].reshape(len(queries), len(codes))
        if len(queries) <= _FEW_QUERIES:
            _multiply(queries, codes, dots)
            return dots
        left, right = torch.from_numpy(queries), torch.from_numpy(codes)
        if self._multiplies_bytes:
            return products(left, right, torch.from_numpy(dots)).numpy()
        out, left = torch.from_numpy(dots.view(np.float32)), left.float()
        for tile in slices(len(codes), _TILE):
            torch.mm(left, right[tile].float().T, out=out[:, tile])
        return out.numpy()


def _quantised(vectors: Floats) -> tuple[Bytes, Floats, Floats]:
    """Return each row's code, the scale that restores it, and a bound on what is lost."""
    scale = np.maximum(np.abs(vectors).max(axis=1) / 127, 1e-15)
    scaled = vectors / scale[:, None]
    values = np.rint(scaled)
    scaled -= values
    return values.astype(np.int8), scale, scale * np.sqrt(np.vecdot(scaled, scaled)) + 1e-5


@numba.njit(cache=True, nogil=True)
def _multiply(queries: Bytes, codes: Bytes, dots: NDArray[np.int32]) -> None:
    """With these types, the inner loop compiles to the processor's paired multiply-adds."""
    for row in range(len(queries)):
        query = queries[row].astype(np.int16)
        for slot in range(len(codes)):
            total = np.int32(0)
            for axis in range(codes.shape[1]):
                product = np.int32(np.int32(codes[slot, axis]) * np.int32(query[axis]))
                total = np.int32(total + product)
            dots[row, slot] = total


@numba.njit(cache=True, nogil=True, fastmath={"nnan", "nsz"})
def _select(
    start: int,
    stop: int,
    dots: np.ndarray,
    own: Floats,
    scale: Floats,
    present: Mask,
    names: Ints,
    low: Floats,
    best_names: Ints,
    best_scores: Floats,
) -> None:
    """The scores are laid out in interleaved lanes. Only lanes with a high maximum are read."""
    size, count = len(names), best_names.shape[1]
    lanes = math.ceil(size / _LANE)
    nothing = np.float32(-np.inf)
    scores, maxima = np.empty(size, np.float32), np.empty(lanes, np.float32)
    tops, heap = np.empty(count, np.float32), np.empty(count, np.int64)
    bits, best_bits = scores.view(np.int32), best_scores.view(np.int32)
    for row in range(start, stop):
        maxima[:] = nothing
        factor = own[row]
        for at in range(0, size, lanes):
            part, out = dots[row, at : at + lanes], scores[at : at + lanes]
            scales, keep = scale[at : at + lanes], present[at : at + lanes]
            for lane in range(len(part)):
                score = np.float32(part[lane]) * scales[lane] * factor
                out[lane] = score if keep[lane] else nothing
                maxima[lane] = max(maxima[lane], out[lane])
        tops[:] = max(low[row], np.float32(-1e30))
        for lane in range(lanes if count < lanes else 0):
            if maxima[lane] > tops[0]:
                _replace_least(tops, count, maxima[lane])
        level = tops[0]
        # A key has the score in its upper half, and below it what gives a tie to the lower name.
        heap[:] = _NO_KEY
        for lane in range(lanes):
            if maxima[lane] >= level:
                for slot in range(lane, size, lanes):
                    if scores[slot] >= level:
                        key = (_ordered(bits[slot]) << 32) + _LAST_NAME - names[slot]
                        if key > heap[0]:
                            _replace_least(heap, count, key)
        for place in range(count - 1, -1, -1):
            key = heap[0]
            _replace_least(heap, place, heap[place])
            best_bits[row, place] = _ordered(key >> 32)
            best_names[row, place] = _LAST_NAME - (key & 0xFFFFFFFF)
            if key == _NO_KEY:
                best_names[row, place], best_scores[row, place] = -1, nothing


@numba.njit(cache=True, nogil=True, inline="always")
def _ordered(bits: int) -> int:
    """Turn a float32's bits into a number that sorts as the float does, or back."""
    return bits ^ 0x7FFFFFFF if bits < 0 else bits


@numba.njit(cache=True, nogil=True, inline="always")
def _replace_least(heap: np.ndarray, size: int, value: float) -> None:
    """`heapq.heapreplace` on `heap[:size]`. Numba's own takes several times as long."""
    at, child = 0, 1
    while child < size:
        child += heap[min(child + 1, size - 1)] < heap[child]
        if heap[child] >= value:
            break
        heap[at] = heap[child]
        at, child = child, 2 * child + 1
    heap[at] = value
