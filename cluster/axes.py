"""The few directions that hold most of some embeddings, and a search along them."""

import numpy as np

from cluster.base import Floats, Ints, directions, matmul, paired_dots, stride
from cluster.neighbours import nearest

SAMPLE = 1024
_WIDTH = 128
_CANDIDATES = 4
_EXACT_UP_TO = 5000  # rows; among fewer, projecting them costs more than it saves


def main_axes(sample: Floats, count: int) -> Floats:
    """Return up to `count` orthonormal rows that span most of a sample, by subspace iteration."""
    axes = np.random.default_rng(0).standard_normal((sample.shape[1], count), np.float32)
    for _ in range(3):
        axes = np.linalg.qr(matmul(sample.T, matmul(sample, axes))).Q
    return axes.T


def close_neighbours(
    queries: Floats, seekers: Ints, gallery: Floats | None = None
) -> tuple[Ints, Floats]:
    """Find a near gallery row for each of `queries[seekers]`, and their cosine. All are unit rows.

    It is the nearest of the few that come first along the main axes. So it is seldom not the very
    nearest, unless that is no nearer than strangers come.

    Args:
        gallery: If None, each finds another of the `queries`.
    """
    rows = queries if gallery is None else gallery
    asking, among, k = queries, rows, 1
    if len(rows) > _EXACT_UP_TO and rows.shape[1] > _WIDTH:
        axes = main_axes(rows[:: stride(len(rows), SAMPLE)], _WIDTH).T
        among, k = directions(matmul(rows, axes)), _CANDIDATES
        asking = among if gallery is None else directions(matmul(queries, axes))
    k += gallery is None
    if gallery is None and 2 * len(seekers) > len(rows):  # symmetry halves the cost of them all
        found = nearest(among, k=k).indices[seekers]
    else:
        found = nearest(asking[seekers], among, k=k).indices
    cosines = np.stack([paired_dots(queries, seekers, rows, one) for one in found.T], axis=1)
    if gallery is None:
        cosines[found == seekers[:, None]] = -np.inf
    best = np.arange(len(seekers)), cosines.argmax(axis=1)
    return found[best], cosines[best]
