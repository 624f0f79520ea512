"""The two kinds of failure that commands report in one message."""

from numbers import Integral


class InputError(ValueError):
    """Bad data or settings. The message names the cause and, where there is one, the fix."""


class CrashError(Exception):
    """Work failed through no fault in its input: a bug, or too little memory."""


def require(condition: object, message: str) -> None:
    """Raise `InputError(message)` unless the condition holds."""
    if not condition:
        raise InputError(message)


def require_counts(**settings: int | None) -> None:
    """Raise `InputError` unless each setting is None or a whole number from 1."""
    for name, value in settings.items():
        whole = value is None or (isinstance(value, Integral) and value >= 1)
        require(whole, f"{name} must be a whole number, 1 or more, not {value!r}.")
