"""Everything about the records but their embeddings and thumbnails, held in memory by row."""

import copy
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np
import pyarrow as pa

from cluster.base import Ints, Mask, numbered, require
from reid.data.schema import FACTS, MODALITIES
from reid.data.times import seconds
from reid.gallery.records import RECORD_FACTS
from reid.ranking.inputs import sensors

type Where = Mapping[str, object]
"""Any fact that `filters`, as one value or a list; and `since` and `until`, both inclusive. A date
means the whole of that day."""

_FILTERS = (*(fact.name for fact in FACTS if fact.filters), "since", "until")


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
    """

    def __init__(self, listing: Iterable[tuple[Ints, Ints, pa.Table]], size: int) -> None:
        self.row_of: dict[str, int] = {}
        self.size = size
        self.oldest = np.inf
        self._vocabularies = {
            fact.name: _Vocabulary(MODALITIES if fact.name == "modality" else [None])
            for fact in FACTS
            if fact.kind.arrow == pa.string()
        }
        types = {fact.name: "i4" if fact.name in self._vocabularies else "f8" for fact in FACTS}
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
        self.cell[:] = -1
        self.cell[rows] = cells

    def unplaced(self) -> Ints:
        return np.flatnonzero(self.live & (self.cell < 0))

    def placed(self) -> Ints:
        return np.flatnonzero(self.live & (self.cell >= 0))

    def add(self, rows: Ints, cells: Ints, table: pa.Table) -> None:
        self.size = max(self.size, int(rows[-1]) + 1)
        if self.size > len(self.live):
            for name, column in self._columns.items():
                more = np.zeros(self.size * 5 // 4 - len(column), column.dtype)
                self._columns[name] = np.concatenate([column, more])
        for name in self._columns.keys() & table.column_names:
            if vocabulary := self._vocabularies.get(name):
                self._columns[name][rows] = vocabulary.encode(table[name].to_pylist())
            else:
                self._columns[name][rows] = table[name].to_numpy()
        self.row_of.update(zip(self._columns["id"][rows], rows.tolist(), strict=True))
        self.live[rows] = True
        self.cell[rows] = cells
        self.oldest = min(self.oldest, self._columns["added"][rows].min())

    def remove(self, rows: Ints) -> None:
        for name in self._columns["id"][rows]:
            del self.row_of[name]
        self.live[rows] = False
        self._columns["id"][rows] = None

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

    def named(self, person: str | None) -> Mask:
        return self.live & self._among("person", [person] if person else [])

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
        stored = self._columns[name][rows].tolist()
        if vocabulary := self._vocabularies.get(name):
            return [vocabulary.values[number] for number in stored]
        return [None if value != value else value for value in stored]  # NaN is an unknown time

    def record_columns(self, rows: Ints) -> list[list[Any]]:
        """Return the fields of `Record`, but for the block."""
        return [self.values(name, rows) for name in ("id", *(f.name for f in RECORD_FACTS))]

    def counts(self) -> dict[str, int]:
        modality = np.bincount(self._columns["modality"][self.live], minlength=len(MODALITIES))
        people = int(np.count_nonzero(np.bincount(self._columns["person"][self.live])[1:]))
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
