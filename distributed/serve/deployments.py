"""The Serve application. A Serve config names it as `distributed.serve.deployments:build`."""

import asyncio
import gc
import os
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import ray
from ray import serve
from ray.exceptions import RayError
from ray.serve.exceptions import RayServeException
from starlette.types import ASGIApp

from cluster.base import Floats, InputError
from distributed import ray_compat, runtime
from distributed.machines import compute_machines, serving_settings, this_machine
from distributed.ray_compat import Handle
from distributed.serve.api import create_app
from distributed.serve.grouper import ActorGrouper
from distributed.serve.guard import digest
from distributed.serve.schemas import MOST_WAITING
from distributed.serve.service import Service
from distributed.serve.shards import ActorShards
from reid.data.decode import Named, thumbnail
from reid.gallery.access import token_of
from reid.gallery.gallery import Gallery
from reid.gallery.shard import UnavailableError
from reid.ranking.registry import SettingsByRanker

if TYPE_CHECKING:
    from reid.models.embedder import Embedder

LOGGING = {"enable_access_log": False, "log_level": "WARNING"}  # a path may hold an id or a name
_REQUESTS_AT_ONCE = 32


def build(args: Mapping[str, Any]) -> serve.Application:
    """`application`, for a gallery on the head. Serve may call this on any machine."""
    on_head = ray.remote(num_cpus=0, resources=ray_compat.ON_HEAD)(application)
    return ray.get(on_head.remote(args))


def application(args: Mapping[str, Any]) -> serve.Application:
    """Run this on the machine that has the gallery; the ingress stays there, and nothing else must.

    Args:
        args: `gallery`, a folder; `shards`; `replicas`, the most that embed, by default one for
            each machine; and `options`, settings by ranker.
    """
    with Gallery.open(args["gallery"], create=False) as gallery:
        folder = gallery.folder
    machines = compute_machines()
    gpus = sum(machine.gpus for machine in machines)
    embedding = Embedding.options(  # type: ignore[attr-defined]
        ray_actor_options=_actor(machines[-1].cpus) | {"num_gpus": 0.6 if gpus else 0},
        max_replicas_per_node=max(1, machines[0].gpus),
        autoscaling_config={
            "max_replicas": args.get("replicas") or gpus or len(machines),
            "target_ongoing_requests": _REQUESTS_AT_ONCE // 4,
        },
    )
    no_gpu = {"CUDA_VISIBLE_DEVICES": ""}  # it reserves none, and Ray would show it all
    here = {"label_selector": {"ray.io/node-id": this_machine()}}
    ingress = Ingress.options(ray_actor_options=_actor(os.cpu_count() or 1, **no_gpu) | here)  # type: ignore[attr-defined]
    settings = args.get("shards", 1), args.get("options", {}), digest(token_of(folder))
    return ingress.bind(folder, embedding.bind(), *settings)


def _actor(threads: int, **variables: str) -> ray_compat.Options:
    return {"num_cpus": 0, "runtime_env": {"env_vars": serving_settings(threads) | variables}}


def _stay_on_loopback() -> None:
    if runtime.on_loopback():
        ray_compat.keep_replica_on_loopback()


class _Job(NamedTuple):
    fingerprint: str
    model: Handle  # an object reference, which a replica fetches only once
    files: Sequence[Named]
    modality: str
    thumbnails: bool


@serve.deployment(max_ongoing_requests=2 * _REQUESTS_AT_ONCE, logging_config=LOGGING)
class Embedding:
    """Decodes and embeds the images of all requests that arrived while it was busy."""

    def __init__(self) -> None:
        from reid.models.embedder import Embedder

        _stay_on_loopback()
        self._load = Embedder
        self._models = dict[str, Embedder]()

    @serve.batch(max_batch_size=_REQUESTS_AT_ONCE, batch_wait_timeout_s=0)
    async def __call__(self, jobs: list[_Job]) -> list[Any]:
        return await asyncio.to_thread(self._results, jobs)

    def _results(self, jobs: list[_Job]) -> list[Any]:
        """For each job, its embeddings, thumbnails and whole frames, or its error."""
        try:
            if len({job.fingerprint for job in jobs}) == 1:
                return self._together(jobs)
        except InputError as error:
            if len(jobs) == 1:
                return [error]
        return [self._results([job])[0] for job in jobs]  # one bad image fails only its request

    def _together(self, jobs: list[_Job]) -> list[Any]:
        if (name := jobs[0].fingerprint) not in self._models:
            network: Handle = ray.get(jobs[0].model)
            self._models = {name: self._load(network)}
        counts = [len(job.files) for job in jobs]
        files = [file for job in jobs for file in job.files]
        frames = list[str]()
        modalities = np.repeat([job.modality for job in jobs], counts)
        rows = self._models[name].embed_each(files, modalities, frames=frames)
        if frames and jobs[1:]:  # their names do not say whose they are
            return [self._together([job])[0] for job in jobs]
        small = [list(map(thumbnail, job.files)) if job.thumbnails else [] for job in jobs]
        parts = np.split(rows, np.cumsum(counts)[:-1])
        return [(*own, frames) for own in zip(parts, small, strict=True)]


# Serve is let take more than the guard will, so that it is the guard that answers, with a 429.
@serve.deployment(max_ongoing_requests=16 * MOST_WAITING, logging_config=LOGGING)
@serve.ingress()
class Ingress(ray_compat.BuildsItsApp):
    """One replica, which owns the gallery's store, its cells, and its shards."""

    def __init__(
        self,
        folder: Path,
        embedding: Handle,
        shards: int,
        options: SettingsByRanker,
        token_digest: str,
    ) -> None:
        _stay_on_loopback()
        # A lone shard stays in this process, which spares each search a message.
        held = ActorShards.start(shards) if shards > 1 else 1
        gallery = Gallery.open(folder, create=False, shards=held, in_background=True)
        self._service = Service(gallery, shards, self._embed, options)
        self._embedding = embedding
        self._digest = token_digest
        self._stored = dict[str, Handle]()
        if gallery.model_folder():
            import_module("reid.models.embedder")
        gc.freeze()  # or each large body sets off collections that walk every imported module

    def build_app(self) -> ASGIApp:
        self._watcher = asyncio.gather(self._service.watch(), self._service.regroup(ActorGrouper()))
        return create_app(self._service, self._digest)

    def status(self) -> tuple[bool, list[str]]:
        """Whether it is ready, and why its attempts to load have failed."""
        return self._service.ready, self._service.failures

    def check_health(self) -> None:
        if self._watcher.done():  # Serve then replaces this replica
            self._watcher.result()

    async def _embed(
        self, model: "Embedder", files: Sequence[Named], modality: str, thumbnails: bool
    ) -> tuple[Floats, list[bytes], list[str]]:
        if (name := model.fingerprint) not in self._stored:
            self._stored = {name: ray.put(model.network)}
        try:
            job = _Job(name, self._stored[name], files, modality, thumbnails)
            result = await self._embedding.remote(job)
        except (RayError, RayServeException) as error:
            raise UnavailableError(f"Cannot embed just now ({type(error).__name__}).") from error
        if isinstance(result, InputError):
            raise result
        return result
