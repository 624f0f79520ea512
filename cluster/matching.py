"""Quadratic graph matching (QGM-BR, Eq. 4): visible and infrared nodes into shared blocks."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from cluster.base import Floats, Ints, numbered, require, slices, unit_pair, unit_rows
from cluster.labels import find
from cluster.shards import ShardRunner, one_shard

DENSE_UP_TO = 4_000_000  # pairs; beyond this only each node's nearest are scored
_CANDIDATES = 16
# SSIM's usual stabilisers, (0.01 L)^2 and (0.03 L)^2, for cosines, whose range L is 2.
_LEVEL, _SPREAD = 0.02**2, 0.06**2


@dataclass(frozen=True)
class Matching:
    """The block of every node.

    Attributes:
        visible_block: (K,).
        infrared_block: (L,).
        anchors: How many pairs were sure enough to fix first.
    """

    visible_block: NDArray[np.int64]
    infrared_block: NDArray[np.int64]
    anchors: int


class _Side(NamedTuple):
    """Nodes, and the statistics of their profiles: their cosines to their own side's anchors."""

    nodes: Floats
    factor: Floats  # two profiles' covariance is the dot product of their factors
    mean: Floats
    variance: Floats

    def take(self, rows: Ints | slice) -> "_Side":
        return _Side(*(part[rows] for part in self))


def match_graphs(
    visible: ArrayLike,
    infrared: ArrayLike,
    *,
    threshold: float = 0.75,
    alpha: float = 0.95,
    beta: float = 0.05,
    forced: bool = True,
    shards: ShardRunner = one_shard,
) -> Matching:
    """Put every node into one of min(K, L) blocks, each with nodes of both modalities.

    Mutual nearest pairs with a cosine above `threshold` are anchors. The rest of the smaller side
    is assigned one to one, for the greatest total of `alpha` * cosine + `beta` * the SSIM of the
    two nodes' profiles. Each node then left on the larger side joins its best partner.
    Block b holds node b of the smaller side.

    Args:
        visible: (K, dim) nodes.
        infrared: (L, dim) nodes.
        forced: If False, a node that is no partner's nearest, and is nearest to none, then gets a
            block of its own, and blocks are numbered anew. One split or merged cluster forces a
            chain of wrong pairs on a one-to-one assignment.

    >>> match_graphs([[1, 0], [0, 1]], [[0.1, 1], [1, 0.2], [1, 0.1]]).infrared_block.tolist()
    [1, 0, 0]
    """
    pair = unit_pair(visible, infrared, ("visible", "infrared"))
    require(
        all(map(len, pair)),
        f"Matching needs nodes on both sides, not {len(pair[0])} visible and {len(pair[1])} "
        "infrared.",
    )
    require(alpha > 0 and beta >= 0, f"Need alpha > 0 and beta >= 0, not {alpha} and {beta}.")
    swap = len(pair[0]) > len(pair[1])
    few, many = pair[::-1] if swap else pair

    forward, backward = find(few, many, 1, True, shards), find(many, few, 1, True, shards)
    best = forward.indices[:, 0]
    mutual = backward.indices[best, 0] == np.arange(len(few))
    anchors = np.flatnonzero(mutual & (forward.cosines[:, 0] > threshold))
    block = np.full(len(many), -1)
    block[best[anchors]] = anchors

    weights = (alpha, beta if len(anchors) >= 2 else 0.0)
    small, large = _profile(few, many, anchors, best[anchors])
    while len(waiting := np.setdiff1d(np.arange(len(few)), block)):
        free = np.flatnonzero(block < 0)
        rows, columns = _assign(small.take(waiting), large.take(free), weights, shards)
        block[free[columns]] = waiting[rows]
    if len(free := np.flatnonzero(block < 0)):
        block[free] = _best_partners(large.take(free), small, weights, shards)
    order = -1 if swap else 1
    sides = (np.arange(len(few)), block)[::order]
    if not forced:
        sides = _release(sides, (best, backward.indices[:, 0])[::order])
    return Matching(sides[0], sides[1], len(anchors))


def _release(sides: tuple[Ints, ...], nearest: tuple[Ints, ...]) -> tuple[Ints, Ints]:
    """Give a block of its own to each node that neither is nor has a nearest in its block."""
    offset = len(sides[0])
    block = np.concatenate(sides)
    wanted = np.append(nearest[0] + offset, nearest[1])
    held = block[wanted] == block
    held[wanted[held]] = True
    block = numbered(np.where(held, block, len(block) + np.arange(len(block))))
    return block[:offset], block[offset:]


