"""Hydra overrides and a settings file, into a checked `TrainConfig`."""

import difflib
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from cluster.base import InputError, require
from reid.config import TrainConfig, starting_values
from reid.migration import read_settings, upgraded
from reid.ranking.registry import SettingsByRanker, settings_in
from reid.settings import Values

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
    known = TrainConfig().values()
    for key in (*saved, *given):
        if key not in known:
            close = difflib.get_close_matches(key, known, 1) + [
                k for k in known if k.endswith(f".{key}")
            ]
            hint = f" Did you mean {close[-1]}?" if close else ""
            raise InputError(f"There is no setting named {key}.{hint}")

    presets = {}
    for section, default, extra in (("recipe", "default", []), ("size", "auto", ["auto"])):
        fixed = saved.pop(section, None)
        name = presets[section] = given.pop(section, fixed or default)
        names = extra + sorted(path.stem for path in (_CONF / section).glob("*.yaml"))
        require(name in names, f"{section} must be one of {', '.join(names)}, not {name}.")
        require(
            fixed in (None, name),
            f"{file} spells out {section}={fixed}, and would overrule {section}={name}. "
            "Drop either.",
        )
    if presets["size"] == "auto":
        presets["size"] = "full" if has_gpu() else "small"
        reason = "a GPU" if presets["size"] == "full" else "no GPU"
        logger.info("size=auto chose %s, as there is %s.", presets["size"], reason)

    texts = {key: side.pop(key) for side in (saved, given) for key in _TEXT_KEYS if key in side}
    config = _compose(presets, saved, given)
    for key, text in texts.items():
        section, _, name = key.rpartition(".")
        unset = text in (None, "null") and key != "model.weights"
        setattr(getattr(config, section) if section else config, name, None if unset else str(text))
    return config


def ranker_options(file: Path | None) -> SettingsByRanker:
    """Return the rankers' settings that a study's best.yaml, or a run's config.yaml, holds."""
    if file is None:
        return {}
    return settings_in(compose([] if "size" in read_settings(file) else ["size=small"], file))


def _compose(presets: dict[str, str], saved: Values, given: dict[str, str]) -> Any:
    schema = TrainConfig().with_values(starting_values(presets["recipe"]))
    ConfigStore.instance().store("schema", schema)
    try:
        with hydra.initialize_config_dir(str(_CONF), version_base=None):
            config = hydra.compose(
                "train", [f"{section}={name}" for section, name in presets.items()]
            )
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
