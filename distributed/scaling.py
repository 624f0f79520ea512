"""What a run asks Ray Train for. Ray then asks the autoscaler, and resizes the run."""

from typing import NamedTuple

import ray
from ray.train import ScalingConfig

from cluster.base import require
from distributed import runtime
from distributed.machines import compute_machines
from reid.config import TrainConfig

_CPU_SHARE = 0.25
_RESIZE_SECONDS = 10


class Workers(NamedTuple):
    """From one to `most` workers, each with a GPU or else with `cpus` reserved."""

    on_gpus: bool
    most: int
    cpus: float = 0

    @classmethod
    def wanted(cls, config: TrainConfig, crowded: bool = False) -> "Workers":
        """Plan a worker for each GPU, or else for each machine, unless a number was asked for.

        Args:
            crowded: Ray Train failed to place them, as it does not count what a service holds.
        """
        machines = compute_machines()
        groups = config.batch.groups
        if runtime.most_gpus():
            most = config.workers or min(groups, sum(machine.gpus for machine in machines))
            free = int(ray.available_resources().get("GPU", 0)) if crowded else most
            return cls(True, max(1, min(most, free)))
        most = config.workers or min(groups, len(machines))
        if crowded or most > len(machines) or len(machines) == 1:
            return cls(False, most, _CPU_SHARE)
        return cls(False, most, machines[-1].cpus // 2 + 1)  # so that no machine gets two

    def request(self) -> ScalingConfig:
        return ScalingConfig(  # type: ignore[call-arg]  # mypy sees Train V1's class
            num_workers=(1, self.most),  # type: ignore[arg-type]
            elastic_resize_monitor_interval_s=_RESIZE_SECONDS,
            use_gpu=self.on_gpus,
            resources_per_worker={"CPU": 0, "GPU": 1} if self.on_gpus else {"CPU": self.cpus},
            placement_strategy="PACK" if self.on_gpus else "SPREAD",
        )


def check_workers(config: TrainConfig) -> None:
    """Refuse more workers than this cluster could ever run."""
    cpus = sum(machine.cpus for machine in compute_machines())
    gpus = runtime.most_gpus()
    may_grow = gpus and not runtime.on_loopback()
    require(
        may_grow or (config.workers or 1) <= (gpus or cpus / _CPU_SHARE),
        f"workers={config.workers} is more than this cluster can run: it has {gpus} GPUs and "
        f"{cpus} CPUs (a worker takes one GPU, or else a quarter of a CPU).",
    )
