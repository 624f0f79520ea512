"""Three Ray nodes, each with its own network and folders, and a real S3 server (SeaweedFS).

By default this runs in a short form. In full: REID_LONG=1 pytest -s tests/distributed/test_nodes.py
"""

import json
import os
import re
import shutil
import time
from contextlib import ExitStack, suppress

import httpx
import numpy as np
import psutil
import pyarrow.parquet as pq
import pytest
import yaml

import reid
from reid.data.sample import render
from tests.distributed.conftest import REPOSITORY, private_host, read_until

LONG = bool(os.environ.get("REID_LONG"))
ADDRESSES = [f"198.51.100.{number}" for number in (11, 12, 13)]
KEYS = {"accessKey": "tester", "secretKey": "not-a-secret"}
S3 = f"http://{ADDRESSES[0]}:8333"
SERVICE = "http://127.0.0.1:8000"


@pytest.fixture
def nodes():
    if not shutil.which("weed") or os.geteuid():
        assert not os.environ.get("CI")
        pytest.skip("needs root, and SeaweedFS's weed")
    with ExitStack() as stack:
        hosts = [stack.enter_context(private_host("ip link set lo up")) for _ in ADDRESSES]
        hosts[0].run("ip", "link", "add", "lan", "type", "bridge")
        for number, (host, address) in enumerate(zip(hosts, ADDRESSES, strict=True)):
            if number:
                wire = f"ip link add w{number} master lan up type veth peer name lan netns"
                hosts[0].run(*wire.split(), host.keeper.pid)
            setup = f"ip addr add {address}/24 dev lan; ip link set lan up"
            host.run("sh", "-ec", f"{setup}; ip route add default dev lan")
            for other in set(hosts) - {host}:  # it sees nothing of the others' folders
                host.run("mount", "-t", "tmpfs", "hidden", other.home)
            host.environment |= {"TMPDIR": str(host.home), "RAY_TMPDIR": "/run"}
            host.run("mount", "-t", "tmpfs", "ray", "/run")
        hosts[0].environment |= {
            "AWS_ENDPOINT_URL": S3,
            "AWS_ACCESS_KEY_ID": KEYS["accessKey"],
            "AWS_SECRET_ACCESS_KEY": KEYS["secretKey"],
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "REID_TOKEN": "token",
        }
        yield hosts


