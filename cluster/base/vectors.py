"""Checked unit-length rows, and the one distance that decides between them."""

from collections.abc import Callable

import numba
import numpy as np
from numpy.typing import ArrayLike, NDArray

from cluster.base.arrays import Floats, Ints
from cluster.base.errors import InputError, require
from cluster.base.lazy import PART, AnyRows, LazyRows
from cluster.base.slicing import slices, stride
from cluster.base.threads import in_threads


def unit_rows(embeddings: ArrayLike, name: str = "embeddings") -> Floats:
    """Return the rows at unit length, as read-only float32; without a copy if they already are.

    Raises:
        InputError: The input is not (n, dim) numbers, or a row is zero, NaN or infinite.
    """
    try:
        rows = np.ascontiguousarray(embeddings, dtype=np.float32).view()
    except (TypeError, ValueError) as error:
        raise InputError(f"The {name} must be an (n, dim) array of numbers: {error}") from error
    require(rows.ndim == 2, f"The {name} must have shape (n, dim), not {rows.shape}.")
    rows.flags.writeable = False
    lengths = _by_row(_measure, rows, np.empty(len(rows)))
    for bad, fault in ((~np.isfinite(lengths), "NaN or infinite"), (lengths == 0, "all zero")):
        if bad.any():
            raise InputError(
                f"{bad.sum()} of {len(rows)} {name} are {fault} (the first is row "
                f"{bad.argmax()}), so they have no direction. Remove them or embed them again."
            )
    # Leaving unit rows alone makes this idempotent, whatever rows accompany them.
    lengths[np.abs(lengths - 1) < 1e-6] = 1
    if (lengths != 1).any():
        rows = _by_row(_divide, rows, np.empty_like(rows), lengths)
        rows.flags.writeable = False
    return rows


def _by_row[T](kernel: Callable[..., None], rows: Floats, out: T, *more: object) -> T:
    if rows.size < 1 << 24:
        kernel(0, len(rows), rows, out, *more)
    else:
        in_threads(kernel, slice(0, len(rows)), rows, out, *more)
    return out


@numba.njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _measure(start: int, stop: int, rows: Floats, lengths: NDArray[np.float64]) -> None:
    for row in range(start, stop):
        total = 0.0
        for axis in range(rows.shape[1]):
            total += np.float64(rows[row, axis]) ** 2
        lengths[row] = np.sqrt(total)


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _divide(start: int, stop: int, rows: Floats, out: Floats, lengths: NDArray[np.float64]) -> None:
    for row in range(start, stop):
        for axis in range(rows.shape[1]):
            out[row, axis] = rows[row, axis] / lengths[row]


def unit_pair(first: ArrayLike, second: ArrayLike, names: tuple[str, str]) -> tuple[Floats, Floats]:
    """`unit_rows` of two sets that will be compared, and so must be equally wide."""
    left, right = (
        unit_rows(rows, f"{name} embeddings")
        for rows, name in zip((first, second), names, strict=True)
    )
    require(
        left.shape[1] == right.shape[1],
        f"The {names[0]} embeddings have {left.shape[1]} dimensions and the {names[1]} ones "
        f"{right.shape[1]}. Embed both with the same model.",
    )
    return left, right


def normalised(rows: Floats) -> Floats:
    """Scale fresh `rows` to unit length in place; a zero row stays zero."""
    rows /= np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None].clip(1e-12)
    return rows


def directions(sums: Floats) -> Floats:
    """Unit rows. A few images can cancel to nothing, and then any direction serves."""
    return unit_rows(np.where(sums.any(axis=1, keepdims=True), sums, np.float32(1)))


def canonical_order(rows: AnyRows) -> Ints:
    """An order that the rows alone decide, so that sampling them ignores how they were listed."""
    if isinstance(rows, LazyRows) and rows.order is not None:
        return rows.order
    axis = np.random.default_rng(0).standard_normal(rows.shape[1])
    along = np.empty(len(rows))
    for part in slices(len(rows), PART):
        along[part] = np.einsum("ij,j->i", rows[part], axis)
    order = np.argsort(along, kind="stable")
    if isinstance(rows, LazyRows):
        rows.order = order
    return order


def even_sample(rows: AnyRows, most: int, among: Ints | None = None) -> Ints:
    """Up to `most` of the rows' numbers, however the rows were listed."""
    order = canonical_order(rows)
    order = order if among is None else order[np.isin(order, among)]
    return order[:: stride(len(order), most)]


def paired_dots(left: AnyRows, of_left: Ints, right: AnyRows, of_right: Ints) -> Floats:
    """Multiply the chosen rows pair by pair, gathering few at a time."""
    dots = np.empty(len(of_left), np.float32)
    for part in slices(len(dots), 256):
        dots[part] = np.vecdot(left[of_left[part]], right[of_right[part]])
    return dots


@numba.njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def squared_distance(left: Floats, right: Floats) -> np.float32:
    """Squared Euclidean distance, which is 2 - 2 cos for unit rows.

    Differences keep nearly equal rows apart, where a dot product would round to 1. The sum is
    taken in float64 and rounded once, so the processor's vector width does not show in it.
    """
    total = 0.0
    for axis in range(len(left)):
        difference = np.float64(left[axis] - right[axis])
        total += difference * difference
    return np.float32(total)
