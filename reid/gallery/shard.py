"""Embeddings in Faiss, with an inverted list for each cell. A shard holds whole blocks."""

from collections.abc import Callable, Collection, Sequence
from functools import cache
from threading import Lock
from typing import Any, NamedTuple, Protocol

import faiss
import numpy as np
import torch

from cluster.base import Floats, Ints, Mask, in_threads, slices
from cluster.codes import ERROR, SCALE, encode
from reid.gallery import descent
from reid.gallery.block_codes import BlockCodes
from reid.gallery.codebook import ABSENT, HIGHEST, Codebook, Sketch
from reid.gallery.descent import Bits, Claims, Lists, Reasoning, Walk
from reid.gallery.sums import Sums

_QUERIES_AT_ONCE = 8  # their ceilings stay in the cache
_EXACT_AT_ONCE = 128
_ALL = np.empty(0, np.uint8)
_MOST_ON_GPU = 2048  # hits that GPU Faiss can select


@cache
def _gpu() -> object:
    return faiss.StandardGpuResources()


class UnavailableError(OSError):
    """A shard is down or has lost its rows, so no whole answer can be given."""


class Layout(NamedTuple):
    """What all of a gallery's shards share.

    Attributes:
        reach: How far a row's cosine with a query may lie above its cell's mean, for each unit of
            the cell's radius.
        float16: Hold float16, which takes half the memory and puts cosines out by about 1e-5.
    """

    sketch: Sketch
    reach: float
    float16: bool


class Filter(NamedTuple):
    """A bit for each of the `rows` that may be hits, lowest first; and the `cells` with any."""

    rows: Bits
    cells: Mask


