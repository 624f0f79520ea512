"""Everything about the records but their embeddings and thumbnails, held in memory by row."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cluster.errors import require
from cluster.vectors import Ints, numbered
from reid.data.table import MODALITIES
from reid.data.times import seconds
from reid.gallery.records import label, modality_number
from reid.ranking.common import groups

Where = Mapping[str, Any]
"""Any of `modality`, `camera` (one, or a list), and `since` and `until`, both inclusive. A date
means the whole of that day."""

Mask = NDArray[np.bool_]
_FILTERS = ("modality", "camera", "since", "until")
_FACTS = np.dtype([("modality", "i1"), ("camera", "i4"), ("time", "f8"), ("added", "f8")])


class Catalogue:
    """`node` is -1 for a row that awaits grouping. `oldest` is no later than any row's `added`."""

    def __init__(self, chunks: Iterable[Sequence[Any]], rows: int) -> None:
        self.row_of: dict[str, int] = {}
        self.size, self.oldest = rows, np.inf
        self.live, self.node = np.zeros(rows, bool), np.zeros(rows, np.int64)
        self._ids, self._people = np.empty(rows, object), np.empty(rows, object)
        self._facts = np.zeros(rows, _FACTS)
        self._camera_numbers: dict[str | None, int] = {None: 0}
        self._cameras: list[str | None] = [None]
        for chunk in chunks:
            self.add(*chunk)

    def add(self, rows: Any, ids: Any, people: Any, cameras: Any, *facts: Any) -> None:
        """Take a chunk of `Store.listing`."""
        (modality, times, added, nodes), at = facts, np.asarray(rows)
        self.size = max(self.size, int(at[-1]) + 1)
        if self.size > len(self.live):
            for name in ("live", "node", "_ids", "_people", "_facts"):
                column = getattr(self, name)
                more = np.zeros(self.size * 5 // 4 - len(column), column.dtype)
                setattr(self, name, np.concatenate([column, more]))
        for camera in set(cameras) - self._camera_numbers.keys():
            self._camera_numbers[camera] = len(self._cameras)
            self._cameras.append(camera)
        names = {name: name for name in people}  # one object for each, however many rows
        self.row_of.update(zip(ids, at.tolist(), strict=True))
        self._ids[at], self._people[at] = ids, [names[name] for name in people]
        self.live[at], self.node[at] = True, nodes
        codes = [self._camera_numbers[camera] for camera in cameras]
        for name, values in zip(_FACTS.names or (), (modality, codes, times, added), strict=True):
            self._facts[name][at] = np.array(values, _FACTS[name])
        self.oldest = min(self.oldest, np.min(added))

    def remove(self, rows: Ints) -> None:
        for name in self._ids[rows]:
            del self.row_of[name]
        self.live[rows], self._ids[rows], self._people[rows] = False, None, None

    def rows(self) -> Ints:
        return np.flatnonzero(self.live)

    def row(self, name: str) -> int | None:
        """An id is found in either Unicode form: macOS and Linux store an accent differently."""
        if name in self.row_of or name.isascii():
            return self.row_of.get(name)
        forms = (unicodedata.normalize(form, name) for form in ("NFC", "NFD"))
        return next((self.row_of[form] for form in forms if form in self.row_of), None)

    def find(self, ids: Iterable[str]) -> Ints:
        """The rows of those that are here, ascending."""
        return np.array(sorted({row for row in map(self.row, ids) if row is not None}), np.int64)

    def first_added(self, ids: Iterable[str]) -> NDArray[np.float64]:
        """When each was, or NaN if it is not here."""
        added = self._facts["added"]
        return np.array([np.nan if row is None else added[row] for row in map(self.row, ids)])

    def named(self, person: str | None) -> Mask:
        return self.live & (self._people == np.array(person, object)) & (person is not None)

    def added_before(self, moment: float) -> Ints:
        added = self._facts["added"]
        self.oldest = added.min(initial=np.inf, where=self.live & (added >= moment))
        return np.flatnonzero(self.live & (added < moment))

    def groups(self, rows: Ints) -> Ints:
        facts = self._facts[rows]
        return numbered(groups(len(rows), facts["camera"], facts["modality"]))

    def counts(self) -> dict[str, int]:
        modality = np.bincount(self._facts["modality"][self.live], minlength=len(MODALITIES))
        people = len(set(self._people[self.live]) - {None})
        return {**dict(zip(MODALITIES, modality.tolist(), strict=True)), "people": people}

    def columns(self, rows: Ints) -> list[list[Any]]:
        """The first five fields of `Record`."""
        facts = self._facts[rows]
        return [
            self._ids[rows].tolist(),
            self._people[rows].tolist(),
            [MODALITIES[number] for number in facts["modality"].tolist()],
            [self._cameras[number] for number in facts["camera"].tolist()],
            [None if time != time else time for time in facts["time"].tolist()],
        ]

    def matching(self, where: Where | None) -> Mask | None:
        """The live rows that pass the filter, or None if there is no filter."""
        require(where is None or isinstance(where, Mapping), "where must map names to values.")
        given = {name: value for name, value in (where or {}).items() if value is not None}
        for name in where or ():
            require(name in _FILTERS, f"where has no {name!r}; it takes {', '.join(_FILTERS)}.")
        if not given:
            return None
        allowed, facts = self.live.copy(), self._facts
        if "modality" in given:
            allowed &= facts["modality"] == modality_number(given["modality"])
        if (cameras := given.get("camera")) is not None:
            listed = cameras if isinstance(cameras, list | tuple | set | np.ndarray) else [cameras]
            numbers = [self._camera_numbers.get(label(one, "camera"), -1) for one in listed]
            allowed &= np.isin(facts["camera"], numbers)
        if "since" in given:
            allowed &= facts["time"] >= _bound(given["since"], "since")
        if "until" in given:
            allowed &= facts["time"] <= _bound(given["until"], "until")
        return allowed


def _bound(value: Any, name: str) -> float:
    moment = seconds(value, name, end_of_day=name == "until")
    require(not np.isnan(moment), f"{name} is empty. Give a time, or leave it out.")
    return moment
