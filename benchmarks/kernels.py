"""The full-size backbone's forward and backward pass on a GPU, three ways.

    python -m benchmarks.kernels

Like `benchmarks.gpu`, it needs no Ray, Faiss or Hydra.
"""

import copy
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from benchmarks.gpu import timed
from benchmarks.measure import header, row
from reid.config import TrainConfig, with_values
from reid.data.table import MODALITIES
from reid.models.network import Batch, Trunk, mixed_precision, repeatable
from reid.models.weights import pretrained_network
from reid.training.replay import Replay

STEPS = 20


def ghost_norm(norm: nn.BatchNorm2d, groups: int, maps: Tensor) -> Tensor:
    """Grouped batch norm as arithmetic, which is the form that a compiler can fuse."""
    rows = maps.movedim(1, -1).float().reshape(groups, -1, maps.shape[1])
    variance, mean = torch.var_mean(rows, dim=1, correction=0, keepdim=True)
    rows = (rows - mean) * (variance + norm.eps).rsqrt() * norm.weight + norm.bias
    return rows.view(maps.movedim(1, -1).shape).movedim(-1, 1).to(maps.dtype)


def compiled(trunk: Trunk, batch: Batch, groups: int) -> Callable[[], Tensor]:
    """It keeps no running statistics, which can only favour it."""
    for norm in trunk.modules():
        if isinstance(norm, nn.BatchNorm2d):
            norm.forward = partial(ghost_norm, norm, groups)

    @torch.compile(mode="reduce-overhead")
    def forward(batch: Batch) -> Tensor:
        with mixed_precision(torch.device("cuda")):
            return trunk.pool(trunk.streams(batch))

    return partial(forward, batch)


def steps(trunk: Trunk, forward: Callable[[], Tensor], count: int) -> None:
    for _ in range(count):
        trunk.zero_grad()
        forward().square().mean().backward()


def main() -> None:
    config = with_values(TrainConfig(), {"model.weights": "random"})
    first = pretrained_network(config.model, 0).trunk.cuda()
    count, groups = config.batch.clusters * config.batch.images, config.batch.groups
    batch = {m: torch.rand(count, 3, *config.model.size, device="cuda") for m in MODALITIES}
    second, third = copy.deepcopy(first), copy.deepcopy(first)

    def plain(trunk: Trunk, fused: bool) -> Tensor:
        with mixed_precision(torch.device("cuda")):
            return trunk(batch, groups, fused)

    with repeatable(mixed=True):
        replayed = Replay(partial(plain, second, True), second, ())
        ways = {
            "torch's own kernels": (first, partial(plain, first, False)),
            "Ours: Triton and CUDA graphs": (second, replayed),
            "torch.compile, with CUDA graphs": (third, compiled(third, batch, groups)),
        }
        for way in ways.values():
            steps(*way, 4)
        header(f"{torch.cuda.get_device_name()}, batches of {2 * count}", "Images/s")
        for name, way in ways.items():
            row(name, 2 * count * STEPS / timed(partial(steps, *way, STEPS))[1])


if __name__ == "__main__":
    main()
