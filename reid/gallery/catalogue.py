"""Everything about the records but their embeddings and thumbnails, held in memory by row."""

import copy
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Self

import numpy as np
import pyarrow as pa

from cluster.base import Ints, Mask, numbered, paired_codes, require
from cluster.tracks import Hints
from reid.data.schema import FACTS, MODALITIES
from reid.data.times import seconds
from reid.gallery.batch import NOTES
from reid.gallery.census import Census
from reid.ranking.inputs import sensors

type Where = Mapping[str, object]
"""Any fact that `filters`, as one value or a list; and `since` and `until`, both inclusive. A date
means the whole of that day."""

_FILTERS = (*(fact.name for fact in FACTS if fact.filters), "since", "until")
_LASTING_CODES = {"modality", "person_id", "likely"}  # others hold on to these


class _Vocabulary:
    """The distinct values of a column of text, numbered as they arrive."""

    def __init__(self, first: Iterable[str | None]) -> None:
        self.values = list(first)
        self.numbers: dict[object, int] = {value: at for at, value in enumerate(self.values)}

    def encode(self, texts: list[str | None]) -> list[int]:
        for text in dict.fromkeys(texts):
            if text not in self.numbers:
                self.numbers[text] = len(self.values)
                self.values.append(text)
        return [self.numbers[text] for text in texts]


