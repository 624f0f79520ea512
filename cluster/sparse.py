"""Compressed sparse rows in a form that compiled code can take and return."""

from typing import NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from cluster.base import Floats


class Rows(NamedTuple):
    """Row r holds `columns[starts[r]:starts[r + 1]]`, and their `values`."""

    starts: NDArray[np.int64]
    columns: NDArray[np.int32]
    values: Floats

    @classmethod
    def stack(cls, parts: "list[Rows]") -> "Rows":
        if len(parts) == 1:
            return parts[0]
        sizes = np.concatenate([[0], *(np.diff(part.starts) for part in parts)])
        return cls(
            sizes.cumsum(),
            np.concatenate([part.columns for part in parts]),
            np.concatenate([part.values for part in parts]),
        )


@numba.njit(cache=True, nogil=True, inline="always")
def with_room(
    columns: NDArray[np.int32], values: Floats, used: int, wanted: int
) -> tuple[NDArray[np.int32], Floats]:
    """The same entries, in arrays that can take `wanted` more."""
    if used + wanted > len(columns):
        return _grow(columns, values, used, 2 * (used + wanted))
    return columns, values


@numba.njit(cache=True, nogil=True)
def _grow(
    columns: NDArray[np.int32], values: Floats, used: int, size: int
) -> tuple[NDArray[np.int32], Floats]:
    more_columns, more_values = np.empty(size, np.int32), np.empty(size, np.float32)
    for entry in range(used):
        more_columns[entry], more_values[entry] = columns[entry], values[entry]
    return more_columns, more_values


def transpose(matrix: Rows) -> Rows:
    """The transpose of a square matrix, with each row's columns in ascending order."""
    count = len(matrix.starts) - 1
    # SciPy widens the columns to the type of the starts, which would double their memory.
    starts = matrix.starts.astype(np.int32) if len(matrix.columns) < 2**31 else matrix.starts
    flipped = csr_array((matrix.values, matrix.columns, starts), (count, count)).tocsc()
    columns = flipped.indices.astype(np.int32, copy=False)
    return Rows(flipped.indptr.astype(np.int64), columns, flipped.data)
