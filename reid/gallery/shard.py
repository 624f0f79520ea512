"""Embeddings in Faiss, with an inverted list for each cell. A shard holds whole blocks."""

from collections.abc import Collection, Sequence
from functools import cache
from threading import Lock
from typing import Any, Protocol

import faiss
import numpy as np
from numpy.typing import NDArray

from cluster.base import Floats, Ints, Mask
from reid.gallery.codebook import Best, Codebook
from reid.gallery.sums import Sums

CELLS = -1
"""The number of the codebook of cells' means. A query's product with one is its mean cosine to
the members. Codebooks of blocks are numbered from 0."""
_MOST_ON_GPU = 2048  # hits that GPU Faiss can select


@cache
def _gpu() -> object:
    return faiss.StandardGpuResources()


class UnavailableError(OSError):
    """A shard is down or has lost its rows, so no whole answer can be given."""


class Shard:
    """Threads may read it together. Faiss is handed addresses here, so arrays must be contiguous
    float32 and int64."""

    def __init__(self) -> None:
        self._lists: Any = None
        self._flat: Any = None  # a copy to scan whole, made when first wanted
        self._flat_on_gpu = False
        self._flattening = Lock()
        self._codebooks: dict[int, Codebook] = {}

    def reset(self, dim: int, sizes: Ints, float16: bool = False) -> bool:
        """Start again, with room for this many rows in each list. Says whether it has a GPU.

        Args:
            float16: Hold float16, which takes half the memory and puts cosines out by about 1e-5.
        """
        self._lists = self._flat = None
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
        self._codebooks = {CELLS: Codebook(len(sizes), dim)}
        self._cells = Sums(len(sizes), dim)  # by slot in that codebook
        self._lists = lists
        return faiss.get_num_gpus() > 0

    def check(self, loaded: bool = True) -> None:
        if loaded and self._lists is None:
            raise UnavailableError("A shard has restarted, and is not loaded yet.")

    def add(self, rows: Ints, cells: Ints, embeddings: Floats, encode: bool = True) -> None:
        """Take in rows. Unless they are to be encoded now, call `encode` before searching."""
        self.check()
        self._cells.add(self._slots(cells), embeddings, 1)
        if encode:
            self.encode(np.unique(cells))
        self._lists.add_core(len(rows), *map(faiss.swig_ptr, (embeddings, rows, cells)))
        if self._flat is not None:
            self._flat.add(embeddings)
            self._flat_rows: Ints = np.concatenate([self._flat_rows, rows])

    def encode(self, cells: Ints) -> None:
        """Bring these cells' codes up to date."""
        slots = self._slots(cells)
        self.put(CELLS, cells, self._cells.means(slots), self._cells.counts[slots] > 0)

    def sums(self, cells: Ints) -> Floats:
        slots = self._slots(cells)
        return self._cells.sums[slots]

    def put(self, codebook: int, names: Ints, vectors: Floats, present: Mask) -> None:
        """`Codebook.set`, in a codebook that is made if need be."""
        self.check()
        if codebook not in self._codebooks:
            self._codebooks[codebook] = Codebook(self._lists.nlist, self._lists.d)
        self._codebooks[codebook].set(names, vectors, present)

    def keep(self, codebooks: Collection[int]) -> None:
        """Drop all other codebooks of blocks."""
        for number in self._codebooks.keys() - {CELLS, *codebooks}:
            del self._codebooks[number]

    def best(
        self, codebook: int, queries: Floats, count: int, low: Floats, wanted: Mask | None
    ) -> Best:
        self.check()
        return self._codebooks[codebook].best(queries, count, low, wanted)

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
        self._cells.add(self._slots(cells), -embeddings, -1)
        self.encode(np.unique(cells))
        return cells, embeddings

    def scan(
        self, queries: Floats, probes: Ints | None, top: int, allowed: NDArray[np.uint8] | None
    ) -> tuple[Ints, Floats]:
        """Each query's `top` rows by cosine, and the cosines; short lists end in row -1.

        Args:
            probes: The cells to look in, for each query; -1 is none. If None, every row counts.
            allowed: A bit for each row, lowest first.
        """
        self.check()
        if probes is None:
            return self._scan_whole(queries, top)
        options = faiss.SearchParametersIVF(nprobe=probes.shape[1])
        if allowed is not None:
            options.sel = selector = faiss.IDSelectorBitmap(allowed)  # noqa: F841  # kept alive
        rows, cosines = (np.empty((len(queries), top), kind) for kind in (np.int64, np.float32))
        unused = np.zeros(probes.shape, np.float32)
        arrays = map(faiss.swig_ptr, (probes, unused, cosines, rows))
        self._lists.search_preassigned_c(
            len(queries), faiss.swig_ptr(queries), top, *arrays, False, options
        )
        return rows, cosines

    def _scan_whole(self, queries: Floats, top: int) -> tuple[Ints, Floats]:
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

    def _search_flat(self, queries: Floats, top: int) -> tuple[Ints, Floats]:
        cosines, places = self._flat.search(queries, top)
        return np.append(self._flat_rows, -1)[places], cosines

    def _slots(self, cells: Ints) -> Ints:
        self.check()
        return self._codebooks[CELLS].slots(cells)

    def _list(self, cell: int) -> tuple[Ints, Floats]:
        """Views of one list's rows and embeddings."""
        lists, dim = self._lists.invlists, self._lists.d
        if not (size := lists.list_size(cell)):
            return np.empty(0, np.int64), np.empty((0, dim), np.float32)
        codes = faiss.rev_swig_ptr(lists.get_codes(cell), size * lists.code_size)
        return faiss.rev_swig_ptr(lists.get_ids(cell), size), codes.view(self._type).reshape(
            size, dim
        )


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
    shards("reset", [(1, np.zeros(1, int))] * len(shards))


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
