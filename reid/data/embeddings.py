"""Embeddings as Parquet: `path`, `embedding`, and the image table's other columns."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cluster.base import Floats, InputError, require, slices, unit_rows
from reid.data.table import Dataset
from reid.files import replacing

MODEL_KEY = b"reid.model"
_GROUP_FLOATS = 1 << 24


def write_embeddings(file: Path, dataset: Dataset, embeddings: Floats, model: str = "") -> None:
    schema = dataset.table.schema.insert(1, pa.field("embedding", pa.list_(pa.float32())))
    schema = schema.with_metadata({MODEL_KEY: model})
    with replacing(file) as draft, pq.ParquetWriter(draft, schema, use_dictionary=False) as writer:
        for rows in slices(len(dataset), _GROUP_FLOATS // embeddings.shape[1]):
            lists = as_lists(embeddings[rows])
            writer.write_table(dataset.table[rows].add_column(1, "embedding", lists))


def as_lists(rows: Floats) -> pa.ListArray:
    return pa.ListArray.from_arrays(np.arange(len(rows) + 1) * rows.shape[1], rows.ravel())


def model_of(file: Path) -> str | None:
    """The fingerprint of the model that made a file's embeddings, if it says."""
    return (pq.read_schema(file).metadata or {}).get(MODEL_KEY, b"").decode() or None


def read_paths(file: Path) -> pa.ChunkedArray:
    paths = pq.read_table(file, columns=["path"])["path"]
    return comparable(pc.replace_substring(paths.cast(pa.string()), "\\", "/"))


def comparable(paths: pa.ChunkedArray) -> pa.ChunkedArray:
    """In one Unicode form: macOS and Linux store an accent differently."""
    return pc.utf8_normalize(paths, "NFD")


def read_embeddings(file: Path, dataset: Dataset) -> Floats:
    """The embeddings of `dataset`'s rows, in its order. The file may hold others too."""
    require(file.is_file(), f"There is no embeddings file at {file}.")
    try:
        names = pq.read_schema(file).names
        require(
            {"path", "embedding"} <= set(names),
            f"{file} needs the columns path and embedding; it has {', '.join(names)}.",
        )
        paths = read_paths(file)
        places = pc.index_in(comparable(dataset.table["path"]), paths)
        if places.null_count:
            absent = dataset.table["path"].filter(places.is_null())[0]
            raise InputError(
                f"{file} has no row for {places.null_count} of the {len(dataset)} images, such as "
                f"{absent}. Its paths must be relative to {dataset.root}."
            )
        counts = pc.value_counts(paths)
        repeated = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
        require(not len(repeated), f"{file} has several rows for {repeated[:1].to_pylist()}.")
        lists = pq.read_table(file, columns=["embedding"])["embedding"].take(places)
    except pa.ArrowException as error:
        raise InputError(f"Cannot read embeddings from {file}: {error}") from error
    return as_matrix(lists, dataset.table["path"], file)


def as_matrix(lists: pa.ChunkedArray, names: pa.ChunkedArray, file: Path) -> Floats:
    """A column of embeddings as unit rows. A fault is reported by its row's name."""
    try:
        widths = np.asarray(pc.list_value_length(lists).fill_null(0))
        usual = np.bincount(widths, minlength=1).argmax()
        values = np.asarray(pc.list_flatten(lists).cast(pa.float32(), safe=False))
    except pa.ArrowException as error:
        raise InputError(f"Cannot read embeddings from {file}: {error}") from error

    def refuse(bad: np.ndarray | np.bool_, fault: str) -> None:
        if bad.any():
            path = names[int(bad.argmax())]
            raise InputError(f"In {file}, {bad.sum()} embeddings {fault}, such as that of {path}.")

    refuse(widths != usual, f"have another width than the usual {usual}")
    rows = values.reshape(len(widths), usual)
    refuse(~np.isfinite(rows).all(axis=1), "hold NaN or infinity")
    refuse(~rows.any(axis=1), "are empty or all zero")
    return unit_rows(rows)
