"""ANFI's relations and its mixing head. This is a reconstruction: see docs/methods.md."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cluster.shards import blocks
from reid.config import AnfiConfig

_STATISTICS, _HIDDEN = 8, 32


class Relations(NamedTuple):
    """Each row's k neighbours, itself first, and how it relates to them. All are (n, k)."""

    indices: Tensor
    cosines: Tensor
    overlap: Tensor
    affinity: Tensor
    discrepancy: Tensor

    def take(self, rows: slice) -> "Relations":
        return Relations(*(part[rows] for part in self))

    def features(
        self, nodes: Tensor, affinity: Tensor, discrepancy: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Eq. 4 and 8 under these weights: the affinity feature, and the discrepancy feature."""
        near, away = (
            F.embedding_bag(self.indices, nodes, mode="sum", per_sample_weights=weights)
            for weights in (affinity, discrepancy)
        )
        return near, nodes[self.indices[:, 0]] - away


def relate(indices: Tensor, cosines: Tensor, tau: float, sign: int) -> Relations:
    """Affinity follows the cosine; discrepancy, the overlap of the two neighbourhoods."""
    affinity, (count, k) = (cosines / tau).softmax(dim=1), indices.shape
    unit, (ordered, order) = F.normalize(affinity), indices.sort(dim=1)
    overlaps = []
    for rows in blocks(slice(0, count), max(1, (1 << 21) // k**2)):
        # Look each neighbour's neighbours up in the row's own sorted list.
        theirs = indices[indices[rows]].flatten(1)
        place = torch.searchsorted(ordered[rows], theirs).clamp_(max=k - 1)
        own = unit[rows].gather(1, order[rows].gather(1, place))
        shared = own * (ordered[rows].gather(1, place) == theirs)
        overlaps.append((shared.view(-1, k, k) * unit[indices[rows]]).sum(dim=2))
    overlap = torch.cat(overlaps)
    return Relations(indices, cosines, overlap, affinity, (sign * overlap / tau).softmax(dim=1))


class Head(nn.Module):
    """Predicts w, each row's share of discrepancy, and mixes its two features by it."""

    def __init__(self, config: AnfiConfig, dim: int, seed: int = 0) -> None:
        super().__init__()
        self.config, self.dim = config, dim
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            width = 2 * dim if config.inputs == "features" else _STATISTICS
            self.hidden, self.output = nn.Linear(width, _HIDDEN), nn.Linear(_HIDDEN, 1)
        nn.init.constant_(self.output.bias, -1)

    def forward(self, nodes: Tensor, relations: Relations) -> tuple[Tensor, Tensor]:
        """The unit-length mixed features, and w as (n, 1)."""
        near, away = relations.features(nodes, relations.affinity, relations.discrepancy)
        if self.config.inputs == "features":
            inputs = 10 * torch.cat([near, away], dim=1)
        else:
            inputs = 4 * (_statistics(relations, near) - 0.5)
        w = self.output(self.hidden(inputs).relu()).sigmoid()
        return F.normalize(near.lerp(away, w)), w


def _statistics(relations: Relations, near: Tensor) -> Tensor:
    """How close, and how closely knit, a neighbourhood is; in no way who is in it."""
    k = relations.indices.shape[1]
    columns = [near.norm(dim=1), torch.full_like(near[:, 0], 2 / k)]
    for values in (relations.cosines, relations.overlap):
        others = values[:, min(1, k - 1) :]
        columns += [others.amax(dim=1), others.mean(dim=1), others.amin(dim=1)]
    return torch.stack(columns, dim=1)
