"""The searches that leave the network alone: ANFI's head, and inside that the rankers' settings.

Their trials take from milliseconds to seconds, less than handing one to another process would.
"""

import time
from collections.abc import Callable
from dataclasses import astuple

import numpy as np

from cluster.errors import InputError
from reid.config import TrainConfig, with_values
from reid.progress import Progress, silent
from tune.objective import Scorer
from tune.plan import Plan, Row, TrialFolder
from tune.space import Level, Values


class FrozenSearch:
    """For one network, trained with `values`. Run again, it passes over what is in the journal."""

    def __init__(
        self,
        plan: Plan,
        values: Values,
        scorer: Scorer,
        folder: TrialFolder,
        progress: Progress = silent,
    ) -> None:
        self._plan, self._values, self._scorer, self._folder = plan, values, scorer, folder
        self._journal, self._progress = folder.rows(), progress
        self._done, self._scores = 0, dict[tuple[object, ...], float]()

    def run(self) -> float | None:
        """The best score; None if every trial failed."""
        return self._search(
            Level.HEAD, self._values, lambda head: self._search(Level.RANKING, head, self._evaluate)
        )

    def _search(
        self, level: Level, outer: Values, inner: Callable[[Values], float | None]
    ) -> float | None:
        proposer, scores = self._plan.proposer(level, self._plan.config), []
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
        start, row = time.perf_counter(), Row(values)
        try:
            config = with_values(self._plan.config, values)
            parts = {f"score_{name}": self._score(name, config) for name in self._plan.rankers}
            row |= {"status": "done", "score": float(np.mean(list(parts.values()))), **parts}
        except InputError as error:
            row |= {"status": "failed", "score": None, "error": str(error)}
        self._folder.record(row | {"seconds": time.perf_counter() - start})
        return row["score"]

    def _score(self, ranker: str, config: TrainConfig) -> float:
        key = ranker, *(astuple(getattr(config, ranker)) if ranker != "cosine" else ())
        if key not in self._scores:
            options = config.ranker_options().get(ranker, {})
            options |= {"head": self._scorer.head(config.anfi)} if ranker == "anfi" else {}
            self._scores[key] = self._scorer.score(ranker, **options)
        return self._scores[key]
