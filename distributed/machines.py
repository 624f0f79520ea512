"""The machines of a Ray cluster, which Ray calls nodes, and how our processes run on them."""

from collections.abc import Callable
from typing import NamedTuple

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from cluster.base.environment import IDLE_THREADS_SLEEP
from distributed.ray_compat import SERVE_WITHOUT_THREADS, Options


class Machine(NamedTuple):
    id: str
    cpus: int
    gpus: int


def compute_machines() -> list[Machine]:
    """List the machines to compute on, largest first: those with GPUs, or else with CPUs."""
    alive = [
        Machine(node["NodeID"], *(int(node["Resources"].get(kind, 0)) for kind in ("CPU", "GPU")))
        for node in ray.nodes()
        if node["Alive"]
    ]
    alive.sort(key=lambda machine: -machine.cpus)
    return [one for one in alive if one.gpus] or [one for one in alive if one.cpus] or alive


def this_machine() -> str:
    return ray.get_runtime_context().get_node_id()


def pinned(machine_id: str) -> Options:
    """Return options that put a task or an actor on one machine, where it reserves nothing."""
    strategy = NodeAffinitySchedulingStrategy(machine_id, soft=False)
    return {"scheduling_strategy": strategy, "num_cpus": 0}


def call_on[T](machine_id: str, function: Callable[..., T], *arguments: object) -> T:
    """Call a function on the machine whose disk it needs."""
    if machine_id == this_machine():
        return function(*arguments)
    task = ray.remote(lambda: function(*arguments))
    return ray.get(task.options(**pinned(machine_id)).remote())


def _thread_settings(threads: int) -> dict[str, str]:
    return {"OMP_NUM_THREADS": str(max(1, threads)), **IDLE_THREADS_SLEEP}


def process_settings(threads: int) -> dict[str, str]:
    """The environment of a Ray process that computes; Ray alone would give it one thread."""
    return _thread_settings(threads) | {
        # Without these, glibc hands every large tensor back, and the next step faults it in again.
        "MALLOC_MMAP_MAX_": "0",
        "MALLOC_TRIM_THRESHOLD_": str(1 << 35),
    }


def serving_settings(threads: int) -> dict[str, str]:
    """The environment of the service's processes, which take turns on the cores."""
    return _thread_settings(threads) | {
        "OMP_WAIT_POLICY": "PASSIVE",
        "MALLOC_MMAP_THRESHOLD_": str(1 << 25),
        "MALLOC_TRIM_THRESHOLD_": str(1 << 27),
        "MALLOC_ARENA_MAX": "2",  # or each thread keeps that much freed memory
        **SERVE_WITHOUT_THREADS,
    }
