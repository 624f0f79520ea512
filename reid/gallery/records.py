"""What goes into a gallery and what comes out, checked."""

import time
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cluster.errors import InputError, require
from cluster.vectors import Floats, Ints, unit_rows
from reid.data.names import LONGEST_TEXT, STRANGER_MARKS, plain_name
from reid.data.table import MODALITIES
from reid.data.times import seconds


class Record(NamedTuple):
    """One image. `time` is in seconds since 1970; `block` numbers may change with the gallery."""

    id: str
    person: str | None
    modality: str
    camera: str | None
    time: float | None
    block: int


class Hit(NamedTuple):
    """A `Record`, with the ranker's `distance` to the query and the plain cosine `similarity`."""

    id: str
    person: str | None
    modality: str
    camera: str | None
    time: float | None
    block: int
    distance: float
    similarity: float


class Answer(NamedTuple):
    """One query's result. Unless the gallery is calibrated, only `hits` is not None.

    Attributes:
        match: Whether the first hit is nearer than strangers come, at the chosen rate.
        person: If so, the name on the best block's images that are that near, if they agree.
        confidence: The share of strangers whose best similarity is below the first hit's.
    """

    hits: list[Hit]
    person: str | None = None
    match: bool | None = None
    confidence: float | None = None

    def as_dict(self) -> dict[str, Any]:
        return self._asdict() | {"hits": [hit._asdict() for hit in self.hits]}


class Batch(NamedTuple):
    """Records by column. An unknown time is NaN; `added` is when the gallery first took each."""

    ids: Sequence[str]
    people: Sequence[str | None]
    cameras: Sequence[str | None]
    thumbnails: Sequence[bytes | None]
    embeddings: Floats
    modality: Ints
    times: NDArray[np.float64]
    added: NDArray[np.float64]

    def last_of_each_id(self) -> "Batch":
        last = {name: at for at, name in enumerate(self.ids)}
        return self if len(last) == len(self.ids) else self.take(np.sort(list(last.values())))

    def take(self, places: Ints) -> "Batch":
        columns: list[Any] = [
            column[places] if isinstance(column, np.ndarray) else [column[at] for at in places]
            for column in self
        ]
        return Batch(*columns)


def checked_batch(
    ids: Iterable[Any],
    embeddings: ArrayLike,
    modality: Any,
    people: Any,
    cameras: Any,
    times: Any,
    thumbnails: Any,
    added: Any = None,
) -> Batch:
    """A single value stands for every record."""
    names, rows = checked_ids(ids), unit_rows(embeddings)
    count = len(names)
    require(count == len(rows), f"There are {count} ids and {len(rows)} embeddings.")

    def each(values: Any, name: str, convert: Any) -> list[Any]:
        if isinstance(values, str | bytes) or not isinstance(values, Iterable):
            return [convert(values, name)] * count
        converted = [convert(value, name) for value in values]
        require(len(converted) == count, f"There are {count} ids and {len(converted)} {name}.")
        return converted

    return Batch(
        names,
        each(people, "people", _person),
        each(cameras, "cameras", label),
        each(thumbnails, "thumbnails", _bytes),
        rows,
        np.array(each(modality, "modalities", modality_number), np.int8),
        np.array(each(times, "times", seconds), float),
        np.fmin(each(added, "added", seconds), time.time()),
    )


def checked_ids(ids: Iterable[Any] | str) -> list[str]:
    names = [text(one, "ids") for one in ([ids] if isinstance(ids, str) else ids)]
    require(all(names), "An id must not be empty.")
    return names  # type: ignore[return-value]


def text(value: Any, name: str) -> str | None:
    """Text or a whole number, as text; None if there is none."""
    if value is None or (isinstance(value, float) and np.isnan(value)):  # pandas' empty cell
        return None
    if not isinstance(value, str | int | np.integer):
        raise InputError(f"{name} must be text or whole numbers, not {type(value).__name__}.")
    value = str(value)
    if len(value) > LONGEST_TEXT:
        raise InputError(f"{name} must be at most {LONGEST_TEXT} characters long.")
    if not value.isascii() and any("\ud800" <= letter <= "\udfff" for letter in value):
        raise InputError(f"{name} must be valid Unicode, which {value!a} is not.")
    return value or None


def label(value: Any, name: str) -> str | None:
    """A person's or a camera's name, in the one form of all that look like it."""
    return text(plain_name(value) if isinstance(value, str) else value, name)


def _person(value: Any, name: str) -> str | None:
    return None if (person := label(value, name)) in STRANGER_MARKS else person


def modality_number(value: Any, name: str = "modality") -> int:
    if not isinstance(value, str) or value not in MODALITIES:
        raise InputError(f"{name} must be visible or infrared, not {value!r}.")
    return MODALITIES.index(value)


def _bytes(value: Any, name: str) -> bytes | None:
    require(value is None or isinstance(value, bytes), f"{name} must be the bytes of JPEG files.")
    return value or None
