"""How the library says how far it has come. Entry points decide what that looks like."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Progress = Callable[[str, int, int], None]
"""Called with a task's name, the units done, and the units in all."""


def silent(task: str, done: int, total: int) -> None:
    """The `Progress` that shows nothing."""


@contextmanager
def quiet(library: str, level: int = logging.ERROR) -> Iterator[None]:
    """Hide what another library logs below `level`, until the end."""
    logger = logging.getLogger(library)
    before = logger.level
    logger.setLevel(level)
    try:
        yield
    finally:
        logger.setLevel(before)
