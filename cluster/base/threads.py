"""Running compiled kernels on as many threads as torch has."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from cluster.base.slicing import split


def in_threads[T](kernel: Callable[..., T], rows: slice, *shared: object) -> list[T]:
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
