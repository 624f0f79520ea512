"""The exact nearest-neighbour search that clustering, matching and ranking all call."""

from functools import cached_property
from itertools import combinations

import numpy as np
import torch
from numpy.typing import ArrayLike

from cluster import accelerator
from cluster.base import (
    Floats,
    Ints,
    as_tensor,
    default_device,
    require,
    slices,
    unit_pair,
    unit_rows,
)
from cluster.codes import Codes, encode, products, quickest_precision
from cluster.shortlist import Neighbours, Shortlist

TILE = 1024  # its products stay in cache until they have been scanned


def nearest(queries: ArrayLike, gallery: ArrayLike | None = None, *, k: int) -> Neighbours:
    """Find each query's `k` nearest gallery rows by cosine, exactly.

    Args:
        queries: (q, dim).
        gallery: (g, dim). If None, the queries are searched among themselves, at half the cost;
            each is then its own neighbour.
        k: Reduced to the size of the gallery where that is smaller.

    The result is that of sorting all the cosines, only quicker:

    >>> rows = np.random.default_rng(0).standard_normal((50, 8))
    >>> rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    >>> np.array_equal(nearest(rows, k=3).indices, np.argsort(-rows @ rows.T)[:, :3])
    True
    """
    require(k >= 1, f"k must be at least 1, not {k}.")
    if gallery is None:
        rows = unit_rows(queries)
        return search(slice(0, len(rows)), rows, None, k)
    left, right = unit_pair(queries, gallery, ("query", "gallery"))
    return search(slice(0, len(left)), left, right, k)


class Searchable:
    """A gallery of unit rows that is coded once, for many calls of `nearest`."""

    def __init__(self, rows: Floats) -> None:
        self._rows = rows

    @cached_property
    def _codes(self) -> Codes | None:
        if default_device().type == "cuda":
            return None
        return encode(self._rows, rough_centre(self._rows), quickest_precision())

    def nearest(self, queries: Floats, k: int) -> Neighbours:
        return search(slice(0, len(queries)), queries, self._rows, k, pool_codes=self._codes)


def search(
    rows: slice,
    queries: Floats,
    gallery: Floats | None,
    k: int,
    precision: torch.dtype | None = None,
    pool_codes: Codes | None = None,
) -> Neighbours:
    """One shard of `nearest`: the neighbours of `queries[rows]`. All rows must be unit length."""
    own = queries[rows]
    pool = queries if gallery is None else gallery
    k = min(k, len(pool))
    if not (k and len(own)):
        return Neighbours.empty(len(own), k)
    device = default_device()
    if device.type == "cuda":
        there = as_tensor(pool).to(device)
        asking = there[rows] if gallery is None else as_tensor(own).to(device)
        return accelerator.search(asking, there, k)
    centre = rough_centre(pool)
    precision = precision or quickest_precision()
    pool_codes = pool_codes or encode(pool, centre, precision)
    own_codes = pool_codes[rows] if gallery is None else encode(own, centre, precision)

    def tiled(codes: Codes, *spans: slice) -> list[tuple[np.ndarray, Codes]]:
        tiles = [tile for span in spans for tile in slices(span, TILE)]
        return [(np.arange(tile.start, tile.stop), codes[tile]) for tile in tiles]

    shortlist = Shortlist(own, pool, k)
    tiles = tiled(own_codes, slice(0, len(own)))
    if gallery is None:
        # Diagonal tiles go first, so that every row has a bound before it is offered columns.
        for slots, codes in tiles:
            shortlist.compare(slots, codes, slots + rows.start, codes)
        for (slots, codes), (later, later_codes) in combinations(tiles, 2):
            shortlist.compare(slots, codes, later + rows.start, later_codes, rows.start)
        others = tiled(pool_codes, slice(0, rows.start), slice(rows.stop, len(pool)))
    else:
        others = tiled(pool_codes, slice(0, len(pool)))
    for tile in tiles:
        for other in others:
            shortlist.compare(*tile, *other)
    return shortlist.decide()


def nearest_and_farthest(rows: Floats, k: int) -> tuple[Neighbours, Floats]:
    """Find each unit row's `k` nearest, and its greatest squared distance to any row.

    The farthest row is the nearest to the opposite one, so one set of products serves for both.
    """
    if default_device().type == "cuda":
        return nearest(rows, k=k), 4 - nearest(-rows, rows, k=1).distances[:, 0]
    codes = encode(rows, np.zeros_like(rows[0]), quickest_precision())
    tiles = [(np.arange(tile.start, tile.stop), codes[tile]) for tile in slices(len(rows), TILE)]
    near, far = Shortlist(rows, rows, min(k, len(rows))), Shortlist(-rows, rows, 1)
    for pairs, offset in ((zip(tiles, tiles, strict=True), None), (combinations(tiles, 2), 0)):
        for (slots, own), (ids, other) in pairs:
            dots = products(own.values, other.values).numpy()
            near.compare(slots, own, ids, other, offset, dots)
            far.compare(slots, own.negated(), ids, other, offset, dots)
    return near.decide(), 4 - far.decide().distances[:, 0]


def search_by_camera(rows: Floats, camera: Ints, k: int, *, within: bool) -> Neighbours:
    """Each unit row's nearest `within` its camera, or outside it. Short lists end in index -1."""
    codes = encode(rows, rough_centre(rows), quickest_precision())
    tiles = []
    for name in np.unique(camera):
        members = np.flatnonzero(camera == name)
        tiles += [(name, members[t], codes[members[t]]) for t in slices(len(members), TILE)]
    shortlist = Shortlist(rows, rows, k)
    for _, ids, own in tiles if within else ():
        shortlist.compare(ids, own, ids, own)
    for (name, ids, own), (other_name, other_ids, other) in combinations(tiles, 2):
        if (name == other_name) == within:
            shortlist.compare(ids, own, other_ids, other, offset=0)
    return shortlist.decide()


def rough_centre(rows: Floats) -> Floats:
    """The mean of an even sample. Any point would be correct; a central one is quick."""
    return rows[:: max(1, len(rows) // 1024)].mean(axis=0)
