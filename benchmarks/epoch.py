"""One epoch (embed, label, train) against a plain loop in PGM's style, with the same network."""

import copy
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
import typer
from PIL import Image
from scipy.optimize import linear_sum_assignment
from sklearn.cluster import DBSCAN
from torch.nn import functional as F
from torchvision import transforms

from benchmarks.measure import header, measure, peer_module, row
from reid.cli.compose import compose
from reid.data.sample import render
from reid.models.network import mixed_precision
from reid.run.prepare import Prepared, prepared
from reid.training.labelling import local_labeller
from reid.training.loop import Loop


def plain_epoch(run: Prepared, network: torch.nn.Module, jaccard: object, steps: int) -> None:
    """float32, one PIL image at a time, a dense Jaccard matrix, and Adam."""
    size, batch = (run.config.model.height, run.config.model.width), run.config.batch
    resize, rng = transforms.Resize(size), np.random.default_rng(0)
    plain = transforms.Compose([resize, transforms.ToTensor()])
    jitter = [transforms.ColorJitter(0.5, 0.5, 0.5), transforms.RandomGrayscale(0.5)]
    move = [transforms.RandomCrop(size, size[1] // 14), transforms.RandomHorizontalFlip()]
    changed = transforms.Compose(
        [resize, *jitter, *move, transforms.ToTensor(), transforms.RandomErasing()]
    )

    def load(files: list[Path], transform: transforms.Compose) -> torch.Tensor:
        return torch.stack([transform(Image.open(file).convert("RGB")) for file in files])

    files, labels, memory = {}, {}, {}
    network.eval()
    for modality in run.images:
        own = files[modality] = run.training.where("modality", modality).files()
        with torch.no_grad():
            parts = [
                network({modality: load(own[at : at + 64], plain)}) for at in range(0, len(own), 64)
            ]
        rows = torch.cat(parts)
        found = DBSCAN(0.6, min_samples=4, metric="precomputed").fit_predict(jaccard(rows))
        means = [rows[found == label].mean(dim=0) for label in range(found.max() + 1)]
        labels[modality], memory[modality] = found, F.normalize(torch.stack(means))
    linear_sum_assignment(memory["visible"] @ memory["infrared"].T, maximize=True)

    network.train()
    optimiser = torch.optim.Adam(network.parameters(), 3.5e-4)
    for _ in range(steps):
        images, targets = {}, {}
        for modality, found in labels.items():
            chosen = rng.choice(len(memory[modality]), batch.clusters).repeat(batch.images)
            picks = [
                files[modality][rng.choice(np.flatnonzero(found == label))] for label in chosen
            ]
            images[modality], targets[modality] = load(picks, changed), torch.from_numpy(chosen)
        outputs = dict(zip(images, network(images).chunk(2), strict=True))
        sum(F.cross_entropy(outputs[m] @ memory[m].T / 0.05, targets[m]) for m in images).backward()
        optimiser.step()
        optimiser.zero_grad()
        for modality, rows in outputs.items():
            for embedding, label in zip(rows.detach(), targets[modality], strict=True):
                memory[modality][label] = F.normalize(
                    embedding.lerp(memory[modality][label], 0.2), dim=0
                )


def network_alone(run: Prepared) -> None:
    count, device = run.config.batch.clusters * run.config.batch.images, run.network.device
    batch = {m: side.read(slice(0, count), device) for m, side in run.images.items()}
    with mixed_precision(device):
        run.network.train()(batch).square().mean().backward()
    run.network.zero_grad()


def main(checkout: Path) -> None:
    """CHECKOUT is alibaba/cluster-contrast-reid, for its dense Jaccard distance."""
    theirs = peer_module(checkout / "clustercontrast/utils/faiss_rerank.py")
    jaccard = partial(theirs.compute_jaccard_distance, k1=30, print_flag=False, search_option=3)
    header("Size", "Images", "Steps", "reid, s", "Plain, s", "Ratio", "Network's share of a step")
    for size, people in (("small", 96), ("full", 8)):
        with tempfile.TemporaryDirectory() as folder:
            data = render(Path(folder, "data"), seed=11, train=people, test=0)
            overrides = [f"data.root={data}", f"output={folder}/run", f"size={size}"]
            with prepared(compose(overrides)) as run:
                other = copy.deepcopy(run.network).to(memory_format=torch.contiguous_format)
                loop = Loop(
                    run.config, run.network, run.images, local_labeller(run.config, run.images)
                )
                _, first = loop.label([])  # an earlier epoch, which later ones start from
                network_alone(run)
                labelled = measure(partial(loop.label, [first]))
                stepped = measure(partial(loop.train_epoch, 1, labelled.result[0]))
                alone = measure(partial(network_alone, run), repeats=min(loop.steps, 15))
                plain = measure(partial(plain_epoch, run, other, jaccard, loop.steps))
                ours = labelled.seconds + stepped.seconds
                row(
                    *(
                        size,
                        len(run.training),
                        loop.steps,
                        ours,
                        plain.seconds,
                        plain.seconds / ours,
                    ),
                    f"{alone.seconds * loop.steps / stepped.seconds:.0%}",
                )


if __name__ == "__main__":
    typer.run(main)
