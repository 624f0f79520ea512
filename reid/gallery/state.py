"""Keeping what is in memory true to the store, through writes, failures and other processes."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from cluster.base import Floats, InputError, Ints, slices
from reid.gallery import regrouping
from reid.gallery.audit import AuditLog
from reid.gallery.batch import Batch
from reid.gallery.catalogue import Catalogue
from reid.gallery.descent import Claims
from reid.gallery.disk import reserve_lent
from reid.gallery.index import PLACED_AT_ONCE, Index
from reid.gallery.shard import ShardSet, UnavailableError, free
from reid.gallery.store import Position, Store, StoreError
from reid.gallery.turns import Turns
from reid.methods.default.blocks import is_large
from reid.settings import Values

SPARE_CELLS = 1024
_FEWEST_TO_COMPACT = 1000
_MOST_FORESEEN = 16_384  # rows; they are then placed at once
DAY = 86_400


@dataclass
class GallerySettings:
    """What the store keeps beside the records.

    Attributes:
        model: The fingerprint of the model that made the embeddings, if known.
        grouped: The number of records at the last regrouping.
        changes: How many have come or gone since.
        stale: Whether they are due for regrouping.
        least: The cosine from which a new row joins a block.
        watched: The ids of the people on the watch list.
        events: The last event's number.
    """

    dim: int | None = None
    model: str | None = None
    grouped: int = 0
    changes: int = 0
    stale: bool = False
    least: float = 0.0
    retention_days: float | None = None
    calibration: Values | None = field(default=None, repr=False)
    watched: list[str] = field(default_factory=list)
    events: int = 0


class State:
    """The store, its catalogue and its index. Use them only within `reading` or `writing`.

    Attributes:
        in_background: Whether regrouping and compaction are left to another thread.
        generation: Rises whenever the rows may have been numbered or grouped anew.
    """

    def __init__(self, folder: Path, shards: ShardSet, in_background: bool) -> None:
        self.folder = folder
        self.store = Store(folder)
        self.audit = AuditLog(folder)
        self.shards = shards
        self.in_background = in_background
        self.turns = Turns(self.store)
        self.settings = GallerySettings()
        self.catalogue = Catalogue([], 0)
        self.index: Index | None = None
        self.generation = 0
        self._version: int | None = None
        self._seen = Position(0, 0)

    @contextmanager
    def reading(self, indexed: bool = False) -> Iterator[None]:
        """Afterwards `index` is there if `indexed`, unless the gallery is empty.

        Threads read together. Only one that must first bring memory up to date reads alone.
        """
        with self.turns.shared() as version:
            if version == self._version and self._is_ready(indexed):
                with self._noting_damage():
                    yield
                return
        with self.turns.alone():
            while True:
                with self._transaction(write=False):
                    if not (self._has_expired() or (indexed and self._lacks_blocks())):
                        if indexed:
                            self._have_index()
                        yield
                        return
                with reserve_lent(self.folder), self.writing():
                    if indexed and self._lacks_blocks():
                        self._find_blocks()

    @contextmanager
    def writing(self, indexed: bool = False) -> Iterator[None]:
        """All of the block's changes are on disk when it ends, or none is."""
        with self.turns.alone():
            with self._transaction(write=True):
                before = vars(self.settings).copy()
                if self._has_expired():
                    rows = self.catalogue.added_before(self._deadline())
                    self.change(rows, None)
                    self.audit("expire", records=len(rows))
                # In the background, a write must not drop the index.
                if indexed or (self.index and self.in_background and self._lacks_blocks()):
                    self.need_index()
                try:
                    yield
                except BaseException:
                    self.settings = GallerySettings(**before)
                    raise
                if changed := {k: v for k, v in vars(self.settings).items() if before[k] != v}:
                    self.store.set(changed)
            if self.is_mostly_erased and not self.in_background:
                with suppress(StoreError), self._transaction(write=True):  # it can wait for room
                    self.rewrite(lambda batch: batch)

    @property
    def is_mostly_erased(self) -> bool:
        live = len(self.catalogue.row_of)
        return self.catalogue.size - live > max(live, _FEWEST_TO_COMPACT)

    def foresee(self, embeddings: Floats) -> Claims | None:
        """Find the nearest cells of a large addition beforehand, so that searches need not wait.

        Call it outside any turn. They hold while `generation` stays as it was before.
        """
        if not (self.in_background and PLACED_AT_ONCE < len(embeddings) <= _MOST_FORESEEN):
            return None
        parts = []
        for part in slices(len(embeddings), PLACED_AT_ONCE):
            with self.reading():
                if not self.index or self.index.damaged or self.index.dim != embeddings.shape[1]:
                    return None
                parts.append(self.index.nearest_cells(embeddings[part]))
        return Claims._make(map(np.concatenate, zip(*parts, strict=True)))

    def change(self, gone: Ints, batch: Batch | None, cells: Ints | Claims | None = None) -> None:
        """Erase some rows and add a batch.

        Args:
            cells: Those that its rows keep, if they are only being renamed; or as `foresee` found.
        """
        if batch and self.index:
            self.index.repair()
        settings, catalogue, self._touched = self.settings, self.catalogue, True
        added = len(batch) if batch else 0
        if not isinstance(cells, np.ndarray) and (added or len(gone)):
            settings.changes += added + len(gone)
            size = len(catalogue.row_of) + added - len(gone)
            settings.stale |= regrouping.is_due(settings.grouped, settings.changes, size)
            # An index that ran out of room would be loaded anew, and searches would wait for that.
            settings.stale |= bool(self.in_background and self.index and self.index.is_filling_up)
        if self._lacks_blocks():
            self.index = None
        elif batch and (not self.index or self.index.room < added):
            self._load_index(added)
        if len(gone):
            self.store.erase(gone)
            self._forget(gone)
        if batch and added:
            self._append(batch, cells)
        if len(gone) and settings.watched:
            settings.watched = [one for one in settings.watched if one in catalogue.census().by_id]

    def need_index(self) -> None:
        """Within a write, do what `indexed` does."""
        if self._lacks_blocks():
            self._find_blocks()
        self._have_index()

    def regroup(self) -> None:
        rows = self.catalogue.rows()
        self.index = None
        self._touched = True
        self._grouped(len(rows), self.settings.changes)
        if len(rows):
            free(self.shards)
            hints = self.catalogue.hints(rows)
            found = regrouping.regroup(self.store, rows, hints, len(self.shards) > 1)
            assert found
            self.catalogue.set_cells(found.rows, found.cell)
            self.store.set_hierarchy(self.catalogue.cell, found.block)
            self.settings.least = found.link_cosine

    def adopt(self, index: Index, grouped: int, changes: int) -> None:
        """Search by an index of an earlier copy of the catalogue, from now on.

        Args:
            grouped: The number of rows that it was grouped from, after this many `changes`.
        """
        self._touched = True
        rows = index.catalogue.rows()
        index.remove(rows[~self.catalogue.live[rows]])
        self.catalogue.set_cells(rows, index.catalogue.cell[rows])
        index.store, index.catalogue = self.store, self.catalogue
        index.place_rest()
        self.store.set_hierarchy(self.catalogue.cell, index.cells.block)
        self.settings.least = index.cells.link_cosine
        self._grouped(grouped, changes)
        self.index, self.shards = index, index.members.shards

    def rewrite(self, change: Callable[[Batch], Batch]) -> None:
        rows = self.catalogue.rows()
        self._touched = True
        self.store.rewrite(rows, self.catalogue.cell[rows], change)
        self._load_catalogue()

    def take_copies(self) -> None:
        """Go over to the store's finished copies. All rows must be placed."""
        self._touched = True
        self.generation += 1
        moved = self.store.copies.moved()
        self.catalogue.renumber(moved)
        self.store.take_copies(self.catalogue.cell)
        if self.index:
            self.index.renumber(moved)

    def _is_ready(self, indexed: bool) -> bool:
        has_index = not self.index.damaged if self.index else not self.catalogue.row_of
        return not self._has_expired() and (not indexed or (has_index and not self._lacks_blocks()))

    def _have_index(self) -> None:
        if self.index is None:
            self._load_index(0)
        elif self.index.damaged:
            self.index.repair()

    def _grouped(self, count: int, changes: int) -> None:
        settings, size = self.settings, len(self.catalogue.row_of)
        settings.grouped = count
        settings.changes -= changes
        settings.stale = settings.changes > 0 and regrouping.is_due(count, settings.changes, size)
        self.generation += 1

    def _lacks_blocks(self) -> bool:
        """Say whether a search must first call `_find_blocks`."""
        if self.settings.stale and self.in_background:
            return len(self.catalogue.unplaced()) > 0
        return self.settings.stale

    def _find_blocks(self) -> None:
        """Regroup; or, if the background will, put rows that others left unplaced into blocks."""
        rows = self.catalogue.unplaced()
        if not self.in_background or is_large(len(rows)) or not len(self.catalogue.placed()):
            return self.regroup()
        self._touched = True
        if not self.index or self.index.room < len(rows):
            self._load_index(len(rows))
        assert self.index
        self.index.place_rest()
        self.store.set_cells(rows, self.catalogue.cell[rows])
        self.store.set_blocks(np.arange(len(self.index.cells.block)), self.index.cells.block)

    def _forget(self, rows: Ints) -> None:
        try:
            if self.index:
                self.index.remove(rows)
        except UnavailableError:  # only that shard knew what to take off the cells' sums
            self.index = None
        self.catalogue.remove(rows)

    def _append(self, batch: Batch, cells: Ints | Claims | None) -> None:
        if not (self.index or self.settings.stale):  # a shard was lost a moment ago
            raise UnavailableError("A shard is down. Nothing was changed.")
        rows = self.store.next_row() + np.arange(len(batch))
        self.catalogue.add(rows, np.full(len(batch), -1), batch.table)
        if index := self.index:
            moved = index.place(rows, batch.embeddings, cells)
            self.store.set_blocks(moved, index.cells.block[moved])
        self.store.append(batch, self.catalogue.cell[rows])

    @contextmanager
    def _transaction(self, write: bool) -> Iterator[None]:
        self._touched = False
        try:
            with self._noting_damage(), self.store.transaction(write) as version:
                if version != self._version:
                    self._catch_up()
                    self._version, self._seen = version, self.store.position()
                yield
                if write:
                    self._seen = self.store.position()
        except BaseException as error:
            if self._touched or (write and not isinstance(error, InputError | UnavailableError)):
                self._version = None  # memory may be ahead of the disk
            raise

    @contextmanager
    def _noting_damage(self) -> Iterator[None]:
        try:
            yield
        except UnavailableError:
            if self.index:
                self.index.damaged = True
            raise

    def _catch_up(self) -> None:
        """Apply what other processes have written."""
        gone = None if self._version is None else self.store.erased_since(self._seen)
        self._version = None  # until this is whole
        self.settings = GallerySettings(**self.store.settings())
        if gone is None:
            return self._load_catalogue()
        if self.index:
            block = self.store.blocks()
            if len(block) > self.index.cells.capacity:
                self.index = None
            else:
                self.index.cells.follow(block, self.index.members.sums)
        self._forget(gone)
        for rows, cells, table in self.store.listing(self._seen.row):
            self.catalogue.add(rows, cells, table)
            if self.index and (placed := cells >= 0).any():
                embeddings = self.store.embeddings(rows[placed])
                self.index.cells.update(cells[placed], embeddings, 1)
                self.index.add(rows[placed], cells[placed], embeddings)

    def _load_catalogue(self) -> None:
        self.index = None
        self.generation += 1
        self.catalogue = Catalogue([], 0)
        self.catalogue = Catalogue(self.store.listing(), self.store.next_row())

    def _load_index(self, room: int) -> None:
        self.index, settings = None, self.settings
        if self.catalogue.row_of and settings.dim:
            shape = settings.dim, settings.least, room + SPARE_CELLS
            self.index = Index(self.store, self.catalogue, self.shards, self.store.blocks(), *shape)

    def _deadline(self) -> float:
        return time.time() - DAY * (self.settings.retention_days or np.inf)

    def _has_expired(self) -> bool:
        return self.catalogue.oldest < self._deadline()
