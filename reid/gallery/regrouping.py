"""Sorting a gallery's rows into cells, which index them, and cells into blocks: the people."""

from typing import NamedTuple

import numpy as np

import cluster
from cluster.base import (
    AnyRows,
    Floats,
    Ints,
    LazyRows,
    Mask,
    chunks,
    directions,
    lazy,
    paired_dots,
    unit_rows,
)
from cluster.centres import cluster_sums
from cluster.tracks import Hints
from reid.gallery.store import Store
from reid.methods.default.blocks import find_hierarchy, is_large

ALWAYS_FRESH_UP_TO = 2000
_NEVER = 2.0  # a cosine that nothing reaches


class Grouping(NamedTuple):
    """The store's `rows`, and a `Hierarchy` of them."""

    rows: Ints
    cell: Ints
    block: Ints
    link_cosine: float


def regroup(store: Store, rows: Ints, hints: Hints, frugal: bool) -> Grouping | None:
    """Group `rows`; or return None if they were all erased meanwhile.

    Args:
        frugal: Hold only a part of a large gallery at a time. It finds the same blocks, but reads
            the store a dozen times.
    """
    embeddings: AnyRows
    dim = store.embeddings(rows[:1]).shape[1]
    if frugal and len(rows) > lazy.HELD_UP_TO:
        embeddings = LazyRows(len(rows), dim, lambda some: directions(store.embeddings(rows[some])))
        kept = np.ones(len(rows), bool)  # a row that is erased meanwhile is dropped at the swap
    else:
        embeddings, kept = _unerased(store, rows, dim)
    if not len(embeddings):
        return None
    cell, block, link_cosine = find_hierarchy(embeddings, hints.take(np.flatnonzero(kept)))
    if np.isnan(link_cosine):
        link_cosine = _link_cosine(embeddings, block[cell])
    return Grouping(rows[kept], cell, block, link_cosine)


def _unerased(store: Store, rows: Ints, dim: int) -> tuple[Floats, Mask]:
    """Read the embeddings of those rows that still have one, and say which they are."""
    embeddings = np.empty((len(rows), dim), np.float32)
    kept = np.zeros(len(rows), bool)
    count = 0
    for part in chunks(np.arange(len(rows))):
        stored = store.embeddings(rows[part])
        kept[part] = stored.any(axis=1)
        stored = stored[kept[part]]
        embeddings[count : count + len(stored)] = stored
        count += len(stored)
    return unit_rows(embeddings[:count]), kept


def _link_cosine(rows: AnyRows, block: Ints) -> float:
    """Go halfway between how near blocks come to each other, and members to their own."""
    centroids = directions(cluster_sums(rows, block)[0][:])
    rivals = cluster.nearest(centroids, k=2).cosines[:, 1:]
    if not rivals.size:
        return _NEVER
    own = paired_dots(rows, np.arange(len(rows)), centroids, block)
    return float(max(np.quantile(rivals, 0.9), (np.median(rivals) + np.median(own)) / 2))


def is_due(grouped: int, changes: int, size: int) -> bool:
    """Say whether `size` rows are regrouped, `changes` after there were `grouped`.

    The cost is then a constant for each change, however large the gallery grows.
    """
    return size <= ALWAYS_FRESH_UP_TO or changes > (grouped if is_large(size) else grouped / 4)
