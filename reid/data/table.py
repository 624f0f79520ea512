"""The one image table that every source becomes."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cluster.base import InputError, numbered, paired_codes, require
from reid.data.names import NO_TRACK, STRANGER, checked_text, files_of
from reid.data.schema import FACTS, INFRARED, TABLE_COLUMNS, VISIBLE, modality_numbers

MODALITY_NAMES = {
    **dict.fromkeys(("visible", "rgb"), VISIBLE),
    **dict.fromkeys(("infrared", "ir", "nir", "thermal"), INFRARED),
}
SPLITS = ("train", "val", "test", "query", "gallery")
TEST_SPLITS = ("test", "query", "gallery")

type Row = Mapping[str, str | int | None]
"""One image. Its `path` is relative to the data set's root, with forward slashes."""


def image_row(
    path: str, modality: str, person: int | str, camera: int | None, split: str | None = None
) -> Row:
    """Describe an image as a benchmark's layout does."""
    return {"path": path, "modality": modality, "person": person, "camera": camera, "split": split}


@dataclass(frozen=True)
class Dataset:
    """An image table, with `TABLE_COLUMNS` less those that are wholly unknown.

    Its cells are as they were read. A gallery checks them by their `Kind` when it takes them.

    Attributes:
        root: The folder that paths are relative to.
        layout: The reader that made the table, which also names its evaluation protocol.
        variant: Which form of the layout was read, such as RegDB's trial.
        row_numbers: By path, where the images came from a table.
        left_out: The paths of pictures that are not in the table.
    """

    root: Path
    table: pa.Table
    layout: str
    variant: str | None = None
    row_numbers: Mapping[str, int] = field(default_factory=dict, repr=False)
    left_out: tuple[str, ...] = field(default=(), repr=False)

    @classmethod
    def of(cls, root: Path, rows: Collection[Row], layout: str, variant: str | None = None) -> Self:
        require(rows, f"Found no images in {root}.")
        arrays = {name: pa.array([row.get(name) for row in rows]) for name in TABLE_COLUMNS}
        known = {name: array for name, array in arrays.items() if array.null_count < len(array)}
        return cls(root, pa.table(known), layout, variant)

    def __len__(self) -> int:
        return len(self.table)

    def has(self, name: str) -> bool:
        """Whether every row has a value in this column."""
        return name in self.table.column_names and not self.table[name].null_count

    def has_any(self, name: str) -> bool:
        """Whether some row has a value in this column."""
        return name in self.table.column_names and self.table[name].null_count < len(self)

    def lacking(self, name: str) -> list[str]:
        """The `place` of each row that has no value in this column, if any other has."""
        if not self.has_any(name):
            return []
        paths = self.table["path"].filter(self.table[name].is_null())
        return list(map(self.place, paths.to_pylist()))

    def bad_cells(self) -> list[str]:
        """List what a gallery would refuse, each with its row."""
        columns = self.table.to_pydict()
        checks = {"path": checked_text} | {fact.name: fact.kind.check for fact in FACTS}
        faults = []
        for name, check in checks.items():
            for path, cell in zip(columns["path"], columns.get(name, ()), strict=False):
                try:
                    check(cell, name)
                except InputError as error:
                    faults.append(f"{self.place(path)}: {error}")
        return faults

    def place(self, path: str) -> str:
        """An image, as a user finds it."""
        return f"{path} (row {self.row_numbers[path]})" if path in self.row_numbers else path

    def column(self, name: str) -> np.ndarray:
        return np.asarray(self.table[name].to_numpy())

    def codes(self, name: str) -> NDArray[np.int64]:
        """Return a column as numbers from 0, in the order of its values; -1 where there is none.

        Each stranger is another person. A modality's number is its place in `MODALITIES`.
        """
        if name == "modality":
            return modality_numbers(self.column(name))
        codes = np.full(len(self), -1)
        if name not in self.table.column_names:
            return codes
        known = np.asarray(self.table[name].is_valid())
        codes[known] = numbered(self.table[name].drop_null().to_numpy())
        if name == "person":
            strangers = self.column(name) == STRANGER
            codes[strangers] = codes.max(initial=0) + 1 + np.arange(np.count_nonzero(strangers))
            codes[known] = numbered(codes[known])
        return codes

    def tracks(self) -> NDArray[np.int64]:
        """Number the tracks, which are the rows that share a camera and a track; -1 is none."""
        track, camera = self.codes("track"), self.codes("camera")
        if self.has_any("track"):
            track[np.isin(self.column("track"), NO_TRACK)] = -1
        return paired_codes(track, camera)

    def with_column(self, name: str, values: pa.Array) -> "Dataset":
        return replace(self, table=self.without(name).table.append_column(name, values))

    def files(self) -> list[Path]:
        return files_of(self.root, self.table["path"].to_pylist())

    def take(self, rows: np.ndarray) -> "Dataset":
        """The rows at these indices, or where this mask is true."""
        return replace(self, table=self.table.take(np.arange(len(self))[rows]))

    def where(self, name: str, *values: object) -> "Dataset":
        return self.take(np.isin(self.column(name), np.array(values)))

    def without(self, name: str) -> "Dataset":
        kept = [column for column in self.table.column_names if column != name]
        return replace(self, table=self.table.select(kept))

    def for_training(self) -> "Dataset":
        """The training split; everything, if there are no splits."""
        return self.where("split", "train") if self.has("split") else self

    def for_testing(self) -> "Dataset":
        """The test split; everything, if there are no splits."""
        return self.where("split", *TEST_SPLITS) if self.has("split") else self
