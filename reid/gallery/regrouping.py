"""Sorting a gallery's rows into cells, which index them, and cells into blocks: the people."""

from typing import NamedTuple

import numpy as np

import cluster
from cluster.agglomerate import Hierarchy, agglomerate_people
from cluster.base import Floats, Ints, chunks, numbered, unit_rows
from reid.gallery.store import Store
from reid.methods.default.blocks import Blocks, find_blocks, is_large

ALWAYS_FRESH_UP_TO = 2000
_NEVER = 2.0  # a cosine that nothing reaches


class Grouping(NamedTuple):
    """The store's `rows`, and a `Hierarchy` of them."""

    rows: Ints
    cell: Ints
    block: Ints
    link_cosine: float


def regroup(store: Store, rows: Ints, sensor: Ints) -> Grouping | None:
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
    return Grouping(rows[kept], *_hierarchy(unit_rows(embeddings[:count]), sensor[kept]))


def _hierarchy(rows: Floats, sensor: Ints) -> Hierarchy:
    """Find the blocks of all unit rows as `reid.rank` does. A small gallery's cells are those."""
    if is_large(len(rows)):
        return agglomerate_people(rows)
    blocks = Blocks(rows, sensor, find_blocks(rows, sensor))
    _, first_rows = np.unique(blocks.label, return_index=True)
    cell = numbered(first_rows)[blocks.label]
    return Hierarchy(cell, np.arange(len(first_rows)), _link_cosine(blocks))


def _link_cosine(blocks: Blocks) -> float:
    """Go halfway between how near blocks come to each other, and members to their own."""
    rivals = cluster.nearest(blocks.centroids, k=2).cosines[:, 1:]
    if not rivals.size:
        return _NEVER
    own = np.einsum("ij,ij->i", blocks.rows, blocks.centroids[blocks.label])
    return float(max(np.quantile(rivals, 0.9), (np.median(rivals) + np.median(own)) / 2))


def is_due(grouped: int, changes: int, size: int) -> bool:
    """Say whether `size` rows are regrouped, `changes` after there were `grouped`.

    The cost is then a constant for each change, however large the gallery grows.
    """
    return size <= ALWAYS_FRESH_UP_TO or changes > (grouped if is_large(size) else grouped / 4)
