"""Checks a GPU's results against the CPU's, and times it: python -m benchmarks.gpu

It needs torch, timm and the numeric packages, but no Ray, Faiss or Hydra.
"""

import argparse
import copy
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import cluster
import reid
from benchmarks.measure import header, row
from benchmarks.plain import plain_epoch
from benchmarks.synthetic import synthetic_features
from cluster.base import default_device
from reid.config import TrainConfig
from reid.data.cache import cache_images
from reid.data.readers import read_dataset
from reid.data.sample import render
from reid.data.schema import MODALITIES
from reid.data.table import Dataset
from reid.evaluation.bench import Bench
from reid.evaluation.protocols import settings
from reid.models.network import ImagesByModality, Network
from reid.models.precision import mixed_precision, repeatable
from reid.models.weights import pretrained_network
from reid.training.labelling import local_labeller, sides_of
from reid.training.loop import Loop

PARTS = "labels", "accuracy", "epoch"
SYSU = {"visible": 22_258, "infrared": 11_909}
SYSU_EPOCH = {"steps": 200, "batch.clusters": 16, "batch.images": 16}
REHEARSAL = {
    **{"model.backbone": "resnet18", "model.height": 64, "model.width": 32, "model.stages": 3},
    **{"model.weights": "random", "steps": 3, "epochs": 1, "batch.clusters": 4, "batch.images": 2},
    "batch.groups": 2,
}


def timed(call: Callable[[], object]) -> tuple[Any, float]:
    start, result = time.perf_counter(), call()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return result, time.perf_counter() - start


def loop_over(data: Dataset, config: TrainConfig, folder: Path) -> Loop:
    unnamed, size = data.without("person"), config.model.size
    images = {m: cache_images(unnamed, m, folder, size) for m in MODALITIES}
    network = pretrained_network(config.model, config.seed).to(default_device())
    return Loop(config, network, images, local_labeller(config, sides_of(images, config)))


def cosine(left: torch.Tensor, right: torch.Tensor) -> str:
    return f"{torch.cosine_similarity(left.cpu().ravel(), right.cpu().ravel(), dim=0):.5f}"


def labels(scale: float) -> None:
    sides = [synthetic_features(int(n * scale), 2048, seed=n).features for n in SYSU.values()]
    with cluster.using_device("cpu"):
        expected = list(map(cluster.pseudo_labels, sides))
    runs = [timed(lambda: list(map(cluster.pseudo_labels, sides))) for _ in range(3)]
    if torch.cuda.is_available():
        row("Labels equal the CPU's", all(map(np.array_equal, runs[0][0], expected)))
    row("Pseudo-labels at SYSU's size, s", sorted(seconds for _, seconds in runs)[1])


def agreement(loop: Loop) -> None:
    """The paths that training takes, against plain float32 on the CPU."""
    network, batch, cpu = loop.network, loop.config.batch, torch.device("cpu")
    start, plain = network.weights(), copy.deepcopy(network).cpu()
    some = slice(batch.clusters * batch.images)
    images = {m: side.read(some, cpu).contiguous() for m, side in loop.images.items()}
    there = {m: side.to(network.device) for m, side in images.items()}
    with torch.no_grad():
        with mixed_precision(network.device):
            embeddings = network.folded()(there)
        row("Embeddings: cosine to the CPU's", cosine(embeddings, plain.eval()(images)))

    def step(own: Network, given: ImagesByModality, mixed: bool = False) -> torch.Tensor:
        with mixed_precision(own.device, mixed):
            return own.train().trunk(given, batch.groups)

    def gradients(own: Network, pooled: torch.Tensor) -> torch.Tensor:
        pooled.square().mean().backward()
        found = [
            weight.grad.ravel().clone() for weight in own.parameters() if weight.grad is not None
        ]
        own.zero_grad()
        return torch.cat(found)

    expected = gradients(plain, step(plain, images))
    for mixed in (False, True):
        with repeatable(mixed):
            found = cosine(gradients(network, step(network, there, mixed)), expected)
        row(f"Gradients in {'bfloat16' if mixed else 'float32'}", found)
    network.load_state_dict(start)


