"""Array types, and small conversions between NumPy and torch."""

import warnings
from threading import Lock
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cluster.base.errors import require

if TYPE_CHECKING:
    from torch import Tensor

Floats = NDArray[np.float32]
Ints = NDArray[np.integer]
Mask = NDArray[np.bool_]

_FILTERING = Lock()  # threads share the filters of warnings


def per_row(values: ArrayLike, count: int, name: str) -> np.ndarray:
    """Return `values` as an array, having checked that it holds one entry for each of `count`."""
    array = np.asarray(values)
    require(array.shape == (count,), f"{name} must have shape ({count},), not {array.shape}.")
    return array


def numbered(values: ArrayLike) -> NDArray[np.int64]:
    """Replace each value by its place among the distinct values, from 0."""
    return np.unique(values, return_inverse=True)[1]


def numbered_as_met(labels: Ints) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Number labels from 0 in the order in which they appear. Returns each one's first row too."""
    _, first, label = np.unique(labels, return_index=True, return_inverse=True)
    return numbered(first)[label], np.sort(first)


def paired_codes(first: Ints, second: Ints) -> NDArray[np.int64]:
    """Number the distinct pairs from 0; but -1 wherever `first` is negative."""
    codes = np.full(len(first), -1)
    known = first >= 0
    codes[known] = numbered((first * np.int64(second.max(initial=0) + 2) + second)[known])
    return codes


def as_tensor(array: np.ndarray) -> "Tensor":
    """View an array as a tensor. torch has no read-only tensors, so do not write to this one."""
    import torch  # much that needs this module does not need torch, which is slow to load

    if array.flags.writeable:
        return torch.from_numpy(array)
    with _FILTERING, warnings.catch_warnings(action="ignore"):
        return torch.from_numpy(array)


def matmul(left: Floats, right: Floats) -> Floats:
    """Compute `left @ right` on torch's threads. Between its calls, NumPy's would fight them."""
    return (as_tensor(left) @ as_tensor(right)).numpy()
