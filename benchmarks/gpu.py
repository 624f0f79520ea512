"""Checks a GPU's results against the CPU's, and times it: python -m benchmarks.gpu

It needs torch, timm and the numeric packages, but no Ray, Faiss or Hydra.
"""

import argparse
import copy
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

import cluster
import reid
from benchmarks.measure import header, row
from benchmarks.plain import plain_epoch
from benchmarks.synthetic import synthetic_features
from reid.config import TrainConfig, with_values
from reid.data.cache import cache_images
from reid.data.readers import read_dataset
from reid.data.sample import render
from reid.data.table import MODALITIES, Dataset
from reid.evaluation.evaluate import Bench
from reid.evaluation.protocols import settings
from reid.models.network import default_device
from reid.models.weights import pretrained_network
from reid.training.labelling import local_labeller
from reid.training.loop import Loop

SYSU = {"visible": 22_258, "infrared": 11_909}
SYSU_EPOCH = {"steps": 200, "batch.clusters": 16, "batch.images": 16}
REHEARSAL = {
    **{"model.backbone": "resnet18", "model.height": 64, "model.width": 32, "model.stages": 3},
    **{"model.weights": "random", "steps": 3, "epochs": 1, "batch.clusters": 4, "batch.images": 2},
}


def timed(call: Callable[[], object]) -> tuple[object, float]:
    start, result = time.perf_counter(), call()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return result, time.perf_counter() - start


def loop_over(data: Dataset, config: TrainConfig, folder: Path, device: torch.device) -> Loop:
    size = config.model.height, config.model.width
    images = {m: cache_images(data.without("person"), m, folder, size) for m in MODALITIES}
    network = pretrained_network(config.model, config.seed).to(device)
    return Loop(config, network, images, local_labeller(config, images))


def agreement(data: Dataset, config: TrainConfig, folder: Path, scale: float) -> None:
    rows = [synthetic_features(int(n * scale), 2048, seed=n).features for n in SYSU.values()]
    found = cluster.pseudo_labels(rows[0])
    with patch.object(torch.cuda, "is_available", lambda: False):
        row("Labels equal the CPU's", np.array_equal(found, cluster.pseudo_labels(rows[0])))
    row(
        "Pseudo-labels at SYSU's size, s (target 0.5)",
        timed(lambda: list(map(cluster.pseudo_labels, rows)))[1],
    )

    loop = loop_over(data, config, folder, default_device())
    on_cpu, count = copy.deepcopy(loop.network).cpu(), config.batch.clusters * 2
    batch = {m: side.read(slice(count), on_cpu.device) for m, side in loop.images.items()}
    outputs = []
    for network in (on_cpu, loop.network):
        pooled = network.trunk({m: x.to(network.device) for m, x in batch.items()}, 2)
        pooled.square().mean().backward()
        gradient = torch.cat([weight.grad.ravel() for weight in network.trunk.parameters()])
        outputs.append((pooled.detach().cpu().ravel(), gradient.cpu()))
    for name, pair in zip(("Features", "Gradients"), zip(*outputs, strict=True), strict=True):
        row(f"{name}: cosine to the CPU's", f"{torch.cosine_similarity(*pair, dim=0):.5f}")


def speed(data: Dataset, config: TrainConfig, folder: Path) -> None:
    loop = loop_over(data, config, folder, default_device())
    other = copy.deepcopy(loop.network).to(memory_format=torch.contiguous_format)
    labelling, first = loop.label([])
    loop.train_epoch(1, labelling)  # compiles
    if loop.network.device.type == "cuda":  # any wait for the host within a step is now an error
        loop.progress = lambda task, done, total: torch.cuda.set_sync_debug_mode(
            "error" if task == "Training" and done % loop.steps else "default"
        )
    (labelling, record), labelled = timed(partial(loop.label, [first]))
    _, stepped = timed(partial(loop.train_epoch, 1, labelling))
    batch = 2 * config.batch.clusters * config.batch.images
    row("Training, images/s (target 5,000)", round(batch * loop.steps / stepped))
    row("Embedding, images/s (target 20,000)", round(len(data) / record["embed_seconds"]))
    # The plain loop is spared its dense Jaccard matrix, which needs Faiss.
    labels = lambda rows: np.arange(len(rows)) % 395  # noqa: E731
    _, plain = timed(partial(plain_epoch, data, config, other, labels, loop.steps))
    row("An epoch: the plain loop's time over ours (target 4)", plain / (labelled + stepped))


def accuracy(data: Dataset, config: TrainConfig, folder: Path) -> None:
    loop, test = (
        loop_over(data.for_training(), config, folder, default_device()),
        data.for_testing(),
    )
    loop.network.load_state_dict(loop.run(lambda state: None).chosen_weights)
    bench = Bench(test, reid.Embedder(loop.network).embed_dataset(test))
    row("mAP on walkers, which is synthetic", 100 * bench.run(settings(test)[0], "cosine").map)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", default="imagenet", help="or a .safetensors file, or random")
    parser.add_argument("--rehearse", action="store_true", help="a tiny run, also on a CPU")
    flags = parser.parse_args()
    if not (flags.rehearse or torch.cuda.is_available()):
        parser.error("there is no GPU")
    tiny, people, scale = (REHEARSAL, 6, 0.005) if flags.rehearse else ({}, 96, 1)
    config = with_values(TrainConfig(), {"model.weights": flags.weights} | tiny)
    with tempfile.TemporaryDirectory() as scratch:
        data = read_dataset(render(Path(scratch, "data"), seed=1, train=people, test=people))
        sides = (np.flatnonzero(data.column("modality") == m) for m in SYSU)
        sized = [
            np.resize(own, int(n * scale)) for own, n in zip(sides, SYSU.values(), strict=True)
        ]
        header(str(default_device()), "")
        agreement(data.for_training(), config, Path(scratch, "a"), scale)
        speed(
            data.take(np.concatenate(sized)),
            with_values(config, SYSU_EPOCH | tiny),
            Path(scratch, "b"),
        )
        accuracy(data, replace(config, epochs=min(config.epochs, 30)), Path(scratch, "c"))


if __name__ == "__main__":
    main()