def accuracy(loop: Loop, test: Dataset) -> None:
    state, seconds = timed(partial(loop.run, lambda state: None))
    loop.network.load_state_dict(state.chosen_weights)
    bench = Bench(test, reid.Embedder(loop.network).embed_dataset(test))
    scores = bench.run(settings(test)[0], "cosine").percent()
    row("Rank-1 / mAP on walkers, which is synthetic", "{rank1:.1f} / {map:.1f}".format(**scores))
    row(f"Its {state.epoch} epochs, s", seconds)
    report_training(loop, np.median([record["train_seconds"] for record in state.history[1:]]))


def report_training(loop: Loop, seconds: float) -> None:
    batch = 2 * loop.config.batch.clusters * loop.config.batch.images
    row(f"Training in batches of {batch}, images/s", batch * loop.steps / seconds)


def epoch(loop: Loop, data: Dataset) -> None:
    other = copy.deepcopy(loop.network).to(memory_format=torch.contiguous_format)
    (labelling, first), steps, loop.steps = loop.label([]), loop.steps, 3
    row("Compiling, s", timed(partial(loop.train_epoch, 1, labelling))[1])
    loop.steps = steps
    if loop.network.device.type == "cuda":  # any wait for the host within a step is now an error
        loop.progress = lambda task, done, total: torch.cuda.set_sync_debug_mode(
            "error" if task == "Training" and done % steps else "default"
        )
    _, stepped = timed(partial(loop.train_epoch, 1, labelling))
    (_, record), labelled = timed(partial(loop.label, [first]))
    report_training(loop, stepped)
    row("Embedding, images/s", len(data) / record["embed_seconds"])
    row("Self-set clustering and matching, s", labelled - record["embed_seconds"])
    row("A SYSU-sized epoch, s", labelled + stepped)
    # The plain loop is spared its dense Jaccard matrix, which needs Faiss.
    fixed = lambda rows: np.arange(len(rows)) % 395  # noqa: E731
    _, plain = timed(partial(plain_epoch, data, loop.config, other, fixed, steps))
    row("The plain loop's, s", plain)
    row("Their ratio", plain / (labelled + stepped))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", default="imagenet", help="or a .safetensors file, or random")
    parser.add_argument("--only", choices=PARTS, nargs="+", default=PARTS)
    parser.add_argument("--compile", action="store_true", help="train through torch.compile")
    parser.add_argument("--rehearse", action="store_true", help="a tiny run, also on a CPU")
    flags = parser.parse_args()
    if not (flags.rehearse or torch.cuda.is_available()):
        parser.error("there is no GPU")
    tiny, people, scale = (REHEARSAL, 6, 0.005) if flags.rehearse else ({}, 96, 1)
    config = TrainConfig().with_values(
        {"model.weights": flags.weights, "optimiser.compile": flags.compile} | tiny
    )
    header(torch.cuda.get_device_name() if torch.cuda.is_available() else "CPU", "")
    if "labels" in flags.only:
        labels(scale)
    with tempfile.TemporaryDirectory() as scratch:
        data = read_dataset(render(Path(scratch, "data"), seed=1, train=people, test=people))
        if "accuracy" in flags.only:
            agreement(loop := loop_over(data.for_training(), config, Path(scratch, "walkers")))
            accuracy(loop, data.for_testing())
        if "epoch" in flags.only:
            sides = ((np.flatnonzero(data.column("modality") == m), n) for m, n in SYSU.items())
            sized = data.take(np.concatenate([np.resize(own, int(n * scale)) for own, n in sides]))
            config = config.with_values(SYSU_EPOCH | tiny)
            epoch(loop_over(sized, config, Path(scratch, "sized")), sized)


if __name__ == "__main__":
    main()
