"""Clustering millions of rows in time that grows in line with them, where Jaccard would be slow.

Each round links every cluster to its nearest, if that is nearer than a stranger's would be. Large
rounds look only within a fresh k-means partition, so what one round parts, the next joins.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from cluster.approximate import kmeans
from cluster.axes import close_neighbours
from cluster.base import (
    AnyRows,
    Floats,
    Ints,
    Mask,
    chunks,
    even_sample,
    lazy,
    mapped,
    normalised,
    numbered,
    slices,
)
from cluster.centres import cluster_sums, mean_cosines
from cluster.labels import outliers_apart
from cluster.recurrence import strangers

# Partitions alone leave people split. So all pairs are seen once the clusters are few enough.
_ALL_PAIRS_SHARE, _ALWAYS_ALL_PAIRS = 0.2, 50_000
_PARTITION_ROWS = 2500
_COMPARED_AT_ONCE = 32768
_CELL_ROWS = 8  # a cell of this many rows seeks no further partner, so it stays tight
_ROUNDS = 6
_MIN_GAIN = 0.1  # rounds end once one joins less than this share of the clusters
_DOUBTFUL_SHARE = 0.06
_CHANCE_ROWS = 4
_SURELY_KNOWN = 7  # deviations of strangers' cosines
_SELDOM, _HARDLY_EVER = 0.25, 0.01


class Hierarchy(NamedTuple):
    """Rows sorted into tight cells, and cells into blocks. Both are numbered from 0.

    Attributes:
        cell: Each row's.
        block: Each cell's.
        link_cosine: The cosine from which two things were taken for one person.
    """

    cell: Ints
    block: Ints
    link_cosine: float


def agglomerate(rows: AnyRows, link_cosine: float) -> Hierarchy:
    """Sort unit rows into cells and blocks, by links of at least `link_cosine`.

    Cells link by their centroids. Blocks link by the mean cosine of their rows, in proportion to
    that of typical cells: a sprawling block's centroid is near to everyone who looks alike.
    """
    few = min(max(_ALWAYS_ALL_PAIRS, round(_ALL_PAIRS_SHARE * len(rows))), lazy.HELD_UP_TO)
    cell, sums = _rounds(rows, link_cosine, _CELL_ROWS, few)
    cell, sums = _move_misfits(rows, cell, sums, link_cosine)
    lengths = sum(np.linalg.norm(sums[part], axis=1).sum() for part in slices(len(sums), lazy.PART))
    block, _ = _rounds(sums, link_cosine, len(sums), few, np.bincount(cell) * lengths / len(rows))
    return Hierarchy(cell, block, link_cosine)


def agglomerate_people(rows: AnyRows) -> Hierarchy:
    """Run `agglomerate` on thousands of rows, at a cosine that strangers seldom reach.

    Among people who are seen once, chance still makes a few small blocks. So a small block must be
    tighter than strangers hardly ever are, or else each of its rows is a cell and a block.
    """
    link_cosine, tight = _stranger_ceilings(rows, _SELDOM, _HARDLY_EVER)
    cell, cell_block, _ = agglomerate(rows, link_cosine)
    block = cell_block[cell]
    mean_cosine, sizes = mean_cosines(rows, block)
    by_chance = ((sizes <= _CHANCE_ROWS) & (mean_cosine < tight))[block]
    cell = numbered(outliers_apart(np.where(by_chance, -1, cell)))
    block = numbered(outliers_apart(np.where(by_chance, -1, block)))
    _, first_rows = np.unique(cell, return_index=True)
    return Hierarchy(cell, block[first_rows], link_cosine)


def _stranger_ceilings(rows: AnyRows, *expected: float) -> list[float]:
    """Estimate cosines that a row's nearest stranger seldom exceeds.

    The distances to a row's 256th and 2048th neighbours, nearly always strangers, fix a power law.
    It is followed to where only each `expected` share of a stranger is nearer.
    """
    sample = rows[even_sample(rows, 48)]
    best = torch.full((len(sample), 2048), -1.0)
    for part in slices(len(rows), _COMPARED_AT_ONCE):
        best = torch.hstack([best, torch.from_numpy(sample @ rows[part].T)]).topk(2048).values
    ranked = best.numpy()
    near, far = (1 - ranked[:, [255, 2047]].T).clip(1e-6)
    powers = np.log(256 / np.array(expected)) / np.log(8)
    ceilings = [float(1 - np.median(near * (near / far) ** power)) for power in powers]
    middle, spread = strangers(rows)
    if (nearest_stranger := 1 - float(np.median(near))) > middle + _SURELY_KNOWN * spread:
        return [(middle + nearest_stranger) / 2] * len(expected)  # it is a near-duplicate instead
    return ceilings


def _move_misfits(
    rows: AnyRows, cell: Ints, sums: AnyRows, link_cosine: float
) -> tuple[Ints, AnyRows]:
    """Move the rows that fit their cells worst to the nearest cell, or to one of their own.

    A row whose partition held none of its kind may have linked to a stranger, where no search
    finds it.
    """
    centroids = mapped(sums, lambda some: normalised(some.copy()))
    parts = slices(len(rows), 1024)
    fit = np.concatenate([np.einsum("ij,ij->i", rows[p], centroids[cell[p]]) for p in parts])
    doubtful = np.flatnonzero(fit < np.quantile(fit, _DOUBTFUL_SHARE))
    cell[doubtful] = -1
    for some in chunks(doubtful, _COMPARED_AT_ONCE):
        misfits, best = rows[some], np.full(len(some), link_cosine)
        for part in slices(len(centroids), _COMPARED_AT_ONCE):
            found, cosines = close_neighbours(misfits, np.arange(len(some)), centroids[part])
            better = cosines >= best
            cell[some[better]], best[better] = part.start + found[better], cosines[better]
    cell = numbered(outliers_apart(cell))
    return cell, cluster_sums(rows, cell)[0]


def _rounds(
    sums: AnyRows, link_cosine: float, full: int, few: int, usual: Floats | None = None
) -> tuple[Ints, AnyRows]:
    """Link clusters of fewer than `full` rows. Returns each row's cluster, and their sums.

    A round compares all pairs if there are no more than `few` clusters.

    Args:
        usual: The length of each sum, if it were as tight as a typical cell. Cosines are then
            taken between sums divided by these, instead of by their own lengths.
    """
    label = np.arange(len(sums))
    changed = np.ones(len(sums), bool)  # once all pairs were seen, only changed clusters seek
    for turn in range(_ROUNDS):
        count = len(sums)
        seeking = changed & (np.bincount(label) < full)
        parts = _partition(sums, few, seed=turn)
        links = np.hstack([_links(sums, part, seeking, link_cosine, usual) for part in parts])
        if not links.size:
            break
        graph = coo_array((np.ones(links.shape[1]), tuple(links)), (count, count))
        _, joined = connected_components(graph, directed=False)
        label = joined[label]
        sums, sizes = cluster_sums(sums, joined)
        usual = None if usual is None else np.bincount(joined, usual).astype(np.float32)
        changed = (sizes > 1) | (len(parts) > 1)
        if len(sums) > (1 - _MIN_GAIN) * count:
            break
    return label, sums


def _partition(rows: AnyRows, few: int, seed: int) -> list[Ints]:
    if len(rows) <= few or len(rows) < 2 * _PARTITION_ROWS:
        return [np.arange(len(rows))]
    _, part = kmeans(rows, len(rows) // _PARTITION_ROWS, rounds=2, seed=seed)
    return np.split(np.argsort(part, kind="stable"), np.bincount(part).cumsum()[:-1])


def _links(
    sums: AnyRows, part: Ints, seeking: Mask, link_cosine: float, usual: Floats | None
) -> Ints:
    """Find (2, links) in a part: the seeking sums whose nearest is near enough, and that one."""
    seekers = np.flatnonzero(seeking[part])
    if len(part) < 2 or not len(seekers):
        return np.empty((2, 0), int)
    own = sums[part]
    tightness = np.ones(len(part)) if usual is None else np.sqrt(np.vecdot(own, own)) / usual[part]
    other, cosines = close_neighbours(normalised(own), seekers)
    is_near = cosines * tightness[seekers] * tightness[other] >= link_cosine
    return part[np.stack([seekers, other])[:, is_near]]
