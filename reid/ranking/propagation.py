"""Rankers that spread features over a graph of the queries and the gallery: GCR and Cheb-GR."""

import numpy as np
from scipy.sparse import csr_array, diags_array

from cluster.base import Floats, Ints, normalised, require, require_counts, slices
from cluster.neighbours import nearest, search_by_camera
from reid.ranking.cosine import cosine_distances
from reid.ranking.graphs import listed, within
from reid.ranking.inputs import Images, SliceScorer

_ROWS_AT_ONCE = 8192


def gcr(
    images: Images,
    *,
    k1: int = 15,
    k2: int = 3,
    beta: float = 0.2,
    share: float = 0.3,
    rounds: int = 3,
) -> SliceScorer:
    """Graph convolution re-ranking (Zhang et al., TMM 2023), with its Market-1501 settings.

    Args:
        share: The weight of the graph over each row and its `k2 - 1` nearest in other cameras.
    """
    require_counts(k1=k1, k2=k2, rounds=rounds)
    require(beta > 0 and 0 <= share <= 1, "gcr needs beta above 0, and share from 0 to 1.")
    camera = images.cameras("gcr")
    queries = len(images.query)
    rows = _whiten(np.concatenate([images.query, images.gallery.rows]), camera, queries)
    own = np.arange(len(rows), dtype=np.int32)[:, None]
    for _ in range(rounds):
        indices, distances = search_by_camera(rows, camera, k2, within=False)
        across = np.hstack([own, indices[:, :-1]]), np.pad(distances[:, :-1], ((0, 0), (1, 0)))
        near, far = (
            _balanced(listed(ids, np.exp(-apart / (2 * beta)), len(rows)))
            for ids, apart in (nearest(rows, k=k1), across)
        )
        rows = normalised(((1 - share) * near + share * far) @ rows)
    return lambda part: cosine_distances(rows[part], rows[queries:])


def _whiten(rows: Floats, camera: Ints, queries: int) -> Floats:
    """In place, take off each camera's mean and shrink its main directions in the gallery."""
    for name in np.unique(camera[queries:]):
        members = np.flatnonzero(camera == name)
        known = rows[members[members >= queries]]
        mean = known.mean(axis=0)
        ridge = 10 * len(known)
        # A trace of the mean is left, if it is all that the camera's images have.
        mean *= 1 if (known != known[0]).any() else 0.999
        if len(known) < known.shape[1]:  # Woodbury: invert the smaller of the two Gram matrices
            inner = np.linalg.solve(known @ known.T + ridge * np.eye(len(known), dtype="f"), known)
            whitening = np.eye(known.shape[1], dtype="f") - known.T @ inner
        else:
            whitening = np.linalg.inv(known.T @ known / ridge + np.eye(known.shape[1], dtype="f"))
        for part in slices(len(members), _ROWS_AT_ONCE):
            rows[members[part]] = normalised((rows[members[part]] - mean) @ whitening)
    return rows


def cheb_gr(images: Images, *, lam: float = 3.5, beta: float = 0.3, rounds: int = 2) -> SliceScorer:
    """Cheb-GR (Yang et al., CVPR 2025): neighbours are `lam` deviations nearer than the mean."""
    require_counts(rounds=rounds)
    require(beta > 0 and lam > 0, "cheb_gr needs lam and beta above 0.")
    rows = images.together()
    queries = len(images.query)
    for _ in range(rounds):
        graph = within(rows, None, _chebyshev_radii(rows, lam), "Raise lam.")
        graph.data = np.exp(-graph.data / beta)
        rows = normalised(_balanced(graph) @ rows)
    return lambda part: cosine_distances(rows[part], rows[queries:])


def _chebyshev_radii(rows: Floats, lam: float) -> Floats:
    """Each row's mean distance less `lam` deviations, from moments instead of all the pairs."""
    mean = rows.mean(axis=0)
    parts = slices(len(rows), _ROWS_AT_ONCE)
    scatter = sum((centred := rows[part] - mean).T @ centred for part in parts) / (len(rows) - 1)
    variance = np.concatenate([np.einsum("ij,ij->i", rows[p] @ scatter, rows[p]) for p in parts])
    return (2 - 2 * rows @ mean - 2 * lam * np.sqrt(variance.clip(0))).clip(0)


def _balanced(graph: csr_array) -> csr_array:
    """Divide by the square roots of the row sums and of the column sums."""
    left, right = (diags_array(graph.sum(axis=axis).clip(1e-30) ** -0.5) for axis in (1, 0))
    return (left @ graph @ right).tocsr()
