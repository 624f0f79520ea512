"""ANFI's relations and its mixing head. This is a reconstruction: see docs/methods.md."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cluster.base import slices
from reid.methods.anfi.settings import AnfiConfig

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
        """Return the affinity features (Eq. A1) and the discrepancy features (Eq. A2)."""
        others = F.pad(self.indices[:, 1:], (1, 0))  # no bag may be empty, so one of no weight
        affinity_features, discrepancy_features = (
            weights[:, :1] * rows
            + F.embedding_bag(
                others, gallery, mode="sum", per_sample_weights=F.pad(weights[:, 1:], (1, 0))
            )
            for weights in (self.affinity, self.discrepancy)
        )
        return affinity_features, rows - discrepancy_features


def relate(lists: Lists, gallery: Lists, tau: float, sign: int) -> Relations:
    """Weigh each row's neighbours: affinity by cosine, and discrepancy by shared neighbours."""
    indices, cosines = lists
    count, k = indices.shape
    affinity = (cosines / tau).softmax(dim=1)
    unit = F.normalize(affinity)
    ordered, order = indices.contiguous().sort(dim=1)
    overlaps, mutual = [], []
    for rows in slices(count, max(1, (1 << 21) // k**2)):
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
            torch.default_generator.manual_seed(seed)  # the CPU's alone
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
        self,
        affinity_features: Tensor,
        discrepancy_features: Tensor,
        relations: Relations,
        discrepancy: bool = True,
    ) -> tuple[Tensor, Tensor]:
        """Return the unit-length mix of the two features (Eq. A3), and w as (n, 1)."""
        if self.config.inputs == "features":
            inputs = 10 * torch.cat([affinity_features, discrepancy_features], dim=1)
        else:
            inputs = 4 * (_statistics(affinity_features, discrepancy_features, relations) - 0.5)
        w = self.output(self.hidden(inputs).relu()).sigmoid() * discrepancy
        return F.normalize(affinity_features.lerp(discrepancy_features, w)), w


def _statistics(
    affinity_features: Tensor, discrepancy_features: Tensor, relations: Relations
) -> Tensor:
    """How close, and how closely knit, a neighbourhood is; in no way who is in it."""
    k = relations.indices.shape[1]
    columns = [
        affinity_features.norm(dim=1),
        discrepancy_features.norm(dim=1),
        torch.full_like(affinity_features[:, 0], 2 / k),
    ]
    for values in (relations.cosines, relations.overlap):
        others = values[:, min(1, k - 1) :]
        columns += [others.amax(dim=1), others.mean(dim=1), others.amin(dim=1)]
    return torch.stack([*columns, relations.mutual[:, min(1, k - 1) :].mean(dim=1)], dim=1)