class Shard:
    """Threads may read it together. Faiss is handed addresses here, so arrays must be contiguous
    float32 and int64."""

    def __init__(self) -> None:
        self._lists: Any = None
        self._flat: Any = None  # a copy to scan whole, made when first wanted
        self._flat_on_gpu = False
        self._flattening = Lock()
        self._blocks: dict[int, BlockCodes] = {}

    def reset(self, layout: Layout, sizes: Ints) -> bool:
        """Start again, with room for this many rows in each list. Says whether it has a GPU."""
        self._lists = self._flat = None
        self._blocks = {}
        sketch, self._reach, float16 = layout
        dim = sketch.axes.shape[1]
        self._type = np.float16 if float16 else np.float32
        shape = (faiss.IndexFlatIP(dim), dim, len(sizes))
        metric = faiss.METRIC_INNER_PRODUCT
        lists = (
            faiss.IndexIVFScalarQuantizer(*shape, faiss.ScalarQuantizer.QT_fp16, metric, False)
            if float16
            else faiss.IndexIVFFlat(*shape, metric)
        )
        lists.is_trained = True  # lists are chosen for it, so it needs no centroids
        resize = lists.invlists.resize
        for cell in np.flatnonzero(sizes).tolist():  # a list that grew by doubling would waste half
            resize(cell, int(sizes[cell]))
            resize(cell, 0)
        # A cell has one slot in all of these. Only the first code allows for its members' reach.
        self._of_members, self._of_means = (Codebook(sketch, len(sizes)) for _ in range(2))
        self._sums = sums = Sums(slots := len(self._of_means.names), dim)
        means, addresses = np.zeros((slots, dim), np.int8), np.zeros((slots, 2), np.int64)
        scales, reach = np.zeros((2, slots), np.float32)
        self._cells = Lists(means, scales, sums.counts, reach, addresses, float16)
        self._lists = lists
        return faiss.get_num_gpus() > 0

    def check(self, loaded: bool = True) -> None:
        if loaded and self._lists is None:
            raise UnavailableError("A shard has restarted, and is not loaded yet.")

    def add(self, rows: Ints, cells: Ints, embeddings: Floats, now: bool = True) -> None:
        """Take in rows. Unless they are to be encoded `now`, call `encode` before searching."""
        self.check()
        self._sums.add(self._slots(cells), embeddings, 1)
        self._lists.add_core(len(rows), *map(faiss.swig_ptr, (embeddings, rows, cells)))
        if now:
            self.encode(np.unique(cells))
        if self._flat is not None:
            self._flat.add(embeddings)
            self._flat_rows: Ints = np.concatenate([self._flat_rows, rows])

    def encode(self, cells: Ints) -> None:
        """Bring these cells' codes up to date, and note where their lists now lie."""
        slots, lists = self._slots(cells), self._lists.invlists
        means, present = self._sums.means(slots), self._sums.counts[slots] > 0
        reach = self._reach * np.sqrt((1 - np.vecdot(means, means)).clip(0))
        self._of_members.set(cells, means, present, reach)
        self._of_means.set(cells, means, present)
        codes = encode(means, np.zeros(means.shape[1], np.float32), torch.int8)
        self._cells.means[slots], self._cells.scales[slots] = codes.values, codes.stats[SCALE]
        self._cells.reach[slots] = reach + codes.stats[ERROR] / 4  # ample for a query's share of it
        for slot, cell in zip(slots.tolist(), cells.tolist(), strict=True):
            if lists.list_size(cell):
                self._cells.addresses[slot] = int(lists.get_ids(cell)), int(lists.get_codes(cell))

    def sums(self, cells: Ints) -> Floats:
        slots = self._slots(cells)
        return self._sums.sums[slots]

    def put(
        self, table: int, sketch: Sketch, blocks: Ints, vectors: Floats, cells: Ints, block: Ints
    ) -> None:
        """Set some blocks' vectors in a table, which is made if need be, and `cells`' `block`."""
        slots = self._slots(cells)
        if table not in self._blocks:
            self._blocks[table] = BlockCodes(sketch, self._lists.nlist)
        self._blocks[table].set(blocks, vectors, slots, block)

    def keep(self, tables: Collection[int]) -> None:
        """Drop all other tables."""
        for number in self._blocks.keys() - {*tables}:
            del self._blocks[number]

    def size(self) -> int:
        """Count the rows; -1 if it has not been `reset`."""
        return -1 if self._lists is None else int(self._lists.ntotal)

    def remove(self, rows: Ints, cells: Ints) -> tuple[Ints, Floats]:
        """Return the removed rows' cells and embeddings. The store may have erased them."""
        self.check()
        removed = [np.empty((0, self._lists.d), np.float32)]
        for cell in np.unique(cells).tolist():
            ids, embeddings = self._list(cell)
            going = np.isin(ids, rows[cells == cell])
            removed.append(embeddings[going])
            kept = np.flatnonzero(~going)
            ids[: len(kept)], embeddings[: len(kept)] = ids[kept], embeddings[kept]
            embeddings[len(kept) :] = 0
            self._lists.invlists.resize(cell, len(kept))
        self._lists.ntotal -= len(rows)
        self._flat = None
        cells, embeddings = np.sort(cells), np.concatenate(removed)
        self._sums.add(self._slots(cells), -embeddings, -1)
        self.encode(np.unique(cells))
        return cells, embeddings

    def renumber(self, former: Ints) -> None:
        """Give each row its place among the `former` numbers, which ascend, as its new one."""
        self.check()
        new = np.zeros(former.max(initial=0) + 1, np.int64)
        new[former] = np.arange(len(former))
        for cell in self._of_means.names[self._sums.counts > 0].tolist():
            rows = self._list(cell)[0]
            rows[:] = new[rows]
        self._flat = None

    def nearest_cells(self, queries: Floats, top: int, floor: float) -> Claims:
        self.check()
        codes, cells = self._of_means, self._cells

        def find(some: slice, found: Claims) -> None:
            walk = Walk.of(codes.ceilings(queries[some]), codes.sketch.level)
            descent.nearest_cells(queries[some], walk, cells, codes.names, floor, found)

        return _in_parts(find, len(queries), top, _QUERIES_AT_ONCE)

    def by_cosine(self, queries: Floats, top: int, allowed: Filter | None, exact: bool) -> Claims:
        _lists, cells = self._pinned(exact)
        codes = self._of_members
        barred = allowed and ~allowed.cells[codes.names[: codes.span]]
        rows = allowed.rows if allowed else _ALL

        def find(some: slice, found: Claims) -> None:
            ceilings = codes.ceilings(queries[some])
            if exact:
                ceilings[ceilings > ABSENT] = HIGHEST
            walk = Walk.of(ceilings, codes.sketch.level, barred)
            descent.by_cosine(queries[some], walk, cells, rows, found)

        return _in_parts(find, len(queries), top, _QUERIES_AT_ONCE)

    def by_block(
        self,
        queries: Floats,
        top: int,
        allowed: Filter | None,
        exact: bool,
        table: int,
        reasoning: Reasoning,
    ) -> Claims:
        _lists, cells = self._pinned(exact)
        own = self._blocks[table]
        barred = allowed and own.without(allowed.cells[self._of_means.names])
        rows, blocks = allowed.rows if allowed else _ALL, own.blocks()

        def find(some: slice, found: Claims) -> None:
            part = Reasoning._make(column[some] for column in reasoning)
            walk = Walk.of(own.ceilings(part.expanded, exact), own.level, barred)
            descent.by_block(queries[some], walk, cells, rows, blocks, part, found)

        return _in_parts(find, len(queries), top, _EXACT_AT_ONCE if exact else _QUERIES_AT_ONCE)

    def _pinned(self, exact: bool) -> tuple[object, Lists]:
        """Return Faiss's lists, which must be held while their addresses are read; and those."""
        self.check()
        lists, cells = self._lists, self._cells
        return lists, cells._replace(reach=cells.reach + np.inf) if exact else cells

    def scan_whole(self, queries: Floats, top: int) -> Claims:
        """Score every row, by Faiss."""
        self.check()
        on_gpu = faiss.get_num_gpus() > 0 and top <= _MOST_ON_GPU
        with self._flattening:
            if self._flat is None or on_gpu != self._flat_on_gpu:
                self._flatten(on_gpu)
            if on_gpu:  # GPU Faiss takes one thread at a time
                return self._search_flat(queries, top)
        return self._search_flat(queries, top)

    def _flatten(self, on_gpu: bool) -> None:
        lists = [self._list(cell) for cell in range(self._lists.nlist)]
        rows, embeddings = map(np.concatenate, zip(*lists, strict=True))
        order = np.argsort(rows)
        flat = faiss.IndexFlatIP(self._lists.d)
        flat.add(embeddings[order])
        self._flat = faiss.index_cpu_to_gpu(_gpu(), 0, flat) if on_gpu else flat
        self._flat_on_gpu = on_gpu
        self._flat_rows = rows[order]

    def _search_flat(self, queries: Floats, top: int) -> Claims:
        cosines, places = self._flat.search(queries, top)
        cosines[places < 0] = -np.inf
        return Claims(cosines, np.append(self._flat_rows, -1)[places], cosines, cosines)

    def _slots(self, cells: Ints) -> Ints:
        self.check()
        self._of_members.slots(cells)
        return self._of_means.slots(cells)

    def _list(self, cell: int) -> tuple[Ints, Floats]:
        """Views of one list's rows and embeddings."""
        lists, dim = self._lists.invlists, self._lists.d
        if not (size := lists.list_size(cell)):
            return np.empty(0, np.int64), np.empty((0, dim), np.float32)
        codes = faiss.rev_swig_ptr(lists.get_codes(cell), size * lists.code_size)
        return faiss.rev_swig_ptr(lists.get_ids(cell), size), codes.view(self._type).reshape(
            size, dim
        )


