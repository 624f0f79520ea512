"""A gallery's rows on its shards: which shard has what, and calls that span them all."""

from collections.abc import Callable, Collection

import numpy as np

from cluster.base import Floats, Ints, Mask, chunks, slices
from reid.gallery.cells import Cells
from reid.gallery.codebook import Best
from reid.gallery.shard import ShardSet

_NUMBERS_LOADED_AT_ONCE = 1 << 21


class Members:
    """Block b lies on shard b % n, with its cells. A cell stays there if its block is merged.

    Attributes:
        float16: Whether the shards hold float16, so that hits must be rescored from the store.
    """

    def __init__(self, shards: ShardSet, cells: Cells, dim: int, float16: bool) -> None:
        self.shards, self.float16 = shards, float16
        self.on_gpus = False
        self._cells, self._dim = cells, dim
        self._homes = np.empty(0, np.int64)

    def load(self, wanted: Mask, rows: Ints, cells: Ints, read: Callable[[Ints], Floats]) -> None:
        """Fill the `wanted` shards anew, with their share of these rows."""
        if not wanted.any():
            return
        home = self._home_of_cells()
        layouts = [
            (self._dim, np.bincount(cells[home[cells] == at], minlength=self._cells.capacity))
            for at in range(len(wanted))
        ]
        pairs = zip(layouts, wanted, strict=True)
        resets = [(*layout, self.float16) if want else None for layout, want in pairs]
        self.on_gpus = all(self.shards("reset", resets))
        rows, cells = (column[wanted[home[cells]]] for column in (rows, cells))
        for part in slices(len(rows), 1 + _NUMBERS_LOADED_AT_ONCE // self._dim):
            dealt = self._dealt(home[cells[part]], rows[part], cells[part], read(rows[part]))
            self.shards("add", [(*own, False) if own else None for own in dealt])
        for some in chunks(np.flatnonzero(wanted[home])):
            self.shards("encode", self._dealt(home[some], some))

    def lacking(self) -> Mask:
        """Mark the shards that do not hold as many rows as their cells do."""
        home, count = self._home_of_cells(), len(self.shards)
        expected = np.bincount(home, self._cells.counts[: len(home)], count)
        return expected != self.shards("size", [()] * count)

    def add(self, rows: Ints, cells: Ints, embeddings: Floats) -> None:
        self.shards("add", self._dealt(self._home_of_cells()[cells], rows, cells, embeddings))

    def remove(self, rows: Ints, cells: Ints) -> tuple[Ints, Floats]:
        """Return the cells and the embeddings of the removed rows, in any order."""
        removed = self.shards("remove", self._dealt(self._home_of_cells()[cells], rows, cells))
        cells, embeddings = map(np.concatenate, zip(*removed, strict=True))
        return cells, embeddings

    def sums(self, cells: Ints) -> Floats:
        home = self._home_of_cells()[cells]
        sums = np.empty((len(cells), self._dim), np.float32)
        found = self.shards("sums", self._dealt(home, cells))
        sums[np.argsort(home, kind="stable")] = np.concatenate([sums[:0], *found])
        return sums

    def put(self, codebook: int, blocks: Ints, vectors: Floats) -> None:
        """Give each block's shard the vector to score it by. Every shard gets the codebook."""
        present = self._cells.of_blocks.counts[blocks] > 0
        count = len(self.shards)
        masks = (blocks % count == shard for shard in range(count))
        self.shards("put", [(codebook, blocks[own], vectors[own], present[own]) for own in masks])

    def keep(self, codebooks: Collection[int]) -> None:
        self.shards("keep", [(codebooks,)] * len(self.shards))

    def best(
        self,
        codebook: int,
        queries: Floats,
        count: int,
        low: Floats | None = None,
        wanted: Mask | None = None,
    ) -> Best:
        """`Codebook.best`, over all shards."""
        low = np.full(len(queries), -np.inf, np.float32) if low is None else low
        asked = codebook, queries, count, low, wanted
        return Best.merged(self.shards("best", [asked] * len(self.shards)), count)

    def scan(
        self, queries: Floats, probes: Ints | None, top: int, allowed: Mask | None
    ) -> tuple[Ints, Floats]:
        """`Shard.scan`, side by side for all shards. Row -1 has a cosine of minus infinity."""
        bits = None if allowed is None else np.packbits(allowed, bitorder="little")
        found = self.shards("scan", [(queries, probes, top, bits)] * len(self.shards))
        rows, cosines = (np.concatenate(parts, axis=1) for parts in zip(*found, strict=True))
        cosines[rows < 0] = -np.inf
        return rows, cosines

    def _home_of_cells(self) -> Ints:
        homes = self._homes
        if len(new := self._cells.block[len(homes) :]):
            self._homes = homes = np.append(homes, new % len(self.shards))
        return homes

    def _dealt(self, home: Ints, *columns: np.ndarray) -> list[tuple[np.ndarray, ...] | None]:
        """Return each shard's share of the columns, or None if it has none."""
        if len(self.shards) == 1:
            return [columns]
        masks = (home == shard for shard in range(len(self.shards)))
        return [tuple(column[own] for column in columns) if own.any() else None for own in masks]
