"""The score that chooses an epoch without labels."""

import math

import numpy as np
import torch

from cluster.base import stride
from cluster.scale import margin
from reid.methods.labels import Clusters


def quality(sides: list[Clusters]) -> float:
    """Score the embeddings by their clusters, from about 0 to 1. Higher is better.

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
    sample = torch.tensor(side.centroids[:: stride(len(side.block), 1000)])
    best, second = (sample @ torch.tensor(other.centroids).T).topk(2).values.numpy().T
    return float(margin(best, second).mean())


def _entropy(side: Clusters) -> float:
    shares = side.sizes / side.sizes.sum()
    return float(-(shares * np.log(shares)).sum() / math.log(max(2, len(side.found.labels))))
