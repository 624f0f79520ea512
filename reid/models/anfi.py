"""ANFI's relations and its mixing head. This is a reconstruction: see docs/methods.md."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cluster.shards import blocks
from reid.config import AnfiConfig

_STATISTICS, _HIDDEN = 10, 32
_UNTRAINED_LOGIT = -1.4  # w = 0.2


class Lists(NamedTuple):
    """Each row's k neighbours, and its cosines to them. The first is the row itself; the others
    are gallery rows. A query's own number lies beyond the gallery's."""

    indices: Tensor
    cosines: Tensor


class Relations(NamedTuple):
    """How each row relates to its neighbours. All are (n, k); `mutual` ones list it in turn."""

    indices: Tensor
    cosines: Tensor
    overlap: Tensor
    mutual: Tensor
    affinity: Tensor
    discrepancy: Tensor

    def features(self, rows: Tensor, gallery: Tensor) -> tuple[Tensor, Tensor]:
        """Eq. 4 and 8: the affinity feature, and the discrepancy feature."""
        others = F.pad(self.indices[:, 1:], (1, 0))  # no bag may be empty, so one of no weight
        near, away = (
            weights[:, :1] * rows
            + F.embedding_bag(
                others, gallery, mode="sum", per_sample_weights=F.pad(weights[:, 1:], (1, 0))
            )
            for weights in (self.affinity, self.discrepancy)
        )
        return near, rows - away


def relate(lists: Lists, gallery: Lists, tau: float, sign: int) -> Relations:
    """Affinity follows the cosine; discrepancy, the overlap of the two neighbourhoods."""
    (indices, cosines), (count, k) = lists, lists.indices.shape
    affinity = (cosines / tau).softmax(dim=1)
    unit, (ordered, order) = F.normalize(affinity), indices.sort(dim=1)
    overlaps, mutual = [], []
    for rows in blocks(slice(0, count), max(1, (1 << 21) // k**2)):
        # Look each neighbour's neighbours up in the row's own sorted list.
        theirs, their_cosines = (part[indices[rows, 1:]] for part in gallery)
        place = torch.searchsorted(ordered[rows], theirs.flatten(1)).clamp_(max=k - 1)
        own = unit[rows].gather(1, order[rows].gather(1, place))
        shared = (own * (ordered[rows].gather(1, place) == theirs.flatten(1))).view(theirs.shape)
        overlaps.append((shared * F.normalize((their_cosines / tau).softmax(2), dim=2)).sum(dim=2))
        mutual.append((theirs == indices[rows, :1, None]).any(dim=2).float())
    overlap, listed = (F.pad(torch.cat(parts), (1, 0), value=1) for parts in (overlaps, mutual))
    discrepancy = (sign * overlap / tau).softmax(dim=1)
    return Relations(indices, cosines, overlap, listed, affinity, discrepancy)


class Head(nn.Module):
    """Predicts w, each row's share of discrepancy. Until it is trained, w is a constant."""

    def __init__(self, config: AnfiConfig, dim: int, seed: int = 0) -> None:
        super().__init__()
        self.config, self.dim = config, dim
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            width = 2 * dim if config.inputs == "features" else _STATISTICS
            self.hidden, self.output = nn.Linear(width, _HIDDEN), nn.Linear(_HIDDEN, 1)
        nn.init.zeros_(self.output.weight)
        nn.init.constant_(self.output.bias, _UNTRAINED_LOGIT)

    @torch.no_grad()
    def narrow(self, axes: Tensor) -> None:
        """From now on, take embeddings that are projected on these orthonormal columns."""
        if self.config.inputs == "features":
            weight = self.hidden.weight.unflatten(1, (2, -1)) @ axes.to(self.hidden.weight)
            self.hidden.weight = nn.Parameter(weight.flatten(1))
        self.dim = axes.shape[1]

    def forward(
        self, near: Tensor, away: Tensor, relations: Relations, discrepancy: bool = True
    ) -> tuple[Tensor, Tensor]:
        """The unit-length mix of the two features, and w as (n, 1)."""
        if self.config.inputs == "features":
            inputs = 10 * torch.cat([near, away], dim=1)
        else:
            inputs = 4 * (_statistics(near, away, relations) - 0.5)
        w = self.output(self.hidden(inputs).relu()).sigmoid() * discrepancy
        return F.normalize(near.lerp(away, w)), w


def _statistics(near: Tensor, away: Tensor, relations: Relations) -> Tensor:
    """How close, and how closely knit, a neighbourhood is; in no way who is in it."""
    k = relations.indices.shape[1]
    columns = [near.norm(dim=1), away.norm(dim=1), torch.full_like(near[:, 0], 2 / k)]
    for values in (relations.cosines, relations.overlap):
        others = values[:, min(1, k - 1) :]
        columns += [others.amax(dim=1), others.mean(dim=1), others.amin(dim=1)]
    return torch.stack([*columns, relations.mutual[:, min(1, k - 1) :].mean(dim=1)], dim=1)
