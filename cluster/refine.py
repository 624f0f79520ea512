"""Improving approximate neighbour lists: a missed neighbour is usually a neighbour's neighbour."""

import numba
import numpy as np

from cluster.base import Floats, Ints, in_threads
from cluster.shards import ShardRunner
from cluster.shortlist import Neighbours, decide
from cluster.sparse import Rows, transpose


def refine(embeddings: Floats, found: Neighbours, shards: ShardRunner) -> Neighbours:
    """One round of NN-descent (Dong et al., WWW 2011) on the lists of rows among themselves."""
    count, k = found.indices.shape
    listed_by = transpose(
        Rows(np.arange(count + 1) * k, found.indices.ravel(), found.distances.ravel())
    )
    return Neighbours.stack(shards(_refine_rows, count, embeddings, found.indices, listed_by))


def _refine_rows(rows: slice, embeddings: Floats, indices: Ints, listed_by: Rows) -> Neighbours:
    found = Neighbours.empty(*indices[rows].shape)
    order = np.argsort(indices[rows].min(axis=1))  # near rows then share the cache
    shared = order, rows.start, embeddings, indices, listed_by, found
    in_threads(_refine, slice(0, len(order)), *shared)
    return found


@numba.njit(cache=True, nogil=True)
def _refine(
    start: int,
    stop: int,
    order: Ints,
    offset: int,
    embeddings: Floats,
    indices: Ints,
    listed_by: Rows,
    found: Neighbours,
) -> None:
    count = len(indices)
    seen_by = np.full(count, -1, np.int32)
    candidates = np.empty(count + 1, np.int32)
    no_bounds = np.zeros(count, np.float32)
    for slot in order[start:stop]:
        row = slot + offset
        size = 0
        for other in listed_by.columns[listed_by.starts[row] : listed_by.starts[row + 1]]:
            candidates[size], seen_by[other] = other, row
            size += 1
        for place in range(-1, indices.shape[1]):
            for other in indices[row if place < 0 else indices[row, place]]:
                candidates[size] = other
                size += seen_by[other] != row
                seen_by[other] = row
        lists = found.indices[slot], found.distances[slot]
        decide(embeddings[row], embeddings, candidates[:size], no_bounds[:size], *lists)
