"""Sorting a gallery's rows into cells, which index them, and cells into blocks: the people."""

import numpy as np

import cluster
from cluster.agglomerate import Hierarchy, agglomerate_people
from cluster.base import Floats, Ints, numbered
from reid.methods.default.blocks import Blocks, find_blocks, is_large

ALWAYS_FRESH_UP_TO = 2000
_NEVER = 2.0  # a cosine that nothing reaches


def regroup(rows: Floats, sensor: Ints) -> Hierarchy:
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
