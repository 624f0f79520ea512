"""Running Ray Train, which keeps the checkpoints, replaces lost workers, and resizes the run.

It cannot outlive its own controller, move a run between GPUs and CPUs, or use more workers than it
was first asked for. Then it is started again.
"""

import logging
import os
from collections.abc import Generator, Iterator
from concurrent.futures import Future, wait
from contextlib import closing
from functools import partial
from threading import Thread
from unittest.mock import patch

import numpy as np
import ray
from ray.exceptions import RayError
from ray.train import CheckpointConfig, FailureConfig, Result, RunConfig, TrainingFailedError
from ray.train.torch import TorchTrainer
from ray.util.queue import Empty, Queue

from cluster.base import CrashError
from distributed import ray_compat, runtime
from distributed.launcher import Event, OwnRendezvous, TellDriver, launch
from distributed.machines import compute_machines, pinned, process_settings, this_machine
from distributed.scaling import Workers, check_workers
from distributed.worker import OUT_OF_MEMORY, Assignment, work
from reid.progress import Progress, silent
from reid.run.folder import KEPT_CHECKPOINTS
from reid.run.prepare import Prepared
from reid.training.checkpoint import EpochRecord

logger = logging.getLogger(__name__)

type Records = Generator[EpochRecord, None, None]
FAILURES_IN_A_ROW = 6
_FAREWELL_SECONDS = 15


class TrainingError(OSError):
    """Attempt after attempt failed without finishing an epoch."""


class Training:
    """A prepared run on the connected Ray.

    Args:
        read_later: The caller reads each epoch's checkpoint, so Ray must not delete it first.
    """

    def __init__(
        self, run: Prepared, progress: Progress = silent, read_later: bool = False
    ) -> None:
        check_workers(run.config)
        self._run = run
        self._progress = progress
        self._kept = None if read_later or run.folder.is_remote else KEPT_CHECKPOINTS
        self._failures = 0
        self._epoch = 0
        # Ray copies these to each machine once, where its workers share them.
        images = {} if runtime.on_loopback() else run.images
        self._pixels = {m: ray.put(np.asarray(own.pixels)) for m, own in images.items()}

    def epochs(self) -> Records:
        """Train to the end, yielding each epoch's record. Closing this stops the workers."""
        run, crowded = self._run, False
        self._epoch = len(self._saved_history()[1:])
        while self._epoch < run.config.epochs:
            try:
                with closing(self._fit(Workers.wanted(run.config, crowded), crowded)) as records:
                    yield from self._noted(records)
            except (RayError, TrainingFailedError) as error:
                crowded |= "timed out" in str(error)
                self._failed(str(error) or repr(error))
            yield from self._noted(iter(self._saved_history()))  # those that Ray had not told of

    def _saved_history(self) -> list[EpochRecord]:
        state = self._run.folder.latest_checkpoint()
        return state.history if state else []

    def _noted(self, records: Iterator[EpochRecord]) -> Records:
        for record in records:
            if record["epoch"] > self._epoch:
                self._epoch = int(record["epoch"])
                self._failures = 0
                self._run.folder.note_epoch(record)
                yield record

    def _failed(self, message: str) -> None:
        if "OutOfMemoryError" in message:  # Ray's monitor killed the worker
            raise CrashError(f"{OUT_OF_MEMORY} {message}")
        self._failures += 1
        if self._failures >= FAILURES_IN_A_ROW:
            raise TrainingError(
                f"Training failed {self._failures} times in a row; the same command resumes it. "
                f"The last failure: {message}"
            )
        cause = message.strip().rpartition("\n")[2][:300]
        logger.warning("Going on after epoch %d, from: %s", self._epoch, cause)

    def _fit(self, workers: Workers, crowded: bool) -> Records:
        """Run one Ray Train run. It ends early if the cluster changes beyond what it can follow."""
        events = Queue(actor_options=pinned(this_machine()))
        fitting = _in_background(self._trainer(workers, events))
        patience = _FAREWELL_SECONDS
        if workers.on_gpus and ray.available_resources().get("GPU", 0) < 1:
            logger.info("No GPU is free. Waiting for one.")
        try:
            while not (fitting.done() and events.empty()):
                try:
                    kind, value = events.get(timeout=0.5)
                except Empty:
                    kind = None
                match kind:
                    case Event.PROGRESS:
                        self._progress(*value)
                    case Event.LOG:
                        logger.info("%s", value)
                    case Event.LOST:
                        self._failed(value)
                    case Event.FATAL:
                        raise value
                    case Event.EPOCH:
                        yield value
                if kind in (None, Event.EPOCH) and self._epoch < self._run.config.epochs:
                    now = Workers.wanted(self._run.config, crowded)
                    if now.on_gpus != workers.on_gpus or (kind and now.most > workers.most):
                        return
            fitting.result()
        except KeyboardInterrupt:
            patience = 0
            raise
        finally:
            events.shutdown(force=True)  # whoever uses it next fails, which ends the run
            wait([fitting], timeout=patience)

    def _trainer(self, workers: Workers, events: Queue) -> TorchTrainer:
        run, folder = self._run, self._run.folder
        # The checkpoints themselves say where to resume: Ray's list may name one that is torn.
        (folder.path / ray_compat.TRAIN_SNAPSHOT).unlink(missing_ok=True)
        start = ray.put((run.network, folder.latest_checkpoint()))
        job = Assignment(run.config, run.images, self._pixels, start, events, this_machine())
        return TorchTrainer(
            launch,
            train_loop_config={"work": ray.put(partial(work, job))},
            torch_config=OwnRendezvous(),
            scaling_config=workers.request(),
            run_config=RunConfig(  # type: ignore[call-arg]  # mypy sees Train V1's classes
                name=folder.path.name,
                storage_path=str(folder.path.parent),
                checkpoint_config=CheckpointConfig(num_to_keep=self._kept),
                failure_config=FailureConfig(max_failures=-1, controller_failure_limit=2),  # type: ignore[call-arg]
                callbacks=[TellDriver(events)],  # type: ignore[list-item]
                worker_runtime_env={"env_vars": process_settings(compute_machines()[-1].cpus)},
            ),
        )


def _in_background(trainer: TorchTrainer) -> Future[Result]:
    """Off the main thread, Ray Train leaves Ctrl-C to us. A daemon cannot hold up the exit."""
    future: Future[Result] = Future()
    shown = ray_compat.TRAIN_IN_DASHBOARD if ray_compat.has_dashboard() else {}

    def fit() -> None:
        try:
            with patch.dict(os.environ, {**ray_compat.TRAIN_PROMPTLY, **shown, **os.environ}):
                result = trainer.fit()
            future.set_result(result)
        except BaseException as error:
            future.set_exception(error)

    Thread(target=fit, daemon=True).start()
    return future
