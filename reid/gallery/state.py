"""Keeping what is in memory true to the store, through writes, failures and other processes."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from threading import RLock

import numpy as np

from cluster.base import InputError, Ints, chunks, unit_rows
from reid.gallery import regrouping
from reid.gallery.batch import Batch
from reid.gallery.catalogue import Catalogue
from reid.gallery.index import Index
from reid.gallery.shard import ShardSet, UnavailableError
from reid.gallery.store import Store, StoreError
from reid.ranking.inputs import Candidates
from reid.settings import Values

_PLACED_AT_ONCE = 512
_SPARE_CELLS = 1024
_FEWEST_TO_COMPACT = 1000
_DAY = 86_400


@dataclass
class GallerySettings:
    """What the store keeps beside the records.

    Attributes:
        model: The fingerprint of the model that made the embeddings, if known.
        grouped: The number of records at the last regrouping.
        changes: How many have come or gone since.
        stale: Whether they must be regrouped before the next search.
        least: The cosine from which a new row joins a block.
    """

    dim: int | None = None
    model: str | None = None
    grouped: int = 0
    changes: int = 0
    stale: bool = False
    least: float = 0.0
    retention_days: float | None = None
    calibration: Values | None = field(default=None, repr=False)


class State:
    """The store, its catalogue and its index. Use them only within `reading` or `writing`."""

    def __init__(self, folder: Path, shards: ShardSet, expired: Callable[[int], None]) -> None:
        self.store = Store(folder)
        self.shards = shards
        self._expired = expired
        self.lock = RLock()
        self.settings = GallerySettings()
        self.catalogue = Catalogue([], 0)
        self.index: Index | None = None
        self._version: int | None = None

    @contextmanager
    def reading(self, indexed: bool = False) -> Iterator[None]:
        """Afterwards `index` is there if `indexed`, unless the gallery is empty."""
        with self.lock:
            while True:
                with self._transaction(write=False):
                    if not (self._has_expired() or (indexed and self.settings.stale)):
                        if indexed and self.index is None:
                            self._load_index(0)
                        yield
                        return
                with self.writing():
                    if indexed and self.settings.stale:
                        self.regroup()

    @contextmanager
    def writing(self) -> Iterator[None]:
        """All of the block's changes are on disk when it ends, or none is."""
        with self.lock:
            with self._transaction(write=True):
                before = vars(self.settings).copy()
                self._touched = False
                if self._has_expired():
                    rows = self.catalogue.added_before(self._deadline())
                    self.change(rows, None)
                    self._expired(len(rows))
                yield
                if changed := {k: v for k, v in vars(self.settings).items() if before[k] != v}:
                    self.store.set(changed)
            live = len(self.catalogue.row_of)
            if self.catalogue.size - live > max(live, _FEWEST_TO_COMPACT):
                with suppress(StoreError), self._transaction(write=True):  # it can wait for room
                    self.rewrite(lambda batch: batch)

    def change(self, gone: Ints, batch: Batch | None, cells: Ints | None = None) -> None:
        """Erase some rows and add a batch; to `cells`, if they are only being renamed."""
        settings, catalogue, self._touched = self.settings, self.catalogue, True
        added = len(batch) if batch else 0
        if cells is None and (added or len(gone)):
            settings.changes += added + len(gone)
            size = len(catalogue.row_of) + added - len(gone)
            settings.stale |= regrouping.is_due(settings.grouped, settings.changes, size)
        if settings.stale:
            self.index = None
        elif batch and (not self.index or self._spare(self.index) < added):
            self._load_index(added)
        if self.index and len(gone):
            with self._or_unloaded():
                self.index.remove(gone)
        if len(gone):
            self.store.erase(gone)
            catalogue.remove(gone)
        if batch and added:
            self._append(batch, cells)

    def regroup(self) -> None:
        rows = self.catalogue.rows()
        settings = self.settings
        self.index = None
        self._touched = True
        settings.grouped = len(rows)
        settings.changes = 0
        settings.stale = False
        if len(rows):
            self.shards("reset", [(1, np.zeros(1, int))] * len(self.shards))  # frees their memory
            embeddings = np.empty((len(rows), settings.dim or 0), np.float32)
            for part in chunks(np.arange(len(rows))):
                embeddings[part] = self.store.embeddings(rows[part])
            camera, modality = (self.catalogue.codes(n, rows) for n in ("camera", "modality"))
            candidates = Candidates(unit_rows(embeddings), camera, modality)
            found = regrouping.regroup(candidates.rows, candidates.sensor)
            self.store.set_hierarchy(rows, found.cell, found.block)
            self.catalogue.cell[rows] = found.cell
            settings.least = found.link_cosine

    def rewrite(self, change: Callable[[Batch], Batch]) -> None:
        rows = self.catalogue.rows()
        self._touched = True
        self.store.rewrite(rows, self.catalogue.cell[rows], change)
        self._load_catalogue()

    def _append(self, batch: Batch, cells: Ints | None) -> None:
        if not (self.index or self.settings.stale):  # a shard was lost a moment ago
            raise UnavailableError("A shard is down. Nothing was changed.")
        index = self.index
        places = np.arange(len(batch))
        if cells is None:
            cells = np.full(len(places), -1)
            for part in chunks(places, _PLACED_AT_ONCE) if index else ():
                assert index
                cells[part], moved = index.cells.place(batch.embeddings[part])
                self.store.set_blocks(moved, index.cells.block[moved])
        elif index:
            index.cells.update(cells, batch.embeddings, 1)
        rows = self.store.append(batch, cells)
        self.catalogue.add(rows, cells, batch.table)
        if index:
            with self._or_unloaded():
                index.add(rows, cells, batch.embeddings)

    @contextmanager
    def _transaction(self, write: bool) -> Iterator[None]:
        self._touched = False
        try:
            with self.store.transaction(write) as version:
                if version != self._version:
                    self.settings = GallerySettings(**self.store.settings())
                    self._load_catalogue()
                    self._version = version
                yield
        except BaseException as error:
            if self._touched or (write and not isinstance(error, InputError)):
                self._version = None  # memory may be ahead of the disk
            if isinstance(error, UnavailableError):
                self.index = None
            raise

    @contextmanager
    def _or_unloaded(self) -> Iterator[None]:
        """A lost shard does not undo a write: it is loaded again from the store."""
        try:
            yield
        except UnavailableError:
            self.index = None

    def _load_catalogue(self) -> None:
        self.index = None
        self.catalogue = Catalogue([], 0)
        self.catalogue = Catalogue(self.store.listing(), self.store.next_row())

    def _load_index(self, room: int) -> None:
        self.index, settings = None, self.settings
        if self.catalogue.row_of and settings.dim:
            arguments = self.shards, settings.dim, settings.least, room + _SPARE_CELLS
            self.index = Index(self.store, self.catalogue, *arguments)

    @staticmethod
    def _spare(index: Index) -> int:
        return index.cells.capacity - len(index.cells.block)

    def _deadline(self) -> float:
        return time.time() - _DAY * (self.settings.retention_days or np.inf)

    def _has_expired(self) -> bool:
        return self.catalogue.oldest < self._deadline()
