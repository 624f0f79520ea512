"""A gallery's blocks, and what rankers derive from them. Each part is computed once."""

from functools import cached_property

import numpy as np
from scipy import ndimage

import cluster
from cluster.agglomerate import group_many
from cluster.centres import centre
from cluster.damping import SAMPLE, Damping
from cluster.labels import first, outliers_apart
from cluster.recurrence import Recurrence, strangers
from cluster.shortlist import Neighbours
from cluster.vectors import (
    Floats,
    Ints,
    canonical_order,
    directions,
    normalised,
    numbered,
)
from reid.config import ClusteringConfig

CLUSTERED_UP_TO = 20_000  # beyond this, trying every scale of Jaccard graph takes minutes
_MEAN_DISTANCE = 0.75  # tighter than in training: a block of two people costs rank-1
_THETA_SIGMAS, _RAMP_SIGMAS = 4.0, 3.0
_LINK_WEIGHT = 0.5
_CROWD, _HUB_PENALTY = 10, 2


class Blocks:
    """Unit `rows`, each one's `group` of camera and modality, and its block's `label`."""

    def __init__(self, rows: Floats, group: Ints, label: Ints) -> None:
        self.rows, self.group, self.label = rows, group, label
        self._neighbours = Neighbours.empty(0, 0)

    @classmethod
    def find(cls, rows: Floats, group: Ints) -> "Blocks":
        """Cluster at the scale that suits the rows, and keep each block that is no chance."""
        if len(rows) > CLUSTERED_UP_TO:
            node, block, _ = group_many(centre(rows, group))
            return cls(rows, group, block[node])
        order = canonical_order(rows)
        centred = centre(rows[order], group[order])
        labels = cluster.best_clustering(
            centred,
            mean_distance=_MEAN_DISTANCE,
            camera=group[order],
            camera_penalty=ClusteringConfig.camera_penalty,
            hub_penalty=ClusteringConfig.hub_penalty,
        ).labels
        # People seen once cluster too, with look-alikes, but those come less near.
        evidence = Recurrence(centred)
        typical = ndimage.median(evidence.by_neighbour(), labels, np.arange(labels.max() + 1))
        labels = np.where(np.maximum(typical[labels], evidence.by_cluster(labels)) == 1, labels, -1)
        return cls(rows, group, numbered(outliers_apart(labels))[np.argsort(order)])

    @cached_property
    def sizes(self) -> Ints:
        return np.bincount(self.label)

    @cached_property
    def centroids(self) -> Floats:
        return cluster.centroids(self.rows, self.label)

    @cached_property
    def damping(self) -> Damping:
        order = canonical_order(self.rows)
        order = order[self.sizes[self.label[order]] > 1]
        sample = order[:: -(-len(order) // SAMPLE) or 1]
        return Damping.of(self.rows[sample], self.centroids[self.label[sample]])

    @cached_property
    def damped_rows(self) -> Floats:
        return self.damping(self.rows)

    def neighbours(self, k: int) -> Neighbours:
        """Each damped row's nearest."""
        if self._neighbours.indices.shape[1] < k:
            self._neighbours = cluster.nearest(self.damped_rows, k=k)
        return first(self._neighbours, k)

    def nodes(self, theta: float | None, m: int) -> Floats:
        """Each block's damped centroid, drawn towards those of its `m` nearest blocks as far as
        their cosine exceeds `theta`. Eq. 12's sum grows with the links; these do not."""
        centred, middle, sigma = self._centred
        theta = middle + _THETA_SIGMAS * sigma if theta is None else theta
        indices, distances = cluster.nearest(centred, k=m + 1)
        trust = ((1 - distances / 2 - theta) / (_RAMP_SIGMAS * sigma)).clip(0, 1)
        trust *= _LINK_WEIGHT * (indices != np.arange(len(indices))[:, None])
        nodes = self._damped_centroids.copy()
        for linked, weight in zip(indices.T, trust.T, strict=True):
            nodes += weight[:, None] * self._damped_centroids[linked]
        return _hubs_shortened(normalised(nodes))

    @cached_property
    def _damped_centroids(self) -> Floats:
        return self.damping(directions(self.centroids))

    @cached_property
    def _centred(self) -> tuple[Floats, float, float]:
        """The centroids less their cameras' means; and the middle and spread of their cosines."""
        nodes = directions(cluster.centroids(centre(self.rows, self.group), self.label))
        return nodes, *strangers(nodes)


def _hubs_shortened(nodes: Floats) -> Floats:
    """A block in a crowd of look-alikes comes near to many queries that are not its own."""
    if len(nodes) <= _CROWD:
        return nodes
    crowding = cluster.nearest(nodes, k=1 + _CROWD).cosines[:, 1:].mean(axis=1, keepdims=True)
    return nodes * np.exp(_HUB_PENALTY * (crowding.mean() - crowding))
