"""How the library says how far it has come. Entry points decide what that looks like."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Called with a task's name, the units done, and the units in all."""


def silent(task: str, done: int, total: int) -> None:
    """The `Progress` that shows nothing."""
