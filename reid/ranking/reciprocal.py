"""Re-ranking by the Jaccard distance: k-reciprocal, and its camera-aware form."""

import numpy as np

from cluster import jaccard
from cluster.base import Floats, Ints, require, require_counts
from cluster.labels import first
from cluster.neighbours import nearest_and_farthest, search_by_camera
from cluster.shortlist import Neighbours
from cluster.sparse import Rows, transpose
from reid.ranking.cosine import cosine_distances
from reid.ranking.inputs import Images, SliceScorer


def k_reciprocal(images: Images, *, k1: int = 20, k2: int = 6, lam: float = 0.3) -> SliceScorer:
    """Zhong et al., CVPR 2017, as torchreid runs it. `lam` weighs the original distance."""
    require_counts(k1=k1, k2=k2)
    rows = images.together()
    found, farthest = _nearest_and_scale(rows, max(k1 + 1, k2))
    lists = first(found, k1 + 1)
    ranks = jaccard.reverse_ranks(lists.indices)
    weights = jaccard.weigh(rows, lists, ranks, round(k1 / 2) + 1, farthest)
    return _blend(images, weights, first(found, k2).indices, farthest, lam)


def ca_jaccard(
    images: Images,
    *,
    k1_intra: int = 5,
    k1_inter: int = 20,
    k2_intra: int = 2,
    k2_inter: int = 4,
    lam: float = 0.3,
) -> SliceScorer:
    """Chen et al., CVPR 2024: neighbours from a row's own camera and from the others, apart."""
    require_counts(k1_intra=k1_intra, k1_inter=k1_inter, k2_intra=k2_intra, k2_inter=k2_inter)
    camera = images.cameras("ca_jaccard")
    rows = images.together()
    own = np.arange(len(rows), dtype=np.int32)[:, None]
    width = k1_intra + k1_inter + 2
    parts = []
    for within, k1, k2 in ((True, k1_intra, k2_intra), (False, k1_inter, k2_inter)):
        found = search_by_camera(rows, camera, max(k1 + 1, k2), within=within)
        # Where a camera has too few images, the row itself fills the list, as no neighbour.
        indices = np.where(found.indices < 0, own, found.indices)
        ranks = jaccard.reverse_ranks(np.ascontiguousarray(indices[:, : k1 + 1]))
        mutual = (ranks <= k1) & (found.indices[:, : k1 + 1] >= 0)
        lists = first(Neighbours(indices, found.distances), k1 + 1)
        parts.append((*lists, np.where(mutual, 0, width).astype(np.int32), indices[:, :k2]))
    indices, distances, ranks, smoothing = map(np.hstack, zip(*parts, strict=True))
    _, farthest = _nearest_and_scale(rows, 1)
    weights = jaccard.weigh(rows, Neighbours(indices, distances), ranks, 0, farthest)
    return _blend(images, weights, smoothing, farthest, lam)


def _nearest_and_scale(rows: Floats, k: int) -> tuple[Neighbours, Floats]:
    """Both methods divide a row's squared distances by its greatest."""
    found, farthest = nearest_and_farthest(rows, k)
    return found, farthest.clip(1e-6)


def _blend(
    images: Images, weights: Rows, smoothing: Ints, farthest: Floats, lam: float
) -> SliceScorer:
    require(0 <= lam <= 1, f"lam must be from 0 to 1, not {lam}.")
    weights = jaccard.smooth(weights, smoothing, np.ones(len(smoothing), bool))
    index = transpose(weights)

    def distances(rows: slice) -> Floats:
        matrix = cosine_distances(images.query[rows], images.gallery.rows)
        matrix *= 2 * lam**0.5 / farthest[rows, None]
        np.square(matrix, out=matrix)
        matrix += 1 - lam
        starts, columns, values = jaccard.near_later_rows(rows, weights, index, 1.0)
        row = np.repeat(np.arange(len(matrix)), np.diff(starts))
        column = columns - len(images.query)
        edge = column >= 0
        matrix[row[edge], column[edge]] -= (1 - lam) * (1 - values[edge])
        return matrix

    return distances
