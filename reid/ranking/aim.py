"""The affinity inference metric (Fang et al., ICCV 2023)."""

import numpy as np
from scipy.sparse import csr_array, diags_array

from cluster.base import Floats, require_counts
from cluster.labels import first
from cluster.neighbours import nearest
from cluster.shortlist import Neighbours
from reid.ranking.cosine import cosine_distances
from reid.ranking.graphs import listed
from reid.ranking.inputs import Candidates, Scorer


def aim(gallery: Candidates, *, k1: int = 8, k2: int = 2) -> Scorer:
    """Rank by minus the cosine, less the agreement of the two images' `k1` best gallery matches."""
    require_counts(k1=k1, k2=k2)
    count = len(gallery.rows)

    def affinities(found: Neighbours) -> csr_array:
        return listed(found.indices, found.cosines, count)

    among = nearest(gallery.rows, k=max(k1, k2))
    closest = first(among, k2).indices
    averaging = listed(closest, np.ones(closest.shape, np.float32), count)
    theirs = _unit(averaging @ affinities(first(among, k1))).T.tocsr()

    def score(queries: Floats) -> Floats:
        agreement = _unit(affinities(gallery.searchable.nearest(queries, k1))) @ theirs
        return cosine_distances(queries, gallery.rows) - 1 - agreement.toarray()

    return score


def _unit(rows: csr_array) -> csr_array:
    return (diags_array(rows.power(2).sum(axis=1).clip(1e-30) ** -0.5) @ rows).tocsr()
