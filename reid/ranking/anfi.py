"""Ranking by ANFI's mixed features. Queries draw on the gallery, and never on each other."""

from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional as F

from cluster.errors import require
from cluster.neighbours import nearest
from cluster.shards import blocks
from cluster.vectors import Floats, Ints
from reid.config import AnfiConfig
from reid.models.anfi import Head, relate
from reid.ranking.anfi_fit import fit_head
from reid.ranking.block import canonical_order, gallery_blocks
from reid.ranking.common import Distances, Images, cosine_distances, require_counts

_LARGEST_K = 64  # the overlaps cost k squared for each image


class Mixed(NamedTuple):
    """For the gallery's rows and then the queries': features, w, and neighbours among them."""

    features: Floats
    w: Floats
    neighbours: Ints


def anfi(
    images: Images,
    *,
    head: Head | None = None,
    k: int | None = None,
    tau: float | None = None,
    discrepancy: bool = True,
) -> Distances:
    """Adaptive neighbour feature interaction (arXiv 2607.25407), as reconstructed.

    Args:
        head: A model's `Embedder.head`, or `reid.fit_anfi`'s result. If None, one is trained on
            the gallery's own clusters.
        k: Neighbours, the image itself included. By default, one more than the gallery's images
            per block; or 1, which is plain cosine, if it has no blocks.
        tau: By default, the one that the head was trained with.
        discrepancy: If False, affinity alone, which needs no head.
    """
    features = mix(images, head, k, tau, discrepancy).features
    return cosine_distances(features[len(images.gallery) :], features[: len(images.gallery)])


def mix(
    images: Images,
    head: Head | None = None,
    k: int | None = None,
    tau: float | None = None,
    discrepancy: bool = True,
) -> Mixed:
    require_counts(k=k)
    require(k is None or k <= 4 * _LARGEST_K, f"k must be at most {4 * _LARGEST_K}, not {k}.")
    require(tau is None or tau > 0, f"tau must be above 0, not {tau}.")
    gallery, dim = images.gallery, images.gallery.shape[1]
    require(
        head is None or head.config.inputs != "features" or head.dim == dim,
        f"This head was trained on embeddings of another width than {dim}.",
    )
    if k is None or (discrepancy and head is None):
        node = gallery_blocks(images).node
        size = len(node) / (node.max() + 1)
        k = k or (1 if size == 1 else min(round(size) + 1, _LARGEST_K))
        if discrepancy and head is None and k > 1:
            order, config = canonical_order(gallery), AnfiConfig(tau=tau or AnfiConfig.tau)
            head = fit_head(gallery[order], node[order], np.zeros(len(node), int), config)
    config = head.config if head else AnfiConfig()
    indices, cosines = _neighbours(images, min(k, len(gallery)))
    relations = relate(indices, cosines, tau or config.tau, config.sign)
    nodes = torch.from_numpy(np.concatenate([gallery, images.query]))
    features, w = torch.empty_like(nodes), torch.zeros(len(nodes), 1)
    with torch.no_grad():
        for rows in blocks(slice(0, len(nodes)), 4096):
            part = relations.take(rows)
            if head and discrepancy:
                features[rows], w[rows] = head(nodes, part)
            else:
                features[rows] = F.normalize(part.features(nodes, part.affinity, part.affinity)[0])
    return Mixed(features.numpy(), w.numpy()[:, 0], indices.numpy())


def _neighbours(images: Images, k: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Each row itself, then its `k - 1` nearest other gallery rows; and their cosines."""
    among, asked = nearest(images.gallery, k=k), nearest(images.query, images.gallery, k=k)
    indices, distances = (np.vstack(parts) for parts in zip(among, asked, strict=True))
    own = np.arange(len(indices))[:, None]
    others = np.argsort(indices == own, axis=1, kind="stable")[:, : k - 1]
    indices = np.hstack([own, np.take_along_axis(indices, others, 1)])
    distances = np.pad(np.take_along_axis(distances, others, 1), ((0, 0), (1, 0)))
    return torch.from_numpy(indices), torch.from_numpy(1 - distances / 2)
