"""Block reasoning (QGM-BR, Eq. 6 to 13): an image is as near as the block that it belongs to."""

import numpy as np
from scipy.sparse import csr_array

import cluster
from cluster.errors import require
from cluster.labels import outliers_apart
from cluster.vectors import Floats, Ints, normalised, unit_rows
from reid.config import BlockConfig
from reid.ranking.common import Distances, Images, listed, require_counts, within
from reid.ranking.structure import Blocks

BLOCK_SHARE = 0.5  # of an image's score; the rest is its own cosine. More would cost rank-1.
LINKS = BlockConfig.m
EXPANSION_HITS, _EXPANSION_WEIGHT = 3, 0.5


def block(
    images: Images,
    *,
    form: str = "default",
    theta: float | None = None,
    m: int = LINKS,
    clustering: bool = True,
    expansion: str = "values",
) -> Distances:
    """Rank by blocks of the gallery. A query's answer never depends on the other queries.

    Args:
        form: "default", or "paper" for the equations as printed.
        theta: The least cosine that links two nodes. By default it is set from the gallery; in
            the paper's form, 0.5.
        m: M, the nearest nodes that a node draws on.
        clustering: If False, every image is a block.
        expansion: The paper's form only. Eq. 10 evens out a row's "values" as printed, or averages
            the "rows" of the nearest nodes, as its text suggests.
    """
    check_links(theta, m)
    require(form in ("default", "paper"), f"form must be default or paper, not {form!r}.")
    require(
        expansion in ("values", "rows"), f"expansion must be values or rows, not {expansion!r}."
    )
    if form == "paper":
        return _as_printed(images, 0.5 if theta is None else theta, m, clustering, expansion)
    gallery, group = images.gallery, images.gallery_group
    blocks = images.blocks if clustering else Blocks(gallery, group, np.arange(len(gallery)))
    nodes = blocks.nodes(theta, m)
    hits = cluster.nearest(images.query, gallery, k=EXPANSION_HITS).indices

    def distances(rows: slice) -> Floats:
        queries = images.query[rows]
        asking = expanded(blocks.damping(queries), nodes, blocks.label[hits[rows]])
        scores = (queries * np.float32(BLOCK_SHARE - 1)) @ gallery.T
        scores += (1 - (BLOCK_SHARE * asking) @ nodes.T).take(blocks.label, axis=1)
        return scores

    return distances


def expanded(queries: Floats, nodes: Floats, hit_blocks: Ints) -> Floats:
    """Query expansion: move each damped query towards the blocks of its nearest images, which
    show its person as the gallery's cameras and modality do."""
    return normalised(queries + np.float32(_EXPANSION_WEIGHT) * nodes[hit_blocks].mean(axis=1))


def check_links(theta: float | None, m: int) -> None:
    require_counts(m=m)
    require(theta is None or 0 < theta <= 1, f"theta must be above 0 and at most 1, not {theta}.")


def _as_printed(
    images: Images, theta: float, m: int, clustering: bool, expansion: str
) -> Distances:
    gallery, node = images.gallery, np.full(len(images.gallery), -1)
    modality = np.zeros(len(node)) if images.gallery_modality is None else images.gallery_modality
    for name in np.unique(modality) if clustering else ():
        labels = cluster.pseudo_labels(gallery[modality == name], eps=0.5)
        node[modality == name] = np.where(labels < 0, -1, labels + node.max() + 1)
    node = outliers_apart(node)
    chosen = cluster.representatives(gallery, node)
    nodes = unit_rows(gallery[chosen])
    affinity = within(nodes, None, np.full(len(nodes), 2 - 2 * theta, np.float32), "Raise theta.")
    affinity.data = 1 - affinity.data / 2
    nearest = cluster.nearest(nodes, k=m)
    best = nearest.cosines
    if expansion == "values":
        means = np.where(best >= theta, best, 0).mean(axis=1)
        affinity.data = np.repeat(means, np.diff(affinity.indptr))
    else:
        affinity = (
            listed(nearest.indices, np.full_like(best, 1 / best.shape[1]), len(nodes)) @ affinity
        )

    def distances(rows: slice) -> Floats:
        cosines = images.query[rows] @ gallery.T
        to_nodes = cosines[:, chosen]
        correction = csr_array(np.where(to_nodes >= theta, to_nodes, 0)) @ affinity
        return 1 - cosines - correction.toarray()[:, node]

    return distances
