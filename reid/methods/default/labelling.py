"""What the default method adds to labelling. With its settings off, this is QGM-BR's DBSCAN."""

from collections.abc import Sequence

import numpy as np

import cluster
from cluster.base import Floats, Ints, directions, numbered, require, unit_rows
from cluster.centres import centre
from cluster.recurrence import Recurrence
from cluster.scale import MEAN_DISTANCE, TRUSTED_K1, Clustering, silhouette
from cluster.shards import ShardRunner
from cluster.wccn import Wccn
from reid.config import ClusteringConfig
from reid.methods.labels import Matchable, Proxies, Side

# Two modalities share a person's images. Matching can join a split, but nothing undoes a merge.
_PAIRED_K1 = 11


def find_clusters(
    centred: Floats,
    side: Side,
    settings: ClusteringConfig,
    last_k1: int | None,
    shards: ShardRunner,
) -> tuple[Clustering, float]:
    """Cluster one modality, and measure from 0 to 1 how far its people recur."""
    described = _with_colours(centred, side, settings)

    def up_to(mean_distance: float) -> Clustering:
        return cluster.best_clustering(
            described,
            k1=settings.k1,
            k2=settings.k2,
            eps=settings.eps,
            min_samples=settings.min_samples,
            mean_distance=mean_distance,
            near=last_k1,
            trusted_k1=_PAIRED_K1 if side.paired else TRUSTED_K1,
            wccn=settings.wccn,
            camera=side.camera,
            camera_penalty=settings.camera_penalty,
            hub_penalty=settings.hub_penalty,
            shards=shards,
        )

    found = up_to(MEAN_DISTANCE)
    require(
        found.labels.max() >= 0,
        f"All {len(centred)} {side.modality} images are outliers, leaving nothing to train on. "
        f"Lower clustering.min_samples (now {settings.min_samples}) or raise clustering.eps "
        f"(now {found.eps}).",
    )
    recurrence = 1.0 if settings.eps else Recurrence(centred).overall(found.labels)
    if recurrence < 1:  # the less people recur, the more alike two clusters must be to merge
        found = up_to(MEAN_DISTANCE * recurrence**0.5)
    # Quality is the network's alone, so the colours have no part in it.
    return found._replace(silhouette=silhouette(centred, found.labels)), recurrence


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
