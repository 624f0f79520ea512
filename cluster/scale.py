"""Clustering that sets its own scale, for users who do not know their images per person."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cluster.base import Floats, Ints, matmul, per_row, stride, unit_rows
from cluster.centres import cluster_sums
from cluster.dbscan import dbscan
from cluster.jaccard import jaccard_graph
from cluster.labels import check_settings, first, nearest_rows
from cluster.linkage import average_linkage
from cluster.shards import ShardRunner, one_shard
from cluster.ties import Ties
from cluster.wccn import Wccn

K1_LADDER = (4, 6, 8, 11, 15, 20, 27, 36, 48, 64, 85, 113)
MEAN_DISTANCE = 0.85
_LINKED_WITHIN = 0.97  # farther pairs are many, and add next to nothing to a mean
# Any few nearest neighbours have a fair silhouette: among real people it is highest at the least
# k1, where a cluster is a fifth of a person. So each unit of log k1 below the trusted one costs.
_DOUBT, TRUSTED_K1 = 0.04, 20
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
    mean_distance: float = MEAN_DISTANCE,
    near: int | None = None,
    trusted_k1: float = TRUSTED_K1,
    distrust_higher: bool = False,
    wccn: bool = False,
    camera: ArrayLike | None = None,
    camera_penalty: float = 0.0,
    hub_penalty: float = 0.0,
    ties: Ties | None = None,
    shards: ShardRunner = one_shard,
) -> Clustering:
    """Cluster by the Jaccard distance. If k1 is None, it is chosen for the best silhouette.

    Args:
        k2: If None, a quarter of k1.
        eps: If given, DBSCAN clusters with it and `min_samples`, as in `pseudo_labels`. Otherwise
            average linkage merges clusters up to `mean_distance`, and leaves no outliers.
        near: An earlier choice of k1. Only it and the rungs beside it are tried.
        trusted_k1: A lower k1 must have a clearly better silhouette to be chosen.
        distrust_higher: So must a higher one.
        wccn: Whether to seek neighbours after within-class covariance normalisation.
        camera: Each row's camera.
        camera_penalty: Taken off the cosine of two rows from one camera when ranking neighbours.
        hub_penalty: Likewise, this share of a neighbour's mean cosine to its own nearest.
        ties: The labels obey these.

    >>> best_clustering(np.eye(3).repeat(5, axis=0)).labels.tolist()
    [0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 2, 2, 2, 2, 2]
    """
    check_settings(k1, k2, eps, min_samples)
    rows = unit_rows(embeddings)
    rungs = [k1] if k1 else _rungs(len(rows), near)
    radius = eps or mean_distance
    best = Clustering(np.empty(0, np.int64), rungs[0], radius, 0.0)
    best_merit = -np.inf
    if not len(rows):
        return best
    cameras = None if camera is None else per_row(camera, len(rows), "camera")
    whitened = Wccn.of_neighbours(rows)(rows) if wccn else rows
    most = max(rungs[-1], k2 or 2)
    found = nearest_rows(whitened, most, cameras, camera_penalty, hub_penalty, shards)
    for rung in rungs:
        smoothing = first(found, k2 or max(2, round(rung / 4))).indices
        graph = jaccard_graph(
            whitened, first(found, rung), smoothing, eps or _LINKED_WITHIN, shards
        )
        labels = dbscan(graph, min_samples) if eps else average_linkage(graph, mean_distance, ties)
        labels = ties.enforced(labels) if ties else labels
        score = silhouette(rows, labels)
        if wccn:  # weak rows alone favour a few huge clusters, and whitened ones many tiny ones
            score = (score + silhouette(whitened, labels)) / 2
        candidate = Clustering(labels, rung, radius, score)
        if (merit := _merit(candidate, trusted_k1, distrust_higher)) > best_merit:
            best, best_merit = candidate, merit
        if merit < 0.75 * best_merit and best_merit > 0:
            break  # people are merging, and larger neighbourhoods only merge more
    return best


def _merit(found: Clustering, trusted_k1: float, distrust_higher: bool) -> float:
    """Any clustering beats none, and several clusters beat one that holds everything."""
    clusters = int(found.labels.max()) + 1
    below = math.log(trusted_k1 / found.k1)
    doubt = _DOUBT * (abs(below) if distrust_higher else max(0, below))
    return {0: -3.0, 1: -2.0}.get(clusters, found.silhouette - doubt)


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
    sample = slice(None, None, stride(len(rows), _SAMPLE))
    inside = labels[sample][labels[sample] >= 0]
    if len(sizes) < 2 or not len(inside):
        return 0.0
    totals = matmul(rows[sample], sums.T)[labels[sample] >= 0]
    own = (np.arange(len(inside)), inside)
    others = sizes[inside] - 1
    within = (totals[own] - 1) / others.clip(1)
    totals /= sizes
    totals[own] = -np.inf
    return float((margin(within, totals.max(axis=1)) * (others > 0)).sum() / len(labels[sample]))


def margin(own: Floats, rival: Floats) -> Floats:
    """The silhouette of a row with these cosines to its own cluster and to the nearest other."""
    return (own - rival) / (1 - np.minimum(own, rival)).clip(1e-4)
