"""Training ANFI's head alone, on frozen embeddings."""

from collections.abc import Iterator
from itertools import cycle, islice

import numpy as np
import torch

import cluster
from cluster.base import Floats, Ints, numbered, require
from reid.methods.anfi.head import Head
from reid.methods.anfi.losses import Episode, anfi_terms, simulate
from reid.methods.anfi.settings import AnfiConfig
from reid.methods.default.blocks import Blocks

_IMAGES_PER_PERSON = (2, 3, 3, 4, 6, 10)
_EPISODES, _GALLERY, _PEOPLE, _QUERIES = 24, 300, 96, 3


def fit_head(rows: Floats, labels: Ints, modality: Ints, config: AnfiConfig, seed: int = 0) -> Head:
    """Learn from episodes shaped like a search: a gallery of one modality, queries of the other.

    Args:
        rows: (n, dim), unit length.
        labels: (n,) people or blocks; negative ones are left out.
        modality: (n,) numbers. With only one, queries are the images that a gallery leaves.
    """
    known = labels >= 0
    require(known.any(), "ANFI's head cannot be trained: every embedding is an outlier.")
    blocks = Blocks(rows[known], modality[known], numbered(labels[known]))
    head = Head(config, rows.shape[1], seed)
    optimiser = torch.optim.Adam(head.parameters(), 2e-3)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, config.steps)
    for episode in islice(cycle(_episodes(blocks, config, seed)), config.steps):
        with torch.enable_grad():
            terms = anfi_terms(head, episode)
            (terms["id"] + config.lambda_rr * terms["rr"]).backward()
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
    return head


def _episodes(blocks: Blocks, config: AnfiConfig, seed: int) -> Iterator[Episode]:
    rows, modality = blocks.whitened_rows, blocks.sensor
    members = np.split(np.argsort(blocks.label, kind="stable"), blocks.sizes.cumsum()[:-1])
    prototypes = torch.from_numpy(cluster.centroids(rows, blocks.label))
    rng = np.random.default_rng(seed)
    generator = torch.Generator().manual_seed(seed)
    for each in np.resize(_IMAGES_PER_PERSON, _EPISODES).tolist():
        people = rng.permutation(len(members))[: min(_PEOPLE, _GALLERY // each)]
        side = rng.choice(modality)
        gallery = []
        queries = []
        for person in people:
            own = rng.permutation(members[person])
            gallery.append(own[modality[own] == side][: rng.integers(each // 2, 3 * each // 2) + 1])
            other = own[modality[own] != side]
            queries.append((other if len(other) else own[len(gallery[-1]) :])[:_QUERIES])
        parts = gallery + queries
        size = sum(map(len, gallery))
        if size >= 2:
            batch = torch.from_numpy(rows[np.concatenate(parts)])
            labels = np.tile(np.arange(len(people)), 2).repeat([len(part) for part in parts])
            k = max(2, round(size / len(people) * rng.uniform(0.7, 1.3)))
            yield simulate(
                config, batch, torch.tensor(labels), prototypes[people], size, k, generator
            )
