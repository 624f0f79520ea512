"""Sorting a gallery's rows into nodes, which index them, and nodes into blocks: the people."""

from typing import NamedTuple

import numpy as np

import cluster
from cluster.agglomerate import group_many
from cluster.vectors import Floats, Ints, directions, numbered
from reid.ranking.structure import CLUSTERED_UP_TO, Blocks

EXACT_UP_TO = CLUSTERED_UP_TO  # rows that are grouped as `reid.rank` groups them, and scanned whole
ALWAYS_FRESH_UP_TO = 2000
_NEVER = 2.0


class Grouping(NamedTuple):
    """Each row's node, each node's block, and the cosine from which later rows join a block."""

    node: Ints
    block: Ints
    least: float


def group(rows: Floats, groups: Ints) -> Grouping:
    """Group all of a gallery's unit rows, given which share a camera and a modality."""
    if len(rows) > EXACT_UP_TO:
        return Grouping(*group_many(rows))
    blocks = Blocks.find(rows, groups)
    first_rows = np.unique(blocks.label, return_index=True)[1]
    return Grouping(numbered(first_rows)[blocks.label], np.arange(len(first_rows)), _least(blocks))


def _least(blocks: Blocks) -> float:
    """Halfway between how near blocks come to each other, and how near members are to theirs."""
    rivals = cluster.nearest(directions(blocks.centroids), k=2).cosines[:, 1:]
    if not rivals.size:
        return _NEVER
    own = np.einsum("ij,ij->i", blocks.rows, blocks.centroids[blocks.label])
    return float(max(np.quantile(rivals, 0.9), (np.median(rivals) + np.median(own)) / 2))


def is_due(grouped: int, changes: int, size: int) -> bool:
    """Whether a gallery of `size` rows is grouped anew, `changes` after it was with `grouped`.

    The cost is then a constant for each change, however large the gallery grows.
    """
    return size <= ALWAYS_FRESH_UP_TO or changes > (grouped if size > EXACT_UP_TO else grouped / 4)
