"""A gallery's export, read as a table of its thumbnails."""

import atexit
import re
import shutil
import tempfile
from pathlib import Path

import pyarrow.parquet as pq

from cluster.base import require
from reid.data.schema import SCHEMA
from reid.data.table import Dataset


def is_export(file: Path) -> bool:
    names = set(pq.read_schema(file).names) if file.suffix.lower() == ".parquet" else set()
    return {"id", "modality", "thumbnail"} <= names and "path" not in names


def read_export(file: Path) -> Dataset:
    """The pictures are unpacked into a private temporary folder, until this process ends."""
    root = Path(tempfile.mkdtemp(prefix="reid-export-"))
    atexit.register(shutil.rmtree, root, ignore_errors=True)
    export = pq.ParquetFile(file)
    wanted = {"id", "thumbnail", "person_id", *SCHEMA.names} & set(export.schema_arrow.names)
    rows: list[dict] = []
    for batch in export.iter_batches(1024, columns=sorted(wanted)):
        for record in batch.to_pylist():
            require(record["thumbnail"], f"{record['id']} has no picture in {file}.")
            path = f"{len(rows)}-{re.sub(r'[^A-Za-z0-9]+', '_', str(record['id']))[-100:]}.jpg"
            (root / path).write_bytes(record.pop("thumbnail"))
            person = record.get("person") or record.get("person_id")
            time = record.get("time") and str(record["time"])
            rows.append(record | {"path": path, "person": person, "time": time})
    return Dataset.of(root, rows, "table")
