"""Joining a Ray cluster where there is one, and otherwise starting a private, silent Ray."""

import logging
import os
import secrets
import site
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import ray
from ray._private import ray_constants
from ray._private.utils import read_ray_address
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from cluster.environment import IDLE_THREADS_SLEEP
from cluster.errors import InputError
from distributed import janitor

_QUIET: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.ERROR}
_TOKEN = secrets.token_hex(32)  # Ray remembers the first token that a process uses


def cluster_address() -> str | None:
    """The cluster to join: `RAY_ADDRESS`, or one that `ray start` left running here."""
    if named := os.environ.get("RAY_ADDRESS"):
        return None if named == "local" else named
    if address := read_ray_address():
        host, _, port = address.rpartition(":")
        # The file outlives a cluster that was killed.
        with suppress(OSError), socket.create_connection((host.strip("[]"), int(port)), timeout=2):
            return address
    return None


@contextmanager
def connected() -> Iterator[None]:
    """Have Ray for the length of the block. A connection that the caller made is left alone."""
    if ray.is_initialized():
        yield
    elif address := cluster_address():
        try:
            ray.init(address, **_QUIET)
        except ConnectionError as error:
            raise InputError(
                f"Cannot join the Ray cluster at {address}: {error} Set RAY_ADDRESS=local to run "
                "without it."
            ) from error
        try:
            yield
        finally:
            ray.shutdown()
    else:
        with _embedded():
            yield


def on_loopback() -> bool:
    """Whether the connected Ray can be reached from this machine only."""
    return ray.util.get_node_ip_address() in ("127.0.0.1", "::1")


class Node(NamedTuple):
    id: str
    cpus: int
    gpus: int


def compute_nodes() -> list[Node]:
    """The nodes to compute on, largest first: those with GPUs, or failing that with CPUs."""
    nodes = [
        Node(node["NodeID"], *(int(node["Resources"].get(kind, 0)) for kind in ("CPU", "GPU")))
        for node in ray.nodes()
        if node["Alive"]
    ]
    nodes.sort(key=lambda node: -node.cpus)
    return [node for node in nodes if node.gpus] or [node for node in nodes if node.cpus] or nodes


def totals() -> tuple[int, int]:
    """The CPUs and the GPUs of `compute_nodes`."""
    nodes = compute_nodes()
    return sum(node.cpus for node in nodes), sum(node.gpus for node in nodes)


def pinned(node: str | None = None) -> dict[str, Any]:
    """Options that put a task or an actor on one node; by default, on this one."""
    node = node or ray.get_runtime_context().get_node_id()
    return {"scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False)}


def preferring(node: Node) -> dict[str, Any]:
    """Options that put an actor on a node, if that is alive and has room."""
    strategy = NodeAffinitySchedulingStrategy(node.id, soft=True, _spill_on_unavailable=True)
    # Ray places an actor that asks for nothing at random, whatever it prefers.
    return {"scheduling_strategy": strategy, "memory": 1}


def _thread_settings(threads: int) -> dict[str, str]:
    # Ray's processes load NumPy before `cluster` can set it up.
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
        "MALLOC_TRIM_THRESHOLD_": str(1 << 28),
        # They never block their event loops, so Serve need not guard those with threads.
        "RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD": "0",
        "RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP": "0",
    }


def has_gpu() -> bool:
    """Whether training would have a GPU. This never starts Ray."""
    if ray.is_initialized() or cluster_address():
        with connected():
            return ray.cluster_resources().get("GPU", 0) > 0
    import torch

    return torch.cuda.is_available()


@contextmanager
def _embedded() -> Iterator[None]:
    with janitor.private_home() as home:
        # Without this file in its home, Ray asks cloud metadata services where it is running.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        inherited = {
            "HOME": home,
            "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache")),
            "PYTHONUSERBASE": site.getuserbase(),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # loopback only, on Linux too
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_worker_niceness": "0",  # at Ray's 15, any busy neighbour starves the workers
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": _TOKEN,
        }
        try:
            # Ray read the loopback variable when it was imported, so the constant is set as well.
            with (
                patch.dict(os.environ, inherited),
                patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
            ):
                # Ray opens its own folder to everyone, so that lies within the private one.
                ray.init("local", include_dashboard=False, _temp_dir=f"{home}/ray", **_QUIET)
            yield
        finally:
            ray.shutdown()
