"""The number of workers changes only how long training takes. Run as a script, this is one."""

import os
import socket
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.distributed as dist
from safetensors.torch import load_file, save_file

from cluster.base import default_device
from reid.cli.compose import compose
from reid.run.prepare import prepared
from reid.training.labelling import local_labeller, sides_of
from reid.training.loop import Loop
from reid.training.process_group import ProcessGroup

SETTINGS = "optimiser.mixed_precision=false", "anfi.end_to_end=true", "epochs=1", "steps=10"


def weights_after_ten_steps(run, workers):
    def label(shares, hints):
        whole = {
            m: workers.gather(torch.tensor(shares[m]), len(run.images[m])).numpy() for m in shares
        }
        return local_labeller(run.config, sides_of(run.images, run.config))(whole, hints)

    loop = Loop(run.config, run.network.to(default_device()), run.images, label, workers=workers)
    return loop.run(lambda state: None).weights


def work(rank, folder, *settings):
    """Four processes train as one group, then the first three, the first two, and the first."""
    os.environ["GLOO_SOCKET_IFNAME"] = socket.if_nameindex()[0][1]
    for size in range(4, rank, -1):
        store = dist.FileStore(f"{folder}/store-{size}", size)
        dist.init_process_group("gloo", store=store, rank=rank, world_size=size)
        with prepared(compose([*settings, *SETTINGS, f"output={folder}/{rank}"])) as run:
            save_file(run.network.weights(), f"{folder}/start-{rank}")
            save_file(
                weights_after_ten_steps(run, ProcessGroup(rank, size)), f"{folder}/{size}-{rank}"
            )
        dist.destroy_process_group()


@pytest.mark.slow
def test_one_to_four_workers_reach_the_same_weights(tiny, walkers, tmp_path):
    command = sys.executable, __file__, tmp_path, *tiny, f"data.root={walkers}"
    alone = os.environ | {"OMP_NUM_THREADS": "1"}
    workers = [subprocess.Popen([*command, str(rank)], env=alone) for rank in range(4)]
    assert [worker.wait(300) for worker in workers] == [0] * 4

    def flat(name):
        return np.concatenate([value.ravel() for value in load_file(tmp_path / name).values()])

    moved = np.linalg.norm(flat("1-0") - flat("start-0"))
    for size in (2, 3, 4):
        assert np.linalg.norm(flat(f"{size}-0") - flat("1-0")) < 1e-3 * moved
        np.testing.assert_array_equal(flat(f"{size}-0"), flat(f"{size}-{size - 1}"))


if __name__ == "__main__":
    work(int(sys.argv[-1]), *sys.argv[1:-1])
