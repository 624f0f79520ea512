"""`reid.Gallery`: the calls that Python, the command line and HTTP all make."""

import json
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from itertools import islice, starmap
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from cluster.errors import require
from cluster.shards import chunks
from cluster.vectors import Floats, Ints, unit_rows
from reid.data.table import Dataset
from reid.gallery import search as searching
from reid.gallery.arrivals import Added, admitted
from reid.gallery.calibration import GROWTH, Calibration, Probes
from reid.gallery.catalogue import Where
from reid.gallery.images import embed_again
from reid.gallery.records import (
    Answer,
    Batch,
    Hit,
    Record,
    checked_batch,
    checked_ids,
    label,
    modality_number,
)
from reid.gallery.shard import LocalShards, Shards
from reid.gallery.state import State
from reid.gallery.store import FILE, FORMAT
from reid.ranking.common import require_counts

if TYPE_CHECKING:
    from reid.models.embedder import Embedder

AUDIT = "audit.jsonl"


class Gallery:
    """Records of people's images, kept on disk and searched by their embeddings.

    Every write is whole and durable when it returns. Threads may share one object, and processes
    one folder: a writer waits for another, and each sees what the others wrote.
    """

    def __init__(self, folder: Path, shards: Shards) -> None:
        self.folder = folder
        self._state = State(folder, shards, lambda count: self._audit("expire", records=count))
        self._embedder: Embedder | None = None

    @classmethod
    def open(
        cls, directory: str | Path, *, create: bool = True, shards: int | Shards = 1
    ) -> "Gallery":
        folder = Path(directory).expanduser().absolute()
        if not (folder / FILE).exists():
            require(create, f"There is no gallery in {folder}. Make one with `reid gallery add`.")
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            (folder / FILE).touch(mode=0o600)
        if isinstance(shards, int):
            require_counts(shards=shards)
            shards = LocalShards(shards)
        return cls(folder, shards)

    def close(self) -> None:
        with self._state.lock:
            self._state.store.close()
            self._state.index = None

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
        ids: Iterable[Any],
        embeddings: ArrayLike,
        modality: str | Sequence[str] = "visible",
        people: Any = None,
        *,
        cameras: Any = None,
        times: Any = None,
        thumbnails: Any = None,
        model: "Embedder | str | None" = None,
        replace: bool = True,
        added: Any = None,
    ) -> Added:
        """Add records; one with an id that is already here replaces it, and keeps its age.

        Args:
            modality: One for all, or one each; likewise the next four, in which None is unknown.
            times: Datetimes, dates, text such as ISO 8601, or seconds since 1970.
            thumbnails: JPEG files' bytes.
            model: What made the embeddings, or its fingerprint. Another than the gallery's is
                refused. The first `Embedder` is copied into the gallery, to embed queries.
            replace: If False, the ids are only files' names. A picture that is here under its name
                changes nothing, and another picture of that name gets a mark after it.
            added: When another gallery first took them, from which their retention runs.
        """
        batch = checked_batch(ids, embeddings, modality, people, cameras, times, thumbnails, added)
        with (state := self._state).writing():
            self._check_source(batch.embeddings, model)
            if replace:
                result, batch = Added(list(batch.ids)), batch.last_of_each_id()
            else:
                batch, result = admitted(state, batch)
            gone = state.catalogue.find(batch.ids)
            if result.ids:
                self._adopt(model)
            if batch.ids:
                state.settings.dim = batch.embeddings.shape[1]
                stamps = np.fmin(batch.added, state.catalogue.first_added(batch.ids))
                state.change(gone, batch._replace(added=stamps))
        return result._replace(replaced=len(gone))

    def erase(self, ids: Iterable[Any]) -> int:
        """Overwrite these records on disk. Returns how many there were."""
        names = checked_ids(ids)
        return self._erase(lambda: self._state.catalogue.find(names))

    def erase_person(self, name: str) -> int:
        """Erase every record that bears this name."""
        person = label(name, "A name")
        return self._erase(lambda: np.flatnonzero(self._state.catalogue.named(person)))

    def name(self, ids: Iterable[Any], person: str | None) -> int:
        """Give these records a name, or none. Returns how many there were."""
        names, person = checked_ids(ids), label(person, "A name")
        with (state := self._state).writing():
            if len(rows := state.catalogue.find(names)):
                batch = state.store.read(rows)._replace(people=[person] * len(rows))
                state.change(rows, batch, state.catalogue.node[rows])
        return len(rows)

    def search(
        self,
        embeddings: ArrayLike,
        top: int = 10,
        ranker: str = "block",
        *,
        where: Where | None = None,
        modality: str | None = None,
        model: "Embedder | str | None" = None,
        **settings: Any,
    ) -> list[Answer]:
        """An answer for each row of `embeddings`, which never depends on the other rows.

        Args:
            ranker: "block", "anfi" or "cosine".
            modality: The queries'. It chooses the threshold of a calibrated gallery.
            model: As in `add`.
            settings: `theta` and `m` for block; `k`, `tau` and `head` for anfi.
        """
        queries = unit_rows(embeddings, "query embeddings")
        require_counts(top=top)
        searching.check(ranker, settings)
        if modality is not None:
            modality_number(modality)
        if ranker == "anfi" and "head" not in settings and self.model_folder():
            settings["head"] = self.embedder().head
        with (state := self._state).reading(indexed=True):
            self._check_source(queries, model)
            allowed = state.catalogue.matching(where)
            self._audit("search", queries=len(queries), top=int(top), ranker=ranker)
            if state.index is None:
                return [Answer([]) for _ in queries]
            found = searching.search(state.index, queries, top, allowed, ranker, **settings)
            real = found.rows >= 0
            figures = (1 - found.scores[real]).tolist(), found.cosines[real].tolist()
            hits = map(Hit._make, zip(*self._columns(found.rows[real]), *figures, strict=True))
            lists = [list(islice(hits, count)) for count in real.sum(axis=1).tolist()]
            if calibration := self._calibration():
                return [calibration.answer(own, modality) for own in lists]
            return list(map(Answer, lists))

    def calibrate(
        self,
        embeddings: ArrayLike | None = None,
        modality: str | Sequence[str] = "infrared",
        people: Any = None,
        *,
        rate: float = 0.01,
    ) -> dict[str, float]:
        """Set thresholds so that a share `rate` of strangers' images get a match. Returns them.

        Args:
            embeddings: Of images like those that will be searched for. They must be of strangers,
                or have `people`. The gallery's own records are always used as well.
        """
        require(0 < rate < 1, f"The false-match rate must be above 0 and below 1, not {rate}.")
        with (state := self._state).reading(indexed=True):
            require(state.index, "An empty gallery cannot be calibrated.")
            assert state.index
            probes, model = Probes(state.index), state.settings.model
            if embeddings is not None:
                rows = unit_rows(embeddings)
                self._check_source(rows, None)
                given = checked_batch(range(len(rows)), rows, modality, people, None, None, None)
                probes.add_given(given)
            probes.add_own()
            calibration = probes.calibration(rate)
        with state.writing():
            require(model == state.settings.model, "The gallery was re-embedded meanwhile.")
            state.settings.calibration = asdict(calibration)
        return calibration.thresholds

    def retain(self, days: float | None) -> None:
        """From now on, erase each record this long after it was added; if None, never."""
        require(days is None or 0 < days < np.inf, f"days must be above 0, not {days}.")
        with self._state.writing():
            self._state.settings.retention_days = days
        len(self)  # erases what is already older

    def reindex(self, model: "Embedder | None" = None, originals: Dataset | None = None) -> None:
        """Group all records anew. With another `model`, first embed them with it: from their files
        in `originals`, or else from their thumbnails. A failure leaves the gallery as it was."""
        with (state := self._state).writing():
            settings = state.settings
            if model and (originals or model.fingerprint != settings.model):
                embed = embed_again(model, originals)
                state.rewrite(lambda batch: batch._replace(embeddings=embed(batch)))
                settings.dim, settings.calibration = model.network.dim, None
                settings.model = model.fingerprint
            if model:  # the same network may bring another ANFI head
                model.save(self.folder / f"model-{model.fingerprint}")
                self._embedder = None
            state.regroup()
        for folder in set(self.folder.glob("model-" + "[0-9a-f]" * 16)) - {self.model_folder()}:
            shutil.rmtree(folder)

    def records(self, ids: Iterable[Any] | None = None, where: Where | None = None) -> list[Record]:
        """Those of `ids` that are here, or all; in the order in which they were written."""
        with (state := self._state).reading(indexed=True):
            rows = state.catalogue.rows() if ids is None else state.catalogue.find(checked_ids(ids))
            if (allowed := state.catalogue.matching(where)) is not None:
                rows = rows[allowed[rows]]
            return self._records(rows)

    def blocks(self, start: int = 0, count: int | None = None) -> list[list[Record]]:
        """The records of `count` blocks from the `start`-th, largest first."""
        with (state := self._state).reading(indexed=True):
            if state.index is None:
                return []
            rows, sizes = state.catalogue.rows(), state.index.nodes.of_blocks.counts
            chosen = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)][start:][:count]
            members: dict[int, list[Record]] = {block: [] for block in chosen.tolist()}
            for record in self._records(rows[np.isin(state.index.blocks_of(rows), chosen)]):
                members[record.block].append(record)
            return list(members.values())

    def batches(self) -> Iterator[Batch]:
        """The records that are here at the start, less any that are erased before their turn."""
        with (state := self._state).reading():
            names = np.array(list(state.catalogue.row_of), object)
        for part in chunks(np.arange(len(names))):
            with state.reading():
                rows = state.catalogue.find(names[part])
                batch = state.store.read(rows) if len(rows) else None
            if batch:
                yield batch

    def thumbnail(self, name: str) -> bytes | None:
        with (state := self._state).reading():
            row = state.catalogue.row(name)
            return None if row is None else state.store.thumbnail(row)

    def stats(self) -> dict[str, Any]:
        with (state := self._state).reading(indexed=True):
            settings, index, calibration = state.settings, state.index, self._calibration()
            return {
                "records": len(state.catalogue.row_of),
                **state.catalogue.counts(),
                "blocks": int(np.count_nonzero(index.nodes.of_blocks.counts)) if index else 0,
                "dim": settings.dim,
                "model": settings.model,
                "false_match_rate": calibration.rate if calibration else None,
                "retention_days": settings.retention_days,
                "format": FORMAT,
            }

    def check(self) -> None:
        """Be ready to search, loading what is missing, or raise `UnavailableError`."""
        with (state := self._state).reading(indexed=True):
            state.shards("check", [(state.index is not None,)] * len(state.shards))

    def model_folder(self) -> Path | None:
        with self._state.reading():
            folder = self.folder / f"model-{self._state.settings.model}"
        return folder if folder.is_dir() else None

    def embedder(self) -> "Embedder":
        """The model that made the embeddings."""
        from reid.models.embedder import Embedder

        folder = self.model_folder()
        require(
            folder,
            "This gallery holds no model, so it takes only embeddings. To search it with images, "
            "name its model once: reid gallery add --model.",
        )
        assert folder
        if not self._embedder or folder.name != f"model-{self._embedder.fingerprint}":
            self._embedder = Embedder.load(folder)
        return self._embedder

    def _erase(self, find: Callable[[], Ints]) -> int:
        with self._state.writing():
            self._state.change(rows := find(), None)
        self._audit("erase", records=len(rows))
        return len(rows)

    def _records(self, rows: Ints) -> list[Record]:
        return list(starmap(Record, zip(*self._columns(rows), strict=True)))

    def _columns(self, rows: Ints) -> list[list[Any]]:
        index = self._state.index
        blocks = index.blocks_of(rows).tolist() if index else []
        return [*self._state.catalogue.columns(rows), blocks]

    def _calibration(self) -> Calibration | None:
        saved = self._state.settings.calibration
        holds = saved and len(self._state.catalogue.row_of) <= GROWTH * saved["records"]
        return Calibration(**saved) if saved and holds else None

    def _check_source(self, embeddings: Floats, model: "Embedder | str | None") -> None:
        settings, given = self._state.settings, _fingerprint(model)
        require(
            not (given and settings.model) or given == settings.model,
            f"This gallery was embedded by model {settings.model}, and these embeddings by "
            f"{given}. Use its own model, or change it with `reid gallery reindex --model`.",
        )
        require(
            settings.dim in (None, embeddings.shape[1]),
            f"The gallery's embeddings have {settings.dim} dimensions and these have "
            f"{embeddings.shape[1]}. Embed both with the same model.",
        )

    def _adopt(self, model: "Embedder | str | None") -> None:
        folder = self.folder / f"model-{_fingerprint(model)}"
        if model and not isinstance(model, str) and not (folder / "model.json").exists():
            model.save(folder)
        settings = self._state.settings
        settings.model = settings.model or _fingerprint(model)

    def _audit(self, action: str, **facts: Any) -> None:
        """Counts only: an id, a name or a vector here would outlive its erasure."""
        entry = {"time": datetime.now(UTC).isoformat(), "action": action, **facts}
        with (self.folder / AUDIT).open("a") as log:
            log.write(json.dumps(entry) + "\n")


def _fingerprint(model: "Embedder | str | None") -> str | None:
    if not isinstance(model, str):
        return model.fingerprint if model else None
    require(re.fullmatch(r"[\w.-]{1,64}", model, re.ASCII), "model must be a model's fingerprint.")
    return model
