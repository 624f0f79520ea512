"""The terms of QGM-BR's loss, as docs/methods.md reads them. Embeddings have unit length."""

import torch
from torch import Tensor


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """Average the values where `mask` holds; 0 if it holds nowhere."""
    return (values * mask).sum() / mask.sum().clamp_min(1)


def pairwise_margin(embeddings: Tensor, labels: Tensor, margin: float) -> Tensor:
    """Pull a cluster's images together, and push others to `margin` (Eq. 1, half of L_ra).

        L = mean over same-cluster pairs of d + mean over other pairs of max(0, margin - d)

    Args:
        embeddings: (n, dim), whose Euclidean distances d run from 0 to 2.
        labels: (n,) clusters.

    >>> pairwise_margin(torch.eye(2), torch.tensor([0, 0]), margin=1)
    tensor(1.4142)
    """
    distances = (2 - 2 * embeddings @ embeddings.T).clamp_min(1e-6).sqrt()
    same = labels[:, None] == labels
    distinct = ~torch.eye(len(labels), dtype=torch.bool, device=labels.device)
    return masked_mean(distances, same & distinct) + masked_mean((margin - distances).relu(), ~same)


def modality_association(cosines: Tensor, matched: Tensor, gamma: float) -> Tensor:
    """Pull each image towards its matched nodes in the other modality (Eq. 5).

        L_ma = mean over matched pairs of max(0, gamma - cosine)

    Args:
        cosines: (images, nodes), from -1 to 1.
        matched: The same shape; true where the node is of the image's block and other modality.

    >>> modality_association(torch.tensor([[0.5, 0.0]]), torch.tensor([[True, False]]), 0.75)
    tensor(0.2500)
    """
    return masked_mean((gamma - cosines).relu(), matched)


def noise_suppression(cosines: Tensor, epsilon: float) -> Tensor:
    """Push the small cosines between images and nodes to zero (Eq. 9).

        L_ns = mean over pairs with cosine < epsilon of cosine^2

    Args:
        cosines: (images, nodes), from -1 to 1.

    >>> noise_suppression(torch.tensor([[0.9, 0.2]]), epsilon=0.3)
    tensor(0.0400)
    """
    return masked_mean(cosines.square(), cosines < epsilon)
