"""Sightings as CSV that a spreadsheet opens safely."""

import csv
import io
from collections.abc import Iterable

from reid.data.times import iso
from reid.gallery.records import Sighting


def as_csv(sightings: Iterable[Sighting]) -> str:
    """Times are ISO 8601. Text that would be taken for a formula gets an apostrophe in front."""

    def cell(field: str, value: object) -> object:
        if isinstance(value, float):
            return iso(value) if field in ("start", "end") else round(value, 4)
        is_formula = isinstance(value, str) and value.lstrip()[:1] in ("=", "+", "-", "@")
        return f"'{value}" if is_formula else value

    writer = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_STRINGS)
    writer.writerow(Sighting._fields)
    writer.writerows(map(cell, Sighting._fields, one) for one in sightings)
    return text.getvalue()
