"""A gallery's blocks, and what rankers derive from them. Each part is computed once."""

import logging
from functools import cached_property

import numpy as np
from scipy import ndimage

import cluster
from cluster.agglomerate import Hierarchy, agglomerate_people
from cluster.base import (
    AnyRows,
    Floats,
    Ints,
    canonical_order,
    directions,
    mapped,
    normalised,
    numbered,
    numbered_as_met,
    paired_codes,
    reordered,
    stride,
)
from cluster.centres import centre, cluster_sums
from cluster.labels import first, outliers_apart
from cluster.recurrence import Recurrence, strangers
from cluster.scale import TRUSTED_K1
from cluster.shortlist import Neighbours
from cluster.tracks import Hints, Tracks
from cluster.wccn import SAMPLE, Wccn
from reid.methods.default.settings import Clustering

logger = logging.getLogger(__name__)

CLUSTERED_UP_TO = 20_000  # rows; beyond this, trying every scale of Jaccard graph takes minutes
LINKED_UP_TO = 50_000  # blocks; finding their links takes time that grows with the square
_MEAN_DISTANCE = 0.75  # tighter than in training: a block of two people costs rank-1
_TRACKS_K1 = 6  # the trusted one among tracks, of which a person has few
_THETA_SIGMAS, _RAMP_SIGMAS = 4.0, 3.0
_LINK_WEIGHT = 0.5
_CROWD = 10
_HUB_PENALTY = 2


def is_large(rows: int) -> bool:
    return rows > CLUSTERED_UP_TO


def can_link(blocks: int) -> bool:
    """Say whether this many blocks get their links and hub penalty; if not, log that."""
    if blocks > LINKED_UP_TO:
        logger.warning("With %d blocks, theta, m and the hub penalty have no effect.", blocks)
    return blocks <= LINKED_UP_TO


def find_blocks(rows: Floats, sensor: Ints) -> Ints:
    """Return each unit row's block: clusters at the scale that suits, if they are no chance."""
    found = find_hierarchy(rows, Hints.of(sensor))
    return found.block[found.cell]


def find_hierarchy(rows: AnyRows, hints: Hints) -> Hierarchy:
    """Sort unit rows into blocks by whole tracks, as the `hints` allow, and those into cells.

    Unless there are very many tracks, `link_cosine` is NaN.
    """
    if is_large(len(rows)) and not hints.has_tracks:
        cell, block, link_cosine = agglomerate_people(rows)
        return _bound(cell, block[cell], link_cosine, hints)
    order = canonical_order(rows)
    tracks = Tracks.of(centre(reordered(rows, order), hints.sensor[order]), hints.take(order))
    track = tracks.of_row[np.argsort(order)]
    if is_large(len(tracks.means)):
        ties = tracks.ties
        del tracks
        means = mapped(cluster_sums(rows, track)[0], directions)
        cell, block, link_cosine = agglomerate_people(means)
        return _bound(cell[track], ties.enforced(block[cell])[track], link_cosine, hints)
    block = _blocks_of(tracks)[track]
    return _bound(track if is_large(len(rows)) else block, block, np.nan, hints)


def _blocks_of(tracks: Tracks) -> Ints:
    if tracks.ties.name.min() >= 0:
        return numbered(tracks.ties.name)
    means = tracks.means[:]
    rows = tracks.wccn(means) if tracks.wccn else means
    frames = len(tracks.of_row) / len(rows)
    labels = cluster.best_clustering(
        rows,
        mean_distance=_MEAN_DISTANCE,
        trusted_k1=max(_TRACKS_K1, TRUSTED_K1 / frames),
        distrust_higher=frames >= 2,
        camera=tracks.sensor,
        camera_penalty=Clustering.camera_penalty,
        hub_penalty=Clustering.hub_penalty,
        ties=tracks.ties,
    ).labels
    # People seen once cluster too, with look-alikes, but those come less near.
    evidence = Recurrence(means)
    typical = ndimage.median(evidence.by_neighbour(), labels, np.arange(labels.max() + 1))
    certain = np.maximum(typical[labels], evidence.by_cluster(labels)) == 1
    return tracks.ties.enforced(numbered(outliers_apart(np.where(certain, labels, -1))))


