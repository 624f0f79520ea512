"""Turning low-precision products into exact neighbours.

By the triangle inequality, a pair's true distance lies within the two rows' coding errors of the
distance between their codes. A query keeps the k smallest upper bounds that it has seen, and
shortlists every row whose lower bound is no greater than the last of them. No true neighbour can
be missed, so the exact distances of the shortlist decide, whatever the precision of the codes.
"""

import math
from typing import NamedTuple

import numba
import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from cluster.base import Floats, Ints, in_threads, share_threads_with_numba, squared_distance
from cluster.codes import ERROR, NORM, SCALE, Codes, products

_FOR_ROW, _FOR_COLUMN = 1, 2
_EVERY_BYTE = 0x0101010101010101
_NOBODY = np.iinfo(np.int32).max
_NO_NAN = {"nnan", "nsz", "contract"}  # lets min and max become vector instructions


class Neighbours(NamedTuple):
    """Each query's nearest rows, nearest first, with ties going to the lower index.

    Attributes:
        indices: (queries, k).
        distances: (queries, k), squared Euclidean between unit rows: 2 - 2 cos.
    """

    indices: NDArray[np.int32]
    distances: Floats

    @classmethod
    def empty(cls, queries: int, k: int) -> "Neighbours":
        return cls(np.empty((queries, k), np.int32), np.empty((queries, k), np.float32))

    @property
    def cosines(self) -> Floats:
        return np.subtract(1, self.distances / 2)

    def reordered(self, order: Ints) -> "Neighbours":
        """Each list's entries at these places."""
        indices = np.take_along_axis(self.indices, order, 1)
        return Neighbours(indices, np.take_along_axis(self.distances, order, 1))

    @classmethod
    def stack(cls, parts: "list[Neighbours]") -> "Neighbours":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class _State(NamedTuple):
    queries: Floats
    gallery: Floats
    uppers: Floats  # (queries, k): the smallest upper bounds, ascending
    limit: Floats  # (queries,): the last of them, stored apart to be read as a vector
    ids: NDArray[np.int32]  # (queries, capacity): the shortlist
    lowers: Floats  # (queries, capacity): its lower bounds
    length: NDArray[np.int32]  # (queries,): how much of it is filled
    last_copy: NDArray[np.int32]  # (queries,): with k exact copies found, no later row can enter


class _Tile(NamedTuple):
    products: NDArray[np.number]  # (rows, columns)
    flags: NDArray[np.uint8]  # the same, padded to whole cache lines: who may want each pair
    slots: Ints
    row_stats: Floats
    ids: Ints
    stats: Floats
    slack: np.float32


class Shortlist:
    """The candidates of some queries, fed one tile of pairs at a time. Offer no pair twice."""

    def __init__(self, queries: Floats, gallery: Floats, k: int) -> None:
        count = len(queries)
        capacity = 4 * k + 32
        share_threads_with_numba()
        self._state = _State(
            queries,
            gallery,
            uppers=np.full((count, k), np.inf, np.float32),
            limit=np.full(count, np.inf, np.float32),
            ids=np.empty((count, capacity), np.int32),
            lowers=np.empty((count, capacity), np.float32),
            length=np.zeros(count, np.int32),
            last_copy=np.full(count, _NOBODY, np.int32),
        )

    def compare(
        self,
        slots: Ints,
        rows: Codes,
        ids: Ints,
        columns: Codes,
        offset: int | None = None,
        dots: NDArray[np.number] | None = None,
    ) -> None:
        """Offer the gallery rows `ids` to the queries `slots`.

        With an `offset`, query s is gallery row s + offset and the columns are queries too, so
        the same products also offer the rows to the columns. `dots` are the codes' `products`, if
        the caller has them.
        """
        state = self._state
        slack = np.float32(rows.slack)
        dots = products(rows.values, columns.values).numpy() if dots is None else dots
        flags = np.zeros((len(slots), math.ceil(len(ids) / 64) * 64), np.uint8)
        tile = _Tile(dots, flags, slots, rows.stats, ids, columns.stats, slack)
        reach = columns.stats[ERROR] + (0 if offset is None else state.limit[ids - offset])
        _scan(state, tile, reach, -1 if offset is None else offset)

    def decide(self) -> Neighbours:
        """The exact k nearest of all that was offered. A short row ends in -1 and infinity."""
        state = self._state
        found = Neighbours.empty(*state.uppers.shape)
        # Queries with the same candidates follow each other, and find them in the cache.
        order = np.argsort(_lowest_candidates(state))
        in_threads(_decide_slots, slice(0, len(order)), state, order, found)
        return found


