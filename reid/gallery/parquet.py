"""A gallery's records to and from Parquet."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cluster.base import InputError, require
from reid.data.embeddings import MODEL_KEY, as_lists, as_matrix, model_of
from reid.data.readers.tables import warn_of_ignored
from reid.data.schema import TIME
from reid.files import replacing
from reid.gallery.arrivals import Added
from reid.gallery.batch import COLUMNS, by_plural
from reid.gallery.gallery import Gallery

if TYPE_CHECKING:
    from reid.models.embedder import Embedder

_FILE_TYPES = {TIME.arrow: pa.timestamp("us", "UTC"), pa.large_binary(): pa.binary()}
_EXPORTED = COLUMNS.names[: COLUMNS.names.index("likely")]  # events stay with their gallery
_SCHEMA = pa.schema(
    [
        (column.name, _FILE_TYPES.get(column.type, column.type))
        for column in COLUMNS
        if column.name in _EXPORTED
    ]
).insert(1, pa.field("embedding", pa.list_(pa.float32())))
_RETENTION_KEY = b"reid.retention_days"


def export(gallery: Gallery, file: Path) -> int:
    """Write every record. The file is a copy, which erasing from the gallery does not reach."""
    stats = gallery.stats()
    count = 0
    days = str(stats["retention_days"] or "")
    schema = _SCHEMA.with_metadata({MODEL_KEY: stats["model"] or "", _RETENTION_KEY: days})
    with replacing(file) as draft, pq.ParquetWriter(draft, schema, use_dictionary=False) as writer:
        for batch in gallery.batches():
            columns = [_in_file(column) for column in batch.table.select(_EXPORTED).columns]
            columns.insert(1, as_lists(batch.embeddings))
            writer.write_table(pa.table(columns, schema.names).cast(schema))
            count += len(batch)
    return count


def _in_file(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Turn seconds into whole microseconds."""
    if column.type != TIME.arrow:
        return column
    return pc.round(pc.multiply(column, 1e6)).cast(pa.int64(), safe=False)


def has_embeddings(file: Path) -> bool:
    try:
        return file.suffix.lower() == ".parquet" and "embedding" in pq.read_schema(file).names
    except pa.ArrowException as error:
        raise InputError(f"Cannot read {file} as a table: {error}") from error


def add_file(
    gallery: Gallery, file: Path, model: "Embedder | None" = None, *, replace: bool = False
) -> Added:
    """Add all rows, or none, from an export or from `reid embed`'s output.

    Args:
        replace: As in `Gallery.add`, if the file has paths. Its ids always replace.
    """
    table = pq.read_table(file)
    maker = model_of(file)
    key = "id" if "id" in table.column_names else "path"
    require(
        {key, "modality"} <= set(table.column_names),
        f"{file} needs the columns id (or path), embedding and modality.",
    )
    require(
        not (model and maker) or model.fingerprint == maker,
        f"The embeddings in {file} were made by another model, {maker}.",
    )
    embeddings = as_matrix(table["embedding"], table[key], file)
    columns = table.select([n for n in {key, *_SCHEMA.names[2:]} if n in table.column_names])
    values = columns.to_pydict()
    warn_of_ignored(file, set(table.column_names) - {"split"}, [key, *_SCHEMA.names[2:]])
    if days := (table.schema.metadata or {}).get(_RETENTION_KEY):
        _keep_retention(gallery, float(days), file)
    return gallery.add(
        values[key],
        embeddings,
        **by_plural(values),
        thumbnails=values.get("thumbnail"),
        added=values.get("added"),
        person_ids=values.get("person_id"),
        detached=values.get("detached"),
        replace=replace or key == "id",
        model=model or maker,
    )


def _keep_retention(gallery: Gallery, days: float, file: Path) -> None:
    """An empty gallery takes the period over. In another it would erase records unasked."""
    if (gallery.stats()["retention_days"] or np.inf) > days:
        require(
            not len(gallery),
            f"The records in {file} may be kept for {days:g} days, and this gallery keeps its own "
            "for longer. Add them to a new gallery, or first shorten this one's with `reid gallery "
            "retain`.",
        )
        gallery.retain(days)
