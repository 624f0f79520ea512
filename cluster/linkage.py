"""Average linkage on a sparse Jaccard graph, by nearest-neighbour chains (Murtagh, 1983).

DBSCAN joins two clusters through a single pair, and leaves out the rows that are in no dense spot.
With weak embeddings that is half of them. Here all pairs have a say, and every row has a cluster.
"""

import numba
import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from cluster.base import Ints, numbered
from cluster.jaccard import Graph
from cluster.sparse import Rows, transpose
from cluster.ties import Ties

_UNIT = 1 << 20  # whole numbers add up alike in any order, so two clusters agree on their distance


def average_linkage(graph: Graph, most: float, ties: Ties | None = None) -> NDArray[np.int64]:
    """Merge clusters while the mean distance between their rows is below `most`.

    A pair that is not in the graph is at distance 1. The rows of one name start as one cluster.
    No merge joins two names, or rows that `ties` keep apart.
    """
    count = len(graph.twin)
    name, apart = ties or Ties.none(count)
    ends = graph.twin[np.hstack([apart, apart[::-1]])]
    rivals = csr_array((np.ones(ends.shape[1]), tuple(ends)), (count, count))
    label = _merge(
        *(graph.edges, transpose(graph.edges), np.bincount(graph.twin, minlength=count)),
        *(np.array(column, np.int64) for column in (name, rivals.indptr, rivals.indices)),
        1 + (1 - most) * _UNIT,
    )
    return numbered(label[graph.twin])


@numba.njit(cache=True, nogil=True)
def _merge(
    later: Rows, earlier: Rows, copies: Ints, name: Ints, starts: Ints, rivals: Ints, least: float
) -> NDArray[np.int64]:
    """A cluster is named for its first row, and `following` leads from each row to its next."""
    count = len(copies)
    label = np.arange(count)
    size = copies.copy()
    following = np.full(count, -1)
    last = np.arange(count)
    first_named = np.full(name.max() + 1, -1)
    for row in range(count):
        if name[row] < 0:
            continue
        kept = first_named[name[row]]
        if kept < 0:
            first_named[name[row]] = row
        else:
            label[row], following[last[kept]], last[kept] = kept, row, row
            size[kept] += size[row]
    sums = np.zeros(count, np.int64)
    touched = np.empty(count + 1, np.int64)
    barred = np.full(count, -1)  # the last visit at which each cluster was the visited one's rival
    visit = 0
    chain = [0]
    for start in range(count):
        chain = [start] if label[start] == start else chain[:0]
        while chain:
            row = own = chain[-1]
            met = 0
            visit += 1
            while row >= 0:
                for rival in rivals[starts[row] : starts[row + 1]]:
                    barred[label[rival]] = visit
                for edges in (later, earlier):
                    for entry in range(edges.starts[row], edges.starts[row + 1]):
                        other = edges.columns[entry]
                        touched[met] = label[other]
                        met += sums[label[other]] == 0
                        overlap = 1 + np.int64((1 - edges.values[entry]) * _UNIT)
                        sums[label[other]] += overlap * copies[row] * copies[other]
                row = following[row]

            # A tie goes to the cluster before this one in the chain, or the chain could be endless.
            before = chain[-2] if len(chain) > 1 else -1
            nearest = -1
            best = least
            for other in touched[:met]:
                mean = sums[other] / (size[own] * size[other])
                free = barred[other] < visit and min(name[own], name[other]) < 0
                if free and other != own and (mean > best or (mean == best and other == before)):
                    nearest, best = other, mean
                sums[other] = 0

            if nearest < 0:
                chain.pop()
            elif nearest != before:
                chain.append(nearest)
            else:
                kept = min(own, before)
                row = max(own, before)
                following[last[kept]], last[kept] = row, last[row]
                size[kept] += size[row]
                name[kept] = max(name[kept], name[row])
                while row >= 0:
                    label[row], row = kept, following[row]
                chain = chain[:-2] or [kept]
    return label
