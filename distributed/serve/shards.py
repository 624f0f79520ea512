"""A gallery's shards as actors, spread over the cluster's machines."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import ray
from ray.exceptions import GetTimeoutError, RayError

from distributed.machines import compute_machines, serving_settings
from distributed.ray_compat import Handle, preferring
from reid.gallery.shard import Arguments, Shard, UnavailableError

_PATIENCE_SECONDS = 30
_GPU_SHARE = 0.1
_CALLS_AT_ONCE = 8


# Calls are never retried: a restarted shard is empty, and says so until it has been loaded again.
@ray.remote(num_cpus=0, max_restarts=-1)
class ShardPair:
    """The shard in use, and a spare that is loaded during a regrouping."""

    def __init__(self) -> None:
        self._shards = Shard(), Shard()

    def call(self, which: int, method: str, *arguments: object) -> object:
        return getattr(self._shards[which], method)(*arguments)


@dataclass(frozen=True)
class ActorShards:
    """The `ShardSet` of a served gallery. They hold nothing on disk."""

    actors: list[Handle]
    which: int = 0

    @classmethod
    def start(cls, count: int) -> Self:
        machines = compute_machines()
        actors = []
        neighbours = math.ceil(count / len(machines))
        for machine in (machines * neighbours)[:count]:
            placed = ShardPair.options(  # type: ignore[attr-defined]
                max_concurrency=_CALLS_AT_ONCE,
                num_gpus=_GPU_SHARE / neighbours if machine.gpus else 0,
                **preferring(machine.id),
                runtime_env={"env_vars": serving_settings(machine.cpus // neighbours)},
            )
            actors.append(placed.remote())
        return cls(actors)

    def __len__(self) -> int:
        return len(self.actors)

    def __call__(self, method: str, arguments: Arguments) -> list[Any]:
        pairs = zip(self.actors, arguments, strict=True)
        try:
            calls = [
                actor.call.remote(self.which, method, *own)
                for actor, own in pairs
                if own is not None
            ]
            return ray.get(calls, timeout=_PATIENCE_SECONDS)
        except (RayError, GetTimeoutError) as error:
            raise UnavailableError(f"A shard is down ({type(error).__name__}).") from error

    def spare(self) -> Self:
        return replace(self, which=1 - self.which)
