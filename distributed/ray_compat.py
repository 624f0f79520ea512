"""Every use of a private or undocumented part of Ray. tests/test_compat.py checks each."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from unittest.mock import patch

import ray
import yaml
from ray._private import ray_constants
from ray._private.utils import read_ray_address
from ray._private.worker import get_dashboard_url
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

type Handle = Any
"""Of an actor, a deployment or an object. Ray gives handles no useful static type."""

type Options = dict[str, Any]

ON_HEAD = {"node:__internal_head__": 0.001}
# Our replicas never block their event loops, so Serve need not guard those with threads.
SERVE_WITHOUT_THREADS = {
    "RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD": "0",
    "RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP": "0",
}
TRAIN_PROMPTLY = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.3",
    "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "20",
}
TRAIN_IN_DASHBOARD = {"RAY_TRAIN_ENABLE_STATE_TRACKING": "1"}
TRAIN_SNAPSHOT = "checkpoint_manager_snapshot.json"
_BOOTSTRAP = "ray_bootstrap_config.yaml"


def address_of_ray_start() -> str | None:
    """Return the address that `ray start` left on this machine."""
    return read_ray_address()


def has_dashboard() -> bool:
    """Say whether the connected Ray serves a dashboard."""
    return bool(get_dashboard_url())


def start_on_loopback(home: str, environment: Mapping[str, str], **options: Any) -> None:
    """Start a Ray that lives in `home`, listens on loopback, and contacts nothing."""
    # Without this file in its home, Ray asks cloud metadata services where it is running.
    Path(home, _BOOTSTRAP).write_text("{}")
    inherited = {"HOME": home, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", **environment}
    # Ray read the loopback variable when it was imported, so the constant is set as well.
    with (
        patch.dict(os.environ, inherited),
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
    ):
        # Ray opens its own folder to everyone, so that lies within the private one.
        ray.init("local", include_dashboard=False, _temp_dir=f"{home}/ray", **options)


def most_autoscaled_gpus() -> int:
    """Count the GPUs that the autoscaler may start, by the file that `ray up` puts on the head."""
    file = Path.home() / _BOOTSTRAP
    config = yaml.safe_load(file.read_bytes()) if file.is_file() else {}
    kinds = config.get("available_node_types", {}).values()
    return sum(k.get("resources", {}).get("GPU", 0) * k.get("max_workers", 0) for k in kinds)


def preferring(machine_id: str) -> Options:
    """Return options that put an actor on a machine, if that is alive and has room."""
    strategy = NodeAffinitySchedulingStrategy(machine_id, soft=True, _spill_on_unavailable=True)
    # Ray places an actor that asks for nothing at random, whatever it prefers.
    return {"scheduling_strategy": strategy, "memory": 1}


def serve_address() -> tuple[str, int]:
    """Return where Serve listens. An earlier start's options stay in force."""
    from ray.serve.context import _get_global_client

    client: Any = _get_global_client()
    return client.http_config.host, client.http_config.port


def keep_replica_on_loopback() -> None:
    """Serve opens a gRPC port for each replica on every interface, even where Ray does not."""
    from ray.serve._private import replica

    listen = replica.add_port_to_grpc_server
    replica.add_port_to_grpc_server = lambda server, _: listen(server, "127.0.0.1:0")


class BuildsItsApp:
    """An ingress whose `build_app` Serve calls once the replica has been made."""

    build_app: Callable[[], object]

    def __serve_build_asgi_app__(self) -> object:
        return self.build_app()
