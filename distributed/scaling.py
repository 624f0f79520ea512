"""How many workers a run gets from the nodes that are alive, and what each reserves."""

import logging
import time
from contextlib import ExitStack, suppress
from typing import NamedTuple

import ray
from ray.autoscaler.sdk import request_resources
from ray.train import ScalingConfig
from ray.util import placement_group, remove_placement_group

from cluster.errors import require
from distributed import runtime
from reid.config import TrainConfig

logger = logging.getLogger(__name__)

GPU_SHARE = 0.6  # leaves room on the GPU for the pools' actors, but none for a second worker
_CPU_SHARE = 0.25
_ROLL_CALL_SECONDS = 60


class Crew(NamedTuple):
    """The workers of one attempt. Of two crews, the greater is the quicker."""

    on_gpus: bool
    workers: int

    def request(self) -> ScalingConfig:
        share = {"CPU": 0, "GPU": GPU_SHARE} if self.on_gpus else {"CPU": _CPU_SHARE}
        return ScalingConfig(
            num_workers=self.workers,
            use_gpu=self.on_gpus,
            resources_per_worker=share,
            placement_strategy="PACK" if self.on_gpus else "SPREAD",
        )

    def threads(self) -> int:
        """For each worker."""
        nodes = runtime.compute_nodes()
        neighbours = max(node.gpus for node in nodes) or -(-self.workers // len(nodes))
        return nodes[-1].cpus // min(self.workers, neighbours)


_NOBODY = Crew(False, 0)


class Scaling:
    """Ray would wait for ever for more than there is, so a run takes what it can get."""

    def __init__(self, config: TrainConfig) -> None:
        self._asked, self._groups, self._requested = config.workers, config.batch.groups, False
        self._first_cpus, gpus = runtime.totals()
        require(
            (self._asked or 1) <= (gpus or self._first_cpus / _CPU_SHARE)
            or (gpus and not runtime.on_loopback()),
            f"workers={self._asked} is more than this cluster can run: it has {gpus} GPUs and "
            f"{self._first_cpus} CPUs (a worker takes one GPU, or else a quarter of a CPU).",
        )

    def crew(self, working: Crew = _NOBODY) -> Crew:
        """A worker for each free GPU, or else for each node, unless a number was asked for."""
        cpus, gpus = runtime.totals()
        if gpus:
            own = working.workers if working.on_gpus else 0
            return Crew(True, own + _free_gpus(min(self._asked or self._groups, gpus) - own))
        if not self._asked:
            return Crew(False, min(len(runtime.compute_nodes()), self._groups))
        room = self._asked * cpus // max(1, self._first_cpus)
        return Crew(False, max(1, min(self._asked, room)))

    def hire(self) -> Crew:
        """The next attempt's crew, as soon as there is one. The autoscaler is asked for more."""
        crew = self.crew()
        if self._asked and crew.on_gpus and not runtime.on_loopback():
            request_resources(bundles=[{"GPU": 1}] * self._asked)
            self._requested = True
        if not crew.workers:
            logger.info("Every GPU is in use. Waiting for one.")
            while not (crew := self.crew()).workers:
                time.sleep(1)
        if crew.on_gpus and crew.workers < (self._asked or 0):
            logger.info("Too few GPUs are free; others will join between epochs.")
        return crew

    def release(self) -> None:
        if self._requested:
            request_resources(bundles=[])


def _free_gpus(most: int) -> int:
    """Ray tells only the sum of the shares that are left, so this tries to reserve them."""
    with ExitStack() as reserved:
        for count in range(most):
            share = placement_group([{"GPU": GPU_SHARE}])
            reserved.callback(remove_placement_group, share)
            if not share.wait(1):
                return count
    return max(most, 0)


def roll_call() -> None:
    """Return once every node has answered or been declared dead, which Ray is slow to do."""
    answer = ray.remote(num_cpus=0, max_retries=0)(lambda: None)
    calls = [answer.options(**runtime.pinned(node.id)).remote() for node in runtime.compute_nodes()]
    with suppress(ray.exceptions.RayError):
        ray.wait(calls, num_returns=len(calls), timeout=_ROLL_CALL_SECONDS)
