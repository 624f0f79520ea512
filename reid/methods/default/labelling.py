"""What the default method adds to labelling. With its settings off, this is QGM-BR's DBSCAN."""

import math
from collections.abc import Sequence

import numpy as np

import cluster
from cluster.base import Floats, Ints, directions, numbered, require, unit_rows
from cluster.centres import centre, cluster_sums
from cluster.recurrence import Recurrence
from cluster.scale import K1_LADDER, MEAN_DISTANCE, TRUSTED_K1, Clustering, silhouette
from cluster.shards import ShardRunner
from cluster.ties import Ties
from cluster.tracks import Tracks
from cluster.wccn import Wccn
from reid.config import ClusteringConfig
from reid.methods.labels import Matchable, Proxies, Side, Stage

# Two modalities share a person's images. Matching can join a split, but nothing undoes a merge.
_PAIRED_K1 = 15
_MEAN_DISTANCES = MEAN_DISTANCE, 0.7  # for single images, and for tracks of two or more
_GROWN = 0.8  # the share of a run after which linkage has its whole distance


def find_clusters(
    centred: Floats,
    side: Side,
    settings: ClusteringConfig,
    stage: Stage,
    shards: ShardRunner,
) -> tuple[Clustering, Ties, float]:
    """Cluster one modality's tracks, and measure from 0 to 1 how far its people recur.

    Returns:
        Each image's label, the ties between the clusters, and that measure.
    """
    tracks = Tracks.of(_with_colours(centred, side, settings), side.hints)
    wccn = tracks.wccn if settings.wccn else None
    rows = wccn(tracks.means[:]) if wccn else tracks.means[:]
    frames = len(centred) / len(rows)

    def up_to(share: float, k1: int | None) -> Clustering:
        found = cluster.best_clustering(
            rows,
            k1=k1,
            k2=settings.k2,
            eps=settings.eps,
            min_samples=math.ceil(settings.min_samples / frames),
            mean_distance=share * float(np.interp(frames, (1, 2), _MEAN_DISTANCES)),
            near=stage.last_k1,
            trusted_k1=max(K1_LADDER[0], (_PAIRED_K1 if side.paired else TRUSTED_K1) / frames),
            distrust_higher=frames >= 2,  # a lone track scores 0, which favours merging
            wccn=settings.wccn and not wccn,
            camera=tracks.sensor,
            camera_penalty=settings.camera_penalty,
            hub_penalty=settings.hub_penalty,
            ties=tracks.ties,
            shards=shards,
        )
        require(
            found.labels.max() >= 0,
            f"All {len(centred)} {side.modality} images are outliers, leaving nothing to train on. "
            f"Lower clustering.min_samples (now {settings.min_samples}) or raise clustering.eps "
            f"(now {found.eps}).",
        )
        return found

    found = up_to(1, settings.k1)
    recurrence = share = 1.0
    if not settings.eps:
        recurrence = returning = Recurrence(centred).overall(found.labels[tracks.of_row])
        if frames > 1:
            means = directions(cluster_sums(centred, tracks.of_row)[0])
            returning = Recurrence(means).overall(found.labels)
        # The less people recur, the more alike two clusters must be to merge.
        share = returning**0.5 * _grown(side, settings, stage)
    if share < 1:  # k1 stays, as the silhouette of such fragments would choose it by chance
        found = up_to(share, found.k1)
    labels = found.labels[tracks.of_row]
    # Quality is the network's alone, so the colours have no part in it.
    by_image = found._replace(labels=labels, silhouette=silhouette(centred, labels))
    return by_image, tracks.ties.of_clusters(found.labels), recurrence


def _grown(side: Side, settings: ClusteringConfig, stage: Stage) -> float:
    """The share of its distance that linkage has reached.

    A network learns a wrong merge by heart, so a run starts with only the surest. That splits
    people by camera. Where cameras are unknown, the loss would push those parts apart.
    """
    if len(np.unique(side.camera)) == 1:
        return 1.0
    return float(np.interp(stage.progress, (0, _GROWN), (settings.start, 1)))


def _with_colours(centred: Floats, side: Side, settings: ClusteringConfig) -> Floats:
    if not settings.colour or side.colours is None:
        return centred
    colours = centre(side.colours, side.camera) if settings.centre else side.colours
    return unit_rows(np.hstack([centred, np.float32(settings.colour) * colours]))


def split_by_camera(rows: Floats, labels: Ints, centroids: Floats, camera: Ints) -> Proxies:
    """Make a proxy of each cluster's images in each camera."""
    camera = numbered(camera)
    cameras = camera.max() + 1
    inside = labels >= 0
    proxy = np.full(len(labels), -1)
    pairs, proxy[inside] = np.unique((labels * cameras + camera)[inside], return_inverse=True)
    if len(pairs) > len(centroids):
        centroids = cluster.centroids(rows, proxy)
    return Proxies(proxy, centroids, *np.divmod(pairs, cameras))


def whitened_nodes(nodes: Sequence[Floats], sides: Sequence[Matchable]) -> list[Floats]:
    """Apply one WCCN, with both modalities' clusters as its classes, to each one's nodes."""
    members = np.concatenate([side.members for side in sides])
    wccn = Wccn.of(members, np.concatenate([side.centroids for side in sides]))
    return [wccn(directions(own)) for own in nodes]
