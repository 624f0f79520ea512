"""Mapping over files on several threads."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain

from cluster.base import slices


def in_parallel[S, T](work: Callable[[S], T], items: Sequence[S]) -> Iterator[T]:
    """`map` over threads, which Pillow's decoders free to run, with few results held at once."""
    threads = min(os.cpu_count() or 1, 16)

    def work_on(part: slice) -> list[T]:
        return [work(item) for item in items[part]]

    with ThreadPoolExecutor(threads) as pool:
        for wave in slices(len(items), 64 * threads):
            yield from chain.from_iterable(pool.map(work_on, slices(wave, 32)))