@numba.njit(cache=True, nogil=True, _nrt=True)
def decide(
    query: Floats, gallery: Floats, ids: Ints, lowers: Floats, indices: Ints, distances: Floats
) -> None:
    """Fill `indices` and `distances` from one shortlist, measuring only the rows that can win."""
    indices[:] = -1
    distances[:] = np.inf
    for place in np.argsort(lowers):
        if lowers[place] > np.sqrt(distances[-1]):
            break
        row = ids[place]
        distance = squared_distance(query, gallery[row])
        at = len(indices)
        while at and (distance, row) < (distances[at - 1], indices[at - 1]):
            at -= 1
            if at + 1 < len(indices):
                indices[at + 1], distances[at + 1] = indices[at], distances[at]
        if at < len(indices):
            indices[at], distances[at] = row, distance


@numba.njit(cache=True, nogil=True, _nrt=True)
def _prune(state: _State, slot: int) -> int:
    """Drop the candidates that tighter bounds have since ruled out; return how many remain."""
    kept = 0
    for place in range(state.length[slot]):
        lower = state.lowers[slot, place]
        state.ids[slot, kept], state.lowers[slot, kept] = state.ids[slot, place], lower
        kept += lower <= state.limit[slot]
    state.length[slot] = kept
    return kept


@numba.njit(cache=True, nogil=True, _nrt=True)
def _make_room(state: _State, slot: int) -> None:
    kept = _prune(state, slot)
    if kept < state.ids.shape[1] - 16:
        return
    # The codes cannot tell these rows apart, so measure them now and keep the best k.
    k = state.uppers.shape[1]
    indices, distances = np.empty(k, np.int32), np.empty(k, np.float32)
    ids, lowers = state.ids[slot], state.lowers[slot]
    decide(state.queries[slot], state.gallery, ids[:kept], lowers[:kept], indices, distances)
    for place in range(k):
        ids[place] = indices[place]
        lowers[place] = np.sqrt(distances[place]) * (1 - 1e-6)
        state.uppers[slot, place] = np.sqrt(distances[place]) * (1 + 1e-6)
    state.length[slot], state.limit[slot] = k, state.uppers[slot, -1]
    if distances[-1] == 0:
        state.last_copy[slot] = indices[-1]


@numba.njit(cache=True, nogil=True, inline="always")
def _offer(state: _State, slot: int, row: int, square: float, slack: float, error: float) -> None:
    """Offer a row whose codes lie `square` (within `slack`) apart, squared, from the query's."""
    lower = np.sqrt(np.maximum(square - slack, np.float32(0))) - error
    if lower <= state.limit[slot] and row < state.last_copy[slot]:
        place = state.length[slot]
        state.ids[slot, place], state.lowers[slot, place] = row, lower
        state.length[slot] = place + 1
        upper = np.sqrt(np.maximum(square + slack, np.float32(0))) + error
        if upper < state.limit[slot]:
            uppers = state.uppers[slot]
            before = upper
            for at in range(len(uppers)):  # a sorted insertion with no branch to mispredict
                before, uppers[at] = uppers[at], min(uppers[at], max(before, upper))
            state.limit[slot] = state.uppers[slot, -1]
        if place + 1 == state.ids.shape[1]:
            _make_room(state, slot)


