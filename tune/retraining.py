"""The search that retrains the network: Ray Tune trials under ASHA, each a Ray Train run."""

import copy
import logging
import shutil
import time
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import psutil
import ray
import torch
from ray import tune
from ray.tune.schedulers import ASHAScheduler

from distributed import runtime
from distributed.machines import compute_machines
from distributed.scaling import check_workers
from distributed.training import Training
from reid.config import TrainConfig
from reid.models.embedder import Embedder
from reid.progress import Progress
from reid.run.finish import finish_model
from reid.run.folder import checkpoint_name
from reid.run.prepare import Prepared, prepared
from reid.settings import Values
from reid.training.checkpoint import Checkpoint
from tune.frozen import FrozenSearch, best_score
from tune.objective import Objective
from tune.plan import Plan, StudyFolder
from tune.space import Level
from tune.split import Split
from tune.tuner import FolderSearcher, run_trials

logger = logging.getLogger(__name__)

_WARM_UP_SHARE = 1 / 3
_STAGES = 4  # of the epochs after the warm-up. ASHA judges a trial after the first and the second.
# A trial that changes none of these can take over the state of another at the end of the warm-up.
_FROM_THE_START = (
    *("model.", "data.", "optimiser.name", "optimiser.muon_lr", "anfi."),
    *("seed", "epochs", "steps", "supervised"),
)


@dataclass(frozen=True)
class _Task:
    """One trial. `config` is the plan's, with the study's own table as its data."""

    plan: Plan
    config: TrainConfig
    data: Split
    study: StudyFolder
    number: int = 0
    values: Values | None = None

    @property
    def warm_up_epochs(self) -> int:
        keys = [key for key in self.plan.space if Level.of(key, self.config) == Level.NETWORK]
        shared = keys and not any(key.startswith(_FROM_THE_START) for key in keys)
        return int(_WARM_UP_SHARE * self.config.epochs) if shared else 0


def train_all(
    plan: Plan, config: TrainConfig, data: Split, study: StudyFolder, progress: Progress
) -> int:
    """Run the trials that have not ended yet. Returns how many trials there are."""
    config = replace(
        config, workers=config.workers or (1 if plan.outermost == Level.NETWORK else None)
    )
    searcher = _Searcher(_Task(plan, config, data, study), progress)
    if all(study.trial(number).outcome() for number in range(searcher.count)):
        return searcher.count
    with runtime.connected():
        check_workers(config)
        # A trial only supervises its workers, from the machine that has the files. If it held
        # even a sliver of a CPU, they might never start.
        here = {f"node:{ray.util.get_node_ip_address()}": 0.001}
        asha = ASHAScheduler("stage", max_t=_STAGES + 1, reduction_factor=2)
        run_trials(_Trial, here, searcher, asha)
    return searcher.count