class Catalogue:
    """The records of a store with `size` rows, erased ones included.

    Attributes:
        oldest: No later than any record was added.
        version: Rises with every change.
    """

    def __init__(self, listing: Iterable[tuple[Ints, Ints, pa.Table]], size: int) -> None:
        self.row_of: dict[str, int] = {}
        self.size = size
        self.oldest = np.inf
        self.version = 0
        self._census: tuple[int, Census] | None = None
        kinds = {fact.name: fact.kind.arrow for fact in FACTS} | NOTES
        self._vocabularies = {
            name: _Vocabulary(MODALITIES if name == "modality" else [None])
            for name, kind in kinds.items()
            if kind == pa.string()
        }
        self._vocabularies["likely"] = self._vocabularies["person_id"]
        types = {name: "i4" if name in self._vocabularies else "f8" for name in kinds}
        types |= {"id": "O", "added": "f8", "live": "?", "cell": "i8"}
        self._columns = {name: np.zeros(size, kind) for name, kind in types.items()}
        for chunk in listing:
            self.add(*chunk)

    @property
    def live(self) -> Mask:
        return self._columns["live"]

    @property
    def cell(self) -> Ints:
        """Each row's; -1 until it is placed."""
        return self._columns["cell"]

    def copy(self) -> Self:
        """Later changes do not show in it. Vocabularies only grow, so they are shared."""
        other = copy.copy(self)
        other.row_of = self.row_of.copy()
        other._columns = {name: column.copy() for name, column in self._columns.items()}
        return other

    def set_cells(self, rows: Ints, cells: Ints) -> None:
        """Place these rows, and no others."""
        self.version += 1
        self.cell[:] = -1
        self.cell[rows] = cells

    def unplaced(self) -> Ints:
        return np.flatnonzero(self.live & (self.cell < 0))

    def placed(self) -> Ints:
        return np.flatnonzero(self.live & (self.cell >= 0))

    def add(self, rows: Ints, cells: Ints, table: pa.Table) -> None:
        self.version += 1
        self.size = max(self.size, int(rows[-1]) + 1)
        if self.size > len(self.live):
            for name, column in self._columns.items():
                more = np.zeros(self.size * 5 // 4 - len(column), column.dtype)
                self._columns[name] = np.concatenate([column, more])
        for name in self._columns.keys() & table.column_names:
            if vocabulary := self._vocabularies.get(name):
                is_empty = table[name].null_count == len(rows)
                self._columns[name][rows] = (
                    0 if is_empty else vocabulary.encode(table[name].to_pylist())
                )
            else:
                self._columns[name][rows] = table[name].to_numpy()
        self.row_of.update(zip(self._columns["id"][rows], rows.tolist(), strict=True))
        self.live[rows] = True
        self.cell[rows] = cells
        self.oldest = min(self.oldest, self._columns["added"][rows].min())

    def remove(self, rows: Ints) -> None:
        self.version += 1
        for name in self._columns["id"][rows]:
            del self.row_of[name]
        self.live[rows] = False
        self._columns["id"][rows] = None

    def renumber(self, former: Ints) -> None:
        """Keep only the rows with these `former` numbers, in this order; and only their texts."""
        self.version += 1
        self.size = len(former)
        self._columns = columns = {name: column[former] for name, column in self._columns.items()}
        rows = self.rows()
        self.row_of = dict(zip(columns["id"][rows], rows.tolist(), strict=True))
        self._vocabularies = self._vocabularies.copy()
        for name in self._vocabularies.keys() - _LASTING_CODES:
            is_used = np.bincount(np.append(columns[name], 0)) > 0
            self._vocabularies[name] = _Vocabulary(self.decoded(name, np.flatnonzero(is_used)))
            columns[name] = (is_used.cumsum(dtype=np.int32) - 1)[columns[name]]

    def rows(self) -> Ints:
        return np.flatnonzero(self.live)

    def row(self, name: str) -> int | None:
        """Find an id in either Unicode form: macOS and Linux store an accent differently."""
        if name in self.row_of or name.isascii():
            return self.row_of.get(name)
        forms = (unicodedata.normalize(form, name) for form in ("NFC", "NFD"))
        return next((self.row_of[form] for form in forms if form in self.row_of), None)

    def find(self, ids: Iterable[str]) -> Ints:
        """Return the rows of those that are here, ascending."""
        return np.array(sorted({row for row in map(self.row, ids) if row is not None}), np.int64)

    def first_added(self, ids: Iterable[str]) -> np.ndarray:
        """Return when each was added, or NaN if it is not here."""
        added = self._columns["added"]
        return np.array([np.nan if row is None else added[row] for row in map(self.row, ids)])

    def column(self, name: str) -> np.ndarray:
        """Text is held as *codes*, where 0 is none."""
        return self._columns[name]

    def having(self, name: str) -> Ints:
        """Return the live rows that have some text in a column."""
        if len(self._vocabularies[name].values) == 1:
            return np.empty(0, np.int64)
        return np.flatnonzero(self.live & (self._columns[name] > 0))

    def census(self) -> Census:
        if not self._census or self._census[0] != self.version:
            rows, columns = self.having("person_id"), self._columns
            ids, names = (self._vocabularies[name].values for name in ("person_id", "person"))
            census = Census(rows, columns["person_id"][rows], ids, names, columns["person"])
            self._census = self.version, census
        return self._census[1]

    def owners(self, block: Ints) -> Ints:
        """Given each cell's block, return the code of each block's person, or 0."""
        rows = self.having("person_id")
        rows = rows[self.cell[rows] >= 0]
        owners = np.zeros(len(block), np.int64)
        owners[block[self.cell[rows]]] = self._columns["person_id"][rows]
        return owners

    def refusals(self, rows: Ints) -> Ints:
        """Return (2, pairs): a row, and the code of a person whom it was detached from."""
        rows = rows[self._columns["detached"][rows] > 0]
        codes = self._vocabularies["person_id"].numbers
        listed = zip(rows.tolist(), self.values("detached", rows), strict=True)
        pairs = [(row, codes[one]) for row, ids in listed for one in ids.split() if one in codes]
        return np.array(pairs, np.int64).reshape(-1, 2).T

    def tracks(self, rows: Ints) -> Ints:
        """Return a number for each row's camera and track; -1 if it has no track."""
        track, camera = (self._columns[name][rows].astype(np.int64) for name in ("track", "camera"))
        return np.where(track > 0, (track << 32) + camera, -1)

    def in_tracks(self, rows: Ints) -> Ints:
        """Return the live rows of these rows' tracks."""
        others = np.flatnonzero(
            np.isin(self._columns["track"], self._columns["track"][rows], kind="table") & self.live
        )
        tracks = self.tracks(others)
        return others[(tracks >= 0) & np.isin(tracks, self.tracks(rows))]

    def by_track(self, wanted: Collection[Any]) -> dict[object, list[int]]:
        """Find the live rows of some pairs of a camera and a track, among others."""
        rows = np.flatnonzero(self.live & self._among("track", [track for _, track in wanted]))
        found: dict[object, list[int]] = {}
        for row, *key in zip(
            rows.tolist(), self.values("camera", rows), self.values("track", rows), strict=True
        ):
            found.setdefault(tuple(key), []).append(row)
        return found

    def hints(self, rows: Ints) -> Hints:
        """Return what is known of ascending rows, for grouping them."""
        columns = {
            name: self._columns[name][rows] for name in ("time", "camera", "person_id", "detached")
        }
        is_timed = ~np.isnan(columns["time"]) & (columns["camera"] > 0)
        moment = np.full(len(rows), -1)
        moment[is_timed] = numbered(columns["time"][is_timed])
        refusals = self.refusals(rows)
        refusals[0] = np.searchsorted(rows, refusals[0])
        # A detached row is no longer known to be the same person as the rest of its track.
        track = self.tracks(rows)
        track[track >= 0] = numbered(track[track >= 0])
        name = np.where(columns["person_id"] > 0, columns["person_id"], -1)
        return Hints(
            self.sensors(rows), paired_codes(track, columns["detached"]), moment, name, refusals
        )

    def added_before(self, moment: float) -> Ints:
        added = self._columns["added"]
        self.oldest = added.min(initial=np.inf, where=self.live & (added >= moment))
        return np.flatnonzero(self.live & (added < moment))

    def codes(self, name: str, rows: Ints) -> Ints:
        """Return a fact of text as numbers from 0."""
        return numbered(self._columns[name][rows])

    def sensors(self, rows: Ints) -> Ints:
        return sensors(self.codes("camera", rows), self.codes("modality", rows))

    def values(self, name: str, rows: Ints) -> list[Any]:
        stored = self._columns[name][rows]
        if name in self._vocabularies:
            return self.decoded(name, stored)
        return [None if value != value else value for value in stored.tolist()]  # NaN is unknown

    def decoded(self, name: str, codes: Ints) -> list[Any]:
        return list(map(self._vocabularies[name].values.__getitem__, codes.tolist()))

    def counts(self) -> dict[str, int]:
        modality = np.bincount(self._columns["modality"][self.live], minlength=len(MODALITIES))
        people = len(self.census().people)
        return {**dict(zip(MODALITIES, modality.tolist(), strict=True)), "people": people}

    def matching(self, where: Where | None) -> Mask | None:
        """Return the live rows that pass the filter, or None if there is no filter."""
        require(where is None or isinstance(where, Mapping), "where must map names to values.")
        for name in where or ():
            require(name in _FILTERS, f"where has no {name!r}; it takes {', '.join(_FILTERS)}.")
        given = {name: value for name, value in (where or {}).items() if value is not None}
        if not given:
            return None
        allowed = self.live.copy()
        for fact in FACTS:
            if (wanted := given.get(fact.name)) is not None:
                listed = wanted if isinstance(wanted, list | tuple | set | np.ndarray) else [wanted]
                allowed &= self._among(fact.name, [fact.kind.check(v, fact.name) for v in listed])
        if "since" in given:
            allowed &= self._columns["time"] >= _bound(given["since"], "since")
        if "until" in given:
            allowed &= self._columns["time"] <= _bound(given["until"], "until")
        return allowed

    def _among(self, name: str, values: list[object]) -> Mask:
        numbers = self._vocabularies[name].numbers
        return np.isin(self._columns[name], [numbers.get(value, -1) for value in values])


def _bound(value: object, name: str) -> float:
    moment = seconds(value, name, end_of_day=name == "until")
    require(not np.isnan(moment), f"{name} is empty. Give a time, or leave it out.")
    return moment
