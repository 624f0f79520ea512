"""`reid.Gallery`: the calls that Python, the command line and HTTP all make."""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike

from cluster.base import chunks, require, require_counts, unit_rows
from reid.data.table import Dataset
from reid.gallery import background
from reid.gallery import search as searching
from reid.gallery.arrivals import Added, admitted
from reid.gallery.asking import Asking
from reid.gallery.batch import Batch, Ids, checked_ids
from reid.gallery.catalogue import Where
from reid.gallery.compaction import compact_if_due
from reid.gallery.disk import require_room
from reid.gallery.evidence import PEOPLE
from reid.gallery.own_model import Maker
from reid.gallery.records import Record
from reid.gallery.reembedding import embed_again
from reid.gallery.shard import LocalShards, ShardSet
from reid.gallery.state import DAY
from reid.gallery.store import FILE, FORMAT
from reid.gallery.watching import Watching
from reid.settings import Values

if TYPE_CHECKING:
    from reid.models.embedder import Embedder


class Gallery(Asking, Watching):
    """Records of people's images, kept on disk and searched by their embeddings.

    Every write is whole and durable when it returns. Threads may share one object, and processes
    one folder: searches run together, a writer waits for another, and each sees what others wrote.

    >>> with Gallery.open(FOLDER) as gallery:
    ...     gallery.add(["a", "b"], [[1, 0], [0, 1]], people=["Ada", "Bo"]).ids
    ...     gallery.search([[0.9, 0.1]], top=1)[0].hits[0].person
    ['a', 'b']
    'Ada'
    """

    @classmethod
    def open(
        cls,
        directory: str | Path,
        *,
        create: bool = True,
        shards: int | ShardSet = 1,
        in_background: bool = False,
    ) -> "Gallery":
        """Open a gallery's folder.

        Args:
            in_background: If True, searches never wait for regrouping or compaction. Call
                `regroup_if_due` now and then, from a thread of its own.
        """
        folder = Path(directory).expanduser().absolute()
        if not (folder / FILE).exists():
            require(create, f"There is no gallery in {folder}. Make one with `reid gallery add`.")
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            (folder / FILE).touch(mode=0o600)
        if isinstance(shards, int):
            require_counts(shards=shards)
            shards = LocalShards(shards)
        return cls(folder, shards, in_background)

    def close(self) -> None:
        with self._state.turns.alone():
            self._state.store.close()
            self._state.index = self._compared = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __len__(self) -> int:
        with self._state.reading():
            return len(self._state.catalogue.row_of)

    def __contains__(self, name: object) -> bool:
        with self._state.reading():
            return self._state.catalogue.row(str(name)) is not None

    def add(
        self,
        ids: Ids,
        embeddings: ArrayLike,
        modality: str | Sequence[str] = "visible",
        people: object = None,
        *,
        model: Maker = None,
        replace: bool = True,
        **facts: object,
    ) -> Added:
        """Add records; one with an id that is already here replaces it, and keeps its age.

        Args:
            embeddings: (n, dim), of any length.
            modality: One for all, or one each; likewise `people` and `facts`. None is unknown.
            model: What made the embeddings, or its fingerprint. Another than the gallery's is
                refused. The first `Embedder` is copied into the gallery, to embed queries.
            replace: If False, the ids are only files' names. A picture that is here under its name
                changes nothing, and another picture of that name gets a mark after it.
            facts: The schema's others by their plurals, such as `cameras`, `times` and `tracks`;
                `thumbnails`, as JPEG files' bytes; and `added`, from when their retention runs.
        """
        batch = Batch.checked(ids, embeddings, {"modality": modality, "people": people, **facts})
        require_room(self.folder, batch.embeddings.nbytes + batch.table.nbytes)
        state = self._state
        generation, nearest = state.generation, None
        if replace:
            result = Added(list(batch.ids))
            batch = batch.last_of_each_id()
            nearest = state.foresee(batch.embeddings)
        with state.writing():
            self._model.check(batch.embeddings, model)
            if not replace:
                batch, result = admitted(state, batch)
            gone = state.catalogue.find(batch.ids)
            if result.ids:
                self._model.adopt(model)
            if batch:
                state.settings.dim = batch.embeddings.shape[1]
                stamps = np.fmin(batch.table["added"], state.catalogue.first_added(batch.ids))
                batch = state.catalogue.census().identified(batch.with_column("added", stamps))
                batch = self._with_events(batch, gone)
                state.change(gone, batch, nearest if generation == state.generation else None)
        return result._replace(replaced=len(gone))

    def erase(self, ids: Ids) -> int:
        """Overwrite these records on disk. Returns how many there were."""
        names = checked_ids(ids)
        return self._erase(lambda: self._state.catalogue.find(names))

    def retain(self, days: float | None) -> None:
        """From now on, erase each record this long after it was added; if None, never."""
        require(days is None or 0 < days < np.inf, f"days must be above 0, not {days}.")
        with self._state.writing():
            self._state.settings.retention_days = days
        len(self)  # erases what is already older

    def count_older(self, days: float) -> int:
        """Count the records that `retain` would erase now."""
        with self._state.reading():
            catalogue = self._state.catalogue
            return int(
                (catalogue.live & (catalogue.column("added") < time.time() - DAY * days)).sum()
            )

    def reindex(self, model: "Embedder | None" = None, originals: Dataset | None = None) -> None:
        """Regroup all records. With another `model`, first embed them with it: from their files
        in `originals`, or else from their thumbnails. A failure leaves the gallery as it was."""
        state = self._state
        with state.writing():
            settings = state.settings
            if model and (originals or model.fingerprint != settings.model):
                state.rewrite(embed_again(model, originals))
                settings.dim = model.network.dim
                settings.calibration = settings.calibration and {
                    "rate": settings.calibration["rate"]
                }
                settings.model = model.fingerprint
            if model:  # the same network may bring another ANFI head
                self._model.save(model)
            state.regroup()
        self._model.delete_others()

    def regroup_if_due(self, grouper: background.Grouper = background.group_stored) -> bool:
        """Regroup stale blocks, and say whether it did. It also frees erased records' room.

        Other threads search and write meanwhile.
        """
        regrouped = background.regroup_if_due(self._state, grouper)
        compact_if_due(self._state)
        return regrouped

    def records(self, ids: Ids | None = None, where: Where | None = None) -> list[Record]:
        """Those of `ids` that are here, or all; in the order in which they were written."""
        state = self._state
        with state.reading(indexed=True):
            rows = state.catalogue.rows() if ids is None else state.catalogue.find(checked_ids(ids))
            if (allowed := state.catalogue.matching(where)) is not None:
                rows = rows[allowed[rows]]
            return self._records(rows)

    def blocks(self, start: int = 0, count: int | None = None) -> list[list[Record]]:
        """The records of `count` blocks from the `start`-th, largest first."""
        state = self._state
        with state.reading(indexed=True):
            members = state.index.largest_blocks(start, count) if state.index else []
            return [self._records(rows) for rows in members]

    def batches(self) -> Iterator[Batch]:
        """The records that are here at the start, less any that are erased before their turn."""
        state = self._state
        with state.reading():
            names = np.array(list(state.catalogue.row_of), object)
        for part in chunks(np.arange(len(names))):
            with state.reading():
                rows = state.catalogue.find(names[part])
                batch = state.store.read(rows) if len(rows) else None
            if batch:
                yield batch

    def thumbnail(self, name: str) -> bytes | None:
        state = self._state
        with state.reading():
            row = state.catalogue.row(name)
            return None if row is None else state.store.thumbnail(row)

    def stats(self) -> Values:
        state = self._state
        with state.reading(indexed=True):
            settings = state.settings
            index = state.index
            calibration = index and state.catalogue.row_of and settings.calibration
            judges = calibration and self._judge.is_ready(self._evidence, calibration)
            return {
                "records": len(state.catalogue.row_of),
                **state.catalogue.counts(),
                "blocks": int(np.count_nonzero(index.cells.of_blocks.counts)) if index else 0,
                "dim": settings.dim,
                "model": settings.model,
                "false_match_rate": calibration["rate"] if calibration and judges else None,
                "watched": len(settings.watched),
                "watching": bool(
                    calibration
                    and settings.watched
                    and self._judge.is_ready(self._evidence, calibration, PEOPLE)
                ),
                "events": settings.events,
                "retention_days": settings.retention_days,
                "format": FORMAT,
            }

    def cameras(self) -> list[str]:
        with self._state.reading():
            catalogue = self._state.catalogue
            seen = np.bincount(catalogue.column("camera")[catalogue.having("camera")])
            return sorted(catalogue.decoded("camera", np.flatnonzero(seen)))

    def check(self) -> None:
        """Be ready to search, loading what is missing, or raise `UnavailableError`."""
        with self._state.reading(indexed=True):
            self.ping()

    def ping(self) -> None:
        """Raise `UnavailableError` if a shard is down. It waits for no other call."""
        shards = self._state.shards
        shards("check", [(self._state.index is not None,)] * len(shards))

    def warm(self, **settings: object) -> None:
        """Do now what the first search by `block`, with these settings, would have to."""
        with self._state.reading(indexed=True):
            if index := self._state.index:
                searching.search(
                    index, unit_rows(np.ones((1, index.dim))), 1, None, "block", settings
                )

    def model_folder(self) -> Path | None:
        return self._model.folder()

    def embedder(self) -> "Embedder":
        """Load the model that made the embeddings."""
        return self._model.embedder()
