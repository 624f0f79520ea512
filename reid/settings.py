"""How a setting is declared and checked."""

import math
from collections.abc import Mapping
from dataclasses import Field, dataclass, field, fields, replace
from typing import Any, ClassVar, Self, cast

from cluster.base import require

type Values = dict[str, Any]
"""Settings by dotted key, such as `{"loss.mu": 0.5}`."""


def number[T](default: T, low: float = 0, high: float = math.inf) -> T:
    """Declare a setting that is None, or from `low` to `high`."""
    return field(default=default, metadata={"range": (low, high)})


def share[T](default: T) -> T:
    """Declare a chance or a share, from 0 to 1."""
    return number(default, 0, 1)


def choice[T](default: T, *others: T) -> T:
    """Declare a setting that is one of a few values. OmegaConf cannot take a `Literal`."""
    return field(default=default, metadata={"choices": (default, *others)})


def ours[T](default: T, *, off: T) -> T:
    """Declare a part of the default method, which a paper's recipe gets with the value `off`."""
    if isinstance(default, Field):  # from `number` or `share`
        return field(default=cast(T, default.default), metadata={**default.metadata, "off": off})
    return field(default=default, metadata={"off": off})


@dataclass
class Settings:
    """A section of the settings, which is checked on construction. Its keys start with `prefix`."""

    prefix: ClassVar[str] = ""

    def __post_init__(self) -> None:
        for setting in fields(self):
            key = self.prefix + setting.name
            value = getattr(self, setting.name)
            if "range" in setting.metadata and value is not None:
                low, high = setting.metadata["range"]
                span = f"at least {low}" if high == math.inf else f"from {low} to {high}"
                fits = low <= value <= high and value != math.inf
                require(fits, f"{key} must be {span}, not {value}.")
            if choices := setting.metadata.get("choices"):
                listed = ", ".join(str(one) for one in choices if one is not None)
                require(value in choices, f"{key} must be one of {listed}, not {value}.")

    def values(self) -> Values:
        """Return every setting, by its dotted key from here."""
        found: Values = {}
        for name, value in vars(self).items():
            found |= (
                flatten(value.values(), f"{name}.")
                if isinstance(value, Settings)
                else {name: value}
            )
        return found

    def off_values(self) -> Values:
        """Return the values that turn off every part that was declared with `ours`."""
        found: Values = {}
        for setting in fields(self):
            value = getattr(self, setting.name)
            if isinstance(value, Settings):
                found |= value.off_values()
            elif "off" in setting.metadata:
                found[self.prefix + setting.name] = setting.metadata["off"]
        return found

    def with_values(self, values: Mapping[str, object]) -> Self:
        """Return a checked copy, with these values at their dotted keys."""
        changes: Values = {}
        by_section: dict[str, Values] = {}
        for key, value in values.items():
            name, _, rest = key.partition(".")
            if rest:
                by_section.setdefault(name, {})[rest] = value
            else:
                changes[name] = value
        for name, inner in by_section.items():
            changes[name] = getattr(self, name).with_values(inner)
        return replace(self, **changes)


def flatten(settings: Mapping[str, object], prefix: str = "") -> Values:
    """Give nested settings their dotted keys."""
    flat: Values = {}
    for name, value in settings.items():
        key = f"{prefix}{name}"
        flat |= flatten(value, f"{key}.") if isinstance(value, dict) else {key: value}
    return flat
