"""Embeddings to pseudo-labels: neighbours, then the Jaccard graph, then DBSCAN."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cluster import approximate
from cluster.base import Floats, Ints, per_row, require, unit_rows
from cluster.dbscan import dbscan
from cluster.jaccard import jaccard_graph
from cluster.neighbours import search
from cluster.shards import ShardRunner, one_shard
from cluster.shortlist import Neighbours

EXACT_UP_TO = 200_000
_SPARE_NEIGHBOURS = 64  # searched for beyond those wanted, so that penalties have a choice
_CROWD = 20  # the neighbours by which a hub is known


def pseudo_labels(
    embeddings: ArrayLike,
    *,
    k1: int = 30,
    k2: int = 6,
    eps: float = 0.6,
    min_samples: int = 4,
    balance: ArrayLike | None = None,
    exact: bool | None = None,
    shards: ShardRunner = one_shard,
) -> NDArray[np.int64]:
    """Cluster with DBSCAN on the k-reciprocal Jaccard distance.

    Args:
        embeddings: (n, dim), of any length.
        k1: Neighbours searched for reciprocal ones; best near the images per person.
        k2: Neighbours whose weights are averaged.
        eps: The largest Jaccard distance between neighbours, above 0 and below 1.
        min_samples: Rows within `eps`, itself included, that make a row the core of a cluster.
        balance: Each row's modality. Neighbours are then drawn equally from each (BMIL).
        exact: Whether to search exactly. By default, yes up to `EXACT_UP_TO` rows.
        shards: Where the work runs. It never changes the result.

    Returns:
        (n,) cluster numbers from 0, with -1 for outliers.

    >>> pseudo_labels(np.eye(2).repeat(4, axis=0), k1=4, k2=1).tolist()
    [0, 0, 0, 0, 1, 1, 1, 1]
    """
    check_settings(k1, k2, eps, min_samples)
    rows = unit_rows(embeddings)
    if not len(rows):
        return np.empty(0, np.int64)
    modality = None if balance is None else per_row(balance, len(rows), "balance")
    neighbours, smoothing = neighbourhoods(rows, k1, k2, modality, exact, shards)
    return dbscan(jaccard_graph(rows, neighbours, smoothing, eps, shards), min_samples)


def outliers_apart(labels: Ints) -> Ints:
    """The labels, with each outlier as a further cluster."""
    alone = labels < 0
    return np.where(alone, labels.max(initial=-1) + alone.cumsum(), labels)


def check_settings(k1: int | None, k2: int | None, eps: float | None, min_samples: int) -> None:
    for name, value in (("k1", k1), ("k2", k2), ("min_samples", min_samples)):
        require(value is None or value >= 1, f"{name} must be at least 1, not {value}.")
    require(eps is None or 0 < eps < 1, f"eps must lie above 0 and below 1, not {eps}.")


def neighbourhoods(
    rows: Floats,
    k1: int,
    k2: int,
    balance: NDArray[np.generic] | None = None,
    exact: bool | None = None,
    shards: ShardRunner = one_shard,
) -> tuple[Neighbours, Ints]:
    """The neighbour lists and the smoothing lists that `jaccard_graph` takes."""
    if balance is None or len(names := np.unique(balance)) == 1:
        found = find(rows, None, max(k1, k2), exact, shards)
        return first(found, k1), first(found, k2).indices
    share = max(1, k1 // len(names))
    sides = []
    for name in names:
        members = np.flatnonzero(balance == name).astype(np.int32)
        found = find(rows, unit_rows(rows[members]), max(share, k2), exact, shards)
        sides.append(Neighbours(members[found.indices], found.distances))
    return _merge(sides, share), _merge(sides, k2).indices


def nearest_rows(
    rows: Floats,
    k: int,
    camera: NDArray[np.generic] | None,
    camera_penalty: float,
    hub_penalty: float,
    shards: ShardRunner,
) -> Neighbours:
    """Each row's best `k` neighbours after two penalties, with their true distances.

    One is for sharing its camera. The other is for being a *hub*, which is near to many rows, as
    in CSLS (Conneau et al., 2018). A row and its exact copies stay first.
    """
    if camera is not None and (camera == camera[0]).all():
        camera = None
    if not (hub_penalty or (camera_penalty and camera is not None)):
        return find(rows, None, k, None, shards)
    found = find(rows, None, k + _SPARE_NEIGHBOURS, None, shards)
    merit = found.cosines
    copies = found.distances == 0
    if camera is not None:
        merit -= np.float32(camera_penalty) * (camera[found.indices] == camera[:, None])
    crowding = np.sort(merit[:, 1:], axis=1)[:, -_CROWD:].sum(axis=1) / _CROWD
    merit -= np.float32(hub_penalty) * crowding[found.indices]
    merit[copies] = np.inf
    return found.reordered(np.argsort(-merit, axis=1, kind="stable")[:, :k])


def find(
    queries: Floats, gallery: Floats | None, k: int, exact: bool | None, shards: ShardRunner
) -> Neighbours:
    """Neighbours of unit rows, by whichever search suits their number."""
    size = len(queries if gallery is None else gallery)
    if not (size <= EXACT_UP_TO if exact is None else exact):
        return approximate.search(queries, gallery, k, shards)
    return Neighbours.stack(shards(search, len(queries), queries, gallery, k))


def first(found: Neighbours, k: int) -> Neighbours:
    """The nearest `k` of longer lists."""
    return Neighbours(found.indices[:, :k].copy(), found.distances[:, :k].copy())


def _merge(sides: list[Neighbours], each: int) -> Neighbours:
    """The first `each` entries of every list, as one list in order of distance."""
    indices, distances = map(np.hstack, zip(*(first(side, each) for side in sides), strict=True))
    return Neighbours(indices, distances).reordered(np.lexsort((indices, distances)))
