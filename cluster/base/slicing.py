"""Cutting a range of rows into slices."""

from itertools import pairwise

import numpy as np

from cluster.base.arrays import Ints


def split(rows: slice, parts: int) -> list[slice]:
    """Cut `rows` into at most `parts` nearly equal slices; none is empty unless `rows` is."""
    count = rows.stop - rows.start
    parts = max(1, min(parts, count))
    edges = [rows.start + count * part // parts for part in range(parts + 1)]
    return [slice(start, stop) for start, stop in pairwise(edges)]


def slices(rows: int | slice, size: int) -> list[slice]:
    """Cut a slice, or that many rows, into slices of `size` rows and one of what remains."""
    start, stop = (rows.start, rows.stop) if isinstance(rows, slice) else (0, rows)
    return [slice(at, min(at + size, stop)) for at in range(start, stop, size)]


def chunks(rows: Ints, size: int = 8192) -> list[Ints]:
    """Cut an array of row numbers into arrays of at most `size`."""
    return [rows[part] for part in slices(len(rows), size)]


def stride(count: int, most: int) -> int:
    """Return the least step that takes no more than `most` of `count` rows."""
    return max(1, (count + most - 1) // most)


def spans(starts: Ints, chosen: Ints) -> tuple[Ints, Ints]:
    """List the entries of some groups that lie end to end, where group g is from `starts[g]`.

    Returns:
        Each entry's place in `chosen`, and its own number.

    >>> spans(np.array([0, 2, 3, 6]), np.array([2, 0]))
    (array([0, 0, 0, 1, 1]), array([3, 4, 5, 0, 1]))
    """
    counts = starts[chosen + 1] - starts[chosen]
    shifts = np.repeat(starts[chosen] - (counts.cumsum() - counts), counts)
    return np.repeat(np.arange(len(chosen)), counts), np.arange(len(shifts)) + shifts
