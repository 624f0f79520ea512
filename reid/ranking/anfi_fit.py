"""Training ANFI's head alone, on frozen embeddings."""

import numpy as np
import torch

import cluster
from cluster.errors import require
from cluster.vectors import Floats, Ints
from reid.config import AnfiConfig
from reid.losses.anfi import anfi_terms
from reid.models.anfi import Head

_IMAGES_PER_PERSON = (2, 3, 4, 6, 8, 12)
_GALLERY, _PEOPLE = 384, 96


def fit_head(rows: Floats, labels: Ints, modality: Ints, config: AnfiConfig, seed: int = 0) -> Head:
    """Learn from episodes shaped like a search: a gallery of one modality, queries of the other.

    Args:
        rows: (n, dim), unit length.
        labels: (n,) people or blocks; negative ones are left out.
        modality: (n,) numbers. With only one, queries are the images that a gallery leaves.
    """
    known = np.flatnonzero(labels >= 0)
    require(len(known), "ANFI's head cannot be trained: every embedding is an outlier.")
    order = known[np.argsort(labels[known], kind="stable")]
    members = np.split(order, np.unique(labels[order], return_index=True)[1][1:])
    prototypes = torch.from_numpy(cluster.centroids(rows, labels))
    head, rng = Head(config, rows.shape[1], seed), np.random.default_rng(seed)
    optimiser, dice = torch.optim.Adam(head.parameters(), 1e-2), torch.Generator().manual_seed(seed)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, config.steps)
    for _ in range(config.steps):
        each, side = int(rng.choice(_IMAGES_PER_PERSON)), modality[rng.choice(known)]
        people = rng.permutation(len(members))[: min(_PEOPLE, _GALLERY // each)]
        gallery, queries = [], []
        for person in people:
            own = rng.permutation(members[person])
            gallery.append(own[modality[own] == side][: rng.integers(each // 2, 3 * each // 2) + 1])
            other = own[modality[own] != side]
            queries.append((other if len(other) else own[len(gallery[-1]) :])[:4])
        parts, size = gallery + queries, sum(map(len, gallery))
        if size < 2:
            continue
        batch = torch.from_numpy(rows[np.concatenate(parts)])
        targets = torch.from_numpy(
            np.tile(np.arange(len(people)), 2).repeat([len(p) for p in parts])
        )
        k = config.k or round(size / len(people)) + 1
        with torch.enable_grad():
            terms = anfi_terms(head, batch, targets, prototypes[people], size, k, dice)
            (terms["id"] + config.lambda_rr * terms["rr"]).backward()
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
    return head
