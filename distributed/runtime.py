"""Joining a Ray cluster where there is one, and otherwise starting a private, silent Ray."""

import logging
import os
import secrets
import site
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import ray

from cluster.base import InputError
from distributed import janitor, ray_compat

_QUIET: ray_compat.Options = {"log_to_driver": False, "logging_level": logging.ERROR}
_TOKEN = secrets.token_hex(32)  # Ray remembers the first token that a process uses


def cluster_address() -> str | None:
    """The cluster to join: `RAY_ADDRESS`, or one that `ray start` left running here."""
    if named := os.environ.get("RAY_ADDRESS"):
        return None if named == "local" else named
    if address := ray_compat.address_of_ray_start():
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


def most_gpus() -> int:
    """Count the connected cluster's GPUs; or, if more, those that its autoscaler may start."""
    present = int(ray.cluster_resources().get("GPU", 0))
    return present if on_loopback() else max(present, ray_compat.most_autoscaled_gpus())


def has_gpu() -> bool:
    """Say whether training would have a GPU, if need be one that is starting. It starts no Ray."""
    if ray.is_initialized() or cluster_address():
        with connected():
            return most_gpus() > 0
    import torch

    return torch.cuda.is_available()


@contextmanager
def _embedded() -> Iterator[None]:
    environment = {
        # Its home is a temporary folder, so the caches are named.
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache")),
        "TRITON_HOME": os.environ.get("TRITON_HOME", str(Path.home())),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_worker_niceness": "0",  # at Ray's 15, any busy neighbour starves the workers
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": _TOKEN,
    }
    with janitor.private_home() as home:
        try:
            ray_compat.start_on_loopback(home, environment, **_QUIET)
            yield
        finally:
            ray.shutdown()
