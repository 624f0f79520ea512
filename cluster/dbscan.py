"""DBSCAN on a sparse graph, numbering clusters and placing border points as scikit-learn does."""

import numba
import numpy as np
from numpy.typing import NDArray

from cluster.base import Ints
from cluster.jaccard import Graph
from cluster.sparse import Rows

OUTLIER = -1


def dbscan(graph: Graph, min_samples: int) -> NDArray[np.int64]:
    """Label the rows of a graph that holds exactly the pairs within eps."""
    copies = np.bincount(graph.twin, minlength=len(graph.twin))
    return _label(graph.edges, copies, min_samples)[graph.twin]


@numba.njit(cache=True, nogil=True, inline="always")
def _root(parent: Ints, row: int) -> int:
    while parent[row] != row:
        parent[row] = parent[parent[row]]
        row = parent[row]
    return row


@numba.njit(cache=True, nogil=True)
def _label(edges: Rows, copies: Ints, min_samples: int) -> NDArray[np.int64]:
    count = len(copies)
    near = copies.copy()
    for row in range(count):
        for other in edges.columns[edges.starts[row] : edges.starts[row + 1]]:
            near[row] += copies[other]
            near[other] += copies[row]

    # Joined cores keep their lowest row as the root, which fixes the order of the clusters.
    parent = np.arange(count)
    for row in range(count):
        for other in edges.columns[edges.starts[row] : edges.starts[row + 1]]:
            if min(near[row], near[other]) >= min_samples:
                left, right = _root(parent, row), _root(parent, np.int64(other))
                parent[max(left, right)] = min(left, right)
    labels = np.full(count, OUTLIER)
    clusters = 0
    for row in range(count):
        if near[row] >= min_samples:
            root = _root(parent, row)
            labels[row] = clusters if root == row else labels[root]
            clusters += root == row

    # A border point joins the lowest-numbered cluster that reaches it.
    for row in range(count):
        for other in edges.columns[edges.starts[row] : edges.starts[row + 1]]:
            if (near[row] >= min_samples) != (near[other] >= min_samples):
                core = row if near[row] >= min_samples else other
                border = row + other - core
                if labels[border] == OUTLIER or labels[core] < labels[border]:
                    labels[border] = labels[core]
    return labels
