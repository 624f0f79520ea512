"""Real Ray nodes that claim GPUs. Run as a script, this is what the test starts beside them."""

import subprocess
import sys
import time
from pathlib import Path
from threading import Thread

import pytest
import ray
import ray.train
import torch
from ray.autoscaler.v2.sdk import get_cluster_status
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from cluster import InputError
from distributed import runtime
from distributed.scaling import Workers
from reid.cli.compose import compose
from reid.train import train
from tests.distributed.conftest import read_until


def until(condition):
    deadline = time.monotonic() + 200
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.5)


def hold_gpus(settings):
    """Stands for training, which cannot use GPUs that are only claimed."""
    folder = Path(settings["folder"])
    (folder / f"{ray.train.get_context().get_world_size()} workers").touch()
    while not (folder / "stop").exists():
        time.sleep(0.2)


def start_run(workers, folder):
    trainer = DataParallelTrainer(
        hold_gpus,
        train_loop_config={"folder": str(folder)},
        scaling_config=workers.request(),
        run_config=ray.train.RunConfig(name=f"most-{workers.most}", storage_path=str(folder)),
    )
    (fitting := Thread(target=trainer.fit, daemon=True)).start()
    return fitting


def main(folder, *settings):
    with runtime.connected():
        address, config = ray.get_runtime_context().gcs_address, compose([*settings, "workers=3"])

        def gpus_asked_for():
            asked = get_cluster_status(address).resource_demands.cluster_constraint_demand
            return sum(
                k.bundle.get("GPU", 0) * k.count for one in asked for k in one.bundles_by_count
            )

        def add_node():
            command = "ray", "start", "--block", f"--address={address}", "--num-gpus=2"
            small = "--num-cpus=0", "--object-store-memory=200000000"
            subprocess.Popen(
                [*command, *small], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            )

        assert (Workers.wanted(config), runtime.has_gpu()) == (Workers(False, 3, 0.25), False)
        kinds = "{gpu: {resources: {GPU: 2}, max_workers: 2}}"
        (Path.home() / "ray_bootstrap_config.yaml").write_text(f"available_node_types: {kinds}")
        assert compose([], None, runtime.has_gpu).size == "full"  # though no GPU has started yet

        add_node()
        runs = [start_run(Workers.wanted(config), folder)]
        until((folder / "2 workers").exists)
        assert gpus_asked_for() == 3
        runs.append(start_run(Workers(True, 1), folder))
        until(lambda: gpus_asked_for() == 4)  # neither run cancels the other's request
        add_node()
        until(lambda: (folder / "3 workers").exists() and (folder / "1 workers").exists())
        assert Workers.wanted(config, crowded=True) == Workers(True, 1)
        (folder / "stop").touch()
        for fitting in runs:
            fitting.join()
        until(lambda: gpus_asked_for() == 0)

        with pytest.raises(InputError, match=r"Ray counts a GPU on 198.51.100.2, but torch"):
            train(*settings, "workers=1")
        until(lambda: ray.available_resources().get("GPU") == 4)  # a failed run lets its GPU go


@pytest.mark.ray
@pytest.mark.skipif(torch.cuda.is_available(), reason="tests/test_gpu.py covers real GPUs")
def test_runs_ask_the_autoscaler_for_gpus_and_grow_onto_them(host, tiny, walkers, tmp_path):
    host.environment["RAY_enable_autoscaler_v2"] = "1"  # the one whose demands can be read back
    read_until(host.start_ray("--head", "--num-cpus=1"), "Ray runtime started")
    settings = *tiny, f"data.root={walkers}", f"output={tmp_path}/run"
    host.run("env", "PYTHONPATH=.", "python", __file__, tmp_path, *settings)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
