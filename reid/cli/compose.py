"""Hydra overrides and a settings file, into a checked `TrainConfig`."""

import difflib
import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from cluster.errors import InputError, require
from reid.config import TrainConfig, flatten
from reid.migration import read_settings, upgraded

logger = logging.getLogger(__name__)

_CONF = Path(__file__).parents[1] / "conf"
# These hold users' text, which Hydra would parse: a path may have spaces, commas or "${".
_TEXT_KEYS = ("output", "data.root", "data.variant", "model.weights")


def compose(
    overrides: Sequence[str], file: Path | None = None, has_gpu: Callable[[], bool] = lambda: False
) -> TrainConfig:
    """The recipe and size come first, then `file`, then `overrides`.

    Args:
        has_gpu: Asked only if the size is left to `auto`.
    """
    saved = upgraded(read_settings(file)) if file else {}
    given = {}
    for override in overrides:
        key, equals, value = override.partition("=")
        require(equals, f"{override!r} is not a setting. Write KEY=VALUE, such as epochs=10.")
        given[key] = value
    known = flatten(asdict(TrainConfig()))
    for key in (*saved, *given):
        if key not in known:
            close = difflib.get_close_matches(key, known, 1) + [
                k for k in known if k.endswith(f".{key}")
            ]
            hint = f" Did you mean {close[-1]}?" if close else ""
            raise InputError(f"There is no setting named {key}.{hint}")

    groups = {}
    for group, default, extra in (("recipe", "default", []), ("size", "auto", ["auto"])):
        fixed = saved.pop(group, None)
        name = groups[group] = given.pop(group, fixed or default)
        names = extra + sorted(path.stem for path in (_CONF / group).glob("*.yaml"))
        require(name in names, f"{group} must be one of {', '.join(names)}, not {name}.")
        require(
            fixed in (None, name),
            f"{file} spells out {group}={fixed}, and would overrule {group}={name}. Drop either.",
        )
    if groups["size"] == "auto":
        groups["size"] = "full" if has_gpu() else "small"
        reason = "a GPU" if groups["size"] == "full" else "no GPU"
        logger.info("size=auto chose %s, as there is %s.", groups["size"], reason)

    texts = {key: side.pop(key) for side in (saved, given) for key in _TEXT_KEYS if key in side}
    config = _compose(groups, saved, given)
    for key, text in texts.items():
        group, _, name = key.rpartition(".")
        unset = text in (None, "null") and key != "model.weights"
        setattr(getattr(config, group) if group else config, name, None if unset else str(text))
    return config


def ranker_options(file: Path | None) -> dict[str, dict[str, Any]]:
    """The settings by ranker that a study's best.yaml, or a run's config.yaml, holds."""
    return (
        compose([] if "size" in read_settings(file) else ["size=small"], file).ranker_options()
        if file
        else {}
    )


def _compose(groups: dict[str, str], saved: dict[str, Any], given: dict[str, str]) -> Any:
    ConfigStore.instance().store("schema", TrainConfig)
    try:
        with hydra.initialize_config_dir(str(_CONF), version_base=None):
            config = hydra.compose("train", [f"{group}={name}" for group, name in groups.items()])
        parsed = OverridesParser.create().parse_overrides([f"{k}={v}" for k, v in given.items()])
        for override in parsed:
            require(not override.is_sweep_override(), f"{override.input_line} must be one value.")
        for key, value in (saved | {one.key_or_group: one.value() for one in parsed}).items():
            OmegaConf.update(config, key, value)
        return OmegaConf.to_object(config)
    except OmegaConfBaseException as error:
        raise InputError(f"{error.full_key}: {str(error).splitlines()[0]}") from error
    except HydraException as error:
        setting = getattr(error, "override", "a setting")
        raise InputError(f"Cannot parse {setting}. Write a number, a word or a [list].") from error
