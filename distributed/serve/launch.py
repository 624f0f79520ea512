"""Running the service from this process, on embedded Ray or on a cluster."""

import logging
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from ray import serve
from ray.exceptions import RayError

from cluster.base import CrashError, InputError, require
from distributed import ray_compat, runtime
from distributed.serve.deployments import application
from distributed.serve.replicas import LOGGING
from reid.gallery.access import LOOPBACK, announced, token_of
from reid.gallery.gallery import Gallery
from reid.ranking.registry import SettingsByRanker

_NAME = "reid"
_ATTEMPTS = 2
MOST_ACTORS = 256


@contextmanager
def serving(
    folder: Path,
    host: str = LOOPBACK,
    port: int = 8000,
    shards: int = 1,
    options: SettingsByRanker | None = None,
    ingresses: int = 1,
) -> Iterator[str]:
    """Serve a gallery for the length of the block, which gets its URL once it is ready."""
    counts = {"shards": shards, "ingresses": ingresses}
    for name, count in counts.items():
        require(1 <= count <= MOST_ACTORS, f"{name} must be from 1 to {MOST_ACTORS}, not {count}.")
    with Gallery.open(folder, create=False) as gallery:
        token_of(gallery.folder)
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        with socket.create_server((host, port), family=family) as probe:
            port = probe.getsockname()[1]
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot listen on {host}, port {port}: {error}") from error
    logging.getLogger("ray.serve").addFilter(lambda record: record.levelno > logging.INFO)
    with runtime.connected():
        serve.start("HeadOnly", {"host": host, "port": port}, logging_config=LOGGING)
        running = ray_compat.serve_address()
        require(
            running == (host, port),
            f"Serve already listens on {running[0]}, port {running[1]}, on this cluster. Name "
            "those, or stop it with `serve shutdown`.",
        )
        try:
            arguments = {"gallery": gallery.folder, "options": options or {}, **counts}
            _wait_for(serve.run(application(arguments), name=_NAME), gallery.folder)
            url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
            # `reid search` would answer otherwise with tuned settings, or from another machine.
            is_plain = not options and host == LOOPBACK and runtime.on_loopback()
            with announced(gallery.folder, port) if is_plain else nullcontext():
                yield url
        finally:
            if runtime.cluster_address():  # embedded Ray ends with this process
                serve.delete(_NAME)


def _wait_for(ingress: ray_compat.Handle, folder: Path) -> None:
    """Loading takes as long as it takes, but the same failure would repeat for ever."""
    while True:
        try:
            ready, failures, _ = ingress.status.remote().result()
        except RayError as error:
            raise CrashError(f"The service died while loading {folder}: {error}") from error
        if ready:
            return
        if len(failures) >= _ATTEMPTS:
            raise InputError(f"Cannot load the gallery in {folder}: {failures[-1]}")
        time.sleep(0.2)