def _profile(few: Floats, many: Floats, few_anchors: Ints, many_anchors: Ints) -> list[_Side]:
    """Profile statistics, in no more than `dim` numbers a node however many anchors there are."""
    count = max(1, len(few_anchors))
    nodes = [torch.tensor(side) for side in (few, many)]
    anchors = [nodes[0][few_anchors], nodes[1][many_anchors]]
    centres = [side.sum(dim=0) / count for side in anchors]
    left, right = ((a - c) / count**0.5 for a, c in zip(anchors, centres, strict=True))
    if count <= few.shape[1]:
        factors = [nodes[0] @ left.T, nodes[1] @ right.T]
        variances = [factor.square().sum(dim=1) for factor in factors]
    else:
        variances = [
            (side @ (basis.T @ basis)).mul_(side).sum(dim=1)
            for side, basis in zip(nodes, (left, right), strict=True)
        ]
        factors = [nodes[0] @ (left.T @ right), None]
    return [
        _Side(own, own if factor is None else factor.numpy(), (side @ centre).numpy(), v.numpy())
        for own, side, factor, centre, v in zip(
            (few, many), nodes, factors, centres, variances, strict=True
        )
    ]


def _score(left: _Side, right: _Side, weights: tuple[float, float], product: str) -> Floats:
    """Eq. 4 for every pair, or for the `(left, candidates)` pairs of a gathered `right`."""
    cosine = np.einsum(product, left.nodes, right.nodes, optimize=right.nodes.ndim == 2)
    covariance = np.einsum(product, left.factor, right.factor, optimize=right.nodes.ndim == 2)
    mean, variance = left.mean[:, None], left.variance[:, None]
    level = (2 * mean * right.mean + _LEVEL) / (mean**2 + right.mean**2 + _LEVEL)
    spread = (2 * covariance + _SPREAD) / (variance + right.variance + _SPREAD)
    return weights[0] * cosine + weights[1] * level * spread


def _score_all(left: _Side, right: _Side, weights: tuple[float, float]) -> Floats:
    return _score(left, right, weights, "ld,rd->lr")


def _score_rows(
    rows: slice, left: _Side, right: _Side, partners: Ints, weights: tuple[float, float]
) -> Floats:
    return np.concatenate(
        [
            _score(left.take(part), right.take(partners[part]), weights, "ld,lcd->lc")
            for part in slices(rows, 32)
        ]
    )


def _candidates(
    left: _Side, right: _Side, weights: tuple[float, float], shards: ShardRunner
) -> tuple[Ints, Floats]:
    """Each left node's nearest right nodes, and their scores."""
    nodes = unit_rows(left.nodes), unit_rows(right.nodes)
    partners = find(*nodes, _CANDIDATES, True, shards).indices
    scores = shards(_score_rows, len(partners), left, right, partners, weights)
    return partners, np.concatenate(scores)


def _best_partners(
    left: _Side, right: _Side, weights: tuple[float, float], shards: ShardRunner
) -> Ints:
    if len(left.nodes) * len(right.nodes) <= DENSE_UP_TO:
        return _score_all(left, right, weights).argmax(axis=1)
    partners, scores = _candidates(left, right, weights, shards)
    return partners[np.arange(len(partners)), scores.argmax(axis=1)]


def _assign(
    small: _Side, large: _Side, weights: tuple[float, float], shards: ShardRunner
) -> tuple[Ints, Ints]:
    """Pair some of the small side, one to one: all of it, if every pair can be scored."""
    height, width = len(small.nodes), len(large.nodes)
    if height * width <= DENSE_UP_TO:
        rows, columns = linear_sum_assignment(_score_all(small, large, weights), maximize=True)
        return rows, columns
    partners, scores = _candidates(small, large, weights, shards)
    suitors, back_scores = _candidates(large, small, weights, shards)
    wanted = np.concatenate(
        [
            (np.arange(height)[:, None] * width + partners).ravel(),
            (suitors.astype(np.int64) * width + np.arange(width)[:, None]).ravel(),
        ]
    )
    # The diagonal, at the worst score, makes sure that a full assignment exists.
    pairs, first = np.unique(np.append(wanted, np.arange(height) * (width + 1)), return_index=True)
    gains = np.concatenate([scores.ravel(), back_scores.ravel()]) / sum(weights)
    # Whole-number costs: SciPy's solver can cycle for ever on rounding errors.
    costs = np.round(1e4 * (2 - np.append(gains, np.full(height, -1))))[first]
    rows, columns = min_weight_full_bipartite_matching(
        csr_array((costs, np.divmod(pairs, width)), (height, width))
    )
    # Nodes that were left only the diagonal try again, unless rounds have stopped helping.
    real = np.isin(rows.astype(np.int64) * width + columns, wanted)
    return (rows[real], columns[real]) if real.mean() >= 0.1 else (rows, columns)
