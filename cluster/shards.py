"""Sharing row-wise work between shards, which may be other processes or machines."""

from collections.abc import Callable
from typing import Protocol


class ShardRunner(Protocol):
    """Runs `work(rows, *shared)` on consecutive slices that cover `range(count)`.

    Results come back in row order. `work` is a pure, importable function whose result for a row
    never depends on the slice it came in, so any split, and any retry, gives the same answer.
    """

    def __call__[T](self, work: Callable[..., T], count: int, *shared: object) -> list[T]: ...


def one_shard[T](work: Callable[..., T], count: int, *shared: object) -> list[T]:
    """The `ShardRunner` that does all the work here."""
    return [work(slice(0, count), *shared)]
