"""An epoch in PGM's style: float32, one PIL image at a time, and Adam."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from scipy.optimize import linear_sum_assignment
from torch.nn import functional as F
from torch.utils.data import DataLoader
from torchvision import transforms

from reid.config import TrainConfig
from reid.data.schema import MODALITIES
from reid.data.table import Dataset


def plain_epoch(
    data: Dataset,
    config: TrainConfig,
    network: torch.nn.Module,
    label: Callable[[torch.Tensor], np.ndarray],
    steps: int,
) -> None:
    size, batch = config.model.size, config.batch
    resize, rng = transforms.Resize(size), np.random.default_rng(0)
    plain = transforms.Compose([resize, transforms.ToTensor()])
    jitter = [transforms.ColorJitter(0.5, 0.5, 0.5), transforms.RandomGrayscale(0.5)]
    move = [transforms.RandomCrop(size, size[1] // 14), transforms.RandomHorizontalFlip()]
    changed = transforms.Compose(
        [resize, *jitter, *move, transforms.ToTensor(), transforms.RandomErasing()]
    )

    def load(
        files: list[Path], transform: transforms.Compose, count: int
    ) -> Iterable[torch.Tensor]:
        def collate(some: list[Path]) -> torch.Tensor:
            return torch.stack([transform(Image.open(file).convert("RGB")) for file in some])

        # Beside a GPU, the cores are free to load ahead.
        workers = os.cpu_count() // 2 if network.device.type == "cuda" else 0
        loader = DataLoader(files, count, num_workers=workers, collate_fn=collate)
        return (images.to(network.device) for images in loader)

    memory, targets, loaders = {}, {}, []
    network.eval()
    for modality in MODALITIES:
        files = data.where("modality", modality).files()
        with torch.no_grad():
            rows = torch.cat([network({modality: images}) for images in load(files, plain, 64)])
        found = label(rows)
        members = [np.flatnonzero(found == one) for one in range(found.max() + 1)]
        memory[modality] = F.normalize(torch.stack([rows[own].mean(dim=0) for own in members]))
        chosen = rng.choice(len(members), (steps, batch.clusters)).repeat(batch.images, axis=1)
        targets[modality] = torch.from_numpy(chosen).to(network.device)
        picks = [files[rng.choice(members[one])] for one in chosen.ravel()]
        loaders.append(load(picks, changed, chosen.shape[1]))
    linear_sum_assignment((memory["visible"] @ memory["infrared"].T).cpu(), maximize=True)

    network.train()
    optimiser = torch.optim.Adam(network.parameters(), 3.5e-4)
    for step, images in enumerate(zip(*loaders, strict=True)):
        both = network(dict(zip(MODALITIES, images, strict=True)))
        outputs = dict(zip(MODALITIES, both.chunk(2), strict=True))
        losses = (
            F.cross_entropy(x @ memory[m].T / 0.05, targets[m][step]) for m, x in outputs.items()
        )
        sum(losses).backward()
        optimiser.step()
        optimiser.zero_grad()
        for modality, rows in outputs.items():
            for embedding, own in zip(rows.detach(), targets[modality][step], strict=True):
                memory[modality][own] = F.normalize(
                    embedding.lerp(memory[modality][own], 0.2), dim=0
                )