def _in_parts(find: Callable[[slice, Claims], None], count: int, top: int, size: int) -> Claims:
    """Have `find` fill in the claims of `count` queries, `size` at a time on each thread."""
    kinds = np.float64, np.int64, np.float32, np.float32
    found = Claims._make(np.empty((count, top), kind) for kind in kinds)

    def fill(start: int, stop: int) -> None:
        for some in slices(slice(start, stop), size):
            find(some, Claims._make(column[some] for column in found))

    in_threads(fill, slice(0, count))
    return found


type Arguments = Sequence[tuple[object, ...] | None]
"""Those of one call, for each shard. A shard whose are None is left out."""


class ShardSet(Protocol):
    """Calls one of `Shard`'s methods on every shard.

    Raises:
        UnavailableError: Some shard did not answer.
    """

    def __len__(self) -> int: ...

    def __call__(self, method: str, arguments: Arguments) -> list[Any]: ...

    def spare(self) -> "ShardSet":
        """Return a second set in the same places, to be loaded while this one is in use."""


def free(shards: ShardSet) -> None:
    nothing = Layout(Sketch(np.zeros((0, 1), np.float32), 1), 0, False), np.zeros(1, int)
    shards("reset", [nothing] * len(shards))


class LocalShards:
    """The `ShardSet` in this process."""

    def __init__(self, count: int = 1) -> None:
        self._shards = [Shard() for _ in range(count)]

    def __len__(self) -> int:
        return len(self._shards)

    def __call__(self, method: str, arguments: Arguments) -> list[Any]:
        pairs = zip(self._shards, arguments, strict=True)
        return [getattr(shard, method)(*own) for shard, own in pairs if own is not None]

    def spare(self) -> ShardSet:
        return LocalShards(len(self))
