"""Block reasoning (QGM-BR, Eq. 6 to 13): an image is as near as the block that it belongs to."""

from typing import NamedTuple

import numba
import numpy as np
from scipy.sparse import csr_array

import cluster
from cluster.centres import centre
from cluster.errors import require
from cluster.shards import in_threads
from cluster.vectors import Floats, Ints, unit_rows
from reid.ranking.common import Distances, Images, listed, require_counts, within

_BLOCK_SHARE = 0.8  # of an image's score; the rest is its own cosine
_LEAST_SILHOUETTE = 0.22  # below this, as with one image per person, clusters are look-alikes
_THETA_SIGMAS, _RAMP_SIGMAS = 2.5, 3.0
_CAMERA_PENALTY = 0.1


def block(
    images: Images,
    *,
    form: str = "default",
    theta: float | None = None,
    m: int = 2,
    clustering: bool = True,
    expansion: str = "values",
) -> Distances:
    """Rank by blocks of the gallery. A query's answer never depends on the other queries.

    Args:
        form: "default", or "paper" for the equations as printed.
        theta: The least cosine that links two nodes. By default it is set from the gallery; in
            the paper's form, 0.5.
        m: M, the nearest nodes that a node draws on.
        clustering: If False, every image is a block.
        expansion: The paper's form only. Eq. 10 evens out a row's "values" as printed, or averages
            the "rows" of the nearest nodes, as its text suggests.
    """
    require_counts(m=m)
    require(form in ("default", "paper"), f"form must be default or paper, not {form!r}.")
    require(
        expansion in ("values", "rows"), f"expansion must be values or rows, not {expansion!r}."
    )
    require(theta is None or 0 < theta <= 1, f"theta must be above 0 and at most 1, not {theta}.")
    if form == "paper":
        return _as_printed(images, 0.5 if theta is None else theta, m, clustering, expansion)
    blocks = gallery_blocks(images, clustering)
    nodes = cluster.centroids(images.gallery, blocks.node)
    links = _links(blocks.centred_nodes, theta, m)

    def distances(rows: slice) -> Floats:
        cosines, to_nodes = images.query[rows] @ images.gallery.T, images.query[rows] @ nodes.T
        in_threads(_correct, slice(0, len(cosines)), cosines, to_nodes, blocks.node, *links)
        return cosines

    return distances


class Blocks(NamedTuple):
    """Each gallery image's node, and the nodes with their cameras' means taken off."""

    node: Ints
    centred_nodes: Floats


def gallery_blocks(images: Images, clustering: bool = True) -> Blocks:
    """Cluster the gallery at the scale that suits it, or not at all if none does."""
    gallery, group = images.gallery, images.gallery_groups()
    order = canonical_order(gallery)
    rows, labels = centre(gallery[order], group[order]), np.full(len(gallery), -1)
    if clustering:
        found = cluster.best_clustering(
            rows, min_samples=2, camera=group[order], camera_penalty=_CAMERA_PENALTY
        )
        labels = found.labels if found.silhouette >= _LEAST_SILHOUETTE else labels
    labels = _alone_as_clusters(labels)
    return Blocks(labels[np.argsort(order)], cluster.centroids(rows, labels))


def _alone_as_clusters(labels: Ints) -> Ints:
    """The labels, with each outlier as a further cluster."""
    alone = labels < 0
    return np.where(alone, labels.max(initial=-1) + alone.cumsum(), labels)


def canonical_order(rows: Floats) -> Ints:
    """An order that the rows alone decide, so that sampling them ignores how they were listed."""
    axis = np.random.default_rng(0).standard_normal(rows.shape[1])
    return np.argsort(np.einsum("ij,j->i", rows, axis), kind="stable")


def _links(nodes: Floats, theta: float | None, m: int) -> tuple[Ints, Floats]:
    """Each node's `m` nearest others, and how far each is trusted to be the same person."""
    # A few images of one or two people can cancel to nothing once their mean is taken off.
    nodes = unit_rows(np.where(nodes.any(axis=1, keepdims=True), nodes, 1))
    sample = nodes[:: -(-len(nodes) // 1000)]
    cosines = sample @ sample.T
    # Nearly all pairs are of two people, so robust statistics of all pairs describe those.
    middle = np.median(cosines)
    sigma = max(1.48 * np.median(np.abs(cosines - middle)), 1e-6)
    theta = middle + _THETA_SIGMAS * sigma if theta is None else theta
    indices, distances = cluster.nearest(nodes, k=m + 1)
    return indices, ((1 - distances / 2 - theta) / (_RAMP_SIGMAS * sigma)).clip(0, 1)


@numba.njit(cache=True, nogil=True)
def _correct(
    start: int, stop: int, cosines: Floats, to_nodes: Floats, node: Ints, links: Ints, trust: Floats
) -> None:
    """Turn rows of `cosines` into distances, in place."""
    own, linked = np.empty(len(links), np.float32), np.empty(len(links), np.float32)
    for row in range(start, stop):
        # A block's affinity is halfway between its centroid's and its best member's.
        own[:] = -1
        for image in range(len(node)):
            own[node[image]] = max(own[node[image]], cosines[row, image])
        for at in range(len(own)):
            own[at] = (own[at] + to_nodes[row, at]) / 2
        # Eq. 12's sum grows with the number of links. Moving towards the best of them does not.
        for at in range(len(own)):
            gain = np.float32(0)
            for place in range(links.shape[1]):
                gain = max(gain, trust[at, place] * (own[links[at, place]] - own[at]))
            linked[at] = own[at] + gain
        for image in range(len(node)):
            score = _BLOCK_SHARE * linked[node[image]] + (1 - _BLOCK_SHARE) * cosines[row, image]
            cosines[row, image] = 1 - score


def _as_printed(
    images: Images, theta: float, m: int, clustering: bool, expansion: str
) -> Distances:
    gallery, node = images.gallery, np.full(len(images.gallery), -1)
    modality = np.zeros(len(node)) if images.gallery_modality is None else images.gallery_modality
    for name in np.unique(modality) if clustering else ():
        labels = cluster.pseudo_labels(gallery[modality == name], eps=0.5)
        node[modality == name] = np.where(labels < 0, -1, labels + node.max() + 1)
    node = _alone_as_clusters(node)
    chosen = cluster.representatives(gallery, node)
    nodes = unit_rows(gallery[chosen])
    affinity = within(nodes, None, np.full(len(nodes), 2 - 2 * theta, np.float32), "Raise theta.")
    affinity.data = 1 - affinity.data / 2
    nearest = cluster.nearest(nodes, k=m)
    best = nearest.cosines
    if expansion == "values":
        means = np.where(best >= theta, best, 0).mean(axis=1)
        affinity.data = np.repeat(means, np.diff(affinity.indptr))
    else:
        affinity = (
            listed(nearest.indices, np.full_like(best, 1 / best.shape[1]), len(nodes)) @ affinity
        )

    def distances(rows: slice) -> Floats:
        cosines = images.query[rows] @ gallery.T
        to_nodes = cosines[:, chosen]
        correction = csr_array(np.where(to_nodes >= theta, to_nodes, 0)) @ affinity
        return 1 - cosines - correction.toarray()[:, node]

    return distances
