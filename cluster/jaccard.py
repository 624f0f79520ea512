"""The k-reciprocal Jaccard distance (Zhong et al., CVPR 2017), as a sparse graph.

Each row becomes a few weights over its expanded reciprocal neighbours. Two rows can be nearer
than 1 only if they weigh a common row, so an inverted index finds every edge.
"""

from typing import NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from cluster.base import Floats, Ints, in_threads, squared_distance
from cluster.shards import ShardRunner, one_shard
from cluster.shortlist import Neighbours
from cluster.sparse import Rows, transpose, with_room

# A pair exactly at eps is within it, whichever way its float32 weights were rounded.
_ROUNDING = 5e-7


class Graph(NamedTuple):
    """The pairs within some distance.

    Attributes:
        edges: For each row, the later rows that are near it, and their Jaccard distances.
        twin: For each row, itself, or an earlier row with the very same weights. Such a row has
            no edges of its own, so a heap of identical images costs as much as one.
    """

    edges: Rows
    twin: NDArray[np.int64]

    def within(self, eps: float) -> "Graph":
        """The graph for a smaller eps."""
        starts, columns, distances = self.edges
        kept = np.flatnonzero(distances <= np.float32(eps + _ROUNDING))
        return Graph(Rows(np.searchsorted(kept, starts), columns[kept], distances[kept]), self.twin)


def jaccard_graph(
    embeddings: Floats,
    neighbours: Neighbours,
    smoothing: Ints,
    eps: float,
    shards: ShardRunner = one_shard,
) -> Graph:
    """Find all pairs within `eps`, which must be below 1.

    Args:
        embeddings: (n, dim), unit length.
        neighbours: Each row's k1 nearest, itself included.
        smoothing: (n, k2), the rows whose weights each row averages, nearest first.
    """
    own = np.arange(len(embeddings))
    first = smoothing[:, 0].astype(np.int64)
    twin = np.where((first < own) & (smoothing[first] == smoothing).all(axis=1), first, own)
    twin = np.where(twin[twin] == twin, twin, own)
    ranks = reverse_ranks(neighbours.indices, shards)
    half = round(neighbours.indices.shape[1] / 2) + 1
    weights = weigh(embeddings, neighbours, ranks, half, shards=shards)
    weights = smooth(weights, smoothing, twin == own, shards)
    edges = shards(near_later_rows, len(own), weights, transpose(weights), eps)
    return Graph(Rows.stack(edges), twin)


def reverse_ranks(indices: Ints, shards: ShardRunner = one_shard) -> Ints:
    """Where each row stands in each of its neighbours' lists; their length, if it is absent."""
    return np.concatenate(shards(_rank_rows, len(indices), indices))


def weigh(
    embeddings: Floats,
    neighbours: Neighbours,
    ranks: Ints,
    half: int,
    farthest: Floats | None = None,
    shards: ShardRunner = one_shard,
) -> Rows:
    """Softmax of minus the distance, over each row's expanded reciprocal set.

    Args:
        half: The length of the shorter lists that may join a set. With 0, none does.
        farthest: Each row's greatest distance. If given, a distance counts as the square of its
            share of that, as in re-ranking.
    """
    scale = np.empty(0, np.float32) if farthest is None else farthest
    return Rows.stack(shards(_weigh_rows, len(ranks), embeddings, neighbours, ranks, half, scale))


def smooth(
    weights: Rows, smoothing: Ints, wanted: NDArray[np.bool_], shards: ShardRunner = one_shard
) -> Rows:
    """Average the weights of each wanted row's nearest few; the other rows are left empty."""
    return Rows.stack(shards(_smooth_rows, len(smoothing), weights, smoothing, wanted))


def near_later_rows(rows: slice, weights: Rows, index: Rows, eps: float) -> Rows:
    """The distances from `rows` to the later rows within `eps`. `index` transposes `weights`."""
    return Rows.stack(in_threads(_overlap, rows, weights, index, np.float32(eps + _ROUNDING)))


# Shards get these plain functions: a pickled Numba kernel would be compiled anew on arrival.
def _rank_rows(rows: slice, indices: Ints) -> Ints:
    return np.concatenate(in_threads(_find_reverse_ranks, rows, indices))


def _weigh_rows(rows: slice, *shared: object) -> Rows:
    return Rows.stack(in_threads(_weigh, rows, *shared))


def _smooth_rows(rows: slice, *shared: object) -> Rows:
    return Rows.stack(in_threads(_smooth, rows, *shared))


