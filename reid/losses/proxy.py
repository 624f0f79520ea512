"""The default recipe's losses. A *proxy* is the memory of one cluster as one camera sees it.

`logits` is (images, proxies), and `camera` and `block` have an entry for each proxy.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

_TEACHER_TEMPERATURE = 0.05
_EVENNESS = 0.75  # at 1, every camera's best proxy would be believed alike


def within_camera(logits: Tensor, own: Tensor, camera: Tensor) -> Tensor:
    """InfoNCE for each image's `own` proxy, among those of its camera (CAP; Wang et al., 2021).

    A person who was split by camera is then never pushed away from themself.
    """
    elsewhere = camera[own, None] != camera
    return F.cross_entropy(logits.masked_fill(elsewhere, -torch.inf), own)


def across_cameras(logits: Tensor, own: Tensor, block: Tensor) -> Tensor:
    """Cross-entropy over all proxies, to equal shares for those of the image's block."""
    same = (block[own, None] == block).float()
    return F.cross_entropy(logits, same / same.sum(dim=1, keepdim=True))


def distillation(logits: Tensor, teacher_cosines: Tensor, camera: Tensor, cameras: int) -> Tensor:
    """Cross-entropy to a teacher that looks for the person in every camera. It needs no matching,
    so it finds what the blocks have missed.

    This is PoSeD's soft target (arXiv 2609.11514), by camera instead of by modality. Not everyone
    passes every camera, so one whose best proxy is far gets a smaller share.
    """
    camera = camera.expand_as(teacher_cosines)
    best = teacher_cosines.new_full((len(logits), cameras), -1)
    best = best.scatter_reduce(1, camera, teacher_cosines, "amax").gather(1, camera)
    target = ((teacher_cosines - _EVENNESS * best) / _TEACHER_TEMPERATURE).softmax(dim=1)
    return F.cross_entropy(logits, target)
