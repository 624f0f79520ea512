"""A training run from end to end: check and decode, train under Ray Train, write the results."""

import logging
import os
from collections.abc import Callable
from concurrent.futures import Future, wait
from pathlib import Path
from threading import Thread
from typing import Any
from unittest.mock import patch

import ray
from ray.train import CheckpointConfig, FailureConfig, RunConfig, ScalingConfig
from ray.train.torch import TorchConfig, TorchTrainer

from cluster.errors import InputError, require
from distributed import runtime
from distributed.mailbox import NEWS, Mailbox
from distributed.pool import GPU_SHARE, Pool
from distributed.worker import Assignment, LoopbackTorchConfig, work
from reid.config import TrainConfig
from reid.progress import Progress, silent
from reid.run.folder import RunFolder
from reid.run.prepare import Prepared, prepared
from reid.run.results import write_results
from reid.training.checkpoint import Checkpoint, Record

logger = logging.getLogger(__name__)


def train(
    config: TrainConfig,
    progress: Progress = silent,
    on_epoch: Callable[[Record], None] = lambda record: None,
) -> RunFolder:
    """Train, or resume, into `config.output`. Bad input is refused before Ray starts."""
    with prepared(config, progress) as run:
        if run.folder.finished:
            logger.info("This run has already finished.")
            return run.folder
        with runtime.connected():
            last = _fit(run, progress, on_epoch)
        write_results(run, Checkpoint.load(last), progress)
        return run.folder


def _fit(run: Prepared, progress: Progress, on_epoch: Callable[[Record], None]) -> Path:
    scaling, threads = _scaling(run.config.workers)
    logger.info(
        "Training with %d %s worker(s).", scaling.num_workers, "GPU" if scaling.use_gpu else "CPU"
    )
    mailbox = Mailbox.remote()  # type: ignore[attr-defined]
    pools = {modality: Pool.start(len(images), mailbox) for modality, images in run.images.items()}
    network = ray.put(run.network)
    assignment = Assignment(run.config, run.images, network, pools, mailbox, run.folder.cache)
    trainer = TorchTrainer(
        work,
        train_loop_config={"assignment": assignment},
        torch_config=LoopbackTorchConfig() if runtime.on_loopback() else TorchConfig(),
        scaling_config=scaling,
        run_config=RunConfig(  # type: ignore[call-arg]  # mypy sees Train V1's class
            name=run.folder.checkpoints.name,
            storage_path=str(run.folder.path),
            checkpoint_config=CheckpointConfig(num_to_keep=2),
            failure_config=FailureConfig(max_failures=3),
            worker_runtime_env={"env_vars": runtime.process_settings(threads)},
        ),
    )
    handlers: dict[str, Callable[..., None]] = {
        "progress": progress,
        "epoch": on_epoch,
        "log": logger.info,
    }
    with patch.dict(os.environ, RAY_TRAIN_HEALTH_CHECK_INTERVAL_S="0.5"):
        fitting = _in_background(trainer.fit)
        while True:
            done = wait([fitting], timeout=0.5).done
            for kind, *details in ray.get(mailbox.collect.remote(NEWS)):
                if kind == "error":
                    wait([fitting], timeout=10)  # lets Ray Train record the last good checkpoint
                    raise InputError(*details)
                handlers[kind](*details)
            if done:
                return Path(fitting.result().checkpoint.path)


def _scaling(workers: int | None) -> tuple[ScalingConfig, int]:
    """What to ask Ray for, and each worker's threads. Ray would wait for ever for too much."""
    nodes = runtime.compute_nodes()
    cpus, gpus = sum(node.cpus for node in nodes), sum(node.gpus for node in nodes)
    workers = workers or gpus or 1
    require(
        workers <= (gpus or 4 * cpus),
        f"workers={workers} is more than this cluster can run: it has {gpus} GPUs and {cpus} CPUs "
        "(a worker takes one GPU, or without GPUs a quarter of a CPU or more).",
    )
    per_node = max(node.gpus for node in nodes) or -(-workers // len(nodes))
    threads = nodes[-1].cpus // min(workers, per_node)
    # A worker leaves room on its GPU for the two pools, but none for a second worker.
    resources = {"CPU": 0, "GPU": 1 - 2 * GPU_SHARE} if gpus else {"CPU": 0.25}
    scaling = ScalingConfig(
        num_workers=workers,
        use_gpu=gpus > 0,
        resources_per_worker=resources,
        placement_strategy="PACK" if gpus else "SPREAD",
    )
    return scaling, threads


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
