"""The terms of QGM-BR's loss (Eq. 1, 5 and 9), as docs/methods.md reads them."""

import torch
from torch import Tensor


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """The mean where `mask` holds; 0 if it holds nowhere."""
    return (values * mask).sum() / mask.sum().clamp_min(1)


def pairwise_margin(embeddings: Tensor, labels: Tensor, margin: float) -> Tensor:
    """Eq. 1: the distance within a cluster, plus its shortfall from `margin` between clusters."""
    distances = (2 - 2 * embeddings @ embeddings.T).clamp_min(1e-6).sqrt()
    same = labels[:, None] == labels
    distinct = ~torch.eye(len(labels), dtype=torch.bool, device=labels.device)
    return masked_mean(distances, same & distinct) + masked_mean((margin - distances).relu(), ~same)


def modality_association(cosines: Tensor, matched: Tensor, gamma: float) -> Tensor:
    """Eq. 5, L_ma: how far the cosines of images to their matched nodes fall short of `gamma`."""
    return masked_mean((gamma - cosines).relu(), matched)


def noise_suppression(cosines: Tensor, epsilon: float) -> Tensor:
    """Eq. 9, L_ns: the mean square of the image-to-node cosines below `epsilon`."""
    return masked_mean(cosines.square(), cosines < epsilon)
