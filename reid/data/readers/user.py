"""A user's own images: folders named for their modality, or a CSV or Parquet table."""

import csv
import io
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from cluster.errors import InputError, require
from reid.data.readers.listing import images
from reid.data.table import MODALITY_NAMES, SPLITS, Dataset, Row

logger = logging.getLogger(__name__)

_Lines = Iterator[tuple[int, Sequence[object]]]


def read_folders(root: Path) -> Dataset:
    """Take each image's modality from a folder above it, and nothing else from its path."""
    rows, strays = [], []
    for path in images(root):
        folders = path.lower().split("/")[:-1]
        named = {MODALITY_NAMES[name] for name in folders if name in MODALITY_NAMES}
        require(len(named) < 2, f"{root / path} lies under both a visible and an infrared folder.")
        if named:
            rows.append(Row(path, named.pop()))
        else:
            strays.append(path)
    require(
        rows,
        f"Found no images under a visible/ or infrared/ folder in {root}, and no benchmark's "
        "layout. Sort the images into such folders, or list them in a CSV table with the columns "
        "path and modality.",
    )
    if strays:
        logger.warning(
            "Left out %d images in no visible/ or infrared/ folder, such as %s.",
            *(len(strays), root / strays[0]),
        )
    return Dataset.of(root, rows, "folders")


def read_table(file: Path) -> Dataset:
    """Read `Row`'s columns. People and cameras stay text, so `007` and `7` differ."""
    try:
        lines = _parquet_lines(file) if file.suffix.lower() == ".parquet" else _csv_lines(file)
        rows = list(_rows(file, lines))
    except UnicodeDecodeError as error:
        raise InputError(f"{file} is not UTF-8 text. Save it as CSV UTF-8.") from error
    except (pa.ArrowException, csv.Error) as error:
        raise InputError(f"Cannot read {file} as a table: {error}") from error
    return Dataset.of(file.parent, rows, "table")


def _parquet_lines(file: Path) -> _Lines:
    names = [name for name in pq.read_schema(file).names if name.strip().lower() in Row._fields]
    yield 0, names
    yield from enumerate(
        zip(*pq.read_table(file, columns=names).to_pydict().values(), strict=True), 1
    )


def _csv_lines(file: Path) -> _Lines:
    text = file.read_text(encoding="utf-8-sig")
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        # The header is the first line with a `path` cell: spreadsheets may put a title above it.
        for cells in reader:
            if "path" in [cell.strip().lower() for cell in cells]:
                yield reader.line_num, cells
                yield from ((reader.line_num, cells) for cells in reader)
                return


def _rows(file: Path, lines: _Lines) -> Iterator[Row]:
    header = [str(name).strip().lower() for name in next(lines, (0, ()))[1]]
    for name in Row._fields:
        require(header.count(name) < 2, f"{file} has two columns named {name}.")
    require(
        {"path", "modality"} <= set(header),
        f"{file} needs a header with the columns path and modality; person, camera, split and "
        "time are optional.",
    )
    seen: dict[str, int] = {}
    for number, cells in lines:
        texts = ["" if cell is None else str(cell).strip() for cell in cells]
        if not any(texts):
            continue
        where = f"Row {number} of {file}"
        require(not any(texts[len(header) :]), f"{where} has more cells than the header.")
        record = dict(zip(header, texts, strict=False))
        path, modality, person, camera, split, time = (record.get(name, "") for name in Row._fields)
        path, split = path.replace("\\", "/"), split.lower()
        require(path, f"{where} has no path.")
        require(
            seen.setdefault(path, number) == number, f"{where} repeats row {seen[path]}: {path}"
        )
        require(
            modality.lower() in MODALITY_NAMES,
            f"{where} has the modality {modality!r}; write visible or infrared.",
        )
        require(
            "split" not in header or split in SPLITS,
            f"{where} has the split {split!r}; write one of {', '.join(SPLITS)}.",
        )
        known = (cell or None for cell in (person, camera, split, time))
        yield Row(path, MODALITY_NAMES[modality.lower()], *known)
