"""How many workers a run gets from the nodes that are alive, and what each reserves."""

import logging
from contextlib import suppress

import ray
from ray.autoscaler.sdk import request_resources
from ray.train import ScalingConfig

from cluster.errors import require
from distributed import runtime
from reid.config import TrainConfig

logger = logging.getLogger(__name__)

GPU_SHARE = 0.6  # leaves room on the GPU for the pools' actors, but none for a second worker
_CPU_SHARE = 0.25
_ROLL_CALL_SECONDS = 60


class Scaling:
    """Ray would wait for ever for more than there is, so a run takes what it can get."""

    def __init__(self, config: TrainConfig) -> None:
        self._asked, self._groups = config.workers, config.batch.groups
        nodes = runtime.compute_nodes()
        self._first_cpus, gpus = sum(n.cpus for n in nodes), sum(n.gpus for n in nodes)
        if self._asked and gpus and not runtime.on_loopback():
            request_resources(bundles=[{"GPU": 1}] * self._asked)
            if self._asked > gpus:
                logger.info("Only %d GPUs are up; others will join between epochs.", gpus)
        else:
            require(
                (self._asked or 1) <= (gpus or self._first_cpus / _CPU_SHARE),
                f"workers={self._asked} is more than this cluster can run: it has {gpus} GPUs and "
                f"{self._first_cpus} CPUs (a worker takes one GPU, or else a quarter of a CPU).",
            )

    def release(self) -> None:
        if self._asked and not runtime.on_loopback():
            request_resources(bundles=[])

    def workers(self) -> int:
        """One for each GPU, or else for each node, unless a number was asked for."""
        nodes = runtime.compute_nodes()
        cpus, gpus = sum(node.cpus for node in nodes), sum(node.gpus for node in nodes)
        if not self._asked:
            return min(gpus or len(nodes), self._groups)
        return max(1, min(self._asked, gpus or self._asked * cpus // self._first_cpus))

    def request(self, workers: int) -> tuple[ScalingConfig, int]:
        """What to ask Ray for now, and each worker's threads."""
        nodes = runtime.compute_nodes()
        gpus = max(node.gpus for node in nodes)
        scaling = ScalingConfig(
            num_workers=workers,
            use_gpu=gpus > 0,
            resources_per_worker={"CPU": 0, "GPU": GPU_SHARE} if gpus else {"CPU": _CPU_SHARE},
            placement_strategy="PACK" if gpus else "SPREAD",
        )
        return scaling, nodes[-1].cpus // min(workers, gpus or -(-workers // len(nodes)))


def roll_call() -> None:
    """Return once every node has answered or been declared dead, which Ray is slow to do."""
    answer = ray.remote(num_cpus=0, max_retries=0)(lambda: None)
    calls = [answer.options(**runtime.pinned(node.id)).remote() for node in runtime.compute_nodes()]
    with suppress(ray.exceptions.RayError):
        ray.wait(calls, num_returns=len(calls), timeout=_ROLL_CALL_SECONDS)
