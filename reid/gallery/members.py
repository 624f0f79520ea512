"""A gallery's rows on its shards: which shard has what, and calls that span them all."""

from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from cluster.base import Floats, Ints, Mask, chunks, slices
from reid.gallery.cells import Cells
from reid.gallery.codebook import Sketch
from reid.gallery.descent import Claims
from reid.gallery.shard import Layout, ShardSet

_NUMBERS_LOADED_AT_ONCE = 1 << 21


class Members:
    """Block b lies on shard b % n, with its cells. A cell stays there if its block is merged."""

    def __init__(self, shards: ShardSet, cells: Cells, layout: Layout) -> None:
        self.shards, self.layout = shards, layout
        self.on_gpus = False
        self._cells, self._dim = cells, layout.sketch.axes.shape[1]
        self._homes = np.empty(0, np.int64)

    def load(self, wanted: Mask, rows: Ints, cells: Ints, read: Callable[[Ints], Floats]) -> None:
        """Fill the `wanted` shards anew, with their share of these rows."""
        if not wanted.any():
            return
        home = self._home_of_cells()
        resets = [
            (self.layout, np.bincount(cells[home[cells] == at], minlength=self._cells.capacity))
            if is_wanted
            else None
            for at, is_wanted in enumerate(wanted)
        ]
        self.on_gpus = all(self.shards("reset", resets))
        rows, cells = (column[wanted[home[cells]]] for column in (rows, cells))
        parts = slices(len(rows), 1 + _NUMBERS_LOADED_AT_ONCE // self._dim)
        with ThreadPoolExecutor(1) as adder:  # the shards take in one part while the next is read
            adding: Future[list[object]] = adder.submit(list)
            for part in parts:
                dealt = self._dealt(home[cells[part]], rows[part], cells[part], read(rows[part]))
                adding.result()
                unencoded = [(*own, False) if own else None for own in dealt]
                adding = adder.submit(self.shards, "add", unencoded)
            adding.result()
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

    def renumber(self, former: Ints) -> None:
        self.shards("renumber", [(former,)] * len(self.shards))

    def sums(self, cells: Ints) -> Floats:
        home = self._home_of_cells()[cells]
        sums = np.empty((len(cells), self._dim), np.float32)
        found = self.shards("sums", self._dealt(home, cells))
        sums[np.argsort(home, kind="stable")] = np.concatenate([sums[:0], *found])
        return sums

    def put(self, table: int, sketch: Sketch, blocks: Ints, vectors: Floats) -> None:
        """Give a block's vector to each shard that has cells of it. Every shard gets the table."""
        place, cells = self._cells.members(blocks)
        parts = []
        for share in self._dealt(self._home_of_cells()[cells], place, cells):
            places, own = share or (place[:0], cells[:0])
            some = np.unique(places)
            parts.append((table, sketch, blocks[some], vectors[some], own, blocks[places]))
        self.shards("put", parts)

    def keep(self, tables: Collection[int]) -> None:
        self.shards("keep", [(tables,)] * len(self.shards))

    def best(self, search: str, queries: Floats, top: int, *more: object) -> Claims:
        """Call one of `Shard`'s searches, and return what one shard with all the rows would."""
        parts: list[Claims] = self.shards(search, [(queries, top, *more)] * len(self.shards))
        if len(parts) == 1:
            return parts[0]
        found = Claims._make(map(np.hstack, zip(*parts, strict=True)))
        order = np.lexsort((found.rows, -found.scores, -found.claims))[:, :top]
        return Claims._make(np.take_along_axis(column, order, 1) for column in found)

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
