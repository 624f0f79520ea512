"""The affinity inference metric (Fang et al., ICCV 2023)."""

import numpy as np
from scipy.sparse import csr_array, diags_array

from cluster.labels import first
from cluster.neighbours import nearest
from cluster.shortlist import Neighbours
from cluster.vectors import Floats
from reid.ranking.common import Distances, Images, cosine_distances, listed, require_counts


def aim(images: Images, *, k1: int = 8, k2: int = 2) -> Distances:
    """Minus the cosine, less the agreement between the two images' `k1` best gallery matches."""
    require_counts(k1=k1, k2=k2)
    count = len(images.gallery)

    def affinities(found: Neighbours) -> csr_array:
        return listed(found.indices, found.cosines, count)

    among = nearest(images.gallery, k=max(k1, k2))
    closest = first(among, k2).indices
    averaging = listed(closest, np.ones(closest.shape, np.float32), count)
    gallery = _unit(averaging @ affinities(first(among, k1))).T.tocsr()
    query = _unit(affinities(nearest(images.query, images.gallery, k=k1)))
    plain = cosine_distances(images.query, images.gallery)

    def distances(rows: slice) -> Floats:
        return plain(rows) - 1 - (query[rows] @ gallery).toarray()

    return distances


def _unit(rows: csr_array) -> csr_array:
    return (diags_array(rows.power(2).sum(axis=1).clip(1e-30) ** -0.5) @ rows).tocsr()
