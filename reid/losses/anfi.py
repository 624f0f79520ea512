"""ANFI's noise simulation, identity loss and relationship regularisation."""

import torch
from torch import Tensor
from torch.nn import functional as F

from reid.models.anfi import Head, Relations, relate

_CLASSIFIER_TEMPERATURE = 0.1


def anfi_terms(
    head: Head,
    embeddings: Tensor,
    labels: Tensor,
    prototypes: Tensor,
    gallery: int,
    k: int,
    generator: torch.Generator | None,
) -> dict[str, Tensor]:
    """L_id and L_rr on a batch whose first `gallery` rows are the only possible neighbours.

    Args:
        prototypes: The classifier, a unit row for each label. Pseudo-labels change every epoch,
            so there are no classifier weights to learn.
    """
    config, count, device = head.config, len(embeddings), embeddings.device

    def relations_of(rows: Tensor) -> tuple[Relations, Tensor]:
        own = torch.arange(count, device=device)[:, None]
        cosines = (rows @ rows[:gallery].T).masked_fill(own == own[:gallery].T, -9)
        best, indices = cosines.topk(min(k, gallery) - 1)
        found = torch.cat([own, indices], dim=1), F.pad(best, (1, 0), value=1)
        return relate(*found, config.tau, config.sign), labels[found[0]] != labels[:, None]

    clean = 1 - relations_of(embeddings.detach())[1].float().mean()
    alpha = config.alpha_max * clean * torch.rand(count, 1, device=device, generator=generator)
    others = embeddings.detach()[torch.randperm(count, device=device, generator=generator)]
    noisy = F.normalize(embeddings.lerp(others, alpha))
    relations, wrong = relations_of(noisy)
    logits = head(noisy, relations)[0] @ prototypes.T / _CLASSIFIER_TEMPERATURE
    with torch.no_grad():
        target = ideal_features(noisy, relations, wrong) @ prototypes.T / _CLASSIFIER_TEMPERATURE
    divergence = F.kl_div(logits.log_softmax(1), target.softmax(1), reduction="batchmean")
    return {"id": F.cross_entropy(logits, labels), "rr": divergence}


def ideal_features(nodes: Tensor, relations: Relations, wrong: Tensor) -> Tensor:
    """What the head would give if it knew which neighbours are other people."""
    itself = relations.indices == relations.indices[:, :1]
    affinity = F.normalize(relations.affinity * ~wrong, p=1)
    discrepancy = F.normalize(relations.discrepancy * (wrong | itself), p=1)
    near, away = relations.features(nodes, affinity, discrepancy)
    return F.normalize(near.lerp(away, wrong.float().mean(dim=1, keepdim=True)))
