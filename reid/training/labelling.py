"""An epoch's labels: cluster each modality, then match the two sides into blocks."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

import cluster
from cluster.centres import centre
from cluster.errors import require
from cluster.scale import Clustering, margin, silhouette
from cluster.shards import Shards, one_shard
from cluster.vectors import Floats, Ints, unit_rows
from reid.config import TrainConfig
from reid.data.cache import CachedImages
from reid.data.table import INFRARED


class Known(NamedTuple):
    """All that labelling is told of one modality's images."""

    modality: str
    camera: Ints
    person: Ints | None

    @classmethod
    def of(cls, images: CachedImages) -> "Known":
        return cls(images.modality, images.camera, images.person)


@dataclass(frozen=True)
class Clusters:
    """One modality's K clusters.

    Attributes:
        found: Each image's label, and the settings that gave it.
        representatives: (K,), the images that centre search chose.
        centroids: (K, dim).
        nodes: (K, dim), as the losses see them.
        centred_nodes: (K, dim), as matching sees them.
        block: (K,). Until the modalities are matched, the person if known, else the cluster.
        sparse: Whether no real clusters were found, so that each image is one.
    """

    found: Clustering
    representatives: Ints
    centroids: Floats
    nodes: Floats
    centred_nodes: Floats
    block: Ints
    sparse: bool

    @property
    def image_blocks(self) -> Ints:
        """Each image's block; -1 for outliers."""
        return np.where(self.found.labels < 0, -1, self.block[self.found.labels])


@dataclass(frozen=True)
class Labelling:
    """The clusters by modality, their `quality`, and the seconds that matching them took."""

    sides: dict[str, Clusters]
    quality: float
    matching_seconds: float


Hints = Mapping[str, int | None]
Labeller = Callable[[Mapping[str, Floats], Hints], Labelling]
"""Takes this worker's share of the embeddings and the last k1, by modality. Every worker calls it
together, and gets the labels of all the images."""


def local_labeller(config: TrainConfig, images: Mapping[str, CachedImages]) -> Labeller:
    """The `Labeller` for one worker, which does the work itself."""

    def label(embeddings: Mapping[str, Floats], hints: Hints) -> Labelling:
        sides = {
            modality: cluster_side(embeddings[modality], Known.of(side), config, hints[modality])
            for modality, side in images.items()
        }
        return join_sides(sides, config)

    return label


def rehearse() -> None:
    """Load, or compile, the kernels that labelling uses."""
    rows = np.random.default_rng(0).random((8, 16), np.float32).repeat(8, axis=0)
    cluster_side(rows, Known("", np.arange(len(rows)) % 2, None), TrainConfig(), None)


def cluster_side(
    embeddings: Floats,
    images: Known,
    config: TrainConfig,
    hint: int | None,
    shards: Shards = one_shard,
) -> Clusters:
    """Cluster one modality, or group it by person if `images` has people."""
    settings, rows = config.clustering, unit_rows(embeddings)
    centred = centre(rows, images.camera) if settings.centre else rows
    sparse = False
    if images.person is None:
        found = cluster.best_clustering(
            centred,
            k1=settings.k1,
            k2=settings.k2,
            eps=settings.eps,
            min_samples=settings.min_samples,
            near=hint,
            fit=settings.infrared_fit if images.modality == INFRARED else 0,
            camera=images.camera,
            camera_penalty=settings.camera_penalty,
            shards=shards,
        )
        if sparse := found.silhouette < settings.least_silhouette:
            found = found._replace(labels=np.arange(len(rows)))
        block = np.arange(found.labels.max() + 1)
        require(
            len(block),
            f"All {len(rows)} {images.modality} images are outliers, leaving nothing to train on. "
            f"Lower clustering.min_samples (now {settings.min_samples}) or raise clustering.eps "
            f"(now {found.eps}).",
        )
    else:
        block, labels = np.unique(images.person, return_inverse=True)
        found = Clustering(labels, 0, 0.0, silhouette(centred, labels))
    chosen = cluster.representatives(centred, found.labels, shards=shards)
    centroids, share = cluster.centroids(rows, found.labels), config.matching.centroid_share
    nodes = unit_rows(share * centroids + (1 - share) * rows[chosen])
    centred_nodes = share * cluster.centroids(centred, found.labels) + (1 - share) * centred[chosen]
    return Clusters(found, chosen, centroids, nodes, centred_nodes, block, bool(sparse))


def join_sides(
    sides: Mapping[str, Clusters], config: TrainConfig, shards: Shards = one_shard
) -> Labelling:
    """Give the clusters their blocks, and score the result."""
    start, joined = time.perf_counter(), dict(sides)
    if len(sides) == 2 and not config.supervised:
        visible, infrared = sides.values()
        blocks = visible.block, infrared.block + len(visible.block)
        # Single images match mostly by chance, and training would then make the matches true.
        if (settings := config.matching).enabled and not (visible.sparse or infrared.sparse):
            matching = cluster.match_graphs(
                visible.centred_nodes,
                infrared.centred_nodes,
                threshold=settings.threshold,
                alpha=settings.alpha,
                beta=settings.beta,
                forced=settings.forced,
                shards=shards,
            )
            blocks = matching.visible_block, matching.infrared_block
        joined = {m: replace(sides[m], block=b) for m, b in zip(sides, blocks, strict=True)}
    return Labelling(joined, quality(list(sides.values())), time.perf_counter() - start)


def quality(sides: list[Clusters]) -> float:
    """A score for the embeddings that needs no labels; from about 0 to 1, and higher is better.

    It averages how well each modality's clusters separate with how clearly a cluster has one
    partner in the other. A collapse into a few tight clusters would score well on both, so the
    average is scaled by the share of the most possible entropy that the labels carry.
    """
    scores = [np.mean([side.found.silhouette for side in sides])]
    if len(sides) == 2:
        scores.append(np.mean([_partnership(*sides), _partnership(*sides[::-1])]))
    return float(np.mean(scores) * np.mean([_entropy(side.found.labels) for side in sides]))


def _partnership(side: Clusters, other: Clusters) -> float:
    if len(other.block) < 2:
        return 0.0
    sample = torch.tensor(side.centroids[:: -(-len(side.block) // 1000)])
    best, second = (sample @ torch.tensor(other.centroids).T).topk(2).values.numpy().T
    return float(margin(best, second).mean())


def _entropy(labels: Ints) -> float:
    shares = np.bincount(labels[labels >= 0]) / np.count_nonzero(labels >= 0)
    return float(-(shares * np.log(shares)).sum() / math.log(max(2, len(labels))))
