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
from cluster.damping import SAMPLE, Damping
from cluster.errors import require
from cluster.recurrence import Recurrence
from cluster.scale import MEAN_DISTANCE, TRUSTED_K1, Clustering, margin, silhouette
from cluster.shards import Shards, one_shard
from cluster.vectors import Floats, Ints, directions, even_sample, numbered, unit_rows
from reid.config import ClusteringConfig, TrainConfig
from reid.data.cache import CachedImages

# Two modalities share a person's images. Matching can join a split, but nothing undoes a merge.
_PAIRED_K1 = 11


class Known(NamedTuple):
    """All that labelling is told of one modality's images; `paired` if there is another."""

    modality: str
    camera: Ints
    person: Ints | None
    colours: Floats | None = None
    paired: bool = False

    @classmethod
    def of(cls, images: CachedImages, config: TrainConfig, modalities: int) -> "Known":
        colours = images.colours if config.clustering.colour and not config.supervised else None
        return cls(images.modality, images.camera, images.person, colours, modalities > 1)


class Matchable(NamedTuple):
    """One modality as matching sees it, centred.

    Attributes:
        nodes: (K, dim).
        members: Some images, and `centroids` their clusters': how a person varies.
    """

    nodes: Floats
    members: Floats
    centroids: Floats


class Proxies(NamedTuple):
    """One modality's clusters, split by camera into P parts.

    Attributes:
        labels: Each image's part; -1 for outliers.
        centroids: (P, dim).
        cluster: (P,), and likewise `camera`.
    """

    labels: Ints
    centroids: Floats
    cluster: Ints
    camera: Ints


@dataclass(frozen=True)
class Clusters:
    """One modality's K clusters.

    Attributes:
        found: Each image's label, and the settings that gave it.
        representatives: (K,), the images that centre search chose.
        centroids: (K, dim).
        nodes: (K, dim), as the losses see them.
        block: (K,). Until the modalities are matched, the person if known, else the cluster.
        matchable: None once the sides are joined, as every worker is then sent a copy.
        recurrence: From 0, if people are seen too seldom to cluster, to 1.
    """

    found: Clustering
    representatives: Ints
    centroids: Floats
    nodes: Floats
    proxies: Proxies
    block: Ints
    matchable: Matchable | None
    recurrence: float

    @property
    def sizes(self) -> Ints:
        return np.bincount(self.found.labels[self.found.labels >= 0])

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

    @property
    def recurrence(self) -> float:
        return min(side.recurrence for side in self.sides.values())

    @property
    def matched_share(self) -> float:
        """The share of the images whose block has both modalities."""
        first, second = self.sides.values()
        shared = np.intersect1d(first.block, second.block)
        return float(np.isin(np.append(first.image_blocks, second.image_blocks), shared).mean())


Hints = Mapping[str, int | None]
Labeller = Callable[[Mapping[str, Floats], Hints], Labelling]
"""Takes this worker's share of the embeddings and the last k1, by modality. Every worker calls it
together, and gets the labels of all the images."""


