"""A gallery's people: listing them, and operators' corrections, which bind all later grouping."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cluster.base import Ints, require, require_counts, stride
from reid.data.names import checked_name
from reid.gallery.batch import Ids, checked_ids
from reid.gallery.census import is_id, new_id
from reid.gallery.core import Core, NoSuchError, Who
from reid.gallery.disk import require_room
from reid.gallery.records import Group, Person, Record

_PICTURES = 6

type _Edit = Callable[[dict[str, Any]], dict[str, Any]]
"""Takes a record's columns, and returns those to change."""


class People(Core):
    """The calls of `Gallery` that concern people. A person is given by id or by name."""

    def people(self, find: str = "", start: int = 0, count: int | None = None) -> list[Person]:
        """List people by name, the nameless last. `find` is part of a name, or a whole id."""
        wanted = (checked_name(find, "find") or "").casefold()
        with self._state.reading(indexed=True):
            census = self._state.catalogue.census()
            keys = [
                (not name, folded, census.ids[code], code)
                for code, name in census.names.items()
                if wanted in (folded := (name or "").casefold()) or wanted == census.ids[code]
            ]
            return self._described([key[-1] for key in sorted(keys)[start:][:count]])

    def person(self, who: Who) -> Person:
        with self._state.reading(indexed=True):
            return self._described([self._existing(who)])[0]

    def records_of(self, who: Who) -> list[Record]:
        """Return a person's confirmed records, and then those that are suggested as theirs."""
        with self._state.reading(indexed=True):
            return self._records(self._rows_of(self._existing(who)))

    def block_of(self, name: str) -> list[Record]:
        """Return the records that share a block with this one."""
        with self._state.reading(indexed=True):
            row, index = self._row(name), self._state.index
            assert index
            return self._records(index.rows_in(index.blocks_of(np.array([row]))[0]))

    def unnamed(self, start: int = 0, count: int = 20) -> list[Group]:
        """List the blocks in which nobody is confirmed, largest first."""
        require_counts(count=count)
        with self._state.reading(indexed=True):
            if not (index := self._state.index):
                return []
            members = index.largest_blocks(start, count, among=index.owners() == 0)
            return [Group(len(rows), self._pictures(rows)) for rows in members]

    def name(self, ids: Ids, person: Who | None) -> int:
        """Confirm these records as a person's, who is new if the name is; or, with None, as
        nobody's yet. Returns how many of them there were."""
        names = checked_ids(ids)
        with self._state.writing():
            census = self._state.catalogue.census()
            who = census.who(self._code(person))
            if not who[0] and person is not None:
                if isinstance(person, Person) or is_id(str(person)):
                    self._existing(person)
                name = checked_name(person, "A name")
                who = name and new_id(), name
            return self._edit(self._state.catalogue.find(names), _confirming(*who))

    def split(self, ids: Ids, name: str | None = None) -> Person:
        """Make a new person of these records, whoever they were confirmed as."""
        names = checked_ids(ids)
        with self._state.writing():
            who = new_id(), self._free(name)
            if not self._edit(self._state.catalogue.find(names), _confirming(*who)):
                raise NoSuchError("None of those records is in the gallery.")
        return self.person(who[0])

    def rename(self, who: Who, name: str | None) -> Person:
        """Give a person another name, or none. Their id stays."""
        with self._state.writing():
            census = self._state.catalogue.census()
            code = self._existing(who)
            kept = str(census.ids[code])
            self._edit(census.rows_of(code), _confirming(kept, self._free(name, code)))
        return self.person(kept)

    def merge(self, who: Who, into: Who) -> Person:
        """Say that two people are one. `into`'s id stays, and its name if it has one."""
        state = self._state
        with state.writing(indexed=True):
            catalogue = state.catalogue
            census = catalogue.census()
            codes = self._existing(who), self._existing(into)
            require(codes[0] != codes[1], "Those are the same person already.")
            (gone, other_name), (kept, name) = map(census.who, codes)
            refusals = catalogue.refusals(catalogue.having("detached"))
            theirs = self._rows_of(codes[0])
            named = census.rows_of(0 if name else codes[1])
            rows = np.unique(np.concatenate([theirs, named, refusals[0, refusals[1] == codes[0]]]))
            suggested = set(catalogue.values("id", theirs[census.counts[codes[0]] :]))

            def edit(record: dict[str, Any]) -> dict[str, Any]:
                refused = {kept if one == gone else one for one in _refused(record)}
                follows = record["id"] in suggested or record["likely"] == gone
                likely = kept if follows else record["likely"]
                record |= {
                    "detached": _listed(refused),
                    "likely": None if likely in refused else likely,
                }
                is_theirs = record["person_id"] in (gone, kept)
                return record | (_confirming(kept, name or other_name)(record) if is_theirs else {})

            watched = state.settings.watched
            self._edit(rows, edit)
            if gone in watched:
                state.settings.watched = sorted({*watched, str(kept)} - {gone})
                state.audit("watch", watched=len(state.settings.watched))
        return self.person(str(kept))

    def detach(self, ids: Ids) -> int:
        """Say that records are not the person whom they are confirmed or suggested as. They will
        not be suggested as that person again. Returns how many there were."""
        names = checked_ids(ids)
        with self._state.writing(indexed=True):
            records = self._records(rows := self._state.catalogue.find(names))
            whose = {record.id: record.person_id or record.suggested for record in records}

            def edit(record: dict[str, Any]) -> dict[str, Any]:
                refused = _listed(_refused(record) | {whose[record["id"]]})
                return dict.fromkeys(("person", "person_id", "likely")) | {"detached": refused}

            return self._edit(rows, edit)

    def erase_person(self, name: Who) -> int:
        """Erase a person's confirmed records. Ask `records_of` first for the suggested ones."""
        return self._erase(lambda: self._state.catalogue.census().rows_of(self._code(name)))

    def _free(self, name: str | None, holder: int = 0) -> str | None:
        name = checked_name(name, "A name")
        require(
            not is_id(name or ""), f"{name} has the form of a person's id. Choose another name."
        )
        require(
            self._code(name) in (0, holder),
            f"Somebody is named {name} already. Merge the two, or choose another name.",
        )
        return name

    def _edit(self, rows: Ints, edit: _Edit) -> int:
        state = self._state
        if len(rows):
            batch = state.store.read(rows)
            require_room(self.folder, batch.embeddings.nbytes + batch.table.nbytes)
            records = [record | edit(record) for record in batch.table.to_pylist()]
            state.change(rows, batch.with_records(records), state.catalogue.cell[rows])
        return len(rows)

    def _rows_of(self, code: int) -> Ints:
        index = self._state.index
        assert index
        rows, suggested = index.suggestions()
        return np.concatenate([index.catalogue.census().rows_of(code), rows[suggested == code]])

    def _described(self, codes: list[int]) -> list[Person]:
        if not (index := self._state.index):
            return []
        census = index.catalogue.census()
        suggested = np.bincount(index.suggestions()[1], minlength=len(census.counts))
        return [
            Person(
                str(census.ids[code]),
                census.names[code],
                int(census.counts[code]),
                int(suggested[code]),
                census.ids[code] in self._state.settings.watched,
                self._pictures(census.rows_of(code)),
            )
            for code in codes
        ]

    def _pictures(self, rows: Ints) -> list[str]:
        return self._state.catalogue.values("id", rows[:: stride(len(rows), _PICTURES)])


def _confirming(person_id: str | None, name: str | None) -> _Edit:
    def edit(record: dict[str, Any]) -> dict[str, Any]:
        refused = _listed(_refused(record) - {person_id})
        return {"person_id": person_id, "person": name, "detached": refused}

    return edit


def _refused(record: dict[str, Any]) -> set[str | None]:
    return set((record["detached"] or "").split())


def _listed(ids: set[str | None]) -> str | None:
    return " ".join(sorted(filter(None, ids))) or None
