"""A shard's search: visit cells or blocks by falling ceiling, until none could beat the last hit.

A row competes by its *claim*: its score, cut down to every ceiling above it. Passing over a ceiling
that is below the last claim then loses no claim. So the hits depend neither on the order of the
visits, nor on how the rows are spread over shards.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cluster.base import Floats, Ints, Mask
from reid.gallery.codebook import ABSENT, Levels
from reid.gallery.simd import dot, dot_stored, kernel, prefetch, read_int64
from reid.ranking.block import BLOCK_SHARE

type Bits = NDArray[np.uint8]

_LANE = 32
_BAND = 1500  # ceilings that lie within this many levels are visited in any order
_ALONE = 1.0, 0.0, 0.0
_ROUNDING = 1e-9
_AHEAD = 4  # cells whose means are on their way from memory


class Lists(NamedTuple):
    """A shard's cells, by slot.

    Attributes:
        means: Of their members' embeddings, once multiplied by their `scales`.
        reach: How far a member's cosine with a query may lie above the mean of them all.
        addresses: (slots, 2). Where Faiss keeps each one's rows, and their embeddings.
    """

    means: NDArray[np.int8]
    scales: Floats
    counts: Ints
    reach: Floats
    addresses: Ints
    float16: bool


class Blocks(NamedTuple):
    """Each block's vector, by slot; and the slots of its `cells`, which begin at its `starts`."""

    vectors: Floats
    starts: Ints
    cells: Ints


class Reasoning(NamedTuple):
    """What `block` knows of each query before it scores the blocks.

    Attributes:
        expanded: The query that blocks are scored by.
        known: Its nearest rows by cosine, in ascending order. They are left out of the hits.
        nearest_other: No other row has a higher cosine than this.
        floor: The least score that can be a hit.
    """

    expanded: Floats
    known: Ints
    nearest_other: Floats
    floor: Floats


class Claims(NamedTuple):
    """Each is (queries, top), in no order. An empty place has row -1 and no score."""

    claims: NDArray[np.float64]
    rows: Ints
    scores: Floats
    cosines: Floats


