"""Finding a served gallery's blocks in a process of its own, which gives way to searches."""

import os
from functools import cached_property
from pathlib import Path

import ray

from cluster.base import Ints
from cluster.tracks import Hints
from distributed.machines import pinned, serving_settings, this_machine
from distributed.ray_compat import Handle
from reid.gallery.background import group_stored
from reid.gallery.regrouping import Grouping

_NICENESS = 5


@ray.remote(max_restarts=-1)
class _Grouper:
    def __init__(self) -> None:
        os.nice(_NICENESS)

    def group(self, folder: Path, rows: Ints, hints: Hints, frugal: bool) -> Grouping | None:
        return group_stored(folder, rows, hints, frugal)


class ActorGrouper:
    """A `Grouper` on this machine, which has the store. Its actor starts when first needed."""

    @cached_property
    def _actor(self) -> Handle:
        variables = serving_settings((os.cpu_count() or 1) // 2) | {"CUDA_VISIBLE_DEVICES": ""}
        options = pinned(this_machine()) | {"runtime_env": {"env_vars": variables}}
        return _Grouper.options(**options).remote()  # type: ignore[attr-defined]

    def __call__(self, folder: Path, rows: Ints, hints: Hints, frugal: bool) -> Grouping | None:
        return ray.get(self._actor.group.remote(folder, rows, hints, frugal))
