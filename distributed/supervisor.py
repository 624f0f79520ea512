"""Keeping a run going under Ray Train, through lost workers, actors and nodes.

Only the driver touches the data and the run's folder. Workers get the images from it and hand
their checkpoints back to it, so the nodes need no disk in common.
"""

import logging
import os
import tempfile
from collections.abc import Callable, Generator
from concurrent.futures import Future, wait
from contextlib import closing, suppress
from functools import partial
from threading import Thread
from typing import Any

import numpy as np
import ray
from ray.exceptions import RayError
from ray.train import FailureConfig, RunConfig, TrainingFailedError
from ray.train.torch import TorchTrainer

from cluster.errors import CrashError, InputError
from distributed import runtime
from distributed.launcher import OwnRendezvous, launch
from distributed.mailbox import GO_ON, NEWS, Mailbox
from distributed.pool import Pool
from distributed.scaling import Scaling, roll_call
from distributed.worker import OUT_OF_MEMORY, Assignment, work
from reid.progress import Progress, silent
from reid.run.prepare import Prepared
from reid.training.checkpoint import Checkpoint
from reid.training.labelling import rehearse

logger = logging.getLogger(__name__)

States = Generator[Checkpoint, None, None]
_FAILURES_IN_A_ROW = 6
_FAREWELL_SECONDS = 15
_ENDINGS = {"error": InputError, "crash": CrashError}  # another attempt would end alike


class TrainingError(OSError):
    """Attempt after attempt failed without finishing an epoch."""


def epochs(run: Prepared, state: Checkpoint | None, progress: Progress = silent) -> States:
    """Train on from `state`, yielding each epoch's checkpoint once it is saved.

    The workers wait while the caller has it, and stop if the caller closes this.
    """
    scaling, failures, pixels = Scaling(run.config), 0, dict[str, Any]()
    try:
        while state is None or state.epoch < run.config.epochs:
            if not pixels and not runtime.on_loopback():
                pixels = {m: ray.put(np.asarray(side.pixels)) for m, side in run.images.items()}
            try:
                with closing(_attempt(run, state, scaling, pixels, progress)) as states:
                    for state in states:
                        run.folder.save_checkpoint(state)
                        failures = 0
                        yield state
            except (RayError, TrainingFailedError, RuntimeError) as error:
                if "OutOfMemoryError" in str(error):  # Ray's monitor killed the worker
                    raise CrashError(f"{OUT_OF_MEMORY} {error}") from error
                cause = (str(error).strip() or repr(error)).splitlines()[-1][:300]
                if (failures := failures + 1) == _FAILURES_IN_A_ROW:
                    raise TrainingError(
                        f"Training failed {failures} times in a row; the same command resumes it. "
                        f"The last failure: {error}"
                    ) from error
                logger.warning(
                    "Going on after epoch %d, from: %s", state.epoch if state else 0, cause
                )
                roll_call()
    finally:
        scaling.release()


def _attempt(
    run: Prepared,
    state: Checkpoint | None,
    scaling: Scaling,
    pixels: dict[str, Any],
    progress: Progress,
) -> States:
    """One group of workers. It ends early, between epochs, if the cluster has a quicker one."""
    crew = scaling.hire()
    logger.info("Training with %d %s worker(s).", crew.workers, "GPU" if crew.on_gpus else "CPU")
    mailbox = Mailbox.options(**runtime.pinned()).remote()  # type: ignore[attr-defined]
    pools = {modality: Pool.start(len(images), mailbox) for modality, images in run.images.items()}
    for pool in pools.values():
        pool.prepare(rehearse)
    start = ray.put((run.network, state))
    with tempfile.TemporaryDirectory(prefix="reid-", ignore_cleanup_errors=True) as scratch:
        job = Assignment(run.config, run.images, pixels, start, pools, mailbox, scratch)
        os.environ.setdefault("RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.3")
        trainer = TorchTrainer(
            launch,
            train_loop_config={"work": ray.put(partial(work, job))},
            torch_config=OwnRendezvous(),
            scaling_config=crew.request(),
            run_config=RunConfig(  # type: ignore[call-arg]  # mypy sees Train V1's class
                storage_path=scratch,
                failure_config=FailureConfig(controller_failure_limit=0),  # type: ignore[call-arg]
                worker_runtime_env={"env_vars": runtime.process_settings(crew.threads())},
            ),
        )
        fitting, patience = _in_background(trainer.fit), _FAREWELL_SECONDS
        try:
            while True:
                ended = fitting.done()
                for kind, *details in ray.get(mailbox.collect.remote(NEWS)):
                    if kind in _ENDINGS:
                        raise _ENDINGS[kind](*details)
                    if kind != "epoch":
                        (progress if kind == "progress" else logger.info)(*details)
                        continue
                    yield (latest := ray.get(details[0]))
                    if latest.epoch == run.config.epochs or scaling.crew(crew) > crew:
                        return
                    mailbox.post.remote(GO_ON, True)
                if ended:
                    fitting.result()
                    raise RuntimeError("The workers ended before the last epoch.")
        except KeyboardInterrupt:
            patience = 0
            raise
        finally:
            with suppress(RayError):
                mailbox.post.remote(GO_ON, False)
            wait([fitting], timeout=patience)


def _in_background(call: Callable[[], Any]) -> Future[Any]:
    """Off the main thread, Ray Train leaves Ctrl-C to us. A daemon cannot hold up the exit."""
    future: Future[Any] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    Thread(target=run, daemon=True).start()
    return future
