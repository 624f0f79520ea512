"""A gallery's shards as actors, spread over the cluster's machines."""

import math
from collections.abc import Sequence
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError

from distributed.machines import compute_machines, serving_settings
from distributed.ray_compat import Handle, preferring
from reid.gallery.shard import Shard, UnavailableError

_PATIENCE_SECONDS = 30
_GPU_SHARE = 0.1

# Calls are never retried: a restarted shard is empty, and says so until it has been loaded again.
_Actor: Handle = ray.remote(num_cpus=0, max_restarts=-1)(Shard)


class ActorShards:
    """The `ShardSet` of a served gallery. They hold nothing on disk."""

    def __init__(self, count: int) -> None:
        machines = compute_machines()
        self._actors = []
        neighbours = math.ceil(count / len(machines))
        for machine in (machines * neighbours)[:count]:
            placed = _Actor.options(
                num_gpus=_GPU_SHARE / neighbours if machine.gpus else 0,
                **preferring(machine.id),
                runtime_env={"env_vars": serving_settings(machine.cpus // neighbours)},
            )
            self._actors.append(placed.remote())

    def __len__(self) -> int:
        return len(self._actors)

    def __call__(self, method: str, arguments: Sequence[tuple[object, ...]]) -> list[Any]:
        pairs = zip(self._actors, arguments, strict=True)
        try:
            calls = [getattr(actor, method).remote(*own) for actor, own in pairs]
            return ray.get(calls, timeout=_PATIENCE_SECONDS)
        except (RayError, GetTimeoutError) as error:
            raise UnavailableError(f"A shard is down ({type(error).__name__}).") from error
