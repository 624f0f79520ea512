"""What can be known of an image. Readers, training, galleries and HTTP all follow `FACTS`."""

from collections.abc import Callable
from typing import Literal, NamedTuple, get_args

import numpy as np
import pyarrow as pa

from cluster.base import InputError
from reid.data.names import checked_name, checked_person, checked_track
from reid.data.times import checked_time

Modality = Literal["visible", "infrared"]
VISIBLE, INFRARED = MODALITIES = get_args(Modality)
"""As a number, a modality is always its place here."""


def checked_modality(value: object, name: str = "modality") -> str:
    if not isinstance(value, str) or value not in MODALITIES:
        raise InputError(f"{name} must be visible or infrared, not {value!r}.")
    return value


def modality_numbers(names: np.ndarray) -> np.ndarray:
    return (names == INFRARED).astype(np.int64)


class Kind(NamedTuple):
    """A type of fact.

    Attributes:
        check: Takes a user's value and what to call it. Returns it as it is stored, or None.
        python: The type of a stored value; `arrow` and `sql` likewise.
    """

    check: Callable[[object, str], object]
    python: object
    arrow: pa.DataType
    sql: str


MODALITY = Kind(checked_modality, Modality, pa.string(), "INTEGER")
NAME = Kind(checked_name, str | None, pa.string(), "TEXT")
PERSON = NAME._replace(check=checked_person)
TRACK = NAME._replace(check=checked_track)
TIME = Kind(checked_time, float | None, pa.float64(), "REAL")  # seconds since 1970


class Fact(NamedTuple):
    """One column of an image table, and one field of a gallery's record.

    Attributes:
        plural: Its name where it has a value for each of several images, as in `Gallery.add`.
        personal: Whether erasing a record must overwrite it on disk. Only text can be.
        filters: Whether a search's `where` takes it.
        trains: Whether labelling may read it.
    """

    name: str
    plural: str
    kind: Kind
    personal: bool = False
    filters: bool = False
    trains: bool = False


FACTS = (
    Fact("modality", "modality", MODALITY, filters=True),
    Fact("person", "people", PERSON, personal=True, trains=True),  # only if supervised
    Fact("camera", "cameras", NAME, personal=True, filters=True, trains=True),
    Fact("time", "times", TIME),
    Fact("track", "tracks", TRACK, personal=True),
)
SCHEMA = pa.schema({fact.name: fact.kind.arrow for fact in FACTS})

TABLE_COLUMNS = ("path", *SCHEMA.names[:3], "split", *SCHEMA.names[3:])
"""An image table's. A study's hash of its table depends on this order."""