def _bound(cell: Ints, block: Ints, link_cosine: float, hints: Hints) -> Hierarchy:
    """Make rows' blocks obey the names, and number them and the cells by their first rows."""
    block = hints.ties.enforced(block)
    cell, first_rows = numbered_as_met(paired_codes(cell, block))
    return Hierarchy(cell, numbered_as_met(block)[0][first_rows], link_cosine)


class Blocks:
    """Unit `rows`, each one's `sensor` (a camera in one modality), and its block's `label`."""

    def __init__(self, rows: Floats, sensor: Ints, label: Ints) -> None:
        self.rows = rows
        self.sensor = sensor
        self.label = label
        self._neighbours = Neighbours.empty(0, 0)

    @cached_property
    def sizes(self) -> Ints:
        return np.bincount(self.label)

    @cached_property
    def centroids(self) -> Floats:
        return directions(cluster.centroids(self.rows, self.label))

    @cached_property
    def wccn(self) -> Wccn:
        """Fitted to a sample of the rows that are not alone in their blocks."""
        count = len(self.rows)
        order = np.arange(count) if is_large(count) else canonical_order(self.rows)
        order = order[self.sizes[self.label[order]] > 1]
        sample = order[:: stride(len(order), SAMPLE)]
        return Wccn.of(self.rows[sample], self.centroids[self.label[sample]])

    @cached_property
    def whitened_rows(self) -> Floats:
        return self.wccn(self.rows)

    def neighbours(self, k: int) -> Neighbours:
        """Find each whitened row's nearest."""
        if self._neighbours.indices.shape[1] < k:
            self._neighbours = cluster.nearest(self.whitened_rows, k=k)
        return first(self._neighbours, k)

    def vectors(self, theta: float | None, m: int) -> Floats:
        """Return each block's whitened centroid, drawn towards those of its `m` nearest blocks as
        far as their cosine exceeds `theta`. Eq. 12's sum grows with the links; these do not."""
        if not can_link(len(self.sizes)):
            return self._whitened_centroids
        middle, sigma = self._strangers
        theta = middle + _THETA_SIGMAS * sigma if theta is None else theta
        found = cluster.nearest(self._centred_centroids, k=m + 1)
        trust = ((found.cosines - theta) / (_RAMP_SIGMAS * sigma)).clip(0, 1)
        trust *= _LINK_WEIGHT * (found.indices != np.arange(len(trust))[:, None])
        vectors = self._whitened_centroids.copy()
        for linked, weight in zip(found.indices.T, trust.T, strict=True):
            vectors += weight[:, None] * self._whitened_centroids[linked]
        return _hubs_shortened(normalised(vectors))

    @cached_property
    def _whitened_centroids(self) -> Floats:
        return self.wccn(self.centroids)

    @cached_property
    def _centred_centroids(self) -> Floats:
        """Less their sensors' means. A large gallery keeps only centroids, so there less theirs."""
        if is_large(len(self.rows)):
            return centre(self.centroids, np.zeros_like(self.sizes))
        return directions(cluster.centroids(centre(self.rows, self.sensor), self.label))

    @cached_property
    def _strangers(self) -> tuple[float, float]:
        return strangers(self._centred_centroids)


def _hubs_shortened(vectors: Floats) -> Floats:
    """A block in a crowd of look-alikes comes near to many queries that are not its own."""
    if len(vectors) <= _CROWD:
        return vectors
    crowding = cluster.nearest(vectors, k=1 + _CROWD).cosines[:, 1:].mean(axis=1, keepdims=True)
    return vectors * np.exp(_HUB_PENALTY * (crowding.mean() - crowding))
