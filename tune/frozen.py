"""The searches that leave the network alone: ANFI's head, and inside that the rankers' settings.

Their trials take from milliseconds to seconds, less than handing one to another process would.
"""

import time
from collections.abc import Callable
from dataclasses import astuple

import numpy as np

from cluster.base import InputError
from reid.config import TrainConfig
from reid.progress import Progress, silent
from reid.ranking.registry import settings_in, takes_head
from reid.settings import Values
from tune.objective import Objective
from tune.plan import Plan, TrialFolder
from tune.space import Level


class FrozenSearch:
    """For one network, trained with `values`. Run again, it passes over what is in the journal."""

    def __init__(
        self,
        plan: Plan,
        values: Values,
        objective: Objective,
        folder: TrialFolder,
        progress: Progress = silent,
    ) -> None:
        self._plan, self._values, self._objective, self._folder = plan, values, objective, folder
        self._journal = folder.rows()
        self._progress = progress
        self._done = 0
        self._scores = dict[tuple[object, ...], float]()

    def run(self) -> float | None:
        """The best score; None if every trial failed."""
        return self._search(
            Level.HEAD, self._values, lambda head: self._search(Level.RANKING, head, self._evaluate)
        )

    def _search(
        self, level: Level, outer: Values, inner: Callable[[Values], float | None]
    ) -> float | None:
        proposer = self._plan.proposer(level, self._plan.config)
        scores = []
        while proposer.asked < proposer.count:
            values = proposer.ask()
            if self._done < len(self._journal):  # a longer study may propose otherwise
                values = {key: self._journal[self._done][key] for key in values}
            proposer.tell(values, score := inner(outer | values))
            scores += [] if score is None else [score]
            if level == self._plan.outermost:
                self._progress("Trials", proposer.asked, proposer.count)
        return max(scores, default=None)

    def _evaluate(self, values: Values) -> float | None:
        self._done += 1
        if self._done <= len(self._journal):
            return self._journal[self._done - 1]["score"]
        start = time.perf_counter()
        row = dict(values)
        try:
            config = self._plan.config.with_values(values)
            parts = {f"score_{name}": self._score(name, config) for name in self._plan.rankers}
            row |= {"status": "done", "score": float(np.mean(list(parts.values()))), **parts}
        except InputError as error:
            row |= {"status": "failed", "score": None, "error": str(error)}
        self._folder.record(row | {"seconds": time.perf_counter() - start})
        return row["score"]

    def _score(self, ranker: str, config: TrainConfig) -> float:
        key = ranker, *(astuple(getattr(config, ranker)) if ranker != "cosine" else ())
        if key not in self._scores:
            options = settings_in(config).get(ranker, {})
            options |= {"head": self._objective.head(config.anfi)} if takes_head(ranker) else {}
            self._scores[key] = self._objective.score(ranker, **options)
        return self._scores[key]
