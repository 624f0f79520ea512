"""Real Ray nodes that claim GPUs. Run as a script, this is what the test starts beside them."""

import subprocess
import sys
import time
from threading import Timer

import pytest
import ray
import torch
from ray.autoscaler.v2.sdk import get_cluster_status
from ray.util import placement_group, remove_placement_group

from cluster import InputError
from distributed import runtime
from distributed.scaling import Crew, Scaling
from reid.cli.compose import compose
from reid.train import train
from tests.distributed.conftest import read_until


def main(*settings):
    with runtime.connected():
        address, config = ray.get_runtime_context().gcs_address, compose([*settings, "workers=3"])

        def demands():
            asked = get_cluster_status(address).resource_demands.cluster_constraint_demand
            return [(kind.bundle, kind.count) for one in asked for kind in one.bundles_by_count]

        scaling = Scaling(config)
        first = scaling.hire()
        assert (first, demands()) == (Crew(False, 3), [])
        subprocess.Popen(
            ["ray", "start", "--block", f"--address={address}", "--num-gpus=2"],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        while not runtime.has_gpu():
            time.sleep(0.2)
        # Another job holds one GPU, and an embedding replica the other, until it ends.
        job, replica = (placement_group([{"GPU": share}]) for share in (1, 0.6))
        assert job.wait()
        assert replica.wait()
        assert scaling.crew() == Crew(True, 0)
        Timer(3, remove_placement_group, [job]).start()
        second = scaling.hire()
        assert first < second == Crew(True, 1)
        assert demands() == [({"GPU": 1}, 3)]

        # A worker and both pools fit beside the replica; only then is torch found to have no GPU.
        with pytest.raises(InputError, match=r"Ray counts a GPU on 198.51.100.2, but torch"):
            train(*settings, "workers=3")
        assert scaling.crew(second) == Crew(True, 2)  # as if the replica were our own worker
        assert demands() == []


@pytest.mark.ray
@pytest.mark.skipif(torch.cuda.is_available(), reason="tests/test_gpu.py covers real GPUs")
def test_a_run_takes_the_free_gpus_and_asks_the_autoscaler_for_more(host, tiny, walkers, tmp_path):
    host.environment["RAY_enable_autoscaler_v2"] = "1"  # the one whose demands can be read back
    read_until(host.start_ray("--head", "--num-cpus=1"), "Ray runtime started")
    settings = *tiny, f"data.root={walkers}", f"output={tmp_path}"
    host.run("env", "PYTHONPATH=.", "python", __file__, *settings)


if __name__ == "__main__":
    main(*sys.argv[1:])
