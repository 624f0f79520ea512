"""QGM-BR's block reasoning as printed (Eq. 6 to 13)."""

import numpy as np
from scipy.sparse import csr_array

import cluster
from cluster.base import Floats, Ints, unit_rows
from cluster.labels import outliers_apart
from reid.ranking.graphs import listed, within
from reid.ranking.inputs import Candidates, Scorer


def as_printed(
    gallery: Candidates, theta: float, m: int, clustering: bool, expansion: str
) -> Scorer:
    """Take from each cosine distance the query's affinity to the image's node, through others."""
    node = _nodes(gallery) if clustering else np.arange(len(gallery.rows))
    chosen = cluster.representatives(gallery.rows, node)
    affinity = _expanded_affinity(unit_rows(gallery.rows[chosen]), theta, m, expansion)

    def score(queries: Floats) -> Floats:
        cosines = queries @ gallery.rows.T
        to_nodes = cosines[:, chosen]
        correction = csr_array(np.where(to_nodes >= theta, to_nodes, 0)) @ affinity
        return 1 - cosines - correction.toarray()[:, node]

    return score


def _nodes(gallery: Candidates) -> Ints:
    """Cluster each modality. An outlier is a node by itself."""
    node = np.full(len(gallery.rows), -1)
    for modality in np.unique(gallery.modality):
        own = gallery.modality == modality
        labels = cluster.pseudo_labels(gallery.rows[own], eps=0.5)
        node[own] = np.where(labels < 0, -1, labels + node.max() + 1)
    return outliers_apart(node)


def _expanded_affinity(nodes: Floats, theta: float, m: int, expansion: str) -> csr_array:
    """Keep the cosines between nodes from `theta` up, and expand them over the `m` nearest."""
    affinity = within(nodes, None, np.full(len(nodes), 2 - 2 * theta, np.float32), "Raise theta.")
    affinity.data = 1 - affinity.data / 2
    nearest = cluster.nearest(nodes, k=m)
    best = nearest.cosines
    if expansion == "rows":
        return listed(nearest.indices, np.full_like(best, 1 / best.shape[1]), len(nodes)) @ affinity
    means = np.where(best >= theta, best, 0).mean(axis=1)
    affinity.data = np.repeat(means, np.diff(affinity.indptr))
    return affinity
