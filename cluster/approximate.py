"""Approximate neighbours for large inputs: an inverted file whose depth is set by measured recall.

Faiss partitions the gallery and says which cells each query should visit. The cells are scanned
with `Shortlist`, as matrix products of all their visitors at once; Faiss's own scan takes one
query at a time.
"""

import logging
from typing import Any, NamedTuple

import numpy as np
import torch

from cluster import neighbours
from cluster.base import AnyRows, Floats, Ints, slices, unit_rows
from cluster.codes import encode, quickest_precision
from cluster.refine import refine
from cluster.shards import ShardRunner
from cluster.shortlist import Neighbours, Shortlist

logger = logging.getLogger(__name__)

# The recall that the cells must give. Rows searched among themselves are refined afterwards, so
# they settle for less where the first would take over a sixteenth of the cells.
_RECALL, _RECALL_BEFORE_REFINING = 0.999, 0.93
_SAMPLE = 2000
_CELL_ROWS = 512
_BATCH = 8192  # Faiss sees the same batches however the work is sharded, and so rounds alike
_BATCHES_AT_ONCE = 8


class _Cells(NamedTuple):
    centroids: Floats
    home: Ints  # each gallery row's cell
    depth: int  # cells that a query visits


def search(queries: Floats, gallery: Floats | None, k: int, shards: ShardRunner) -> Neighbours:
    """As `neighbours.search`, but a few neighbours in a thousand are not among the nearest."""
    pool = queries if gallery is None else gallery
    k = min(k, len(pool))
    # One half of the sample sets the depth. The other half checks it.
    sample = np.random.default_rng(0).permutation(len(queries))[:_SAMPLE]
    probes = unit_rows(queries[sample])
    truth = neighbours.search(slice(0, len(sample)), probes, pool, k)
    recall = _RECALL_BEFORE_REFINING if gallery is None else _RECALL
    cells = _partition(pool, probes[::2], truth.indices[::2], recall)
    if 2 * cells.depth > len(cells.centroids):
        logger.info("These %d rows do not fall into cells; searching them exactly.", len(pool))
        return Neighbours.stack(shards(neighbours.search, len(queries), queries, gallery, k))
    batches = -(-len(queries) // _BATCH)
    found = Neighbours.stack(shards(_search_batches, batches, queries, pool, cells, k))
    if gallery is None:
        found = refine(queries, found, shards)
    logger.info(
        "Approximate neighbours of %d rows, from %d of %d cells: recall@%d is %.4f on %d others.",
        *(len(queries), cells.depth, len(cells.centroids), k),
        (found.distances[sample[1::2]] <= truth.distances[1::2, -1:]).mean(),
        len(sample) // 2,
    )
    return found


def _faiss() -> Any:
    import faiss

    faiss.omp_set_num_threads(torch.get_num_threads())
    return faiss


def _nearest_cells(rows: AnyRows, centroids: Floats, count: int) -> Ints:
    faiss = _faiss()
    index = faiss.IndexFlatIP(centroids.shape[1])
    index.add(centroids)
    if faiss.get_num_gpus() and count <= 2048:  # the most that GPU Faiss can select
        index = faiss.index_cpu_to_all_gpus(index)
    parts = [index.search(rows[part], count)[1] for part in slices(len(rows), _BATCH)]
    return np.concatenate(parts, dtype=np.int32)


def kmeans(rows: AnyRows, count: int, rounds: int, seed: int = 1234) -> tuple[Floats, Ints]:
    """The centroids of `count` cells, by some `rounds` of k-means, and each row's cell."""
    faiss = _faiss()
    means = faiss.Kmeans(
        rows.shape[1],
        count,
        niter=rounds,
        seed=seed,
        spherical=True,
        min_points_per_centroid=1,
        max_points_per_centroid=64,
        gpu=faiss.get_num_gpus() > 0,
    )
    means.train(rows[np.random.default_rng(seed).permutation(len(rows))[: 64 * count]])
    return means.centroids, _nearest_cells(rows, means.centroids, 1)[:, 0]


def _partition(gallery: Floats, probes: Floats, truth: Ints, recall: float) -> _Cells:
    count = max(1, min(len(gallery) // _CELL_ROWS, int(2 * len(gallery) ** 0.5)))
    centroids, home = kmeans(gallery, count, rounds=10)
    turn = np.argsort(_nearest_cells(probes, centroids, count), axis=1)
    needed = np.take_along_axis(turn, home[truth], axis=1)
    least, ample = np.quantile(needed, [recall, _RECALL])
    return _Cells(centroids, home, int(max(least, min(ample, count / 16))) + 1)


def _by_cell(cell: Ints, count: int) -> tuple[Ints, Ints]:
    """An order that groups entries by cell, and where each cell starts in it."""
    order = np.argsort(cell.astype(np.min_scalar_type(count)), kind="stable")  # a radix sort
    return order, np.concatenate([[0], np.bincount(cell, minlength=count).cumsum()])


def _search_batches(
    batches: slice, queries: Floats, gallery: Floats, cells: _Cells, k: int
) -> Neighbours:
    count = len(cells.centroids)
    precision = quickest_precision()
    centre = neighbours.rough_centre(gallery)
    members, starts = _by_cell(cells.home, count)
    codes = encode(gallery, centre, precision)[members]
    parts = []
    for wave in slices(batches, _BATCHES_AT_ONCE):
        own = queries[wave.start * _BATCH : wave.stop * _BATCH]
        own_codes = encode(own, centre, precision)
        shortlist = Shortlist(own, gallery, k)
        visits = _nearest_cells(own, cells.centroids, cells.depth)
        # The nearest cell goes first: the bounds that it gives spare most of the later work.
        for turn in (visits[:, :1], visits[:, 1:]):
            order, arrivals = _by_cell(turn.ravel(), count)
            for cell in range(count):
                for some in slices(slice(*arrivals[cell : cell + 2]), 2 * neighbours.TILE):
                    slots = order[some] // turn.shape[1]
                    visitors = own_codes[slots]
                    for tile in slices(slice(*starts[cell : cell + 2]), neighbours.TILE):
                        shortlist.compare(slots, visitors, members[tile], codes[tile])
        found = shortlist.decide()
        # A query whose cells hold fewer than k rows is searched in full.
        if len(short := np.flatnonzero(found.indices[:, -1] < 0)):
            again = neighbours.search(slice(0, len(short)), unit_rows(own[short]), gallery, k)
            found.indices[short], found.distances[short] = again
        parts.append(found)
    return Neighbours.stack(parts)
