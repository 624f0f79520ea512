"""What goes into a gallery and what comes out, checked."""

import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cluster.errors import InputError, require
from cluster.vectors import Floats, Ints, unit_rows
from reid.data.table import MODALITIES

LONGEST_TEXT = 4096
_LAST_TIME = 253_402_300_799  # the end of the year 9999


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
    now: float,
) -> Batch:
    """A single value stands for every record. Of records with one id, the last counts."""
    names, rows = checked_ids(ids), unit_rows(embeddings)
    count = len(names)
    require(count == len(rows), f"There are {count} ids and {len(rows)} embeddings.")

    def each(values: Any, name: str, convert: Any) -> list[Any]:
        if isinstance(values, str | bytes) or not isinstance(values, Iterable):
            return [convert(values, name)] * count
        converted = [convert(value, name) for value in values]
        require(len(converted) == count, f"There are {count} ids and {len(converted)} {name}.")
        return converted

    batch = Batch(
        names,
        each(people, "people", text),
        each(cameras, "cameras", text),
        each(thumbnails, "thumbnails", _bytes),
        rows,
        np.array(each(modality, "modalities", modality_number), np.int8),
        np.array(each(times, "times", seconds), float),
        np.full(count, now),
    )
    if len(set(names)) == count:
        return batch
    return batch.take(np.sort(list({name: at for at, name in enumerate(names)}.values())))


def checked_ids(ids: Iterable[Any] | str) -> list[str]:
    names = [text(one, "ids") for one in ([ids] if isinstance(ids, str) else ids)]
    require(all(names), "An id must not be empty.")
    return names  # type: ignore[return-value]


def text(value: Any, name: str) -> str | None:
    """Text or a whole number, as text; None if there is none."""
    if value is None:
        return None
    if not isinstance(value, str | int | np.integer):
        raise InputError(f"{name} must be text or whole numbers, not {type(value).__name__}.")
    value = str(value)
    if len(value) > LONGEST_TEXT:
        raise InputError(f"{name} must be at most {LONGEST_TEXT} characters long.")
    if not value.isascii() and any("\ud800" <= letter <= "\udfff" for letter in value):
        raise InputError(f"{name} must be valid Unicode, which {value!a} is not.")
    return value or None


def modality_number(value: Any, name: str = "modality") -> int:
    if not isinstance(value, str) or value not in MODALITIES:
        raise InputError(f"{name} must be visible or infrared, not {value!r}.")
    return MODALITIES.index(value)


def seconds(value: Any, name: str) -> float:
    """Seconds since 1970, from those, a datetime or ISO 8601 text. With no zone, it is UTC."""
    if value is None or (isinstance(value, float) and np.isnan(value)):
        return np.nan
    require(
        not (isinstance(value, str) and re.fullmatch(r"[3-6]\d{4}(\.\d*)?", value)),
        f"{name} is {value!r}, which looks like a spreadsheet's count of days. Format it as a "
        "date, like 2027-01-31 18:30:00.",
    )
    try:
        if isinstance(value, str | np.datetime64):
            moment = str(value)
            plain = moment.replace(".", "", 1).isdigit() and len(moment) != 8  # 20270102 is a date
            value = float(moment) if plain else datetime.fromisoformat(moment)
        if isinstance(value, datetime):
            return value.replace(tzinfo=value.tzinfo or UTC).timestamp()
        if 0 <= float(value) <= _LAST_TIME:
            return float(value)
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(
        f"{name} must be like 2027-01-31T18:30:00+01:00, or seconds since 1970, not {value!r}."
    )


def _bytes(value: Any, name: str) -> bytes | None:
    require(value is None or isinstance(value, bytes), f"{name} must be the bytes of JPEG files.")
    return value or None
