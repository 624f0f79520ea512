"""What one Tune trial does with a network that stays as it is: fit heads, and score rankers."""

import time
from collections.abc import Sequence
from dataclasses import astuple

import numpy as np

from cluster.base import InputError
from reid.config import TrainConfig
from reid.ranking.registry import settings_in, takes_head
from reid.settings import Values
from tune.objective import Objective
from tune.plan import Plan, TrialRow
from tune.space import Level


class FrozenSearch:
    """Scores settings with one network."""

    def __init__(self, plan: Plan, objective: Objective) -> None:
        self._plan = plan
        self._objective = objective
        self._scores = dict[tuple[object, ...], float]()

    def rows(self, level: Level, values: Values) -> list[TrialRow]:
        """Hold the `values` of `level` and above, and search every cheaper level."""
        if level == Level.RANKING:
            return [self._evaluate(values)]
        cheaper = Level(level - 1)
        proposer = self._plan.proposer(cheaper)
        rows = []
        for _ in range(proposer.count):
            proposed = proposer.ask()
            found = self.rows(cheaper, values | proposed)
            proposer.tell(proposed, best_score(found))
            rows += found
        return rows

    def _evaluate(self, values: Values) -> TrialRow:
        start = time.perf_counter()
        row = dict(values)
        try:
            config = self._plan.config.with_values(values)
            parts = {f"score_{name}": self._score(name, config) for name in self._plan.rankers}
            row |= {"status": "done", "score": float(np.mean(list(parts.values()))), **parts}
        except InputError as error:
            row |= {"status": "failed", "score": None, "error": str(error)}
        return row | {"seconds": time.perf_counter() - start}

    def _score(self, ranker: str, config: TrainConfig) -> float:
        key = ranker, *(astuple(getattr(config, ranker)) if ranker != "cosine" else ())
        if key not in self._scores:
            options = settings_in(config).get(ranker, {})
            options |= {"head": self._objective.head(config.anfi)} if takes_head(ranker) else {}
            self._scores[key] = self._objective.score(ranker, **options)
        return self._scores[key]


def best_score(rows: Sequence[TrialRow]) -> float | None:
    """None, if every one failed."""
    return max((row["score"] for row in rows if row["score"] is not None), default=None)
