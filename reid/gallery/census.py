"""A gallery's people. A person exists only as the confirmed records that bear their id."""

import re
import secrets
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from cluster.base import Ints
from reid.gallery.batch import Batch


class Census:
    """The people at one moment, by their *codes*: the catalogue's numbers for their ids.

    Attributes:
        counts: Of confirmed records, by code.
        people: The codes in use.
    """

    def __init__(
        self,
        rows: Ints,
        codes: Ints,
        ids: Sequence[str | None],
        names: Sequence[str | None],
        name: Ints,
    ) -> None:
        self._rows, self._codes = rows, codes
        self.counts = np.bincount(codes, minlength=len(ids))
        self.people = np.flatnonzero(self.counts)
        self.ids = ids
        of_person = np.zeros(len(ids), np.int64)
        of_person[codes] = name[rows]
        self.names = {code: names[of_person[code]] for code in self.people.tolist()}
        self.by_name: dict[str | None, int] = {n: code for code, n in self.names.items() if n}
        self.by_id = {ids[code]: code for code in self.names}

    def rows_of(self, code: int) -> Ints:
        rows, ends = self._by_person
        return rows[ends[code] - self.counts[code] : ends[code]]

    @cached_property
    def _by_person(self) -> tuple[Ints, Ints]:
        return self._rows[np.argsort(self._codes, kind="stable")], self.counts.cumsum()

    def who(self, code: int) -> tuple[str | None, str | None]:
        """Return a person's id and name; or two Nones."""
        return (self.ids[code], self.names[code]) if code in self.names else (None, None)

    def identified(self, batch: Batch) -> Batch:
        """Give arriving records their people's ids. A name has one id, and an id one name."""
        listed = zip(batch.columns["person"], batch.columns["person_id"], strict=True)
        pairs = [(None, name) if name in self.by_id else (name, given) for name, given in listed]
        id_of: dict[str | None, str | None] = {}
        name_of: dict[str | None, str] = {}
        for name, given in dict.fromkeys(pairs):
            if name in self.by_name:
                id_of[name] = self.ids[self.by_name[name]]
            elif name and name not in id_of:
                is_free = given and given not in self.by_id and given not in name_of
                id_of[name] = given if is_free else new_id()
                name_of[id_of[name]] = name
        known = [
            (id_of[name], name)
            if name
            else (given, name_of.get(given) or self.who(self.by_id.get(given, 0))[1])
            for name, given in pairs
        ]
        ids, names = zip(*known, strict=True)
        return batch.with_column("person_id", ids).with_column("person", names)


def new_id() -> str:
    """It is random, so that it tells nothing of its person, and two galleries' never clash."""
    return f"p-{secrets.token_hex(6)}"


def is_id(text: str) -> bool:
    return bool(re.fullmatch(r"p-[0-9a-f]{12}", text))
