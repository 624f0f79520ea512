"""The Serve application. A Serve config names it as `distributed.serve.deployments:build`."""

import asyncio
import gc
import os
import sys
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import ray
from ray import serve
from starlette.types import ASGIApp

from distributed import ray_compat
from distributed.machines import compute_machines, serving_settings, this_machine
from distributed.ray_compat import Handle
from distributed.serve import relay
from distributed.serve.api import create_app
from distributed.serve.embedding import REQUESTS_AT_ONCE, Embedding, RemoteEmbed
from distributed.serve.grouper import ActorGrouper
from distributed.serve.guard import digest
from distributed.serve.replicas import LOGGING, stay_on_loopback
from distributed.serve.schemas import MOST_WAITING
from distributed.serve.service import Service
from distributed.serve.shards import ActorShards
from reid.gallery.access import token_of
from reid.gallery.gallery import Gallery
from reid.ranking.registry import SettingsByRanker

# Serve is let take more than the guard will, so that it is the guard that answers, with a 429.
_MOST_ONGOING = 16 * MOST_WAITING
_SWITCH_SECONDS = 0.001  # a searching thread keeps the event loop waiting no longer than this


def build(args: Mapping[str, Any]) -> serve.Application:
    """`application`, for a gallery on the head. Serve may call this on any machine."""
    on_head = ray.remote(num_cpus=0, resources=ray_compat.ON_HEAD)(application)
    return ray.get(on_head.remote(args))


def application(args: Mapping[str, Any]) -> serve.Application:
    """Run this on the machine that has the gallery; its keeper stays there, and nothing else must.

    Args:
        args: `gallery`, a folder; `shards`; `ingresses`; `replicas`, the most that embed, by
            default one for each machine; and `options`, settings by ranker.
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
            "target_ongoing_requests": REQUESTS_AT_ONCE // 4,
        },
    )
    no_gpu = {"CUDA_VISIBLE_DEVICES": ""}  # it reserves none, and Ray would show it all
    here = {"label_selector": {"ray.io/node-id": this_machine()}}
    keeping = {"ray_actor_options": _actor(os.cpu_count() or 1, **no_gpu) | here}
    shards, options = args.get("shards", 1), args.get("options", {})
    kept = folder, embedding.bind(), shards, options
    token_digest = digest(token_of(folder))
    if (count := args.get("ingresses", 1)) == 1:
        return Ingress.options(**keeping).bind(token_digest, *kept)  # type: ignore[attr-defined]
    keeper = LoneKeeper.options(**keeping).bind(*kept)  # type: ignore[attr-defined]
    several = Relaying.options(num_replicas=count, ray_actor_options=_actor(1, **no_gpu))  # type: ignore[attr-defined]
    return several.bind(token_digest, keeper, folder, shards, options)


def _actor(threads: int, **variables: str) -> ray_compat.Options:
    return {"num_cpus": 0, "runtime_env": {"env_vars": serving_settings(threads) | variables}}


class _Watching:
    """A replica with work that must go on for ever."""

    _watcher: asyncio.Future[Any]

    def check_health(self) -> None:
        if self._watcher.done():  # Serve then replaces this replica
            self._watcher.result()


class _Keeper(_Watching):
    """The one replica that has the gallery's store, its blocks, and its shards."""

    def _open(
        self, folder: Path, embedding: Handle, shards: int, options: SettingsByRanker
    ) -> None:
        stay_on_loopback()
        sys.setswitchinterval(_SWITCH_SECONDS)
        # A lone shard stays in this process, which spares each search a message.
        held = ActorShards.start(shards) if shards > 1 else 1
        gallery = Gallery.open(folder, create=False, shards=held, in_background=True)
        self._service = Service(gallery, shards, RemoteEmbed(embedding), options)
        if gallery.model_folder():
            import_module("reid.models.embedder")
        gc.freeze()  # or each large body sets off collections that walk every imported module

    def _start(self) -> None:
        self._watcher = asyncio.gather(self._service.watch(), self._service.regroup(ActorGrouper()))

    async def status(self) -> tuple[bool, list[str], int]:
        """Whether it is ready, why its attempts to load have failed, and its number of records."""
        return self._service.ready, self._service.failures, self._service.records


@serve.deployment(max_ongoing_requests=_MOST_ONGOING, logging_config=LOGGING)
@serve.ingress()
class Ingress(_Keeper, ray_compat.BuildsItsApp):
    """The only ingress, which keeps the gallery itself."""

    def __init__(self, token_digest: str, *kept: Any) -> None:
        self._digest = token_digest
        self._open(*kept)

    def build_app(self) -> ASGIApp:
        self._start()
        return create_app(self._service, self._digest)


@serve.deployment(max_ongoing_requests=_MOST_ONGOING, logging_config=LOGGING)
class LoneKeeper(_Keeper):
    """It keeps the gallery for several ingresses."""

    async def __init__(self, *kept: Any) -> None:  # type: ignore[misc]
        self._open(*kept)
        self._start()

    async def relayed(self, name: str, arguments: Sequence[Any], options: Any) -> object:
        return await relay.answer(self._service, name, arguments, options)


@serve.deployment(max_ongoing_requests=_MOST_ONGOING, logging_config=LOGGING)
@serve.ingress()
class Relaying(_Watching, ray_compat.BuildsItsApp):
    """One of several ingresses. It reads requests and writes answers, and holds nothing."""

    def __init__(self, token_digest: str, keeper: Handle, *settings: Any) -> None:
        stay_on_loopback()
        self._digest, self._keeper = token_digest, keeper
        self._relay = relay.Relay(keeper, *settings)
        gc.freeze()

    def build_app(self) -> ASGIApp:
        self._watcher = asyncio.create_task(self._relay.watch())
        return create_app(self._relay, self._digest)

    async def status(self) -> object:
        return await self._keeper.status.remote()