@numba.njit(cache=True, nogil=True, fastmath=_NO_NAN, _nrt=False)
def _scan_row(state: _State, tile: _Tile, row: int, reach: Floats) -> None:
    """Flag the pairs of one tile row that either side may want, and offer those for the row."""
    products, flags, slot = tile.products[row], tile.flags[row], tile.slots[row]
    own = tile.row_stats[:, row]
    ids = tile.ids
    stats = tile.stats
    slack = tile.slack
    scale = np.float32(2) * own[SCALE]
    norm = own[NORM]
    error = own[ERROR]
    scales, norms, errors = stats[SCALE], stats[NORM], stats[ERROR]
    own_reach, shrink = state.limit[slot] + error, np.float32(1) - slack
    # Most pairs interest neither side. This loop has no branch, so it runs as vector code.
    for column in range(len(ids)):
        least = (norm + norms[column]) * shrink
        least -= scale * scales[column] * np.float32(products[column])
        for_row, for_column = own_reach + errors[column], reach[column] + error
        flags[column] = _FOR_ROW * (least <= for_row * for_row) + _FOR_COLUMN * (
            least <= for_column * for_column
        )
    words = flags.view(np.uint64)
    for word in range(len(words)):
        wanted = words[word] & np.uint64(_FOR_ROW * _EVERY_BYTE)
        while wanted:
            column = 8 * word + numba.int64(trailing_zeros(wanted)) // 8
            wanted &= wanted - np.uint64(1)
            total = norm + norms[column]
            square = total - scale * scales[column] * np.float32(products[column])
            _offer(state, slot, ids[column], square, slack * total, error + errors[column])


@numba.njit(cache=True, nogil=True, fastmath=_NO_NAN, _nrt=False)
def _scan_line(state: _State, tile: _Tile, line: int, offset: int) -> None:
    """Offer the tile's rows to those of 64 columns, a cache line of flags, that flagged them."""
    products, flags, slots, row_stats, ids, stats, slack = tile
    words = flags.view(np.uint64)
    for row in range(len(slots)):
        scale = np.float32(2) * row_stats[SCALE, row]
        norm = row_stats[NORM, row]
        for word in range(8 * line, 8 * line + 8):
            wanted = words[row, word] & np.uint64(_FOR_COLUMN * _EVERY_BYTE)
            while wanted:
                column = 8 * word + numba.int64(trailing_zeros(wanted)) // 8
                wanted &= wanted - np.uint64(1)
                total = norm + stats[NORM, column]
                square = total - scale * stats[SCALE, column] * np.float32(products[row, column])
                error = row_stats[ERROR, row] + stats[ERROR, column]
                slot = ids[column] - offset
                _offer(state, slot, slots[row] + offset, square, slack * total, error)


# Each parallel body is one call: Numba's parallel pass miscompiles `_offer` if it is inlined here.
@numba.njit(cache=True, nogil=True, parallel=True)
def _scan(state: _State, tile: _Tile, reach: Floats, offset: int) -> None:
    for row in numba.prange(len(tile.slots)):
        _scan_row(state, tile, np.int64(row), reach)
    for line in numba.prange(tile.flags.shape[1] // 64 if offset >= 0 else 0):
        _scan_line(state, tile, np.int64(line), offset)


@numba.njit(cache=True, nogil=True, _nrt=True)
def _lowest_candidates(state: _State) -> Ints:
    lowest = np.full(len(state.length), _NOBODY, np.int32)
    for slot in range(len(lowest)):
        for place in range(_prune(state, slot)):
            lowest[slot] = min(lowest[slot], state.ids[slot, place])
    return lowest


@numba.njit(cache=True, nogil=True, _nrt=True)
def _decide_slots(start: int, stop: int, state: _State, order: Ints, found: Neighbours) -> None:
    for slot in order[start:stop]:
        count = state.length[slot]
        ids, lowers = state.ids[slot, :count], state.lowers[slot, :count]
        query = state.queries[slot]
        decide(query, state.gallery, ids, lowers, found.indices[slot], found.distances[slot])
