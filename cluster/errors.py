"""The two kinds of failure that commands report in one message."""


class InputError(ValueError):
    """Bad data or settings. The message names the cause and, where there is one, the fix."""


class CrashError(Exception):
    """Work failed through no fault in its input: a bug, or too little memory."""


def require(condition: object, message: str) -> None:
    """Raise `InputError(message)` unless the condition holds."""
    if not condition:
        raise InputError(message)
