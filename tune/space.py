"""What is searched, what each setting costs to change, and who proposes the next values."""

import math
from collections.abc import Callable, Mapping
from enum import IntEnum
from itertools import product
from typing import Any

import numpy as np
import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from cluster.base import require
from reid.config import TrainConfig
from reid.progress import quiet
from reid.ranking.registry import settings_in
from reid.settings import Values

Space = dict[str, BaseDistribution]
"""By config key."""

SEARCHES = ("optuna", "random", "grid")
SHORT_NAMES = {
    "alpha_max": "anfi.alpha_max",
    "tau": "anfi.tau",
    "k": "anfi.k",
    "theta": "block.theta",
    "m": "block.m",
    "lambda_ns": "loss.lambda_ns",
}
_FIXED = ("output", "recipe", "size", "workers", "data.root", "data.variant")
_GRID_POINTS, _LARGEST_GRID = 5, 100_000


class Level(IntEnum):
    """What a setting makes it necessary to compute again."""

    RANKING = 0
    HEAD = 1
    NETWORK = 2

    @classmethod
    def of(cls, key: str, config: TrainConfig) -> "Level":
        section, _, name = key.partition(".")
        if name in settings_in(config).get(section, ()) and key != "anfi.tau":  # the head's too
            return cls.RANKING
        with_network = config.anfi.end_to_end or key == "anfi.end_to_end"
        return cls.HEAD if key.startswith("anfi.") and not with_network else cls.NETWORK


def parse_space(entries: Mapping[str, Any], checked: Callable[[str, Any], Any]) -> Space:
    """Turn a user's entries into distributions.

    Args:
        entries: By key or short name: a list of values, a range, or None to leave it out.
        checked: Returns a key's value as a config holds it, or refuses either.
    """
    space: Space = {}
    for key, entry in {SHORT_NAMES.get(name, name): e for name, e in entries.items()}.items():
        require(key not in _FIXED, f"{key} cannot be searched. Run a study for each value.")
        if isinstance(entry, list):
            require(entry, f"The list of values for {key} is empty.")
            space[key] = CategoricalDistribution([checked(key, value) for value in entry])
        elif entry is not None:
            require(
                isinstance(entry, dict) and entry.keys() - {"log"} == {"low", "high"},
                f"{key} takes a list of values or {{low: A, high: B}}, not {entry!r}.",
            )
            low = checked(key, entry["low"])
            high = checked(key, entry["high"])
            log = bool(entry.get("log"))
            require(
                {type(low), type(high)} in ({int}, {float}), f"{key} takes a list, not a range."
            )
            require(low < high, f"The range of {key}, from {low} to {high}, is empty.")
            require(low > 0 or not log, f"The range of {key} has log: true, so it must be above 0.")
            space[key] = (IntDistribution if type(low) is int else FloatDistribution)(
                low, high, log
            )
    require(space, "The search space is empty.")
    return space


def part(space: Space, level: Level, config: TrainConfig) -> Space:
    return {key: values for key, values in space.items() if Level.of(key, config) == level}


class Proposer:
    """Up to `count` sets of values, of which the first is the config's own.

    Told the same scores in the same order, it makes the same proposals.
    """

    def __init__(self, space: Space, config: TrainConfig, search: str, count: int | None) -> None:
        own = config.values()
        self._space = space
        self._listed = [{key: own[key] for key in space}]
        self.asked = 0
        if search == "grid":
            points = list(map(_points, space.values()))
            require(math.prod(map(len, points)) <= _LARGEST_GRID, "That grid is too large.")
            grid = [dict(zip(space, values, strict=True)) for values in product(*points)]
            order = np.random.default_rng(config.seed).permutation(len(grid))
            self._listed += [grid[at] for at in order if grid[at] != self._listed[0]]
            count = min(count or len(self._listed), len(self._listed))
        self.count = count if space and count else 1
        samplers = optuna.samplers
        seed = config.seed % 2**32
        sampler = (
            samplers.TPESampler(n_startup_trials=min(10, max(3, self.count // 3)), seed=seed)
            if search == "optuna"
            else samplers.RandomSampler(seed)
        )
        with quiet("optuna"):
            self._study = optuna.create_study(direction="maximize", sampler=sampler)

    def ask(self) -> Values:
        self.asked += 1
        if self.asked <= len(self._listed):
            return self._listed[self.asked - 1]
        return self._study.ask(self._space).params

    def tell(self, values: Values, score: float | None) -> None:
        """A failure, or a default outside the ranges, teaches nothing."""
        values = {key: values[key] for key in self._space}
        if score is not None and all(_holds(self._space[key], values[key]) for key in self._space):
            told = optuna.trial.create_trial(params=values, distributions=self._space, value=score)
            self._study.add_trial(told)


def _holds(values: Any, value: Any) -> bool:
    if isinstance(values, CategoricalDistribution):
        return value in values.choices
    return value is not None and values.low <= value <= values.high


def _points(values: Any) -> list[Any]:
    if isinstance(values, CategoricalDistribution):
        return list(values.choices)
    points = (np.geomspace if values.log else np.linspace)(values.low, values.high, _GRID_POINTS)
    whole = isinstance(values, IntDistribution)
    return list(dict.fromkeys(round(x) if whole else float(f"{x:.4g}") for x in points.tolist()))
