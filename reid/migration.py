"""Settings as they are stored, and how an earlier release's become today's.

Adding a setting needs nothing here, if its default does what was done before. Removing one, or
changing a default, needs a new `FORMAT` and a step in `_STEPS`.
"""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import yaml

from cluster.base import InputError, require
from reid.config import TrainConfig, starting_values
from reid.settings import Values, flatten

FORMAT, FORMAT_KEY = 4, "settings_format"
_FREE = "output", "workers"  # they may change when a run goes on


def _from_format_1(settings: Values) -> Values:
    """A setting that was left at a default which has changed now takes the new one."""
    defaults = {
        "augment.channels": 0.7,
        "augment.tone": 0.8,
        "augment.degrade": 0.5,
        "augment.erase": 0.15,
        "clustering.camera_penalty": 0.1,
        "optimiser.compile": True,
    }
    gone = {"clustering.least_silhouette", "clustering.infrared_fit"}
    gone |= {key for key, default in defaults.items() if settings.get(key) == default}
    kept = {key: value for key, value in settings.items() if key not in gone}
    if settings.get("recipe") == "qgm_br":  # the paper's method is as it was
        return {"augment.erase": 0.15} | kept
    return kept


def _from_format_2(settings: Values) -> Values:
    """Likewise, and one setting has a new name."""
    defaults = {"clustering.camera_penalty": 0.03, "loss.lambda_ns": 0.4}
    if settings.get("recipe") == "qgm_br":
        defaults = {"augment.polarity": 0.5}  # it never acted there
    renamed = {"clustering.damping": "clustering.wccn"}
    return {
        renamed.get(key, key): value
        for key, value in settings.items()
        if (key, value) not in (*defaults.items(), ("optimiser.compile", None))
    }


def _from_format_3(settings: Values) -> Values:
    """`size=small` has a new rate for Muon, but for the paper's recipe."""
    at_default = settings.get("size") == "small" and settings.get("optimiser.muon_lr") == 0.01
    if at_default and settings.get("recipe") != "qgm_br":
        return settings | {"optimiser.muon_lr": 0.005}
    return settings


_STEPS: dict[int, Callable[[Values], Values]] = {
    1: _from_format_1,
    2: _from_format_2,
    3: _from_format_3,
}


def stamped(config: TrainConfig) -> Values:
    return {FORMAT_KEY: FORMAT, **asdict(config)}


def as_yaml(config: TrainConfig) -> str:
    return yaml.safe_dump(stamped(config), sort_keys=False, allow_unicode=True)


def read_settings(file: Path) -> Values:
    try:
        stored = yaml.safe_load(content := file.expanduser().read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"Cannot read the settings in {file}: {error}") from error
    require(isinstance(stored, dict), f"{file} must hold settings as a run's config.yaml does.")
    require(
        flatten(yaml.load(content, yaml.BaseLoader)).get("data.root") != "",  # null is the sample
        f"data.root is empty in {file}. Name a folder or a table, or leave it out.",
    )
    return stored


def format_of(stored: Mapping[str, object]) -> int:
    """Format 1 had no stamp. Nor has a file written by hand, but it lacks format 1's own key."""
    settings = flatten(stored)
    return settings.get(FORMAT_KEY, 1 if "clustering.least_silhouette" in settings else FORMAT)


def upgraded(stored: Mapping[str, object]) -> Values:
    """Nested or dotted settings, in today's format. A key that is missing has its default."""
    settings = flatten(stored)
    version = format_of(stored)
    require(
        version in (*_STEPS, FORMAT),
        f"The settings have format {version}, and this release reads 1 to {FORMAT}. Upgrade reid.",
    )
    settings.pop(FORMAT_KEY, None)
    for step in range(version, FORMAT):
        settings = _STEPS[step](settings)
    return starting_values(settings.get("recipe", "default")) | settings


def differences(stored: Mapping[str, object], config: TrainConfig) -> dict[str, tuple[Any, Any]]:
    """The settings that would make `config` another run, each as it was and as it is now."""
    before = TrainConfig().values() | upgraded(stored)
    return {
        key: (before[key], value)
        for key, value in config.values().items()
        if before[key] != value and key not in _FREE
    }