@numba.njit(cache=True, nogil=True)
def _find_reverse_ranks(start: int, stop: int, indices: Ints) -> Ints:
    k = indices.shape[1]
    ranks = np.empty((stop - start, k), np.int32)
    for row in range(start, stop):
        for place in range(k):
            theirs = indices[indices[row, place]]
            rank = k
            for other in range(k):
                rank = min(rank, other if theirs[other] == row else k)
            ranks[row - start, place] = rank
    return ranks


@numba.njit(cache=True, nogil=True)
def _weigh(
    start: int,
    stop: int,
    embeddings: Floats,
    neighbours: Neighbours,
    ranks: Ints,
    half: int,
    farthest: Floats,
) -> Rows:
    indices, distances = neighbours
    count, k = indices.shape
    half = min(half, k)
    reciprocal, taken = np.full(count, -1, np.int32), np.full(count, -1, np.int32)
    starts = np.zeros(stop - start + 1, np.int64)
    end = 0
    columns, values = np.empty(0, np.int32), np.empty(0, np.float32)
    for row in range(start, stop):
        columns, values = with_room(columns, values, end, k * (half + 1))
        begin = end
        for place in range(k):
            if ranks[row, place] < k:
                member = indices[row, place]
                reciprocal[member] = taken[member] = row
                columns[end], values[end] = member, distances[row, place]
                end += 1
        for entry in range(begin, end):
            member = columns[entry]
            size = 0
            shared = 0
            for place in range(half):
                mutual = ranks[member, place] < half
                size += mutual
                shared += mutual & (reciprocal[indices[member, place]] == row)
            if 3 * shared <= 2 * size or shared == size:
                continue
            for place in range(half):
                extra = indices[member, place]
                if ranks[member, place] < half and taken[extra] != row:
                    taken[extra] = row
                    columns[end] = extra
                    values[end] = squared_distance(embeddings[row], embeddings[extra])
                    end += 1
        total = 0.0
        for entry in range(begin, end):
            distance = np.float64(values[entry])
            values[entry] = np.exp(
                -((distance / farthest[row]) ** 2 if len(farthest) else distance)
            )
            total += values[entry]
        for entry in range(begin, end):
            values[entry] /= total
        starts[row - start + 1] = end
    return Rows(starts, columns[:end], values[:end])


@numba.njit(cache=True, nogil=True)
def _smooth(start: int, stop: int, weights: Rows, smoothing: Ints, wanted: Ints) -> Rows:
    sums = np.zeros(len(smoothing))
    starts = np.zeros(stop - start + 1, np.int64)
    end = 0
    columns, values = np.empty(0, np.int32), np.empty(0, np.float32)
    for row in range(start, stop):
        begin = end
        for other in smoothing[row, : smoothing.shape[1] * wanted[row]]:
            first, last = weights.starts[other], weights.starts[other + 1]
            columns, values = with_room(columns, values, end, last - first)
            for entry in range(first, last):
                column = columns[end] = weights.columns[entry]
                end += sums[column] == 0
                sums[column] += weights.values[entry]
        for entry in range(begin, end):
            values[entry] = sums[columns[entry]] / smoothing.shape[1]
            sums[columns[entry]] = 0
        starts[row - start + 1] = end
    return Rows(starts, columns[:end], values[:end])


@numba.njit(cache=True, nogil=True)
def _overlap(start: int, stop: int, weights: Rows, index: Rows, eps: float) -> Rows:
    count = len(weights.starts) - 1
    shared = np.zeros(count)
    touched = np.empty(count + 1, np.int32)
    starts = np.zeros(stop - start + 1, np.int64)
    end = 0
    columns, values = np.empty(0, np.int32), np.empty(0, np.float32)
    for row in range(start, stop):
        met = 0
        for entry in range(weights.starts[row], weights.starts[row + 1]):
            weight = weights.values[entry]
            # The column lists its rows in order, this one among them, which ends the walk.
            at = index.starts[weights.columns[entry] + 1] - 1
            while index.columns[at] > row:
                other = touched[met] = index.columns[at]
                met += shared[other] == 0
                shared[other] += min(weight, index.values[at])
                at -= 1
        columns, values = with_room(columns, values, end, met)
        for other in touched[:met]:
            columns[end], values[end] = other, max(0, 1 - shared[other] / (2 - shared[other]))
            end += values[end] <= eps
            shared[other] = 0
        starts[row - start + 1] = end
    return Rows(starts, columns[:end], values[:end])
