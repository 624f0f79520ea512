"""Names of people, cameras and files, in one form however they were typed or stored."""

import os
import re
import unicodedata
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import numpy as np

from cluster.base import InputError

LONGEST_TEXT = 4096

STRANGER = "-1"
"""The person of an image that shows nobody else in the data."""

STRANGER_MARKS = (STRANGER, "-1.0", "stranger", "Stranger", "STRANGER")
NO_TRACK = "-1", "-1.0"  # what trackers give a box that is in none

# These shape Persian and Indic letters, and emoji. Beside a Latin letter or at an end they do not.
_JOINERS = "\u200c\u200d"
_IDLE_JOINERS = re.compile(f"(?<![^\0-\u052f])[{_JOINERS}]+|[{_JOINERS}]+(?![^\0-\u052f])")


def plain_name(name: str) -> str:
    """Names that differ only in Unicode form, spacing or invisible marks become the same."""
    if not name.isascii():
        shown = (one for one in name if one in _JOINERS or unicodedata.category(one) != "Cf")
        name = _IDLE_JOINERS.sub("", unicodedata.normalize("NFKC", "".join(shown)))
    return " ".join(name.split())


def path_text(path: str | Path) -> str:
    """A file's name as valid Unicode: a byte that is no UTF-8 is written like %E9."""
    return re.sub("[\udc80-\udcff]", lambda byte: f"%{os.fsencode(byte[0])[0]:02X}", str(path))


def files_of(root: Path, paths: Iterable[str]) -> list[Path]:
    """The files that these texts name, also if the disk has them in another Unicode form."""

    @cache
    def listing(folder: Path) -> dict[str, Path]:
        entries = folder.iterdir() if folder.is_dir() else ()
        return {unicodedata.normalize("NFC", path_text(entry.name)): entry for entry in entries}

    def find(file: Path) -> Path:
        if os.path.lexists(file) or file == file.parent:
            return file
        folder = find(file.parent)
        return listing(folder).get(unicodedata.normalize("NFC", file.name), folder / file.name)

    return [
        root / path if path.isascii() and "%" not in path else find(root / path) for path in paths
    ]


def checked_text(value: object, name: str) -> str | None:
    """Return text or a whole number as text; None if there is none."""
    if value is None or (isinstance(value, float) and np.isnan(value)):  # pandas' empty cell
        return None
    if not isinstance(value, str | int | np.integer):
        raise InputError(f"{name} must be text or whole numbers, not {type(value).__name__}.")
    text = str(value)
    if len(text) > LONGEST_TEXT:
        raise InputError(f"{name} must be at most {LONGEST_TEXT} characters long.")
    if not text.isascii() and any("\ud800" <= letter <= "\udfff" for letter in text):
        raise InputError(f"{name} must be valid Unicode, which {text!a} is not.")
    return text or None


def checked_name(value: object, name: str) -> str | None:
    """Return a person's or a camera's name, in the one form of all that look like it."""
    return checked_text(plain_name(value) if isinstance(value, str) else value, name)


def checked_person(value: object, name: str) -> str | None:
    person = checked_name(value, name)
    return None if person in STRANGER_MARKS else person


def checked_track(value: object, name: str) -> str | None:
    track = checked_name(value, name)
    return None if track in NO_TRACK else track
