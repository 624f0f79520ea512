"""What each Ray Train worker runs."""

import os
import time
import traceback
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

import psutil
import ray
import ray.train
import ray.train.torch
import torch
import torch.distributed as dist
from ray.exceptions import RayError, RayTaskError
from ray.train.collective import broadcast_from_rank_zero

from cluster.errors import InputError
from distributed import runtime
from distributed.labeller import PoolLabeller
from distributed.mailbox import GO_ON, NEWS
from distributed.pool import Pool
from reid.config import TrainConfig
from reid.data.cache import CachedImages
from reid.progress import silent
from reid.training.checkpoint import Checkpoint
from reid.training.loop import Loop
from reid.training.team import Team

OUT_OF_MEMORY = (
    "Training ran out of memory. Lower batch.clusters, batch.images or the model's size, or add "
    "workers."
)
_PATIENCE = timedelta(hours=2)  # the others wait in a collective while the first worker labels


@dataclass(frozen=True)
class Assignment:
    """What the driver hands every worker.

    Attributes:
        pixels: By modality, object references to the decoded images, unless Ray is on loopback.
            Ray copies each to a node once, and its workers share that copy.
        start: An object reference to the network, and the checkpoint to resume from or None.
    """

    config: TrainConfig
    images: Mapping[str, CachedImages]
    pixels: Mapping[str, Any]
    start: Any
    pools: Mapping[str, Pool]
    mailbox: Any
    meeting_folder: str


class _Dismissed(Exception):
    """The driver wants no further epoch of these workers."""


def work(job: Assignment) -> None:
    context = ray.train.get_context()
    team = Team(context.get_world_rank(), context.get_world_size())
    device, news = ray.train.torch.get_device(), _News(job.mailbox)
    if device.type == "cuda":
        if not torch.cuda.is_available():
            return news.tell(
                "error",
                f"Ray counts a GPU on {ray.util.get_node_ip_address()}, but torch "
                f"{torch.__version__} cannot use it. Install a build that suits its driver, or "
                "start Ray with CUDA_VISIBLE_DEVICES empty to train on CPUs.",
            )
        torch.cuda.set_device(device)
    if team.size > 1:
        _meet(team, job.meeting_folder, "nccl" if device.type == "cuda" else "gloo")

    def report(state: Checkpoint) -> None:
        ray.train.report(state.history[-1])
        go_on = team.rank > 0 or news.hand_over(state)
        if team.total(torch.tensor(float(not go_on), device=device)):
            raise _Dismissed

    images = dict(job.images)
    for modality, pixels in job.pixels.items():  # a file of that name here may be another run's
        images[modality] = replace(images[modality], held=ray.get(pixels))
    network, resume = ray.get(job.start)
    labeller = PoolLabeller(job.config, images, job.pools, job.mailbox, team)
    progress = silent if team.rank else news.progress
    try:
        loop = Loop(job.config, network.to(device), images, labeller, team=team, progress=progress)
        with suppress(_Dismissed):
            loop.run(report, resume)
    except InputError as error:  # another attempt would come to the same end
        news.tell("error", str(error))
    except Exception as error:
        if _is_a_loss(error):
            raise
        news.tell("crash", _described(error))


def _is_a_loss(error: BaseException) -> bool:
    """Whether it comes from losing another process, so that another attempt may succeed."""
    if isinstance(error, RayTaskError):
        return isinstance(error.cause, RayError) and _is_a_loss(error.cause)
    if isinstance(error, RayError):
        return not isinstance(error, ray.exceptions.OutOfMemoryError)
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return frame.f_globals["__name__"].startswith(("torch.distributed", "ray.")) or isinstance(
        error, dist.DistError
    )


def _described(error: Exception) -> str:
    """Running out of memory needs advice, and a bug its traceback."""
    kinds = MemoryError, torch.OutOfMemoryError, ray.exceptions.OutOfMemoryError
    if isinstance(error, kinds) or "can't allocate memory" in str(error):
        return f"{OUT_OF_MEMORY} {traceback.format_exception_only(error)[-1].strip()}"
    return f"Training stopped on an error:\n{''.join(traceback.format_exception(error))}"


def _meet(team: Team, folder: str, backend: str) -> None:
    """Set up torch's process group on Ray's own interface; on one machine, through a file."""
    address = ray.util.get_node_ip_address()
    for name, entries in psutil.net_if_addrs().items():
        if any(entry.address == address for entry in entries):
            for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
                os.environ.setdefault(variable, name)
    store: Any
    if runtime.on_loopback():
        store = dist.FileStore(f"{folder}/meeting", team.size)
    elif team.rank == 0:
        store = dist.TCPStore(address, 0, team.size, is_master=True, wait_for_workers=False)
        broadcast_from_rank_zero((address, store.port))
    else:
        host, port = broadcast_from_rank_zero((address, 0))
        store = dist.TCPStore(host, port, team.size)
    dist.init_process_group(backend, None, _PATIENCE, team.size, team.rank, store)


class _News:
    def __init__(self, mailbox: Any) -> None:
        self._mailbox, self._last = mailbox, 0.0

    def tell(self, *message: object) -> None:
        ray.get(self._mailbox.post.remote(NEWS, message))

    def hand_over(self, state: Checkpoint) -> bool:
        """Wait until the driver has saved a checkpoint. Returns whether to go on."""
        self.tell("epoch", ray.put(state))
        return all(ray.get(self._mailbox.collect.remote(GO_ON, None)))

    def progress(self, task: str, done: int, total: int) -> None:
        if done == total or time.monotonic() - self._last > 0.5:
            self._last = time.monotonic()
            self.tell("progress", task, done, total)
