"""A user's own images, listed in a CSV or Parquet table."""

import csv
import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from cluster.base import InputError, require
from reid.data.names import STRANGER, STRANGER_MARKS, plain_name
from reid.data.readers.exports import is_export, read_export
from reid.data.schema import TABLE_COLUMNS
from reid.data.table import MODALITY_NAMES, SPLITS, Dataset, Row

logger = logging.getLogger(__name__)

_Lines = Iterator[tuple[int, Sequence[object]]]
_TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".xls", ".xlsx", ".ods", ".numbers")
# What R, pandas, databases and spreadsheets write in an empty cell. "Na" and "Nan" are names.
_MISSING = frozenset(
    ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "\\N", "None", "none")
) | {"-", "?", "unknown", "Unknown", "UNKNOWN"}


def read_table(file: Path) -> Dataset:
    """Read the `TABLE_COLUMNS`. People and cameras stay text, so `007` and `7` differ."""
    try:
        if is_export(file):
            return read_export(file)
        lines = _parquet_lines(file) if file.suffix.lower() == ".parquet" else _csv_lines(file)
        rows = dict(_rows(file, lines))
    except UnicodeDecodeError as error:
        require(file.suffix.lower() in _TABLE_SUFFIXES, _no_table(file))
        raise InputError(f"{file} is not UTF-8 text. Save it as CSV UTF-8.") from error
    except (pa.ArrowException, csv.Error) as error:
        raise InputError(f"Cannot read {file} as a table: {error}") from error
    numbers = {str(row["path"]): number for number, row in rows.items()}
    return replace(Dataset.of(file.parent, rows.values(), "table"), row_numbers=numbers)


def csv_cells(file: Path) -> list[Sequence[Any]]:
    """Return a table's header and rows as they stand."""
    try:
        lines = list(_csv_lines(file))
    except (UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"Cannot read {file} as a UTF-8 table: {error}") from error
    require(lines, f"{file} has no header with a path column.")
    return [cells for _, cells in lines]


def warn_of_ignored(file: Path, columns: Iterable[str], read: Sequence[str]) -> None:
    if ignored := [name for name in columns if name and name not in (*read, "embedding")]:
        logger.warning(
            "Ignoring the columns %s of %s. Those that are read are %s.",
            *(", ".join(map(repr, ignored)), file, ", ".join(read)),
        )


def _no_table(file: Path) -> str:
    return (
        f"{file} is neither a folder nor a table. Name a folder with crops of people under "
        "visible/ and infrared/, or a table that lists them. For a video, first run `reid crops`."
    )


def _parquet_lines(file: Path) -> _Lines:
    names = pq.read_schema(file).names
    read = [name for name in names if _title(name) in TABLE_COLUMNS]
    yield 0, read + [name for name in names if name not in read]
    columns = pq.read_table(file, columns=read).to_pydict().values()
    for number, cells in enumerate(zip(*columns, strict=True), 1):
        require(any(cells), f"Row {number} of {file} has no path.")
        # pandas turns a column of whole numbers into floats if one is missing.
        yield number, [int(c) if isinstance(c, float) and c.is_integer() else c for c in cells]


def _csv_lines(file: Path) -> _Lines:
    for delimiter in ",;\t|":
        with file.open(encoding="utf-8-sig") as text:
            reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True)
            above = 0
            # The header is the first line with a `path` cell: a title may stand above it.
            for cells in reader:
                if "path" not in map(_title, cells):
                    if not above and _is_row(cells):
                        above = reader.line_num
                    continue
                require(not above, f"Row {above} of {file} is above the header. Move it below.")
                yield (end := reader.line_num), cells
                for cells in reader:
                    start = end + 1
                    end = reader.line_num
                    swallowed = (line for cell in cells for line in cell.split("\n")[1:])
                    require(
                        not any(_is_row(line.split(delimiter)) for line in swallowed),
                        f"Row {start} of {file} has a quote that is not closed, and that takes in "
                        "the rows below it.",
                    )
                    yield start, cells
                return
    require(file.suffix.lower() in _TABLE_SUFFIXES, _no_table(file))


def _title(cell: object) -> str:
    return plain_name(str(cell)).lower()


def _is_row(cells: Sequence[str]) -> bool:
    return len(cells) > 1 and any(_title(cell).strip('"') in MODALITY_NAMES for cell in cells)


def _rows(file: Path, lines: _Lines) -> Iterator[tuple[int, Row]]:
    header = list(map(_title, next(lines, (0, ()))[1]))
    for name in TABLE_COLUMNS:
        require(header.count(name) < 2, f"{file} has two columns named {name}.")
    require(
        {"path", "modality"} <= set(header),
        f"{file} needs a header with the columns path and modality; "
        f"{', '.join(TABLE_COLUMNS[2:])} are optional.",
    )
    warn_of_ignored(file, header, TABLE_COLUMNS)
    seen: dict[str, int] = {}
    for number, cells in lines:
        texts = ["" if cell is None else str(cell).strip() for cell in cells]
        if not any(texts):
            continue
        where = f"Row {number} of {file}"
        require(not any(texts[len(header) :]), f"{where} has more cells than the header.")
        record = dict(zip(header, texts, strict=False))
        path = record.get("path", "").replace("\\", "/")
        require(path, f"{where} has no path.")
        require(
            seen.setdefault(path, number) == number, f"{where} repeats row {seen[path]}: {path}"
        )
        row = {name: plain_name(record.get(name, "")) for name in TABLE_COLUMNS[1:]}
        modality, split = row["modality"], row["split"]
        require(
            modality.lower() in MODALITY_NAMES,
            f"{where} has the modality {modality!r}; write visible or infrared.",
        )
        require(
            "split" not in header or split.lower() in SPLITS,
            f"{where} has the split {split!r}; write one of {', '.join(SPLITS)}.",
        )
        row |= {"modality": MODALITY_NAMES[modality.lower()], "split": split.lower()}
        if row["person"] in STRANGER_MARKS:
            row["person"] = STRANGER
        known = {name: cell for name, cell in row.items() if cell and cell not in _MISSING}
        yield number, {"path": path, **known}
