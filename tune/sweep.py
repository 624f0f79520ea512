"""The search that leaves the network alone: Ray Tune trials on embeddings in the object store.

A ranker's setting takes less time than starting a trial does, so a trial scores a batch of them.
"""

import math
from itertools import batched
from typing import Any

import ray
from ray import tune

from cluster.base import CrashError
from distributed import runtime
from distributed.machines import compute_machines
from reid.progress import Progress
from reid.settings import Values
from tune.frozen import FrozenSearch, best_score
from tune.objective import Objective
from tune.plan import Plan, TrialFolder, TrialRow
from tune.space import Level
from tune.tuner import FolderSearcher, run_trials

_FEWEST_BATCHES, _LARGEST_BATCH = 12, 32  # the search learns only between batches


def sweep(plan: Plan, objective: Objective, folder: TrialFolder, progress: Progress) -> None:
    """Add the combinations that `folder` lacks. Each machine scores one batch at a time."""
    searcher = _Searcher(plan, folder, progress)
    search = FrozenSearch(plan, objective)
    if not searcher.is_finished:
        objective.embed_all(for_heads=plan.outermost == Level.HEAD)
        search.rows(Level.RANKING, {})  # so that every trial finds the blocks ready
        _run(search, searcher)


def _run(search: FrozenSearch, searcher: "_Searcher") -> None:
    with runtime.connected():
        trial = tune.with_parameters(_Trial, search=search)
        errors = run_trials(trial, {"CPU": compute_machines()[-1].cpus}, searcher)
    if not searcher.is_finished:
        cause = errors[0] if errors else "It was stopped."
        raise CrashError(f"Ray Tune ended early; the same command resumes the study. {cause}")


def _machines() -> int:
    return len(compute_machines()) if ray.is_initialized() else 1


class _Searcher(FolderSearcher):
    """Hands out batches, and records their rows in the order in which they were proposed."""

    def __init__(self, plan: Plan, folder: TrialFolder, progress: Progress) -> None:
        super().__init__()
        self._level = plan.outermost
        self._proposer = plan.proposer(self._level)
        self._folder = folder
        self._progress = progress
        self._unrecorded = dict[str, list[list[TrialRow]] | None]()
        self._recorded = 0
        self._failed = False
        each = plan.proposer(Level.RANKING).count if self._level == Level.HEAD else 1
        for rows in batched(folder.rows(), each, strict=False):
            self._proposer.ask()
            self._proposer.tell(rows[0], best_score(rows))
            self._recorded += 1

    @property
    def is_finished(self) -> bool:
        return self._recorded >= self._proposer.count

    def suggest(self, trial_id: str) -> Any:
        proposer = self._proposer
        if self._failed or proposer.asked >= proposer.count:
            return self.FINISHED
        if list(self._unrecorded.values()).count(None) >= _machines():
            return None
        size = min(math.ceil(proposer.count / _FEWEST_BATCHES / _machines()), _LARGEST_BATCH)
        size = min(size, proposer.count - proposer.asked)
        self._unrecorded[trial_id] = None
        return {"level": self._level, "batch": [proposer.ask() for _ in range(size)]}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        self._failed |= error
        self._unrecorded[trial_id] = None if error else result["rows"]
        for oldest, batch in list(self._unrecorded.items()):
            if batch is None:
                break
            del self._unrecorded[oldest]
            for rows in batch:
                self._folder.record(rows)
                self._proposer.tell(rows[0], best_score(rows))
            self._recorded += len(batch)
            self._progress("Trials", self._recorded, self._proposer.count)


class _Trial(tune.Trainable):
    def setup(self, config: Values, search: FrozenSearch) -> None:  # type: ignore[override]
        self._search = search

    def step(self) -> Values:
        level, batch = self.config["level"], self.config["batch"]
        rows = [self._search.rows(level, values) for values in batch]
        return {"rows": rows, "score": max(best_score(own) or 0 for own in rows), "done": True}

    def reset_config(self, new_config: Values) -> bool:
        return True
