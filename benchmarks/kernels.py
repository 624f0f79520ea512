"""Each piece that we keep in place of a library's, alone beside the library's."""

from functools import partial
from unittest.mock import patch

import faiss
import numpy as np
import torch
import typer

import cluster
from benchmarks.measure import header, measure, row
from benchmarks.runs import config_of
from benchmarks.synthetic import synthetic_features
from cluster.base import torch_compat
from cluster.labels import find
from cluster.shards import one_shard
from reid.models.ghost_norm import GhostBatchNorm
from reid.models.precision import mixed_precision
from reid.models.weights import pretrained_network
from reid.models.winograd import convolve

K, SAMPLE, RECALL = 30, 2000, 0.99


def race(name: str, ours: float, theirs: float) -> None:
    row(name, 1000 * ours, 1000 * theirs, theirs / ours)


def norm() -> None:
    """A residual unit's last norm, shortcut and ReLU, forwards and backwards, in bfloat16."""

    def step(layer: torch.nn.BatchNorm2d, maps: torch.Tensor, fused: bool) -> None:
        with GhostBatchNorm(2, fused) as ghost:
            output = ghost.with_relu(layer, maps, maps)
        output.backward(maps.detach())

    for channels, height in ((64, 24), (256, 12)):
        maps = torch.randn(64, height, height // 2, channels).bfloat16().movedim(-1, 1)
        call = partial(step, torch.nn.BatchNorm2d(channels), maps.requires_grad_())
        times = [measure(partial(call, fused), 21).seconds for fused in (True, False)]
        race(f"Numba's ghost batch norm, {channels} channels", *times)


def winograd() -> None:
    """A 3x3 convolution of `size=small`, forwards and backwards, in float32."""

    def step(conv: torch.nn.Conv2d, maps: torch.Tensor, ours: bool) -> None:
        (convolve(conv, maps) if ours else conv(maps)).backward(maps.detach())

    for channels, height in ((64, 24), (256, 12)):
        conv = torch.nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        maps = torch.randn(64, height, height // 2, channels).movedim(-1, 1).requires_grad_()
        call = partial(step, conv.to(memory_format=torch.channels_last), maps)
        times = [measure(partial(call, ours), 21).seconds for ours in (True, False)]
        race(f"Winograd's convolution, {channels} channels", *times)


@torch.inference_mode()
def convolutions() -> None:
    for size, count in (("small", 28), ("full", 4)):
        network = pretrained_network(config_of(f"size={size}", "model.weights=random").model, 0)
        batch, times = {"visible": torch.rand(count, 3, *network.config.size)}, []
        for private in (True, False):
            with patch.object(torch_compat, "HAS_ONEDNN", private), mixed_precision(network.device):
                times.append(measure(partial(network.folded(), batch), 11).seconds)
        race(f"oneDNN's fused convolutions, `{size}`", *times)


def search(count: int) -> None:
    """Every row's neighbours. Faiss searches a sample, and its time is scaled up to all rows."""
    rows = synthetic_features(count, 256, seed=1).features
    truth = cluster.nearest(rows[:SAMPLE], rows, k=K).indices

    def recall(found: np.ndarray) -> float:
        return (found[:SAMPLE, :, None] == truth[:, None]).any(axis=2).mean()

    find(rows[:5000], None, K, False, one_shard)
    ours = measure(partial(find, rows, None, K, False, one_shard))
    cells = int(2 * count**0.5)
    for recipe, setting in (("HNSW16", "efSearch"), (f"IVF{cells},Flat", "nprobe")):
        index = faiss.index_factory(rows.shape[1], recipe, faiss.METRIC_INNER_PRODUCT)
        built = measure(partial(index.train, rows[: 40 * cells])).seconds
        built += measure(partial(index.add, rows)).seconds
        for effort in (32, 48, 64, 96, 128, 192, 256, 384, 512):
            faiss.ParameterSpace().set_index_parameter(index, setting, effort)
            theirs = measure(partial(index.search, rows[:SAMPLE], K))
            if recall(theirs.result[1]) >= RECALL:
                break
        recalls = f"{recall(ours.result.indices):.3f} and {recall(theirs.result[1]):.3f}"
        name = f"Approximate search of {count:,}, beside {recipe}; recall {recalls}"
        race(name, ours.seconds, built + theirs.seconds * count / SAMPLE)


def main(rows: int = 100_000) -> None:
    header("Piece", "Ours, ms", "The library's, ms", "Ratio")
    norm()
    winograd()
    convolutions()
    search(rows)


if __name__ == "__main__":
    typer.run(main)
