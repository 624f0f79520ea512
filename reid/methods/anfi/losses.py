"""ANFI's noise simulation, identity loss and relationship regularisation."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from reid.methods.anfi.head import Head, Lists, Relations, relate
from reid.methods.anfi.settings import AnfiConfig
from reid.methods.qgm_br.losses import masked_mean

_TEMPERATURE = 0.1


class Episode(NamedTuple):
    """A batch after simulated noise. Its first `gallery` rows are the only possible neighbours.

    Attributes:
        prototypes: L_rr's classifier, a unit row for each label. Pseudo-labels change every epoch,
            so there are no classifier weights to learn.
        target: What that classifier says of `ideal_features`.
    """

    affinity_features: Tensor
    discrepancy_features: Tensor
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
    """Move each embedding towards a random other (Eq. A4), and relate it to its `k` nearest."""
    count = len(embeddings)
    device = embeddings.device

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
    affinity_features, discrepancy_features = relations.features(noisy, noisy)
    return Episode(
        affinity_features, discrepancy_features, relations, labels, gallery, prototypes, target
    )


def identity_loss(mixed: Tensor, labels: Tensor, gallery: int) -> Tensor:
    """Have each query's mixed feature rank its own person's above all others (L_id, Eq. A5).

        L_id = mean over a query's true matches p of log(1 + sum over others n of exp(s[n] - s[p]))

    s is the cosine over 0.1.

    Args:
        mixed: (n, dim), unit length. The first `gallery` rows are the gallery; if that is all of
            them, they are the queries too.
        labels: (n,) people.

    >>> identity_loss(torch.ones(3, 1), torch.tensor([0, 1, 0]), gallery=2)
    tensor(0.6931)
    """
    queries = slice(gallery if gallery < len(mixed) else 0, None)
    logits = mixed[queries] @ mixed[:gallery].T / _TEMPERATURE
    same = labels[queries, None] == labels[:gallery]
    rivals = logits.masked_fill(same, -1e4).logsumexp(dim=1, keepdim=True)
    return masked_mean(F.softplus(rivals - logits), same)


def relation_loss(mixed: Tensor, prototypes: Tensor, target: Tensor) -> Tensor:
    """Have each mixed feature classified as its ideal form would be (L_rr, Eq. A6).

        L_rr = KL(target || softmax(mixed @ prototypes.T / 0.1))

    Args:
        mixed: (n, dim), and `prototypes` (labels, dim), both of unit length.
        target: (n, labels) probabilities.

    >>> relation_loss(torch.ones(1, 1), torch.ones(2, 1), torch.tensor([[1.0, 0.0]]))
    tensor(0.6931)
    """
    predicted = (mixed @ prototypes.T / _TEMPERATURE).log_softmax(dim=1)
    return F.kl_div(predicted, target, reduction="batchmean")


def anfi_terms(head: Head, episode: Episode) -> dict[str, Tensor]:
    """Compute L_id and L_rr for one episode."""
    mixed, _ = head(episode.affinity_features, episode.discrepancy_features, episode.relations)
    return {
        "id": identity_loss(mixed, episode.labels, episode.gallery),
        "rr": relation_loss(mixed, episode.prototypes, episode.target),
    }


def ideal_features(rows: Tensor, relations: Relations, wrong: Tensor) -> Tensor:
    """Mix as the head would if it knew which neighbours are `wrong`: other people."""
    itself = relations.indices == relations.indices[:, :1]
    affinity_features, discrepancy_features = relations._replace(
        affinity=F.normalize(relations.affinity * ~wrong, p=1),
        discrepancy=F.normalize(relations.discrepancy * (wrong | itself), p=1),
    ).features(rows, rows)
    return F.normalize(
        affinity_features.lerp(discrepancy_features, wrong.float().mean(dim=1, keepdim=True))
    )
