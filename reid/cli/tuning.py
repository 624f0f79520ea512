"""`reid tune`: overrides and a Hydra search space, into a study's `Plan`."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import hydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

import tune
from cluster.base import InputError, require
from reid.cli import console
from reid.cli.compose import compose
from reid.config import TrainConfig
from reid.evaluation.tables import metrics_table
from reid.settings import Values
from tune.plan import Plan
from tune.space import parse_space
from tune.study import Outcome

_SPACES = Path(tune.__file__).parent / "conf" / "space"
_OWN = ("space", "trials", "search", "objective", "model")


def compose_plan(overrides: Sequence[str], file: Path | None = None) -> Plan:
    own: Values = {}
    changes = {}
    rest = []
    for override in overrides:
        key, _, value = override.partition("=")
        if key in _OWN:
            own[key] = value
        elif key.startswith("space."):
            changes[key.removeprefix("space.")] = _parsed(value, override)
        else:
            rest.append(override)
    config = compose(rest, file, _has_gpu)
    if "trials" in own:
        require(own["trials"].isdecimal(), f"trials must be a whole number, not {own['trials']}.")
        own["trials"] = int(own["trials"])

    def checked(key: str, value: Any) -> Any:
        require(not isinstance(value, list | dict), f"The values of {key} must be single ones.")
        text = value if isinstance(value, str) else json.dumps(value)
        tried: TrainConfig = compose([*rest, f"size={config.size}", f"{key}={text}"], file)
        return tried.values()[key]

    entries = _read_space(own.pop("space", "ranking" if own.get("model") else "all"))
    return Plan(config, parse_space(entries | changes, checked), **own)


def print_outcome(outcome: Outcome, plan: Plan, as_json: bool) -> None:
    folder = outcome.folder
    best = {key: outcome.best[key] for key in plan.space}
    paths = {
        "settings": folder.best,
        "model": folder.model,
        "trials": folder.table,
        "report": folder.report,
    }
    if as_json:
        scores = {"score": outcome.best["score"], "default_score": outcome.default_score}
        result = {
            "best": best,
            "objective": outcome.objective,
            **scores,
            "metrics": outcome.metrics,
        }
        return print(json.dumps(result | paths, default=str, indent=2))
    chosen = " ".join(
        f"{k}={v:.4g}" if isinstance(v, float) else f"{k}={json.dumps(v)}" for k, v in best.items()
    )
    default = "failed" if outcome.default_score is None else f"{outcome.default_score:.2f}"
    print(f"Best of {outcome.trials} trials: {chosen}")
    print(f"Its {outcome.objective}: {outcome.best['score']:.2f}. The defaults': {default}.")
    if outcome.metrics:
        console.print_table(metrics_table(outcome.metrics))
    for name, path in paths.items():
        print(f"{name.capitalize()}: {path}")


def _has_gpu() -> bool:
    from distributed.runtime import has_gpu

    return has_gpu()


def _parsed(value: str, override: str) -> Any:
    try:
        parsed = OverridesParser.create().parse_override(f"value={value}")
        require(not parsed.is_sweep_override(), f"Put the values of {override} in [brackets].")
        return parsed.value()
    except HydraException as error:
        raise InputError(f"Cannot parse {override}. Write [A,B] or {{low:A,high:B}}.") from error


def _read_space(name: str) -> Values:
    """One of ours, or a user's file, whose `defaults` may name ours."""
    ours = sorted(path.stem for path in _SPACES.glob("*.yaml"))
    file = _SPACES / f"{name}.yaml" if name in ours else Path(name).expanduser().absolute()
    require(
        file.is_file() and file.suffix == ".yaml",
        f"space must be one of {', '.join(ours)}, or a .yaml file, not {name}.",
    )
    escaped = re.sub(r"(['\\])", r"\\\1", f"file://{_SPACES}")
    try:
        with hydra.initialize_config_dir(str(file.parent), version_base=None):
            space: Any = OmegaConf.to_container(
                hydra.compose(file.name, [f"hydra.searchpath=['{escaped}']"])
            )
    except (HydraException, OmegaConfBaseException, YAMLError, OSError, ValueError) as error:
        raise InputError(
            f"Cannot read the search space in {file}: {str(error).splitlines()[0]}"
        ) from error
    return dict(_entries(space, ""))


def _entries(node: Values, prefix: str) -> list[tuple[str, Any]]:
    """Keys may be dotted, or nested as in config.yaml."""
    entries = []
    for name, value in node.items():
        nested = isinstance(value, dict) and value and not value.keys() & {"low", "high"}
        entries += _entries(value, f"{prefix}{name}.") if nested else [(f"{prefix}{name}", value)]
    return entries
