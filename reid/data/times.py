"""Times as cameras, spreadsheets and people write them. What has two readings is refused."""

import math
import re
from datetime import UTC, date, datetime, time, timedelta

import numpy as np
from dateutil import parser

from cluster.base import InputError

_FORMS = "like 2027-01-31T18:30:00+01:00 or 31 Jan 2027, or seconds since 1970"
_YEAR_1990, _YEAR_2100 = 631_152_000, 4_102_444_800
_SPREADSHEET_DAYS = 30_000, 70_000
_COMPACT = re.compile(r"((?:19|20)\d\d[01]\d[0-3]\d)(\d{4}|\d{6}(?:\.\d+)?)?")
_YEAR_FIRST = re.compile(r"^(\d{4})([-/.:_])(\d\d?)\2(\d\d?)(?!\d)")


def seconds(value: object, name: str = "time", *, end_of_day: bool = False) -> float:
    """Seconds since 1970, or NaN if there is no time. With no zone, a time is UTC.

    Args:
        end_of_day: Whether a date with no time stands for its last moment, or for its first.
    """
    if isinstance(value, float) and _YEAR_1990 <= value < _YEAR_2100:
        return float(value)  # the usual case, of which a gallery may be given millions
    if isinstance(value, np.datetime64):
        value = None if np.isnat(value) else str(value)
    if value is None or value != value or (isinstance(value, str) and not value.strip()):
        return np.nan
    try:
        moment = value if isinstance(value, date) else _read(value)
        if isinstance(moment, float):
            return moment
        if not isinstance(moment, datetime):
            moment = datetime.combine(moment, time.max if end_of_day else time.min)
        return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC).timestamp()
    except InputError as error:
        raise InputError(f"{name} is {value!r}, which {error}") from error
    except (ValueError, OverflowError) as error:
        raise InputError(f"{name} must be {_FORMS}, not {value!r}.") from error


def checked_time(value: object, name: str) -> float | None:
    moment = seconds(value, name)
    return None if math.isnan(moment) else moment


def iso(moment: float) -> str:
    return (datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=moment)).isoformat()


def _read(value: object) -> date | float:
    """Seconds, a datetime, or a date where no time of day is given."""
    text = " ".join(str(value).split())
    if isinstance(value, str) and re.fullmatch(r"19[7-9]\d|20\d\d", text):
        raise InputError("could be a year or a count of seconds. Give a whole date.")
    if compact := _COMPACT.fullmatch(text.removesuffix(".0")):
        text = "T".join(filter(None, compact.groups()))
    elif re.fullmatch(r"\d{8}", text) and isinstance(value, str):
        raise InputError("looks like a date that does not start with its year. Write 2027-01-31.")
    elif re.fullmatch(r"\d(\.\d{1,9})?[eE]\+\d+", text) and isinstance(value, str):
        raise InputError("has lost digits, as a spreadsheet rounds long numbers. Use a date.")
    elif re.fullmatch(r"\d+(\.\d*)?([eE][+-]?\d+)?", text):
        return _from_number(float(text))
    text = _YEAR_FIRST.sub(lambda day: f"{day[1]}-{day[3]:0>2}-{day[4]:0>2}", text)
    if re.fullmatch(r"\d{4}-?\d\d-?\d\d", text):
        return date.fromisoformat(text)
    if re.fullmatch(r"[\d-]{8,10}[T _][\d:.,]+(Z|[+-][\d:]+)?", text) and text[:4].isdigit():
        return datetime.fromisoformat(text)
    return _from_words(text)


def _from_number(number: float) -> float:
    """Seconds; or milli-, micro- or nanoseconds, whose sizes tell them apart."""
    if _SPREADSHEET_DAYS[0] <= number < _SPREADSHEET_DAYS[1]:
        raise InputError(
            "looks like a spreadsheet's count of days. Format it as a date, like 2027-01-31 "
            "18:30:00."
        )
    if number < _YEAR_2100:
        return number
    for per_second in (1e3, 1e6, 1e9):
        if _YEAR_1990 <= number / per_second < _YEAR_2100:
            return number / per_second
    raise ValueError(number)


def _from_words(text: str) -> date:
    """Read it twice, with other defaults and the other order: what differs was not said."""
    if not re.search(r"(?<![\d+])(19|20)\d\d(?!\d)", text):
        raise ValueError("There is no year.")
    text = re.sub(r" ?(UTC|GMT)(?=[+-])", " ", text)  # or GMT+1 is read as an hour behind
    day_first = not text[:4].isdigit()
    first, second = (
        parser.parse(text, default=default, dayfirst=order, tzinfos=_offset)
        for default, order in ((datetime(2000, 1, 1), False), (datetime(2004, 3, 2, 1), day_first))
    )
    if first.date() != second.date():
        raise InputError("could be more than one day. Write it like 2027-01-31.")
    return first if first == second else first.date()


def _offset(zone: str | None, offset: int | None) -> int | None:
    if zone and offset is None:
        raise InputError(f"names the zone {zone}. Write its offset instead, like +01:00.")
    return offset
