"""What all of a gallery's calls share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from cluster.base import Floats, InputError, Ints
from reid.data.names import checked_name
from reid.gallery.calibration import Judge
from reid.gallery.disk import reserve_lent
from reid.gallery.evidence import Evidence
from reid.gallery.own_model import OwnModel
from reid.gallery.records import RECORD_FIELDS, Person, Record
from reid.gallery.shard import ShardSet
from reid.gallery.state import State

type Who = Person | str | int
"""A person, their id, or their name."""


class NoSuchError(InputError):
    """The record or the person is not in the gallery, or is no longer."""


class Core:
    """Its methods must be called within the state's `reading` or `writing`, but for `_erase`."""

    def __init__(self, folder: Path, shards: ShardSet, in_background: bool = False) -> None:
        self.folder = folder
        self._state = State(folder, shards, in_background)
        self._model = OwnModel(folder, self._state)
        self._judge = Judge()
        self._compared: Evidence | None = None

    @property
    def _evidence(self) -> Evidence:
        index = self._state.index
        assert index
        with index.deriving:
            if not (self._compared and self._compared.is_of(index)):
                self._compared = Evidence(index, self._state.settings.model)
            return self._compared

    def _code(self, who: Who | None) -> int:
        """Return a person's code, or 0 if there is no such person."""
        census = self._state.catalogue.census()
        text = who.id if isinstance(who, Person) else checked_name(who, "A name")
        return census.by_id.get(text) or census.by_name.get(text, 0)

    def _existing(self, who: Who) -> int:
        if not (code := self._code(who)):
            raise NoSuchError(
                f"Nobody in the gallery has the name or id {getattr(who, 'id', who)!r}."
            )
        return code

    def _row(self, name: str) -> int:
        if (row := self._state.catalogue.row(name)) is None:
            raise NoSuchError(f"The gallery has no id {name!r}.")
        return row

    def _erase(self, find: Callable[[], Ints]) -> int:
        state = self._state
        with state.turns.alone(), reserve_lent(self.folder):
            with state.writing():
                state.change(rows := find(), None)
            state.audit("erase", records=len(rows))
        return len(rows)

    def _records(self, rows: Ints) -> list[Record]:
        return list(map(Record._make, zip(*self._columns(rows, RECORD_FIELDS), strict=True)))

    def _columns(self, rows: Ints, fields: dict[str, Any], **figures: Floats) -> list[list[Any]]:
        catalogue, index = self._state.catalogue, self._state.index
        if not index:
            return []
        given = {name: values.tolist() for name, values in figures.items()}
        given["block"] = index.blocks_of(rows).tolist()
        given["suggested"] = catalogue.decoded("person_id", index.suggested(rows))
        return [given[name] if name in given else catalogue.values(name, rows) for name in fields]
