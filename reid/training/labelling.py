"""An epoch's labels: cluster each modality, then match the two sides into blocks."""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

import cluster
from cluster.base import Floats, Ints, even_sample, numbered, unit_rows
from cluster.centres import centre
from cluster.scale import Clustering, silhouette
from cluster.shards import ShardRunner, one_shard
from cluster.ties import Ties
from cluster.wccn import SAMPLE
from reid.config import TrainConfig
from reid.data.cache import CachedImages
from reid.methods.default.labelling import find_clusters, split_by_camera, whitened_nodes
from reid.methods.default.quality import quality
from reid.methods.labels import Clusters, Labelling, Matchable, Side, Stage
from reid.methods.qgm_br.labelling import match_into_blocks, nodes_of

type Labeller = Callable[[Mapping[str, Floats], Mapping[str, Stage]], Labelling]
"""Takes this worker's share of the embeddings and the run's stage, each by modality. Every worker
calls it together, and gets the labels of all the images."""


def sides_of(images: Mapping[str, CachedImages], config: TrainConfig) -> dict[str, Side]:
    """Gather what labelling may know of each modality."""
    sides = {m: Side(m, own.facts, paired=len(images) > 1) for m, own in images.items()}
    return {
        modality: side._replace(colours=images[modality].colours)
        if config.clustering.colour and not side.is_named
        else side
        for modality, side in sides.items()
    }


def local_labeller(config: TrainConfig, sides: Mapping[str, Side]) -> Labeller:
    """Make the `Labeller` for one worker, which does the work itself."""

    def label(embeddings: Mapping[str, Floats], stages: Mapping[str, Stage]) -> Labelling:
        clusters = {
            modality: cluster_side(embeddings[modality], side, config, stages[modality])
            for modality, side in sides.items()
        }
        return join_sides(clusters, config)

    return label


def cluster_side(
    embeddings: Floats,
    side: Side,
    config: TrainConfig,
    stage: Stage,
    shards: ShardRunner = one_shard,
) -> Clusters:
    """Cluster one modality; or, if its people are known, take them as the clusters."""
    rows = unit_rows(embeddings)
    centred = centre(rows, side.camera) if config.clustering.centre else rows
    if side.is_named:
        people = numbered(side.hints.name)
        found = Clustering(people, 0, 0.0, silhouette(centred, people))
        ties = side.hints.ties.of_clusters(people)
        recurrence = 1.0
    else:
        found, ties, recurrence = find_clusters(centred, side, config.clustering, stage, shards)
    block = np.arange(len(ties.name))
    chosen = cluster.representatives(centred, found.labels, shards=shards)
    nodes = centroids = cluster.centroids(rows, found.labels)
    if len(block) < len(rows):  # single images are their own nodes, so one array serves for both
        nodes = unit_rows(nodes_of(centroids, rows[chosen], config.matching))
    camera = side.camera if config.loss.by_camera else np.zeros_like(side.camera)
    proxies = split_by_camera(rows, found.labels, centroids, camera)
    matchable = _matchable(centred, found.labels, chosen, config)
    return Clusters(found, chosen, centroids, nodes, proxies, block, ties, matchable, recurrence)


def _matchable(centred: Floats, labels: Ints, chosen: Ints, config: TrainConfig) -> Matchable:
    centroids = cluster.centroids(centred, labels)
    sample = even_sample(centred, SAMPLE)
    sample = sample[labels[sample] >= 0]
    nodes = nodes_of(centroids, centred[chosen], config.matching)
    return Matchable(nodes, centred[sample], centroids[labels[sample]])


def join_sides(
    sides: Mapping[str, Clusters], config: TrainConfig, shards: ShardRunner = one_shard
) -> Labelling:
    """Give the clusters their blocks, and score the result."""
    start = time.perf_counter()
    first, last = (list(sides.values())[at] for at in (0, -1))
    blocks = [first.block]
    if len(sides) == 2:
        blocks.append(len(first.block) + last.block)
    ties = Ties(
        np.concatenate([side.ties.name for side in sides.values()]),
        np.hstack([own[side.ties.apart] for own, side in zip(blocks, sides.values(), strict=True)]),
    )
    if len(sides) == 2 and ties.name.min() < 0:
        # A single image would match mostly by chance, and training would then make that true.
        paired = np.intersect1d(first.ties.name, last.ties.name)
        paired = paired[paired >= 0]
        entered = [(s.sizes > 1) & ~np.isin(s.ties.name, paired) for s in sides.values()]
        views = [side.matchable for side in sides.values() if side.matchable]
        nodes = [view.nodes[mask] for view, mask in zip(views, entered, strict=True)]
        if config.clustering.wccn:
            nodes = whitened_nodes(nodes, views)
        blocks = match_into_blocks(nodes, entered, config.matching, shards)
    settled = np.split(ties.enforced(np.concatenate(blocks)), [len(first.block)])[: len(sides)]
    joined = {
        modality: replace(side, block=block, matchable=None)
        for (modality, side), block in zip(sides.items(), settled, strict=True)
    }
    return Labelling(joined, quality(list(sides.values())), time.perf_counter() - start)
