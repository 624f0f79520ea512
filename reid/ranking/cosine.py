"""The plain cosine distance, on which the other rankers build."""

import numpy as np

from cluster.base import Floats
from reid.ranking.inputs import Candidates, Scorer


def cosine(gallery: Candidates) -> Scorer:
    """Rank by one minus the cosine, from 0 to 2."""
    return lambda queries: cosine_distances(queries, gallery.rows)


def cosine_distances(queries: Floats, rows: Floats) -> Floats:
    cosines = queries @ rows.T
    return np.subtract(1, cosines, out=cosines)
