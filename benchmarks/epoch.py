"""One epoch (embed, label, train) against a plain loop in PGM's style, with the same network."""

import copy
import os
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
import typer
from sklearn.cluster import DBSCAN

from benchmarks.measure import header, measure, peer_module, row
from benchmarks.plain import plain_epoch
from distributed.machines import process_settings
from reid.cli.compose import compose
from reid.data.sample import render
from reid.models.precision import mixed_precision
from reid.run.prepare import Prepared, prepared
from reid.training.labelling import local_labeller, sides_of
from reid.training.loop import Loop


def network_alone(run: Prepared) -> None:
    count, device = run.config.batch.clusters * run.config.batch.images, run.network.device
    batch = {m: side.read(slice(0, count), device) for m, side in run.images.items()}
    with mixed_precision(device):
        run.network.train().trunk(batch, run.config.batch.groups, True).square().mean().backward()
    run.network.zero_grad()


def compare(run: Prepared, label: Callable[..., np.ndarray], repeats: int) -> tuple[object, ...]:
    other = copy.deepcopy(run.network).to(memory_format=torch.contiguous_format)
    loop = Loop(
        run.config,
        run.network,
        run.images,
        local_labeller(run.config, sides_of(run.images, run.config)),
    )
    _, first = loop.label([])  # an earlier epoch, which later ones start from
    network_alone(run)
    labelled = measure(partial(loop.label, [first]), repeats)
    stepped = measure(partial(loop.train_epoch, 1, labelled.result[0]), repeats).seconds
    alone = measure(partial(network_alone, run), min(loop.steps, 15)).seconds
    plain = partial(plain_epoch, run.training, run.config, other, label, loop.steps)
    ours, theirs = labelled.seconds + stepped, measure(plain, repeats).seconds
    return loop.steps, ours, theirs, theirs / ours, f"{alone * loop.steps / stepped:.0%}"


def main(checkout: Path) -> None:
    """CHECKOUT is alibaba/cluster-contrast-reid, for its dense Jaccard distance."""
    theirs = peer_module(checkout / "clustercontrast/utils/faiss_rerank.py")
    jaccard = partial(theirs.compute_jaccard_distance, k1=30, print_flag=False, search_option=3)

    def label(rows: torch.Tensor) -> np.ndarray:
        return DBSCAN(0.6, min_samples=4, metric="precomputed").fit_predict(jaccard(rows))

    header("Size", "Images", "Steps", "reid, s", "Plain, s", "Ratio", "Network's share of a step")
    for size, people, repeats in (("small", 96, 3), ("full", 8, 1)):
        with tempfile.TemporaryDirectory() as folder:
            data = render(Path(folder, "data"), seed=11, train=people, test=0)
            overrides = [f"data.root={data}", f"output={folder}/run", f"size={size}"]
            with prepared(compose(overrides)) as run:
                row(size, len(run.training), *compare(run, label, repeats))


if __name__ == "__main__":
    # Both loops get the environment of a Ray Train worker, which must be there from the start.
    if (wanted := process_settings(os.cpu_count())).items() - os.environ.items():
        os.execve(sys.executable, sys.orig_argv, os.environ | wanted)
    typer.run(main)
