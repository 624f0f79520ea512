import json
import os
import signal
import time

import pyarrow.parquet as pq
import pytest

import reid
from reid.cli.compose import compose
from reid.cli.tuning import compose_plan
from reid.data.readers import read_dataset
from reid.run.prepare import prepared
from tests.distributed.conftest import read_until
from tune.frozen import FrozenSearch
from tune.objective import Objective
from tune.space import Level
from tune.split import split


@pytest.mark.ray
def test_a_nested_study_outlives_a_killed_driver_and_a_failed_trial(
    host, tiny, walkers, make_loop, tmp_path
):
    # A rate of 1e30 turns the loss NaN. The other keys are cheap, and nest inside it.
    space = "space=ranking", "space.m=null", "space.k=null", "space.theta=[0.5]", "space.tau=[0.2]"
    space += "space.optimiser.lr=[1e30]", "search=grid", "epochs=5"
    command = "python", "-m", "tune", *tiny, f"data.root={walkers}", f"output={tmp_path}", *space
    process = host.start(*command)
    read_until(process, "Network 1 of 2")
    assert (
        json.loads((tmp_path / "warm-up" / "progress.json").read_text())["history"][-1]["epoch"]
        == 1
    )
    first = (tmp_path / "trials" / "0000" / "rows.jsonl").read_text()
    os.kill(process.pid, signal.SIGKILL)
    process.wait()
    deadline = time.monotonic() + 60
    while host.processes():  # Ray's processes follow their driver
        assert time.monotonic() < deadline, host.processes()
        time.sleep(0.2)

    output = host.run(*command)
    assert "Network 1 of 2" not in output
    assert (tmp_path / "trials" / "0000" / "rows.jsonl").read_text() == first
    rows = pq.read_table(tmp_path / "trials.parquet").to_pylist()
    outcomes = {
        rate: [row["status"] for row in rows if row["optimiser.lr"] == rate]
        for rate in (0.003, 1e30)
    }
    assert (outcomes[0.003], outcomes[1e30]) == (["done"] * 4, ["failed"])
    assert (
        "NaN in epoch 2" in (tmp_path / "report.html").read_text()
    )  # so it began after the warm-up
    with prepared(compose([f"output={tmp_path}/again", "epochs=1"], tmp_path / "best.yaml")) as run:
        assert make_loop(run).run(lambda state: None).epoch == 1


@pytest.mark.ray
def test_tune_scores_heads_and_rankers_as_a_direct_call_does(
    host, tiny, walkers, finished, tmp_path
):
    space = "space=anfi", "space.alpha_max=null", "space.tau=[0.1,0.2]", "space.k=[2]"
    settings = *tiny, f"data.root={walkers}", f"output={tmp_path}", *space, "search=grid"
    host.run("python", "-m", "tune", *settings, f"model={finished.model}")
    rows = pq.read_table(tmp_path / "trials.parquet").to_pylist()
    plan, data = compose_plan(settings), split(read_dataset(walkers), "auto", 0)
    search = FrozenSearch(plan, Objective(reid.Embedder.load(finished.model), data, 0))
    expected = search.rows(Level.NETWORK, {})
    assert len(rows) == 6
    for key in ("anfi.tau", "anfi.k", "score"):
        assert [row[key] for row in rows] == pytest.approx([row[key] for row in expected])
