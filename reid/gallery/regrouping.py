"""Sorting a gallery's rows into cells, which index them, and cells into blocks: the people."""

from typing import NamedTuple

import numpy as np

import cluster
from cluster.base import Ints, chunks, paired_dots, unit_rows
from cluster.tracks import Hints
from reid.gallery.store import Store
from reid.methods.default.blocks import Blocks, find_hierarchy, is_large

ALWAYS_FRESH_UP_TO = 2000
_NEVER = 2.0  # a cosine that nothing reaches


class Grouping(NamedTuple):
    """The store's `rows`, and a `Hierarchy` of them."""

    rows: Ints
    cell: Ints
    block: Ints
    link_cosine: float


def regroup(store: Store, rows: Ints, hints: Hints) -> Grouping | None:
    """Group those of `rows` that are not erased by the time that they are read, if any."""
    embeddings = np.empty((len(rows), store.embeddings(rows[:1]).shape[1]), np.float32)
    kept = np.zeros(len(rows), bool)
    count = 0
    for part in chunks(np.arange(len(rows))):
        stored = store.embeddings(rows[part])
        kept[part] = stored.any(axis=1)
        stored = stored[kept[part]]
        embeddings[count : count + len(stored)] = stored
        count += len(stored)
    if not count:
        return None
    embeddings, hints = unit_rows(embeddings[:count]), hints.take(np.flatnonzero(kept))
    cell, block, link_cosine = find_hierarchy(embeddings, hints)
    if np.isnan(link_cosine):
        link_cosine = _link_cosine(Blocks(embeddings, hints.sensor, block[cell]))
    return Grouping(rows[kept], cell, block, link_cosine)


def _link_cosine(blocks: Blocks) -> float:
    """Go halfway between how near blocks come to each other, and members to their own."""
    rivals = cluster.nearest(blocks.centroids, k=2).cosines[:, 1:]
    if not rivals.size:
        return _NEVER
    own = paired_dots(blocks.rows, np.arange(len(blocks.rows)), blocks.centroids, blocks.label)
    return float(max(np.quantile(rivals, 0.9), (np.median(rivals) + np.median(own)) / 2))


def is_due(grouped: int, changes: int, size: int) -> bool:
    """Say whether `size` rows are regrouped, `changes` after there were `grouped`.

    The cost is then a constant for each change, however large the gallery grows.
    """
    return size <= ALWAYS_FRESH_UP_TO or changes > (grouped if is_large(size) else grouped / 4)
