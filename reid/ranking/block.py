"""Block reasoning: an image is as near as the block that it belongs to."""

from typing import Literal

import numpy as np

from cluster.base import Floats, Ints, normalised, require, require_counts
from cluster.wccn import Wccn
from reid.methods.default.blocks import Blocks
from reid.methods.qgm_br.settings import BlockConfig
from reid.ranking.block_paper import as_printed
from reid.ranking.cosine import cosine_distances
from reid.ranking.inputs import Candidates, Scorer

BLOCK_SHARE = 0.5  # of an image's score; the rest is its own cosine. More would cost rank-1.
EXPANSION_HITS = 3
_EXPANSION_WEIGHT = 0.5


def block(
    gallery: Candidates,
    *,
    form: Literal["default", "paper"] = "default",
    theta: float | None = None,
    m: int = BlockConfig.m,
    clustering: bool = True,
    expansion: Literal["values", "rows"] = "values",
) -> Scorer:
    """Rank by the gallery's blocks. A query's answer never depends on the other queries.

    Args:
        form: Ours, or QGM-BR's equations as printed.
        theta: The least cosine that links two blocks. By default it is set from the gallery; in
            the paper's form, 0.5.
        m: M, the nearest blocks that a block draws on.
        clustering: If False, every image is a block.
        expansion: The paper's form only. Eq. 10 evens out a row's "values" as printed, or averages
            the "rows" of the nearest nodes, as its text suggests.
    """
    check_links(theta, m)
    if form == "paper":
        return as_printed(gallery, 0.5 if theta is None else theta, m, clustering, expansion)
    rows = gallery.rows
    blocks = gallery.blocks if clustering else Blocks(rows, gallery.sensor, np.arange(len(rows)))
    vectors = blocks.vectors(theta, m)

    def score(queries: Floats) -> Floats:
        hits = gallery.searchable.nearest(queries, EXPANSION_HITS).indices
        to_blocks = cosine_distances(
            expand(queries, blocks.wccn, vectors, blocks.label[hits]), vectors
        )
        return blend(to_blocks.take(blocks.label, axis=1), cosine_distances(queries, rows))

    return score


def expand(queries: Floats, wccn: Wccn, vectors: Floats, hit_blocks: Ints) -> Floats:
    """Whiten each query, and move it towards the blocks of its nearest images.

    Those show its person as the gallery's cameras and modality do. This is query expansion.
    """
    towards = vectors[hit_blocks].mean(axis=1)
    return normalised(wccn(queries) + np.float32(_EXPANSION_WEIGHT) * towards)


def blend(by_block: Floats, by_image: Floats) -> Floats:
    """Combine an image's two scores, or its two distances. It overwrites `by_block`."""
    by_block -= by_image
    by_block *= BLOCK_SHARE
    by_block += by_image
    return by_block


def check_links(theta: float | None, m: int) -> None:
    require_counts(m=m)
    require(theta is None or 0 < theta <= 1, f"theta must be above 0 and at most 1, not {theta}.")
