"""Splitting row-wise work: over shards, which may be other machines, and over threads."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray


class Shards(Protocol):
    """Runs `work(rows, *shared)` on consecutive slices that cover `range(count)`.

    Results come back in row order. `work` is a pure, importable function whose result for a row
    never depends on the slice it came in, so any split, and any retry, gives the same answer.
    """

    def __call__[T](self, work: Callable[..., T], count: int, *shared: Any) -> list[T]: ...


def one_shard[T](work: Callable[..., T], count: int, *shared: Any) -> list[T]:
    """The `Shards` that does all the work here."""
    return [work(slice(0, count), *shared)]


def split(rows: slice, parts: int) -> list[slice]:
    """Cut `rows` into at most `parts` nearly equal slices; none is empty unless `rows` is."""
    count = rows.stop - rows.start
    parts = max(1, min(parts, count))
    edges = [rows.start + count * part // parts for part in range(parts + 1)]
    return [slice(start, stop) for start, stop in pairwise(edges)]


def blocks(rows: slice, size: int) -> list[slice]:
    """Cut `rows` into slices of `size` rows, and one of what remains."""
    return [slice(at, min(at + size, rows.stop)) for at in range(rows.start, rows.stop, size)]


def chunks(rows: NDArray[np.integer], size: int = 8192) -> list[NDArray[np.integer]]:
    """`blocks`, of an array of row numbers."""
    return [rows[part] for part in blocks(slice(0, len(rows)), size)]


def in_threads[T](kernel: Callable[..., T], rows: slice, *shared: Any) -> list[T]:
    """Run a GIL-free `kernel(start, stop, *shared)` on pieces of `rows`, with torch's threads."""
    import torch  # much that needs this module does not need torch, which is slow to load

    threads = torch.get_num_threads()
    if threads == 1 or rows.stop - rows.start < 128:  # too few to pay for starting threads
        return [kernel(rows.start, rows.stop, *shared)]
    with ThreadPoolExecutor(threads) as pool:
        return list(
            pool.map(lambda part: kernel(part.start, part.stop, *shared), split(rows, 4 * threads))
        )


def share_threads_with_numba() -> None:
    """Give this thread's parallel kernels as many threads as torch has."""
    import numba
    import torch

    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    if torch.get_num_threads() != threads:  # Numba, on starting, resets the OpenMP they share
        torch.set_num_threads(threads)