def local_labeller(config: TrainConfig, images: Mapping[str, CachedImages]) -> Labeller:
    """The `Labeller` for one worker, which does the work itself."""

    def label(embeddings: Mapping[str, Floats], hints: Hints) -> Labelling:
        sides = {
            m: cluster_side(embeddings[m], Known.of(side, config, len(images)), config, hints[m])
            for m, side in images.items()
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
    if images.person is None:
        found = _cluster(centred, images, settings, hint, MEAN_DISTANCE, shards)
        recurring = 1.0 if settings.eps else Recurrence(centred).overall(found.labels)
        if recurring < 1:  # the less people recur, the more alike two clusters must be to merge
            found = _cluster(
                centred, images, settings, hint, MEAN_DISTANCE * recurring**0.5, shards
            )
        block = np.arange(found.labels.max() + 1)
    else:
        block, labels = np.unique(images.person, return_inverse=True)
        found, recurring = Clustering(labels, 0, 0.0, silhouette(centred, labels)), 1.0
    chosen = cluster.representatives(centred, found.labels, shards=shards)
    centroids, share = cluster.centroids(rows, found.labels), config.matching.centroid_share
    centred_centroids = cluster.centroids(centred, found.labels)
    sample = even_sample(centred, SAMPLE)
    sample = sample[found.labels[sample] >= 0]
    matchable = Matchable(
        nodes=share * centred_centroids + (1 - share) * centred[chosen],
        members=centred[sample],
        centroids=centred_centroids[found.labels[sample]],
    )
    # Single images are their own nodes, and one array is then sent for both.
    alone = len(block) == len(rows)
    nodes = centroids if alone else unit_rows(share * centroids + (1 - share) * rows[chosen])
    camera = images.camera if config.loss.by_camera else np.zeros_like(images.camera)
    proxies = _proxies(rows, found.labels, centroids, numbered(camera))
    return Clusters(found, chosen, centroids, nodes, proxies, block, matchable, recurring)


def _proxies(rows: Floats, labels: Ints, centroids: Floats, camera: Ints) -> Proxies:
    inside, parts = labels >= 0, np.full(len(labels), -1)
    cameras = camera.max() + 1
    pairs, parts[inside] = np.unique((labels * cameras + camera)[inside], return_inverse=True)
    if len(pairs) > len(centroids):
        centroids = cluster.centroids(rows, parts)
    return Proxies(parts, centroids, *np.divmod(pairs, cameras))


def _cluster(
    centred: Floats,
    images: Known,
    settings: ClusteringConfig,
    hint: int | None,
    mean_distance: float,
    shards: Shards,
) -> Clustering:
    described = centred
    if settings.colour and images.colours is not None:
        colours = centre(images.colours, images.camera) if settings.centre else images.colours
        described = unit_rows(np.hstack([centred, np.float32(settings.colour) * colours]))
    found = cluster.best_clustering(
        described,
        k1=settings.k1,
        k2=settings.k2,
        eps=settings.eps,
        min_samples=settings.min_samples,
        mean_distance=mean_distance,
        near=hint,
        trusted_k1=_PAIRED_K1 if images.paired else TRUSTED_K1,
        damping=settings.damping,
        camera=images.camera,
        camera_penalty=settings.camera_penalty,
        hub_penalty=settings.hub_penalty,
        shards=shards,
    )
    require(
        found.labels.max() >= 0,
        f"All {len(centred)} {images.modality} images are outliers, leaving nothing to train on. "
        f"Lower clustering.min_samples (now {settings.min_samples}) or raise clustering.eps "
        f"(now {found.eps}).",
    )
    # Quality is the network's alone, so the colours have no part in it.
    return found._replace(silhouette=silhouette(centred, found.labels))


def join_sides(
    sides: Mapping[str, Clusters], config: TrainConfig, shards: Shards = one_shard
) -> Labelling:
    """Give the clusters their blocks, and score the result."""
    start, blocks = time.perf_counter(), [side.block for side in sides.values()]
    if len(sides) == 2 and not config.supervised:
        blocks = _matched(list(sides.values()), config, shards)
    joined = {
        modality: replace(side, block=block, matchable=None)
        for (modality, side), block in zip(sides.items(), blocks, strict=True)
    }
    return Labelling(joined, quality(list(sides.values())), time.perf_counter() - start)


def _matched(sides: list[Clusters], config: TrainConfig, shards: Shards) -> list[Ints]:
    """Each side's blocks. A single image would match mostly by chance, and training would then
    make the match true, so it stays a block by itself."""
    counts, settings = [len(side.block) for side in sides], config.matching
    block = sum(counts) + np.arange(sum(counts))
    several = [side.sizes > 1 for side in sides]
    if settings.enabled and all(mask.any() for mask in several):
        views = [side.matchable for side in sides if side.matchable]
        nodes = [view.nodes[mask] for view, mask in zip(views, several, strict=True)]
        if config.clustering.damping:
            damping = Damping.of(
                np.concatenate([view.members for view in views]),
                np.concatenate([view.centroids for view in views]),
            )
            nodes = [damping(directions(side)) for side in nodes]
        matching = cluster.match_graphs(
            *nodes,
            threshold=settings.threshold,
            alpha=settings.alpha,
            beta=settings.beta,
            forced=settings.forced,
            shards=shards,
        )
        block[np.concatenate(several)] = np.append(matching.visible_block, matching.infrared_block)
    return np.split(numbered(block), counts[:1])


def quality(sides: list[Clusters]) -> float:
    """A score for the embeddings that needs no labels; from about 0 to 1, and higher is better.

    It averages how well each modality's clusters separate with how clearly a cluster has one
    partner in the other. A collapse into a few tight clusters would score well on both, so the
    average is scaled by the share of the most possible entropy that the labels carry.
    """
    scores = [np.mean([side.found.silhouette for side in sides])]
    if len(sides) == 2:
        scores.append(np.mean([_partnership(*sides), _partnership(*sides[::-1])]))
    return float(np.mean(scores) * np.mean([_entropy(side) for side in sides]))


def _partnership(side: Clusters, other: Clusters) -> float:
    if len(other.block) < 2:
        return 0.0
    sample = torch.tensor(side.centroids[:: -(-len(side.block) // 1000)])
    best, second = (sample @ torch.tensor(other.centroids).T).topk(2).values.numpy().T
    return float(margin(best, second).mean())


def _entropy(side: Clusters) -> float:
    shares = side.sizes / side.sizes.sum()
    return float(-(shares * np.log(shares)).sum() / math.log(max(2, len(side.found.labels))))