class Walk(NamedTuple):
    """The queries' `ceilings`, each a number of `level`s; and room to work in."""

    ceilings: Levels
    level: float
    maxima: Levels
    band: Ints

    @classmethod
    def of(cls, ceilings: Levels, level: float, barred: Mask | None = None) -> "Walk":
        """The `barred` slots are never visited."""
        if barred is not None:
            np.copyto(ceilings, np.int16(ABSENT), where=barred)
        span = ceilings.shape[1]
        return cls(ceilings, level, np.empty(span // _LANE, np.int16), np.empty(span, np.int64))


@kernel
def nearest_cells(
    queries: Floats, walk: Walk, lists: Lists, names: Ints, floor: float, found: Claims
) -> None:
    """Find the cells whose means score best, from `floor` up. Their `names` stand for rows."""
    for at in range(len(queries)):
        for high in range(_start(walk, found, at, floor), ABSENT, -_BAND):
            if high * walk.level < found.claims[at, 0]:
                break
            count = _band(walk, at, high, found.claims[at, 0])
            for place in range(count):
                slot = _next_cell(walk, lists, place, count)
                mean = dot(queries[at], lists.means[slot]) * lists.scales[slot]
                claim = min(mean, walk.ceilings[at, slot] * walk.level)
                if claim >= found.claims[at, 0]:
                    _offer(found, at, claim, names[slot], mean, mean)


@kernel
def by_cosine(queries: Floats, walk: Walk, lists: Lists, allowed: Bits, found: Claims) -> None:
    """Find the best rows among those with a bit in `allowed`; among all, if that is empty."""
    none = walk.band[:0]
    for at in range(len(queries)):
        for high in range(_start(walk, found, at, -np.inf), ABSENT, -_BAND):
            if high * walk.level < found.claims[at, 0]:
                break
            count = _band(walk, at, high, found.claims[at, 0])
            for place in range(count):
                slot = _next_cell(walk, lists, place, count)
                ceiling = walk.ceilings[at, slot] * walk.level
                if ceiling >= found.claims[at, 0]:
                    _scan(found, at, queries[at], lists, slot, allowed, none, ceiling, _ALONE)


@kernel
def by_block(
    queries: Floats,
    walk: Walk,
    lists: Lists,
    allowed: Bits,
    blocks: Blocks,
    reasoning: Reasoning,
    found: Claims,
) -> None:
    """As `by_cosine`, where the ceilings are of blocks."""
    share = 1 - BLOCK_SHARE
    for at in range(len(queries)):
        known, most = reasoning.known[at], np.float64(reasoning.nearest_other[at])
        for high in range(_start(walk, found, at, reasoning.floor[at]), ABSENT, -_BAND):
            needed = (found.claims[at, 0] - share * most) / BLOCK_SHARE - _ROUNDING
            if high * walk.level < needed:
                break
            count = _band(walk, at, high, needed)
            for place in range(count):
                slot, later = walk.band[place], walk.band[min(place + 1, count - 1)]
                prefetch(blocks.vectors[later].ctypes.data, 4 * queries.shape[1])
                score = dot(reasoning.expanded[at], blocks.vectors[slot])
                claim = min(score, walk.ceilings[at, slot] * walk.level)
                blend = share, BLOCK_SHARE * claim, BLOCK_SHARE * score
                for cell in blocks.cells[blocks.starts[slot] : blocks.starts[slot + 1]]:
                    if blend[1] + share * most >= found.claims[at, 0]:
                        _scan(found, at, queries[at], lists, cell, allowed, known, most, blend)


@kernel
def _next_cell(walk: Walk, lists: Lists, place: int, count: int) -> int:
    """Return a slot of the band, and send for the mean of a later one."""
    later = walk.band[min(place + _AHEAD, count - 1)]
    prefetch(lists.means[later].ctypes.data, lists.means.shape[1])
    return walk.band[place]


@kernel
def _scan(
    found: Claims,
    at: int,
    query: Floats,
    lists: Lists,
    cell: int,
    allowed: Bits,
    known: Ints,
    ceiling: float,
    blend: tuple[float, float, float],
) -> None:
    """Offer a cell's rows, whose cosines have that `ceiling`.

    Args:
        blend: A cosine's share, and what is added to make a claim, and to make a score.
    """
    share, claim_rest, score_rest = blend
    count = lists.counts[cell]
    ceiling = min(ceiling, dot(query, lists.means[cell]) * lists.scales[cell] + lists.reach[cell])
    if claim_rest + share * ceiling < found.claims[at, 0]:
        return
    size = len(query) * (2 if lists.float16 else 4)
    for place in range(count):
        prefetch(lists.addresses[cell, 1] + (place + 1) * size, size * (place + 1 < count))
        row = read_int64(lists.addresses[cell, 0], place)
        if len(allowed) and not allowed[row >> 3] >> (row & 7) & 1:
            continue
        cosine = dot_stored(query, lists.addresses[cell, 1], place, lists.float16)
        claim = claim_rest + share * min(cosine, ceiling)
        if claim >= found.claims[at, 0] and not _is_among(row, known):
            _offer(found, at, claim, row, score_rest + share * cosine, cosine)


@kernel
def _is_among(row: int, ascending: Ints) -> bool:
    low, high = 0, len(ascending)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if ascending[middle] < row else (low, middle)
    return low < len(ascending) and ascending[low] == row


@kernel
def _start(walk: Walk, found: Claims, at: int, floor: float) -> int:
    """Clear a query's hits, note the highest ceiling of each lane, and return the highest of all.

    The lanes are interleaved, so that this compares whole vectors.
    """
    for place in range(found.rows.shape[1]):
        _put(found, at, place, floor, -1, -np.inf, -np.inf)
    maxima, highest = walk.maxima, ABSENT
    for lane in range(len(maxima)):
        maxima[lane] = ABSENT
    for turn in range(_LANE):
        part = walk.ceilings[at, turn * len(maxima) :]
        for lane in range(len(maxima)):
            maxima[lane] = max(maxima[lane], part[lane])
    for level in maxima:
        highest = max(highest, level)
    return highest


@kernel
def _band(walk: Walk, at: int, high: int, needed: float) -> int:
    """List and count the slots of the band from `high` down, as far as the `needed` score."""
    ceilings, lanes, count = walk.ceilings[at], len(walk.maxima), 0
    low = int(max(needed / walk.level - 1, high - _BAND + 1, ABSENT + 1))
    for lane in range(lanes):
        if walk.maxima[lane] >= low:
            for turn in range(_LANE):
                slot = turn * lanes + lane
                walk.band[count] = slot
                count += (low <= ceilings[slot]) & (ceilings[slot] <= high)
    return count


@kernel
def _offer(found: Claims, at: int, claim: float, row: int, score: float, cosine: float) -> None:
    """Keep the best hits as a heap, with the last one first. A tie goes to the lower row."""
    key, size = (claim, np.float32(score), -row), found.rows.shape[1]
    if key <= _key(found, at, 0):
        return
    place, child = 0, 1
    while child < size:
        child += _key(found, at, min(child + 1, size - 1)) < _key(found, at, child)
        if _key(found, at, child) >= key:
            break
        moved = found.claims[at, child], found.rows[at, child], found.scores[at, child]
        _put(found, at, place, moved[0], moved[1], moved[2], found.cosines[at, child])
        place, child = child, 2 * child + 1
    _put(found, at, place, claim, row, score, cosine)


@kernel
def _key(found: Claims, at: int, place: int) -> tuple[float, float, int]:
    return found.claims[at, place], found.scores[at, place], -found.rows[at, place]


@kernel
def _put(
    found: Claims, at: int, place: int, claim: float, row: int, score: float, cosine: float
) -> None:
    found.claims[at, place], found.rows[at, place] = claim, row
    found.scores[at, place], found.cosines[at, place] = score, cosine
