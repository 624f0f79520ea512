"""Clustering that sets k1 and eps itself, for users who do not know their images per person."""

from collections.abc import Sequence
from functools import cache
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cluster.centres import cluster_sums
from cluster.dbscan import dbscan
from cluster.jaccard import jaccard_graph
from cluster.labels import check_settings, first, nearest_rows
from cluster.shards import Shards, one_shard
from cluster.vectors import Floats, Ints, per_row, times, unit_rows

K1_LADDER = (4, 6, 8, 11, 15, 20, 27, 36, 48, 64, 85, 113)
EPS_LADDER = (0.4, 0.5, 0.6, 0.7)
# The silhouette is multiplied by a power of the number of clusters. A first search leans to fewer:
# the frames of one pass by one camera also form neat clusters. Later ones lean to more: training
# would make a merge of two people permanent, whereas matching can mend a split.
_FIRST_LEAN, _LATER_LEAN = -0.1, 0.25
# Pictures with no people in common still sort, faintly, by light or by pose. So a cluster with over
# a twentieth of the rows must have this much silhouette before it counts in favour.
_CROWD_HANDICAP = 0.2
_ALWAYS_UP_TO = 27
_SAMPLE = 2000
_MOST_NEIGHBOURS = 50_000_000  # rows times k1, which memory grows with


class Clustering(NamedTuple):
    """Labels, the settings that gave them, and their `silhouette`."""

    labels: NDArray[np.int64]
    k1: int
    eps: float
    silhouette: float


def best_clustering(
    embeddings: ArrayLike,
    *,
    k1: int | None = None,
    k2: int | None = None,
    eps: float | None = None,
    min_samples: int = 4,
    near: int | None = None,
    fit: float = 0.0,
    camera: ArrayLike | None = None,
    camera_penalty: float = 0.0,
    shards: Shards = one_shard,
) -> Clustering:
    """`pseudo_labels`, with the settings that are None chosen for the best silhouette.

    Args:
        k2: If None, a fifth of k1.
        near: An earlier choice of k1. Only it and the rungs beside it are tried.
        fit: If above 0, a search `near` ends by lowering k1 to this share of its clusters' mean
            size. Merged look-alikes have a good silhouette too, and this parts them.
        camera: Each row's camera.
        camera_penalty: Taken off the cosine of two rows from one camera when ranking neighbours.
    """
    check_settings(k1, k2, eps, min_samples)
    rows = unit_rows(embeddings)
    rungs = [k1] if k1 else _rungs(len(rows), near)
    radii = [eps] if eps else EPS_LADDER
    lean = _LATER_LEAN if near else _FIRST_LEAN
    best, best_merit = Clustering(np.full(len(rows), -1), rungs[0], radii[0], 0.0), -np.inf
    if not len(rows):
        return best
    cameras = None if camera is None else per_row(camera, len(rows), "camera")
    found = nearest_rows(rows, max(rungs[-1], k2 or 2), cameras, camera_penalty, shards)

    @cache
    def tried(rung: int) -> tuple[float, Clustering]:
        smoothing = first(found, k2 or max(2, round(rung / 5))).indices
        graph = jaccard_graph(rows, first(found, rung), smoothing, radii[-1], shards)
        results, labels = [], np.empty(0, np.int64)
        for radius in radii:
            if not np.array_equal(labels, labels := dbscan(graph.within(radius), min_samples)):
                results.append(Clustering(labels, rung, radius, silhouette(rows, labels)))
        return max(((_merit(one, lean), one) for one in results), key=itemgetter(0))

    for rung in rungs:
        (merit, candidate), before = tried(rung), best_merit
        if merit > best_merit:
            best, best_merit = candidate, merit
        if merit < 0.75 * best_merit and best_merit > 0:
            break  # people are merging, and larger neighbourhoods only merge more
        outgrown = rung >= max(_ALWAYS_UP_TO, 1.5 * _mean_size(best))
        if outgrown and not near and best_merit <= before + 0.02 * abs(before):
            break  # more neighbours could only be strangers, at a cost that grows with their cube
    if near and fit and not k1:
        room = min(best.k1, max(2 * min_samples, fit * _mean_size(best)))
        return tried(max((rung for rung in K1_LADDER if rung <= room), default=best.k1))[1]
    return best


def _mean_size(found: Clustering) -> float:
    return len(found.labels) / max(1, found.labels.max() + 1)


def _merit(found: Clustering, lean: float) -> float:
    sizes, rows = np.bincount(found.labels[found.labels >= 0]), len(found.labels)
    net = found.silhouette - _CROWD_HANDICAP * sizes[sizes > max(16, rows / 20)].sum() / rows
    # Any clustering beats none, and several clusters beat one that holds everything.
    return net * len(sizes) ** lean if len(sizes) > 1 else len(sizes) - 9


def _rungs(count: int, near: int | None) -> Sequence[int]:
    most = min(count // 2, _MOST_NEIGHBOURS // max(1, count))
    rungs = [rung for rung in K1_LADDER if rung <= most] or K1_LADDER[:1]
    if near is None or near not in rungs:
        return rungs
    place = rungs.index(near)
    return rungs[max(0, place - 1) : place + 2]


def silhouette(rows: Floats, labels: Ints) -> float:
    """The mean silhouette by cosine distance, on an even sample; an outlier counts as 0.

    It lies between -1 and 1, and is 0 with fewer than two clusters. `labels` run from 0.
    """
    sums, sizes = cluster_sums(rows, labels)
    sample = slice(None, None, -(-len(rows) // _SAMPLE) or 1)
    inside = labels[sample][labels[sample] >= 0]
    if len(sizes) < 2 or not len(inside):
        return 0.0
    totals = times(rows[sample], sums.T)[labels[sample] >= 0]
    own, others = (np.arange(len(inside)), inside), sizes[inside] - 1
    within = (totals[own] - 1) / others.clip(1)
    totals /= sizes
    totals[own] = -np.inf
    return float((margin(within, totals.max(axis=1)) * (others > 0)).sum() / len(labels[sample]))


def margin(own: Floats, rival: Floats) -> Floats:
    """The silhouette of a row with these cosines to its own group and to the nearest other."""
    return (own - rival) / (1 - np.minimum(own, rival)).clip(1e-4)
