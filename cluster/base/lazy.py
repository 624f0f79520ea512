"""Rows that are too many to hold. They are read, or computed, a part at a time."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from cluster.base.arrays import Floats, Ints
from cluster.base.slicing import slices

HELD_UP_TO = 200_000
PART = 8192


class LazyRows:
    """Stands for a (count, dim) array, as far as `len`, `shape` and choosing rows go.

    Args:
        read: Gives the chosen rows. Up to `HELD_UP_TO` in all are read once, and then held.

    Attributes:
        order: Its `canonical_order`, once that is known.
    """

    def __init__(self, count: int, dim: int, read: Callable[[Ints], Floats]) -> None:
        self.shape = count, dim
        self.order: Ints | None = None
        self._read = read

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Ints | slice) -> Floats:
        return self._held[rows] if len(self) <= HELD_UP_TO else self._in_parts(rows)

    @cached_property
    def _held(self) -> Floats:
        held = self._in_parts(slice(None))
        del self._read  # so that what these were computed from can be freed
        return held

    def _in_parts(self, rows: Ints | slice) -> Floats:
        chosen = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows
        found = np.empty((len(chosen), self.shape[1]), np.float32)
        for part in slices(len(chosen), PART):
            found[part] = self._read(chosen[part])
        return found


type AnyRows = Floats | LazyRows


def mapped(rows: AnyRows, change: Callable[[Floats], Floats]) -> AnyRows:
    """Apply a function that treats each row alone."""
    if isinstance(rows, LazyRows):
        return LazyRows(*rows.shape, lambda some: change(rows[some]))
    return change(rows)


def reordered(rows: AnyRows, order: Ints) -> AnyRows:
    if isinstance(rows, LazyRows):
        return LazyRows(len(order), rows.shape[1], lambda some: rows[order[some]])
    return rows[order]
