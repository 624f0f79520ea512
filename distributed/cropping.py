"""Finding the people in many videos at once, on every machine that can read them."""

import os
from collections.abc import Sequence
from pathlib import Path

import ray
from ray.exceptions import RayError, RayTaskError

from cluster.base import CrashError, InputError
from distributed import runtime
from distributed.machines import call_on, compute_machines, process_settings, this_machine
from reid.progress import Progress
from reid.video.detection import detect
from reid.video.sources import Source

_THREADS = 4  # a detector gains little from more


def detect_ahead(
    jobs: Sequence[tuple[Source, Path]], detector: str, device: str, progress: Progress
) -> None:
    """The `Spread` of `reid crops`. A small machine by itself gains nothing, and starts no Ray."""
    is_large = (os.cpu_count() or 1) >= 2 * _THREADS
    if len(jobs) < 2 or not (is_large or ray.is_initialized() or runtime.cluster_address()):
        return
    with runtime.connected():
        paths = [path for source, log in jobs for path in (source.path, log.parent)]
        able = [one for one in compute_machines() if call_on(one.id, _all_exist, paths)]
        threads = min([_THREADS, *(max(1, machine.cpus // 2) for machine in able)])
        nodes = ",".join(machine.id for machine in able) or this_machine()
        task = ray.remote(_detect).options(
            num_cpus=threads if able else 0,
            num_gpus=int(device == "cuda" and any(machine.gpus for machine in able)),
            label_selector={"ray.io/node-id": f"in({nodes})"},
            runtime_env={"env_vars": process_settings(threads)},
        )
        waiting = [task.remote(*job, detector, device) for job in jobs]
        while waiting:
            done, waiting = ray.wait(waiting)
            try:
                ray.get(done)
            except RayError as error:
                if isinstance(error, RayTaskError) and isinstance(error.cause, InputError):
                    raise error.cause from None
                raise CrashError(f"A detector failed. The same command resumes. {error}") from error
            progress("Finding people", len(jobs) - len(waiting), len(jobs))


def _detect(source: Source, log: Path, detector: str, device: str) -> None:
    detect(source, log, detector, device)


def _all_exist(paths: list[Path]) -> bool:
    return all(map(Path.exists, paths))
