"""What goes into a gallery, checked."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from cluster.base import Floats, Ints, require, unit_rows
from reid.data.names import checked_name, checked_text
from reid.data.schema import FACTS, SCHEMA, TIME

type Ids = Iterable[str | int]

NOTES = {
    "person_id": pa.string(),  # the person whom an operator confirmed
    "detached": pa.string(),  # the ids of people whom it does not show, with spaces between
    "likely": pa.string(),  # the watched person whom its track matched
    "event": pa.float64(),  # the number of the event that this raised, and its confidence
    "confidence": pa.float64(),
}
"""What a gallery notes on a record. None tells anything of a person, so erasing only drops them."""

COLUMNS = pa.schema(
    [
        ("id", pa.string()),
        *SCHEMA,
        ("thumbnail", pa.large_binary()),
        ("added", TIME.arrow),
        *NOTES.items(),
    ]
)
"""`added` is when the gallery first took a record."""


@dataclass(frozen=True)
class Batch:
    """Records, as a table with `COLUMNS` and their (n, dim) unit embeddings."""

    table: pa.Table
    embeddings: Floats

    @classmethod
    def checked(cls, ids: Ids, embeddings: ArrayLike, given: Mapping[str, object]) -> Self:
        """Check a user's values, which are `given` by plural. A single one stands for all."""
        names = checked_ids(ids)
        rows = unit_rows(embeddings)
        count = len(names)
        require(count == len(rows), f"There are {count} ids and {len(rows)} embeddings.")
        checks: dict[str, Callable[[object, str], object]] = {
            **{fact.plural: fact.kind.check for fact in FACTS},
            "thumbnails": _checked_thumbnail,
            "added": TIME.check,
            "person_ids": checked_name,
            "detached": checked_text,
        }
        for name in given:
            require(name in checks, f"A record has no {name}; it has {', '.join(checks)}.")
        columns: list[Any] = [names]
        for name, check in checks.items():
            values = given.get(name)
            if isinstance(values, str | bytes) or not isinstance(values, Iterable):
                checked = [check(values, name)] * count
            else:
                checked = [check(value, name) for value in values]
            require(len(checked) == count, f"There are {count} ids and {len(checked)} {name}.")
            columns.append(checked)
        added = COLUMNS.names.index("added")
        columns[added] = np.fmin(np.array(columns[added], float), time.time())
        columns += [pa.nulls(count, kind) for kind in COLUMNS.types[len(columns) :]]
        return cls(pa.table(columns, schema=COLUMNS), rows)

    def __len__(self) -> int:
        return len(self.table)

    @cached_property
    def ids(self) -> list[str]:
        return self.table["id"].to_pylist()

    @cached_property
    def columns(self) -> dict[str, list[Any]]:
        """Each column as Python values."""
        return self.table.to_pydict()

    def with_column(self, name: str, values: Sequence[object] | np.ndarray) -> Self:
        field = COLUMNS.field(name)
        column = pa.array(values, field.type)
        return replace(self, table=self.table.set_column(COLUMNS.names.index(name), field, column))

    def with_records(self, records: list[dict[str, Any]]) -> Self:
        return replace(self, table=pa.Table.from_pylist(records, COLUMNS))

    def take(self, places: Ints) -> Self:
        return replace(self, table=self.table.take(places), embeddings=self.embeddings[places])

    def last_of_each_id(self) -> Self:
        last = {name: at for at, name in enumerate(self.ids)}
        return self if len(last) == len(self) else self.take(np.sort(list(last.values())))


def by_plural(columns: Mapping[str, object]) -> dict[str, Any]:
    """Pick the facts out of a table's columns, under the names that `Gallery.add` has for them."""
    return {fact.plural: columns[fact.name] for fact in FACTS if fact.name in columns}


def checked_ids(ids: Ids) -> list[str]:
    names = [checked_text(one, "ids") or "" for one in ([ids] if isinstance(ids, str) else ids)]
    require(all(names), "An id must not be empty.")
    return names


def _checked_thumbnail(value: object, name: str) -> object:
    require(value is None or isinstance(value, bytes), f"{name} must be the bytes of JPEG files.")
    return value or None
