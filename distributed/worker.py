"""What each Ray Train worker runs."""

import time
import traceback
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import ray
import ray.train
import ray.train.torch
import torch
import torch.distributed as dist
from ray.exceptions import RayError, RayTaskError
from ray.util.queue import Queue

from cluster.base import CrashError, InputError, require
from distributed import rendezvous
from distributed.labeller import PoolLabeller
from distributed.launcher import Event
from distributed.machines import call_on
from distributed.ray_compat import Handle
from reid.config import TrainConfig
from reid.data.cache import CachedImages
from reid.progress import Progress, silent
from reid.run.folder import checkpoint_name
from reid.training.checkpoint import Checkpoint
from reid.training.loop import Loop
from reid.training.process_group import ProcessGroup

OUT_OF_MEMORY = (
    "Training ran out of memory. Lower batch.clusters, batch.images or the model's size, or add "
    "workers."
)


@dataclass(frozen=True)
class Assignment:
    """What the driver hands every worker.

    Attributes:
        pixels: By modality, object references to the decoded images, unless Ray is on loopback.
        start: An object reference to the network, and the checkpoint to start from or None.
        driver: The machine that has the run's folder. No other needs to.
    """

    config: TrainConfig
    images: Mapping[str, CachedImages]
    pixels: Mapping[str, Handle]
    start: Handle
    events: Queue
    driver: str


def work(job: Assignment) -> None:
    try:
        _train(job)
    except Exception as error:
        if isinstance(error, InputError):
            job.events.put((Event.FATAL, InputError(str(error))))
        elif not _is_a_loss(error):
            job.events.put((Event.FATAL, CrashError(_described(error))))
        raise


def _train(job: Assignment) -> None:
    context = ray.train.get_context()
    workers = ProcessGroup(context.get_world_rank(), context.get_world_size())
    device = _own_device()
    torch.set_num_threads(max(1, torch.get_num_threads() // context.get_local_world_size()))
    if workers.size > 1:
        rendezvous.join(workers, "nccl" if device.type == "cuda" else "gloo")
    if workers.rank == 0:
        kind = "GPU" if device.type == "cuda" else "CPU"
        job.events.put((Event.LOG, f"Training with {workers.size} {kind} worker(s)."))
    images = dict(job.images)
    for modality, pixels in job.pixels.items():  # a file of that name here may be another run's
        held: Handle = ray.get(pixels)
        images[modality] = replace(images[modality], held=held)
    labeller = PoolLabeller(job.config, images, workers, device, job.events)
    network, resume = ray.get(job.start)
    if reported := ray.train.get_checkpoint():  # these workers replace others
        resume = call_on(job.driver, Checkpoint.load, Path(reported.path))
    progress = silent if workers.rank else _throttled(job.events)
    loop = Loop(
        job.config, network.to(device), images, labeller, workers=workers, progress=progress
    )
    loop.run(partial(_report, job.driver, workers), resume)


def _own_device() -> torch.device:
    device = ray.train.torch.get_device()
    if device.type == "cuda":
        require(
            torch.cuda.is_available(),
            f"Ray counts a GPU on {ray.util.get_node_ip_address()}, but torch "
            f"{torch.__version__} cannot use it. Install a build that suits its driver, or "
            "start Ray with CUDA_VISIBLE_DEVICES empty to train on CPUs.",
        )
        torch.cuda.set_device(device)
    return device


def _report(driver: str, workers: ProcessGroup, state: Checkpoint) -> None:
    """Give Ray Train an epoch's metrics, and its checkpoint in the run's folder."""
    checkpoint = None
    if workers.rank == 0:
        storage = ray.train.get_context().get_storage()
        folder = Path(storage.experiment_fs_path, checkpoint_name(state.epoch))
        call_on(driver, state.save, folder)
        checkpoint = ray.train.Checkpoint(str(folder), storage.storage_filesystem)
    in_place = ray.train.CheckpointUploadMode.NO_UPLOAD
    ray.train.report(state.history[-1], checkpoint=checkpoint, checkpoint_upload_mode=in_place)


def _throttled(events: Queue) -> Progress:
    last = 0.0

    def progress(task: str, done: int, total: int) -> None:
        nonlocal last
        if done == total or time.monotonic() - last > 0.5:
            last = time.monotonic()
            events.put((Event.PROGRESS, (task, done, total)))

    return progress


def _is_a_loss(error: BaseException) -> bool:
    """Whether it comes from losing another process, so that another attempt may succeed."""
    if isinstance(error, RayTaskError):
        return isinstance(error.cause, RayError) and _is_a_loss(error.cause)
    if isinstance(error, RayError):
        return not isinstance(error, ray.exceptions.OutOfMemoryError)
    # DDP meets a lost peer in its own hooks or in `backward`, where gloo's error has no class.
    if isinstance(error, dist.DistError) or "gloo/transport" in str(error):
        return True
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return str(frame.f_globals["__name__"]).startswith(("torch.distributed", "ray."))


def _described(error: Exception) -> str:
    """Running out of memory needs advice, and a bug its traceback."""
    kinds = MemoryError, torch.OutOfMemoryError, ray.exceptions.OutOfMemoryError
    if isinstance(error, kinds) or "can't allocate memory" in str(error):
        return f"{OUT_OF_MEMORY} {traceback.format_exception_only(error)[-1].strip()}"
    return f"Training stopped on an error:\n{''.join(traceback.format_exception(error))}"
