"""QGM-BR's labelling: a node for each cluster, and graph matching of the nodes into blocks."""

from collections.abc import Sequence

import numpy as np

import cluster
from cluster.base import Floats, Ints, Mask, numbered
from cluster.shards import ShardRunner
from reid.config import MatchingConfig


def nodes_of(centroids: Floats, representatives: Floats, settings: MatchingConfig) -> Floats:
    """Mix each cluster's centroid with the row that centre search chose. The paper takes that."""
    share = settings.centroid_share
    return share * centroids + (1 - share) * representatives


def match_into_blocks(
    nodes: Sequence[Floats], entered: Sequence[Mask], settings: MatchingConfig, shards: ShardRunner
) -> list[Ints]:
    """Return the block of each cluster of each of two modalities.

    Args:
        nodes: Those of the clusters that are `entered`. Any other is a block by itself.
    """
    is_entered = np.concatenate(entered)
    block = len(is_entered) + np.arange(len(is_entered))
    if settings.enabled and all(map(len, nodes)):
        matching = cluster.match_graphs(
            *nodes,
            threshold=settings.threshold,
            alpha=settings.alpha,
            beta=settings.beta,
            forced=settings.forced,
            shards=shards,
        )
        block[is_entered] = np.append(matching.visible_block, matching.infrared_block)
    return np.split(numbered(block), [len(entered[0])])
