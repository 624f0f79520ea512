"""A pool of long-lived actors that share out the row-wise work of `cluster`."""

import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import ray
import torch
from ray.exceptions import RayTaskError
from ray.util.queue import Queue

from cluster.base import InputError, split
from distributed.launcher import Event
from distributed.machines import pinned, process_settings
from distributed.ray_compat import Handle

ROWS_PER_SHARD = 8192  # below this, a second shard costs more in messages than it saves


class Place(NamedTuple):
    """Where a shard computes. It reserves nothing, as it works while the training workers wait.

    Attributes:
        gpu: As CUDA_VISIBLE_DEVICES names it; empty for none.
    """

    machine: str
    threads: int
    gpu: str = ""

    @classmethod
    def of(cls, machine: str, device: torch.device) -> "Place":
        """Describe this process's own."""
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
        gpu = visible[device.index] if device.type == "cuda" else ""
        return cls(machine, torch.get_num_threads(), gpu)


class _ToDriver(logging.Handler):
    """Sends an actor's log to the driver, which is not shown Ray's own stream of it."""

    def __init__(self, events: Queue) -> None:
        super().__init__()
        self._events = events

    def emit(self, record: logging.LogRecord) -> None:
        self._events.put((Event.LOG, record.getMessage()))


# Retrying is safe: an actor keeps nothing between calls.
@ray.remote(max_restarts=-1, max_task_retries=3)
class _Shard:
    def __init__(self, events: Queue | None) -> None:
        if events is not None:
            logging.getLogger("cluster").handlers = [_ToDriver(events)]
            logging.getLogger("cluster").setLevel(logging.INFO)

    def call[T](self, work: Callable[..., T], *arguments: object) -> T:
        return work(*arguments)

    def lead[T](self, step: Callable[..., T], peers: list[Handle], *arguments: object) -> T:
        return step(*arguments, shards=_Spread(peers))


class _Spread:
    """The `ShardRunner` of the leading actor, which takes the first slice itself."""

    def __init__(self, peers: Sequence[Handle]) -> None:
        self._peers = peers
        self._stored: dict[object, tuple[np.ndarray, Handle]] = {}

    def __call__[T](self, work: Callable[..., T], count: int, *shared: object) -> list[T]:
        own, *rest = split(slice(0, count), 1 + len(self._peers))
        references = [self._store(value) for value in shared] if rest else []
        pending = [
            peer.call.remote(work, rows, *references)
            for peer, rows in zip(self._peers, rest, strict=False)
        ]
        return [work(own, *shared), *ray.get(pending)]

    def _store(self, value: object) -> Handle:
        """Embeddings, which are read-only and wanted at several stages, are sent only once."""
        if not isinstance(value, np.ndarray) or value.flags.writeable:
            return ray.put(value)
        key = value.ctypes.data, value.shape, value.strides, value.dtype
        if key not in self._stored:
            self._stored[key] = value, ray.put(value)  # holding it keeps its address its own
        return self._stored[key][1]


@dataclass(frozen=True)
class Pool:
    """Handles to the actors, which live as long as any copy of this does."""

    actors: list[Handle]

    @classmethod
    def start(cls, places: Sequence[Place], rows: int, events: Queue | None = None) -> "Pool":
        """Start an actor at each place, as far as `rows` needs them. They log to `events`."""
        actors = []
        for place in places[: max(1, rows // ROWS_PER_SHARD)]:
            environment = process_settings(place.threads) | {"CUDA_VISIBLE_DEVICES": place.gpu}
            options = pinned(place.machine) | {"runtime_env": {"env_vars": environment}}
            actors.append(_Shard.options(**options).remote(events))  # type: ignore[attr-defined]
        return cls(actors)

    def submit(self, step: Callable[..., object], *arguments: object) -> Handle:
        """Start `step(*arguments, shards=...)` on the first actor. See `result_of`."""
        leader, *peers = self.actors
        return leader.lead.remote(step, peers, *arguments)


def result_of(pending: Handle) -> Any:
    """Wait for a pool's result. A mistake in the input is raised as it was there."""
    try:
        return ray.get(pending)
    except RayTaskError as error:
        raise (error.cause if isinstance(error.cause, InputError) else error) from None
