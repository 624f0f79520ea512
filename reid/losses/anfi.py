"""ANFI's noise simulation, identity loss and relationship regularisation."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from reid.config import AnfiConfig
from reid.losses.qgm import masked_mean
from reid.models.anfi import Head, Lists, Relations, relate

_TEMPERATURE = 0.1


class Episode(NamedTuple):
    """A batch after simulated noise. Its first `gallery` rows are the only possible neighbours.

    Attributes:
        prototypes: L_rr's classifier, a unit row for each label. Pseudo-labels change every epoch,
            so there are no classifier weights to learn.
        target: What that classifier says of `ideal_features`.
    """

    near: Tensor
    away: Tensor
    relations: Relations
    labels: Tensor
    gallery: int
    prototypes: Tensor
    target: Tensor


def simulate(
    config: AnfiConfig,
    embeddings: Tensor,
    labels: Tensor,
    prototypes: Tensor,
    gallery: int,
    k: int,
    generator: torch.Generator | None,
) -> Episode:
    count, device = len(embeddings), embeddings.device

    def lists_of(rows: Tensor) -> tuple[Lists, Tensor]:
        own = torch.arange(count, device=device)[:, None]
        cosines = (rows @ rows[:gallery].T).masked_fill(own == own[:gallery].T, -9)
        best, indices = cosines.topk(min(k, gallery) - 1)
        lists = Lists(torch.cat([own, indices], dim=1), F.pad(best, (1, 0), value=1))
        return lists, labels[lists.indices] != labels[:, None]

    clean = 1 - lists_of(embeddings.detach())[1].float().mean()
    alpha = config.alpha_max * clean * torch.rand(count, 1, device=device, generator=generator)
    others = embeddings.detach()[torch.randperm(count, device=device, generator=generator)]
    noisy = F.normalize(embeddings.lerp(others, alpha))
    lists, wrong = lists_of(noisy)
    relations = relate(lists, lists, config.tau, config.sign)
    with torch.no_grad():
        target = (ideal_features(noisy, relations, wrong) @ prototypes.T / _TEMPERATURE).softmax(1)
    near, away = relations.features(noisy, noisy)
    return Episode(near, away, relations, labels, gallery, prototypes, target)


def anfi_terms(head: Head, episode: Episode) -> dict[str, Tensor]:
    """L_id asks that each query's mixed feature rank its own person's above all others."""
    near, away, relations, labels, gallery, prototypes, target = episode
    mixed = head(near, away, relations)[0]
    queries = slice(gallery if gallery < len(mixed) else 0, None)
    logits = mixed[queries] @ mixed[:gallery].T / _TEMPERATURE
    same = labels[queries, None] == labels[:gallery]
    rivals = logits.masked_fill(same, -1e4).logsumexp(dim=1, keepdim=True)
    predicted = (mixed @ prototypes.T / _TEMPERATURE).log_softmax(dim=1)
    return {
        "id": masked_mean(F.softplus(rivals - logits), same),
        "rr": F.kl_div(predicted, target, reduction="batchmean"),
    }


def ideal_features(rows: Tensor, relations: Relations, wrong: Tensor) -> Tensor:
    """What the head would give if it knew which neighbours are other people."""
    itself = relations.indices == relations.indices[:, :1]
    near, away = relations._replace(
        affinity=F.normalize(relations.affinity * ~wrong, p=1),
        discrepancy=F.normalize(relations.discrepancy * (wrong | itself), p=1),
    ).features(rows, rows)
    return F.normalize(near.lerp(away, wrong.float().mean(dim=1, keepdim=True)))
