"""The one image table that every source becomes."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cluster.errors import require

VISIBLE, INFRARED = MODALITIES = ("visible", "infrared")
MODALITY_NAMES = {
    **dict.fromkeys(("visible", "rgb"), VISIBLE),
    **dict.fromkeys(("infrared", "ir", "nir", "thermal"), INFRARED),
}
SPLITS = ("train", "val", "test", "query", "gallery")
TEST_SPLITS = ("test", "query", "gallery")


class Row(NamedTuple):
    """One image. `path` is relative to the data set's root, with forward slashes."""

    path: str
    modality: str
    person: int | str | None = None
    camera: int | str | None = None
    split: str | None = None
    time: str | None = None


@dataclass(frozen=True)
class Dataset:
    """An image table, with `Row`'s columns less those that are wholly unknown.

    Attributes:
        root: The folder that paths are relative to.
        layout: The reader that made the table, which also names its evaluation protocol.
        variant: Which form of the layout was read, such as RegDB's trial.
    """

    root: Path
    table: pa.Table
    layout: str
    variant: str | None = None

    @classmethod
    def of(
        cls, root: Path, rows: Iterable[Row], layout: str, variant: str | None = None
    ) -> "Dataset":
        columns = list(zip(*rows, strict=True))
        require(columns, f"Found no images in {root}.")
        arrays = dict(zip(Row._fields, map(pa.array, columns), strict=True))
        known = {name: array for name, array in arrays.items() if array.null_count < len(array)}
        return cls(root, pa.table(known), layout, variant)

    def __len__(self) -> int:
        return len(self.table)

    def has(self, name: str) -> bool:
        """Whether every row has a value in this column."""
        return name in self.table.column_names and not self.table[name].null_count

    def column(self, name: str) -> NDArray[Any]:
        return np.asarray(self.table[name].to_numpy())

    def codes(self, name: str) -> NDArray[np.int64]:
        """A column as numbers from 0, in the order of its values; -1 where there is none."""
        if name not in self.table.column_names:
            return np.full(len(self), -1)
        known, codes = np.asarray(self.table[name].is_valid()), np.full(len(self), -1)
        codes[known] = np.unique(self.table[name].drop_null().to_numpy(), return_inverse=True)[1]
        return codes

    def files(self) -> list[Path]:
        return [self.root / path for path in self.table["path"].to_pylist()]

    def take(self, rows: NDArray[Any]) -> "Dataset":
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
