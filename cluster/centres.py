"""What stands for a cluster: its centroid, or the member chosen by QGM-BR's centre search."""

from functools import partial
from typing import overload

import numba
import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from cluster.base import (
    AnyRows,
    Floats,
    Ints,
    LazyRows,
    as_tensor,
    in_threads,
    normalised,
    numbered,
    per_row,
    require,
    slices,
    spans,
    squared_distance,
    unit_rows,
)
from cluster.base.lazy import PART
from cluster.shards import ShardRunner, one_shard

_CANDIDATES = 10
_FEWEST_TO_CENTRE = 32  # the mean of fewer images describes their people, not their camera


def centroids(embeddings: ArrayLike, labels: ArrayLike) -> Floats:
    """Return the unit-length mean of each cluster, as (clusters, dim) in order of label.

    Rows with a negative label are left out.

    >>> centroids([[3, 0], [0, 2], [9, 9]], [0, 0, -1]).astype(float).round(2).tolist()
    [[0.71, 0.71]]
    """
    return normalised(cluster_sums(unit_rows(embeddings), labels)[0])


@overload
def cluster_sums(rows: Floats, labels: ArrayLike) -> tuple[Floats, Ints]: ...
@overload
def cluster_sums(rows: LazyRows, labels: ArrayLike) -> tuple[LazyRows, Ints]: ...
def cluster_sums(rows: AnyRows, labels: ArrayLike) -> tuple[AnyRows, Ints]:
    """The sum of each cluster's rows, and their number."""
    members, starts = _members(labels, len(rows))
    shape = len(starts) - 1, rows.shape[1]
    if isinstance(rows, LazyRows):
        return LazyRows(*shape, partial(_sums_by_parts, rows, members, starts)), np.diff(starts)
    sums = np.zeros(shape, np.float32)
    in_threads(_sum, slice(0, len(sums)), rows, members, starts, sums)
    return sums, np.diff(starts)


def _sums_by_parts(rows: LazyRows, members: Ints, starts: Ints, clusters: Ints) -> Floats:
    place, entry = spans(starts, clusters)
    sums = np.zeros((len(clusters), rows.shape[1]), np.float32)
    for part in slices(len(entry), PART):
        own_starts = np.searchsorted(place[part], np.arange(len(clusters) + 1))
        _sum(0, len(sums), rows[members[entry[part]]], np.arange(own_starts[-1]), own_starts, sums)
    return sums


def mean_cosines(rows: AnyRows, labels: Ints) -> tuple[Floats, Ints]:
    """The mean over each cluster's pairs of unit rows, or 0 if it has none; and its size."""
    sums, sizes = cluster_sums(rows, labels)
    parts = (sums[part] for part in slices(len(sums), PART))
    squares = np.concatenate([np.einsum("ij,ij->i", part, part) for part in parts])
    return (squares - sizes) / (sizes * (sizes - 1)).clip(1), sizes


@overload
def centre(rows: Floats, camera: Ints) -> Floats: ...
@overload
def centre(rows: LazyRows, camera: Ints) -> LazyRows: ...
def centre(rows: AnyRows, camera: Ints) -> AnyRows:
    """Take each camera's mean off its rows: what they share is the place and the sensor."""
    camera = numbered(camera)
    sums, sizes = cluster_sums(rows, camera)
    overall = sums[:].sum(axis=0) / max(1, len(rows))
    means = np.where(sizes[:, None] >= _FEWEST_TO_CENTRE, sums[:] / sizes[:, None], overall)
    if isinstance(rows, LazyRows):
        return LazyRows(*rows.shape, lambda some: _less(rows[some], means, camera[some]))
    return _less(rows, means, camera)


def _less(rows: Floats, means: Floats, camera: Ints) -> Floats:
    # A trace of the mean is left, so that a camera whose images are all alike keeps a direction.
    centred = as_tensor(np.empty_like(rows))
    torch.index_select(as_tensor(-0.999 * means).float(), 0, as_tensor(camera), out=centred)
    lengths = centred.add_(as_tensor(rows)).norm(dim=1, keepdim=True)
    return unit_rows(centred.div_(lengths.clamp_min_(1e-12)).numpy())


def representatives(
    embeddings: ArrayLike, labels: ArrayLike, *, shards: ShardRunner = one_shard
) -> NDArray[np.int64]:
    """Choose one row for each cluster, by QGM-BR's centre search (Eq. 2 and 3).

    Of the ten members nearest the centroid, it is the one whose distances to the others vary
    least. Ties, as among two members, go to the nearer.

    Args:
        embeddings: (n, dim).
        labels: (n,) integers; negative ones are left out.

    Returns:
        (clusters,) row indices, in order of label.

    >>> representatives([[1, -0.1], [1, 0], [1, 0.1], [0, 1]], [0, 0, 0, 1]).tolist()
    [1, 3]
    """
    rows = unit_rows(embeddings)
    members, starts = _members(labels, len(rows))
    return np.concatenate(shards(_search_clusters, len(starts) - 1, rows, members, starts))


def _members(labels: ArrayLike, count: int) -> tuple[Ints, Ints]:
    """The clustered rows in order of label, and where each cluster starts among them."""
    numbers = per_row(labels, count, "labels")
    require(not count or numbers.dtype.kind in "iu", f"Labels must be integers: {numbers.dtype}.")
    members = np.argsort(numbers, kind="stable")[np.count_nonzero(numbers.astype(int) < 0) :]
    return members, np.append(np.unique(numbers[members], return_index=True)[1], len(members))


def _search_clusters(clusters: slice, rows: Floats, members: Ints, starts: Ints) -> Ints:
    return np.concatenate(in_threads(_search, clusters, rows, members, starts))


@numba.njit(cache=True, nogil=True)
def _sum(start: int, stop: int, rows: Floats, members: Ints, starts: Ints, sums: Floats) -> None:
    for cluster in range(start, stop):
        for row in members[starts[cluster] : starts[cluster + 1]]:
            for axis in range(rows.shape[1]):
                sums[cluster, axis] += rows[row, axis]


@numba.njit(cache=True, nogil=True)
def _search(start: int, stop: int, rows: Floats, members: Ints, starts: Ints) -> Ints:
    chosen = np.empty(stop - start, np.int64)
    for cluster in range(start, stop):
        own = members[starts[cluster] : starts[cluster + 1]]
        middle = np.zeros(rows.shape[1], np.float32)
        for row in own:
            for axis in range(len(middle)):
                middle[axis] += rows[row, axis] / np.float32(len(own))
        # Two members are equally far from their mean; rounding should not choose between them.
        offsets = np.zeros(len(own), np.float32)
        for place in range(len(own) if len(own) > 2 else 0):
            offsets[place] = squared_distance(rows[own[place]], middle)
        candidates = own[np.argsort(offsets, kind="mergesort")[:_CANDIDATES]]
        least = np.inf
        others = max(1, len(candidates) - 1)
        for row in candidates:
            total = squares = 0.0
            for other in candidates:
                square = np.float64(squared_distance(rows[row], rows[other]))
                total, squares = total + np.sqrt(square), squares + square
            variance = squares / others - (total / others) ** 2
            if variance < least - 1e-12:
                least, chosen[cluster - start] = variance, row
    return chosen
