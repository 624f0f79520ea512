"""Sparse graphs of neighbours, which several rankers build."""

import numpy as np
from scipy.sparse import csr_array, vstack

from cluster.base import Floats, Ints, require, slices
from cluster.neighbours import nearest

MOST_EDGES = 100_000_000


def listed(indices: Ints, values: Floats, width: int) -> csr_array:
    """A sparse matrix from equally long lists of entries. An index of -1 is no entry."""
    real = indices >= 0
    starts = np.concatenate([[0], real.sum(axis=1).cumsum()]).astype(np.int32)
    return csr_array((values[real], indices[real], starts), (len(indices), width))


def within(queries: Floats, gallery: Floats | None, radii: Floats, advice: str) -> csr_array:
    """The squared distances that are no greater than each query's radius; zeros are stored.

    Lists are searched again, longer, until they reach past the radius.
    """
    pool = queries if gallery is None else gallery
    waiting = np.arange(len(queries))
    k = 32
    parts = list[csr_array]()
    order = []
    while len(waiting):
        require(
            sum(part.nnz for part in parts) + len(waiting) * min(k, len(pool)) <= MOST_EDGES,
            f"That would link more than {MOST_EDGES:,} pairs of images. {advice}",
        )
        unfinished = []
        for some in slices(len(waiting), (1 << 23) // k):
            rows = waiting[some]
            whole = len(rows) == len(queries)
            found = nearest(queries, gallery, k=k) if whole else nearest(queries[rows], pool, k=k)
            inside = found.distances <= radii[rows, None]
            done = ~inside[:, -1] | (k >= len(pool))
            indices = np.where(inside, found.indices, -1)
            parts.append(listed(indices[done], found.distances[done], len(pool)))
            order.append(rows[done])
            unfinished.append(rows[~done])
        waiting = np.concatenate(unfinished)
        k = 4 * k
    return vstack(parts, "csr")[np.argsort(np.concatenate(order))]
