"""What each Ray Train worker runs."""

import os
import socket
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
import ray.train
import ray.train.torch
import torch.distributed as dist
from ray.train.backend import Backend
from ray.train.collective import broadcast_from_rank_zero

from cluster.errors import InputError, require
from distributed.labeller import PoolLabeller
from distributed.mailbox import NEWS
from distributed.pool import Pool
from reid.config import TrainConfig
from reid.data.cache import CachedImages
from reid.progress import silent
from reid.training.checkpoint import Checkpoint
from reid.training.loop import Loop
from reid.training.team import Team


@dataclass(frozen=True)
class Assignment:
    """What the driver hands every worker. `network` is an object reference."""

    config: TrainConfig
    images: Mapping[str, CachedImages]
    network: Any
    pools: Mapping[str, Pool]
    mailbox: Any
    meeting_folder: Path


class _NoRendezvous(Backend):
    share_cuda_visible_devices = True


class LoopbackTorchConfig(ray.train.torch.TorchConfig):
    """For one machine. torch's rendezvous would listen on every interface, and query DNS, so it
    is not started; the workers meet through a file instead."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _NoRendezvous


def work(settings: dict[str, Assignment]) -> None:
    job, context = settings["assignment"], ray.train.get_context()
    team, device = (
        Team(context.get_world_rank(), context.get_world_size()),
        ray.train.torch.get_device(),
    )
    if team.size > 1 and not dist.is_initialized():
        _meet_on_loopback(team, job.meeting_folder, "nccl" if device.type == "cuda" else "gloo")
    news = _News(job.mailbox)

    def report(state: Checkpoint) -> None:
        metrics = state.history[-1]
        if team.rank > 0:
            return ray.train.report(metrics)
        with tempfile.TemporaryDirectory() as folder:
            state.save(Path(folder))
            saved = ray.train.Checkpoint.from_directory(folder)
            ray.train.report(metrics, saved, checkpoint_dir_name=f"epoch-{state.epoch:04d}")
        news.tell("epoch", metrics)

    try:
        for images in job.images.values():
            require(
                images.file.is_file(),
                f"A worker on {socket.gethostname()} cannot see {images.file.parent}. On a "
                "cluster, output must be a folder that every node has mounted.",
            )
        loop = Loop(
            job.config,
            ray.get(job.network).to(device),
            job.images,
            PoolLabeller(job.config, job.images, job.pools, job.mailbox, team),
            team=team,
            progress=silent if team.rank else news.progress,
        )
        resume = None
        if latest := ray.train.get_checkpoint():
            with latest.as_directory() as folder:
                resume = Checkpoint.load(Path(folder))
        loop.run(report, resume)
    except InputError as error:  # raising it would have Ray Train try again, to the same end
        news.tell("error", str(error))


def _meet_on_loopback(team: Team, folder: Path, backend: str) -> None:
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
    file = folder / broadcast_from_rank_zero(f"meeting-{time.time_ns()}")
    store = dist.FileStore(str(file), team.size)
    dist.init_process_group(backend, store=store, rank=team.rank, world_size=team.size)


class _News:
    def __init__(self, mailbox: Any) -> None:
        self._mailbox, self._last = mailbox, 0.0

    def tell(self, *message: object) -> None:
        ray.get(self._mailbox.post.remote(NEWS, message))

    def progress(self, task: str, done: int, total: int) -> None:
        if done == total or time.monotonic() - self._last > 0.5:
            self._last = time.monotonic()
            self._mailbox.post.remote(NEWS, ("progress", task, done, total))