def _trials_at_once(config: TrainConfig) -> int:
    """Count the trials that the cluster has room for now. One that waits for a GPU brings it."""
    return max(1, (runtime.most_gpus() or len(compute_machines())) // (config.workers or 1))


class _Searcher(FolderSearcher):
    """Hands out the plan's proposals, one network to a trial."""

    def __init__(self, task: _Task, progress: Progress) -> None:
        super().__init__()
        self._task, self._progress, self._ended = task, progress, 0
        self._proposer = task.plan.proposer(Level.NETWORK)
        self.count = self._proposer.count
        self._running = dict[str, _Task]()

    def suggest(self, trial_id: str) -> Any:
        task = self._task
        while (number := self._proposer.asked) < self.count:
            if len(self._running) >= _trials_at_once(task.config):
                return None
            first_is_on = any(one.number == 0 for one in self._running.values())
            if first_is_on and task.warm_up_epochs and not task.study.warm_up.exists():
                return None
            folder = task.study.trial(number)
            own = replace(task, number=number, values=folder.values(self._proposer.ask()))
            if not folder.outcome():
                self._running[trial_id] = own
                return {"task": [ray.put(own)]}
            self._learn(own)
        return self.FINISHED

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        task = self._running.pop(trial_id)
        folder = task.study.trial(task.number)
        if not folder.outcome():
            lost = {"status": "failed", "error": "Its process died, three times."}
            stopped = result and {"status": "stopped", "early_score": result["score"]}
            folder.finish(lost if error or not stopped else stopped)
        outcome = folder.outcome() or {}
        facts = ", ".join(
            f"{key}={value:.4g}" if isinstance(value, float) else f"{key}={value}"
            for key, value in ((task.values or {}) | outcome).items()
        )
        logger.info("Network %d of %d: %s", task.number + 1, self.count, facts)
        self._learn(task)

    def _learn(self, task: _Task) -> None:
        outcome = task.study.trial(task.number).outcome() or {}
        stopped = outcome["status"] == "stopped"  # it ranks below any that went on
        self._proposer.tell(task.values or {}, -1 if stopped else outcome.get("score"))
        self._ended += 1
        self._progress("Networks", self._ended, self.count)


class _Trial(tune.Trainable):
    def setup(self, config: Values) -> None:
        torch.set_num_threads(psutil.cpu_count() or 1)  # it scores while its workers wait
        self._stages = _stages(ray.get(config["task"][0]))

    def step(self) -> Values:
        return next(self._stages, {"stage": _STAGES, "score": 0, "done": True})

    def cleanup(self) -> None:
        self._stages.close()

    def reset_config(self, new_config: Values) -> bool:
        self.cleanup()
        self.setup(new_config)
        return True


def _stages(task: _Task) -> Generator[Values, None, None]:
    folder = task.study.trial(task.number)
    start = time.perf_counter()
    try:
        config = replace(task.config.with_values(task.values or {}), output=str(folder.run))
        with prepared(config) as run:
            state = yield from _train(task, run)
            embedder = finish_model(run, state)
        embedder.save(folder.model)
        outcome: Values = {"status": "done"}
        if task.plan.outermost == Level.NETWORK:
            search = FrozenSearch(task.plan, Objective(embedder, task.data, task.config.seed))
            rows = search.rows(Level.NETWORK, task.values or {})
            folder.record(rows, afresh=True)
            outcome["score"] = best_score(rows)
    except Exception as error:  # whatever ends a trial, the study goes on
        outcome = {"status": "failed", "error": str(error) or repr(error)}
    folder.finish(outcome | {"seconds": round(time.perf_counter() - start)})
    shutil.rmtree(folder.run, ignore_errors=True)


def _train(task: _Task, run: Prepared) -> Generator[Values, None, Checkpoint]:
    """Train, yielding a score after each stage that ASHA judges."""
    warm_up, folder = task.warm_up_epochs, run.folder
    if folder.latest_checkpoint() is None and task.study.warm_up.exists():
        folder.save_checkpoint(Checkpoint.load(task.study.warm_up))
    ends = np.ceil(np.linspace(warm_up, run.config.epochs, _STAGES + 1)).astype(int).tolist()
    judged = {ends[stage]: stage for stage in (1, 2) if ends[stage] < run.config.epochs}
    with closing(Training(run, read_later=True).epochs()) as records:
        for record in records:
            state = Checkpoint.load(folder.path / checkpoint_name(int(record["epoch"])))
            if state.epoch == warm_up and task.number == 0:
                state.save(task.study.warm_up)
            if state.epoch in judged and task.plan.outermost == Level.NETWORK:
                yield {"stage": judged[state.epoch], "score": _early_score(task, run, state)}
    last = folder.latest_checkpoint()
    assert last
    return last


def _early_score(task: _Task, run: Prepared, state: Checkpoint) -> float:
    if not task.data.validation:
        return 100 * state.history[-1]["quality"]
    network = copy.deepcopy(run.network)
    network.load_state_dict(state.weights)
    return Objective(Embedder(network), task.data, task.config.seed).score("cosine")
