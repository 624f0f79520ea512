"""The one exception that means "the caller can fix this"."""


class InputError(ValueError):
    """Bad data or settings. The message names the cause and, where there is one, the fix."""


def require(condition: object, message: str) -> None:
    """Raise `InputError(message)` unless the condition holds."""
    if not condition:
        raise InputError(message)
