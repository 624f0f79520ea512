import json
import os
import re
import signal
import time
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import torch
import yaml
from ray.train import Result
from safetensors.torch import load_file

from reid.cli.compose import compose
from reid.run.prepare import prepared
from reid.training.labelling import local_labeller, sides_of
from reid.training.loop import Loop
from tests.distributed.conftest import LOOPBACK, REPOSITORY, read_until


@pytest.mark.ray
def test_embedded_ray_is_silent_listens_on_loopback_and_leaves_nothing(
    host, tiny, walkers, tmp_path
):
    trace = tmp_path / "trace"
    watch = (
        "strace",
        "-f",
        "--seccomp-bpf",
        "-o",
        trace,
        "-e",
        "trace=connect,sendto,sendmsg,sendmmsg",
    )
    settings = (*tiny, f"data.root={walkers}", f"output={tmp_path / 'run'}", "workers=2")
    with (tmp_path / "log").open("w") as log:
        process, listening = host.start(*watch, "reid", "train", *settings, stdout=log), set()
        while process.poll() is None:
            listening |= {line.split()[4] for line in host.run("ss", "-Hlntu").splitlines()}
            time.sleep(0.2)
    output = (tmp_path / "log").read_text()
    assert process.returncode == 0, output
    assert "epoch 2/2" in output
    assert f"Report: {tmp_path}/run/report.html" in output

    calls = [line for line in trace.read_text().splitlines() if "sa_family=AF_INET" in line]
    assert len(calls) > 10
    assert [line for line in calls if not LOOPBACK.search(line) or "htons(53)" in line] == []
    assert len(listening) > 5
    assert [address for address in listening if not LOOPBACK.search(address)] == []
    result = Result.from_path(str(tmp_path / "run"))  # as for any run of Ray Train's
    assert (result.metrics["epoch"], Path(result.checkpoint.path).name) == (2, "epoch-0002")
    assert host.processes() == []
    assert not {".ray", "ray_bootstrap_config.yaml"} & {path.name for path in host.home.iterdir()}


@pytest.mark.ray
def test_ctrl_c_and_a_killed_worker_change_nothing(host, tiny, walkers, tmp_path):
    settings = (*tiny, f"data.root={walkers}", "epochs=8", "steps=3")
    command = ("reid", "train", *settings, f"output={tmp_path / 'run'}")
    process = host.start(*command)
    read_until(process, "epoch 2/8")
    os.killpg(process.pid, signal.SIGINT)
    rest, _ = process.communicate(timeout=60)
    assert (process.returncode, "Traceback" in rest) == (130, False), rest
    assert host.processes() == []
    assert not (tmp_path / "run" / ".pixels").exists()

    assert "seed was 0 and is now 1" in host.run(*command, "seed=1", status=2)

    process = host.start(*command)
    assert "epoch 1/8" not in read_until(process, "epoch 5/8")
    (worker,) = (p for p in host.processes() if "RayTrainWorker" in " ".join(p.cmdline()))
    worker.kill()
    rest, _ = process.communicate(timeout=200)
    assert process.returncode == 0, rest

    with prepared(compose([*settings, f"output={tmp_path / 'plain'}"])) as run:
        labeller = local_labeller(run.config, sides_of(run.images, run.config))
        unbroken = Loop(run.config, run.network, run.images, labeller).run(lambda state: None)
    saved = load_file(tmp_path / "run" / "model" / "weights.safetensors")
    weights = {
        name: value for name, value in saved.items() if not name.startswith(("head.", "projection"))
    }
    torch.testing.assert_close(weights, unbroken.chosen_weights, rtol=0, atol=0)


@pytest.mark.ray
def test_submitted_jobs_join_the_cluster_and_outlive_it(host, tiny, walkers, finished):
    host.environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    read_until(host.start_ray("--head"), "Ray runtime started")

    script = ("python", "reid/train.py", *tiny, f"data.root={walkers}")
    output = host.run("ray", "job", "submit", "--working-dir", ".", "--", *script)
    labels = Path(re.search(r"Labels: (\S+)", output)[1])
    assert labels.is_relative_to(host.home / "reid" / "runs")
    assert sum("gcs_server" in process.name() for process in host.processes()) == 1
    runs = "http://127.0.0.1:8265/api/train/v2/runs/v1"
    token = f"Authorization: Bearer {host.environment['RAY_AUTH_TOKEN']}"
    (shown,) = json.loads(host.run("curl", "-s", "--noproxy", "*", "-H", token, runs))["train_runs"]
    assert (shown["name"], shown["status"]) == (labels.parent.name, "FINISHED")
    assert pq.read_table(labels) == pq.read_table(finished.labels)


def test_the_cluster_file_passes_rays_schema():
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = yaml.safe_load((REPOSITORY / "ray-cluster.yaml").read_text())
    validate_config(prepare_config(config))
    assert set(config["file_mounts"].values()) == {"dist", "constraints.txt", "serve.yaml"}
    assert config["provider"]["cache_stopped_nodes"] is False


def test_the_serve_file_passes_rays_schema_and_stays_on_loopback():
    from ray.serve.schema import ServeDeploySchema

    config = ServeDeploySchema(**yaml.safe_load((REPOSITORY / "serve.yaml").read_text()))
    assert config.http_options.host == "127.0.0.1"