def start_s3(head):
    identity = {
        "name": "tester",
        "credentials": [KEYS],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (head.home / "s3.json").write_text(json.dumps({"identities": [identity]}))
    options = (
        f"-ip={ADDRESSES[0]} -s3 -s3.config=s3.json -master.volumeSizeLimitMB=256 -volume.max=40"
    )
    with (head.home / "s3.log").open("w") as log:
        head.start("weed", "server", "-dir=.", *options.split(), cwd=head.home, stdout=log)


def join(nodes, *numbers):
    for process in [
        nodes[number].start_ray(
            f"--address={ADDRESSES[0]}:6379" if number else "--head",
            f"--node-ip-address={ADDRESSES[number]}",
            *("--num-cpus=1", "--object-store-memory=500000000", f"--labels=node={number}"),
        )
        for number in numbers
    ]:
        read_until(process, "Ray runtime started")


def copy_in(head, source, target):
    """In a process of its own: pyarrow's threads here are outside the namespace."""
    code = f"""
import socket, time
from pyarrow import fs
while socket.socket().connect_ex(("{ADDRESSES[0]}", 8333)):
    time.sleep(0.2)
s3 = fs.S3FileSystem(endpoint_override="{S3}", allow_bucket_creation=True)
s3.create_dir("people")
fs.copy_files("{source}", "{target}", destination_filesystem=s3, use_threads=False)
"""
    head.run("python", "-c", code)


@pytest.mark.ray
def test_a_job_loses_a_node_and_its_gallery_is_served_from_two(nodes, tiny, walkers, tmp_path):
    head, _, third = nodes
    start_s3(head)
    join(nodes, 0)
    join(nodes, 1, 2)
    data = render(tmp_path / "data", seed=8, train=32, test=16) if LONG else walkers
    copy_in(head, data, "people/data")

    settings = (
        (*tiny, "epochs=8", "steps=30", "model.height=96", "model.width=48")
        if LONG
        else (*tiny, "epochs=4", "steps=4")
    )
    script = (
        "python",
        *(["reid/train.py"] if LONG else ["-m", "reid.train"]),
        *settings,
        "data.root=s3://people/data",
        "output=s3://people/run",
    )
    job = head.start(
        "ray", "job", "submit", *(["--working-dir", "."] if LONG else []), "--", *script
    )
    assert "Training with 3 CPU worker(s)" in read_until(job, "epoch 1/")
    time.sleep(0.5)
    for process in third.processes():
        process.kill()
    output, _ = job.communicate(timeout=600)
    print(output)
    assert job.returncode == 0
    assert "Training with 2 CPU worker(s)" in output
    assert "epoch 1/" not in output
    code = "from reid.storage import local; print(*local('s3://people/run').rglob('*'))"
    stored = head.run("python", "-c", code).split()
    assert {"report.html", "weights.safetensors"} <= {path.rpartition("/")[2] for path in stored}
    assert sum(path.endswith("progress.json") for path in stored) == 2

    gallery = head.home / "gallery"
    head.run(
        "reid",
        "gallery",
        "add",
        "--gallery",
        gallery,
        "--model",
        "s3://people/run/model",
        "s3://people/data",
    )
    head.environment["RAY_ADDRESS"] = f"{ADDRESSES[0]}:6379"
    read_until(head.start("reid", "serve", "--gallery", gallery, "--shards", 2), "The token is in")
    check_service(nodes, gallery, data, "token", [1, 1, 0])


@pytest.mark.ray
@pytest.mark.skipif(not LONG, reason="takes minutes; set REID_LONG=1")
def test_a_growing_cluster_trains_tunes_and_deploys(nodes, tiny, walkers):
    """The commands of docs/clusters.md, from `ray job submit` on."""
    head, submit = nodes[0], ("ray", "job", "submit", "--", "python", "-m")
    del head.environment["REID_TOKEN"]
    start_s3(head)
    join(nodes, 0)
    copy_in(head, walkers, "people/data")
    settings = *tiny, "data.root=s3://people/data"
    job = head.start(*submit, "reid.train", *settings, "epochs=30", "output=s3://people/run")
    assert "Training with 1 CPU worker(s)" in read_until(job, "epoch  1/")
    join(nodes, 1, 2)
    output, _ = job.communicate(timeout=600)
    print(output)
    assert job.returncode == 0
    assert "Training with 3 CPU worker(s)" in output

    study, gallery = head.home / "study", head.home / "gallery"
    # That eps puts every image into one cluster, whose quality is 0.
    space = "space=training", "space.lambda_ns=null", "space.clustering.eps=[0.99]", "search=grid"
    space += "objective=label_free", "epochs=6", "workers=3"
    print(head.run(*submit, "tune", *settings, *space, f"output={study}"))
    statuses = pq.read_table(study / "trials.parquet")["status"].to_pylist()
    assert statuses == ["done", "stopped"]

    head.run("reid", "gallery", "add", "--gallery", gallery, "--model", study / "model", walkers)
    config = yaml.safe_load((REPOSITORY / "serve.yaml").read_text())
    (application,) = config["applications"]
    application["args"] |= {"gallery": str(gallery), "shards": 3}
    # Serve builds the application on any node; this makes it one that has no gallery.
    away = {"num_cpus": 0, "label_selector": {"node": "1"}}
    application["deployments"] = [{"name": "Embedding", "ray_actor_options": away}]
    (head.home / "serve.yaml").write_text(yaml.safe_dump(config))
    head.run("serve", "deploy", head.home / "serve.yaml")
    deadline = time.monotonic() + 200
    while "status: RUNNING" not in (status := head.run("serve", "status")):
        assert "FAILED" not in status, status
        assert time.monotonic() < deadline, status
    head.run("curl", "-f", "--retry", 20, "--retry-all-errors", f"{SERVICE}/healthz")
    check_service(nodes, gallery, walkers, (gallery / "token").read_text().strip(), [1, 1, 1])


@pytest.mark.ray
@pytest.mark.skipif(not LONG, reason="takes minutes; set REID_LONG=1")
def test_a_ranking_study_spreads_over_nodes_without_its_files(nodes, tiny, walkers, finished):
    head = nodes[0]
    join(nodes, 0)
    join(nodes, 1)
    data, study = shutil.copytree(walkers, head.home / "data"), head.home / "study"
    settings = f"data.root={data}", f"model={finished.model}", f"output={study}", "trials=400"
    process, used = head.start("reid", "tune", *tiny, *settings), set()
    while process.poll() is None:
        for number, host in enumerate(nodes):
            with suppress(psutil.Error):
                titles = (" ".join(one.cmdline()) for one in host.processes())
                if any(re.match(r"ray::.*\.train", title) for title in titles):
                    used.add(number)
        time.sleep(0.2)
    assert (process.returncode, used) == (0, {0, 1}), process.stdout.read()
    assert pq.read_table(study / "trials.parquet")["status"].to_pylist() == ["done"] * 400


def check_service(nodes, gallery, data, token, placed):
    for _ in range(20):  # a process that is changing its title may show none
        titles = [[" ".join(p.cmdline())[:40] for p in host.processes()] for host in nodes]
        if (shards := [sum("ray::Shard" in one for one in own) for own in titles]) == placed:
            break
        time.sleep(0.3)
    assert shards == placed, titles
    query = next(data.glob("cam3/*/0001.jpg"))
    request = {"data": {"modality": "infrared"}, "files": {"image": query.read_bytes()}}
    with (
        nodes[0].entered(),
        httpx.Client(
            headers={"Authorization": f"Bearer {token}"}, timeout=60, trust_env=False
        ) as client,
    ):
        (found,) = client.post(f"{SERVICE}/v1/search", **request).json()["results"]
    with reid.Gallery.open(gallery) as direct:
        (expected,) = direct.search(direct.embedder().embed([query], "infrared"))
    distances = [hit["distance"] for hit in found["hits"]]
    np.testing.assert_allclose(distances, [hit.distance for hit in expected.hits], atol=1e-3)
