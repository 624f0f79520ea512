"""Kills at seeded random moments. In full: REID_LONG=1 pytest -s tests/distributed/test_kills.py"""

import os
import random
import time
from contextlib import suppress

import psutil
import pytest
import torch
from safetensors.torch import load_file

from reid.cli.compose import compose
from reid.run.prepare import prepared

VICTIMS = "RayTrainWorker", "_Shard", "_QueueActor", "TrainController", "raylet", "driver"
SETTINGS = "epochs=20", "steps=12"


@pytest.mark.ray
@pytest.mark.skipif(not os.environ.get("REID_LONG"), reason="takes minutes; set REID_LONG=1")
@pytest.mark.parametrize("seed", range(4))
def test_five_kills_end_in_the_weights_of_an_unbroken_run(
    host, tiny, walkers, make_loop, tmp_path, seed
):
    rng, settings = random.Random(seed), (*tiny, *SETTINGS, f"data.root={walkers}")
    command, log = (
        ("reid", "train", *settings, f"output={tmp_path}/run"),
        (tmp_path / "log").open("a"),
    )
    driver = host.start(*command, stdout=log)

    def find(kind):
        """Waits for such a process. The driver is started again whenever it has ended."""
        nonlocal driver
        while True:
            if driver.poll() is not None:
                assert driver.returncode, "the run ended before all kills"
                driver = host.start(*command, stdout=log)
            for process in host.processes():
                with suppress(psutil.Error):
                    own = process.cmdline()[:1]
                    if process.pid == driver.pid if kind == "driver" else own and kind in own[0]:
                        return process
            time.sleep(0.05)

    def saved_epoch():
        return max((int(p.name[6:]) for p in tmp_path.glob("run/checkpoints/epoch-*")), default=0)

    for kind in rng.sample(VICTIMS, 5):
        # One kill in three falls while workers start; the others within some later epoch.
        after, pause = (saved_epoch() + 1, 1) if rng.random() < 2 / 3 else (0, 6)
        while find("RayTrainWorker") and saved_epoch() < after:
            time.sleep(0.05)
        time.sleep(rng.uniform(0, pause))
        (victim := find(kind)).kill()
        print(f"killed {kind} after epoch {saved_epoch()}")
        psutil.wait_procs([victim], 1) if kind != "driver" else driver.wait()
    assert saved_epoch()
    if driver.wait(400):
        host.run(*command)
    with prepared(compose([*settings, f"output={tmp_path}/plain"])) as run:
        unbroken = make_loop(run).run(lambda state: None).chosen_weights
    saved = load_file(tmp_path / "run" / "model" / "weights.safetensors")
    torch.testing.assert_close({name: saved[name] for name in unbroken}, unbroken, rtol=0, atol=0)
