"""Grouping millions of rows in time that grows in line with them, where Jaccard would be slow.

Each round links every group to its nearest, if that is nearer than a stranger's would be. Large
rounds look only within the cells of a fresh partition, so what one round parts, the next joins.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from cluster.approximate import cells_of
from cluster.centres import cluster_sums, mean_cosines
from cluster.labels import outliers_apart
from cluster.neighbours import nearest
from cluster.shards import blocks
from cluster.shortlist import Neighbours
from cluster.vectors import Floats, Ints, even_sample, normalised, numbered

_ALL_PAIRS_UP_TO, _CELL_ROWS = 200_000, 2500
_NODE_ROWS = 8  # a node of this many rows seeks no further partner, so it stays tight
_ROUNDS, _LEAST_GAIN = 6, 0.1
_DOUBTFUL = 0.06
_CHANCE_ROWS = 4
_SELDOM, _HARDLY_EVER = 0.25, 0.01


def stranger_ceilings(rows: Floats, *expected: float) -> list[float]:
    """Cosines that a row's nearest stranger seldom exceeds, among thousands of unit rows.

    The distances to a row's 256th and 2048th neighbours, nearly always strangers, fix a power law.
    It is followed to where only each `expected` share of a stranger is nearer.
    """
    sample = rows[even_sample(rows, 48)]
    cosines = np.hstack([sample @ rows[p].T for p in blocks(slice(0, len(rows)), 65536)])
    near, far = (1 - torch.from_numpy(cosines).topk(2048).values[:, [255, 2047]].numpy().T).clip(
        1e-6
    )
    powers = np.log(256 / np.array(expected)) / np.log(8)
    return [float(1 - np.median(near * (near / far) ** power)) for power in powers]


def agglomerate(rows: Floats, least: float) -> tuple[Ints, Ints]:
    """Group unit rows into tight nodes, and those into blocks, linking at cosines from `least`.

    Returns:
        Each row's node, and each node's block, both numbered from 0.
    """
    node, sums = _rounds(rows, least, _NODE_ROWS)
    node, sums = _rehoused(rows, node, sums, least)
    return node, _rounds(sums, least, len(sums))[0]


def group_many(rows: Floats) -> tuple[Ints, Ints, float]:
    """`agglomerate` at a cosine that strangers seldom reach, which is returned too.

    Among people who are seen once, chance still makes a few small blocks. So a small block must be
    tighter than strangers hardly ever are, or else each of its rows is a node and a block.
    """
    least, tight = stranger_ceilings(rows, _SELDOM, _HARDLY_EVER)
    node, block = agglomerate(rows, least)
    mean_cosine, sizes = mean_cosines(rows, block := block[node])
    chance = (sizes <= _CHANCE_ROWS) & (mean_cosine < tight)
    node, block = (
        numbered(outliers_apart(np.where(chance[block], -1, own))) for own in (node, block)
    )
    block = block[np.unique(node, return_index=True)[1]]
    return node, block, least


def _rehoused(rows: Floats, node: Ints, sums: Floats, least: float) -> tuple[Ints, Floats]:
    """Move the rows that fit their nodes worst to the nearest node, or to one of their own.

    A row whose cell held none of its kind may have linked to a stranger, where no search finds it.
    """
    centroids, parts = normalised(sums.copy()), blocks(slice(0, len(rows)), 1024)
    fit = np.concatenate([np.einsum("ij,ij->i", rows[p], centroids[node[p]]) for p in parts])
    doubtful = np.flatnonzero(fit < np.quantile(fit, _DOUBTFUL))
    found = nearest(rows[doubtful], centroids, k=1)
    node[doubtful] = np.where(found.cosines[:, 0] >= least, found.indices[:, 0], -1)
    node = numbered(outliers_apart(node))
    return node, cluster_sums(rows, node)[0]


def _rounds(sums: Floats, least: float, full: int) -> tuple[Ints, Floats]:
    """Link groups of fewer than `full` rows. Once all pairs were seen, only changed ones seek."""
    label, changed = np.arange(len(sums)), np.ones(len(sums), bool)
    for turn in range(_ROUNDS):
        count, seeking = len(sums), changed & (np.bincount(label) < full)
        cells = count // _CELL_ROWS if count > _ALL_PAIRS_UP_TO else 1
        cell = cells_of(sums, cells, rounds=2, seed=turn)[1] if cells > 1 else np.zeros(count, int)
        parts = np.split(np.argsort(cell, kind="stable"), np.bincount(cell).cumsum()[:-1])
        links = np.hstack([part[_links(sums[part], seeking[part], least)] for part in parts])
        if not links.size:
            break
        graph = coo_array((np.ones(links.shape[1]), tuple(links)), (count, count))
        joined = connected_components(graph, directed=False)[1]
        label, sums = joined[label], cluster_sums(sums, joined)[0]
        changed = (np.bincount(joined) > 1) | (cells > 1)
        if len(sums) > (1 - _LEAST_GAIN) * count:
            break
    return label, sums


def _links(sums: Floats, seeking: NDArray[np.bool_], least: float) -> Ints:
    """(2, links): the seeking rows whose nearest other is near enough, and that other."""
    if len(sums) < 2 or not seeking.any():
        return np.empty((2, 0), int)
    rows, own = normalised(sums), np.flatnonzero(seeking)
    if 2 * len(own) > len(rows):  # symmetry halves the cost of searching them all
        found = Neighbours._make(column[own] for column in nearest(rows, k=2))
    else:
        found = nearest(rows[own], rows, k=2)
    # The first is the row itself, unless it has an exact copy.
    other = np.where(found.indices[:, 0] == own, *found.indices.T[::-1])
    return np.stack([own, other])[:, found.cosines[:, 1] >= least]
