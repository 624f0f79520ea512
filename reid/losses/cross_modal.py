"""The default recipe's terms across modalities."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from reid.losses.qgm import masked_mean

_TEACHER_TEMPERATURE, _BLOCK_TEMPERATURE = 0.05, 0.1


def prototype_distillation(
    embeddings: Tensor, own: Tensor, memories: Sequence[Tensor], temperature: float
) -> Tensor:
    """Soft prototype distillation (PoSeD, arXiv 2609.11514), which needs no matching.

    The teacher, halfway between an image and its `own` prototype, gives each modality's memory an
    equal share of belief. The student has one softmax over all of them, so it must find the other
    modality as near as its own.
    """
    teacher = (own + embeddings.detach()) / (2 * _TEACHER_TEMPERATURE)
    target = torch.cat([(teacher @ memory.T).softmax(dim=1) for memory in memories], dim=1)
    logits = torch.cat([embeddings @ memory.T for memory in memories], dim=1) / temperature
    return F.cross_entropy(logits, target / len(memories))


def block_contrast(embeddings: Tensor, blocks: Tensor) -> Tensor:
    """Supervised contrast (Khosla et al., 2020) between a batch's images, with blocks as labels."""
    itself = torch.eye(len(blocks), dtype=torch.bool, device=blocks.device)
    logits = (embeddings @ embeddings.T / _BLOCK_TEMPERATURE).masked_fill(itself, -1e4)
    return masked_mean(-logits.log_softmax(dim=1), (blocks[:, None] == blocks) & ~itself)
