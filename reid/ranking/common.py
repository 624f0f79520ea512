"""What the rankers share: their input, their output, and a few sparse helpers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array, vstack

from cluster.errors import InputError, require
from cluster.neighbours import nearest
from cluster.shards import blocks
from cluster.vectors import Floats, Ints, unit_rows
from reid.ranking.structure import Blocks

Distances = Callable[[slice], Floats]
"""A prepared ranker: takes some queries, and returns their distances to the whole gallery."""

MOST_EDGES = 100_000_000


@dataclass(frozen=True)
class Images:
    """Unit-length embeddings, and what else is known of them as numbers from 0."""

    query: Floats
    gallery: Floats
    gallery_group: Ints
    camera: Ints | None = None  # of the queries, then of the gallery
    gallery_modality: Ints | None = None
    gallery_block: Ints | None = None  # if the blocks have been found before

    @cached_property
    def blocks(self) -> Blocks:
        if self.gallery_block is not None:
            return Blocks(self.gallery, self.gallery_group, self.gallery_block)
        return Blocks.find(self.gallery, self.gallery_group)

    def together(self) -> Floats:
        return unit_rows(np.concatenate([self.query, self.gallery]))

    def cameras(self, ranker: str) -> Ints:
        if self.camera is None or not self.camera.any():
            raise InputError(
                f"{ranker} needs query_camera and gallery_camera, with two cameras or more."
            )
        return self.camera


def groups(count: int, camera: Ints | None, modality: Ints | None) -> Ints:
    """Which images share a camera and a modality, as far as either is known."""
    group = np.zeros(count, np.int64)
    for codes in (camera, modality):
        if codes is not None:
            group = group * (int(codes.max(initial=0)) + 1) + codes
    return group


def smallest(distances: Floats, top: int) -> tuple[Ints, Floats]:
    """The columns of each row's `top` least distances, and those. Ties go to the lower column."""
    top = min(top, distances.shape[1])
    indices = np.empty((len(distances), top), np.int64)
    for row, line in enumerate(distances):
        near = np.flatnonzero(line <= np.partition(line, top - 1)[top - 1])
        indices[row] = near[np.argsort(line[near], kind="stable")[:top]]
    return indices, np.take_along_axis(distances, indices, 1)


def cosine_distances(query: Floats, gallery: Floats) -> Distances:
    def distances(rows: slice) -> Floats:
        cosines = query[rows] @ gallery.T
        return np.subtract(1, cosines, out=cosines)

    return distances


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
    waiting, k, parts, order = np.arange(len(queries)), 32, list[csr_array](), []
    while len(waiting):
        require(
            sum(part.nnz for part in parts) + len(waiting) * min(k, len(pool)) <= MOST_EDGES,
            f"That would link more than {MOST_EDGES:,} pairs of images. {advice}",
        )
        unfinished = []
        for some in blocks(slice(0, len(waiting)), (1 << 23) // k):
            rows = waiting[some]
            whole = len(rows) == len(queries)
            found = nearest(queries, gallery, k=k) if whole else nearest(queries[rows], pool, k=k)
            inside = found.distances <= radii[rows, None]
            done = ~inside[:, -1] | (k >= len(pool))
            indices = np.where(inside, found.indices, -1)
            parts.append(listed(indices[done], found.distances[done], len(pool)))
            order.append(rows[done])
            unfinished.append(rows[~done])
        waiting, k = np.concatenate(unfinished), 4 * k
    return vstack(parts, "csr")[np.argsort(np.concatenate(order))]


def require_counts(**settings: int | None) -> None:
    for name, value in settings.items():
        whole = value is None or (isinstance(value, int | np.integer) and value >= 1)
        require(whole, f"{name} must be a whole number, 1 or more, not {value!r}.")
