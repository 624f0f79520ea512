import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch import nn

from reid.training.team import Team


def gradient(team):
    """Of a loss that couples all seven rows, which two workers cannot share evenly."""
    torch.manual_seed(0)
    layer, rows = nn.Linear(3, 2), torch.randn(7, 3)
    parallel = team.parallel(layer)
    outputs = team.gather(parallel(rows[team.share(7)]), 7)
    (outputs @ outputs.T).logsumexp(dim=1).mean().backward()
    return layer.weight.grad


def work(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = socket.if_nameindex()[0][1]
    dist.init_process_group("gloo", store=dist.FileStore(f"{folder}/s", 2), rank=rank, world_size=2)
    torch.testing.assert_close(gradient(Team(rank, 2)), gradient(Team()))
    (Path(folder) / f"equal-{rank}").touch()


@pytest.mark.slow
def test_two_workers_get_the_gradient_of_the_whole_batch(tmp_path):
    workers = [subprocess.Popen([sys.executable, __file__, rank, tmp_path]) for rank in "01"]
    assert [worker.wait(100) for worker in workers] == [0, 0]
    assert len(list(tmp_path.glob("equal-*"))) == 2


if __name__ == "__main__":
    work(int(sys.argv[1]), sys.argv[2])
