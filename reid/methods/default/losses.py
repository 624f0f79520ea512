"""The default method's losses. A *proxy* is the memory of one cluster as one camera sees it.

`logits` is (images, proxies): cosines over the temperature. `own` is (images,), each one's proxy.
`camera` and `block` are (proxies,). Each loss is 0 or more; docs/methods.md numbers them.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

_TEACHER_TEMPERATURE = 0.05
_EVENNESS = 0.75  # at 1, every camera's best proxy would be believed alike


def within_camera(logits: Tensor, own: Tensor, camera: Tensor) -> Tensor:
    """Tell each image's own proxy from the others of its camera (Eq. D1; InfoNCE, as in CAP).

        L = -log(exp(logit[own]) / sum over proxies j of that camera of exp(logit[j]))

    A person who was split by camera is then never pushed away from themself.

    >>> within_camera(torch.tensor([[0.0, 0, 9]]), torch.tensor([0]), torch.tensor([0, 0, 1]))
    tensor(0.6931)
    """
    elsewhere = camera[own, None] != camera
    return F.cross_entropy(logits.masked_fill(elsewhere, -torch.inf), own)


def across_cameras(logits: Tensor, own: Tensor, block: Tensor) -> Tensor:
    """Pull each image equally towards every proxy of its block (Eq. D2).

        L = -mean over proxies j of that block of log softmax(logits)[j]

    >>> across_cameras(torch.zeros(1, 4), torch.tensor([0]), torch.tensor([0, 0, 1, 1]))
    tensor(1.3863)
    """
    same = (block[own, None] == block).float()
    return F.cross_entropy(logits, same / same.sum(dim=1, keepdim=True))


def distillation(logits: Tensor, teacher_cosines: Tensor, camera: Tensor, cameras: int) -> Tensor:
    """Follow a teacher that looks for the person in every camera (Eq. D3).

        target = softmax((teacher - 0.75 * the best teacher cosine in that proxy's camera) / 0.05)
        L = -sum over proxies j of target[j] * log softmax(logits)[j]

    It needs no matching, so it finds what the blocks have missed. This is PoSeD's soft target
    (arXiv 2609.11514), by camera instead of by modality. Not everyone passes every camera, so one
    whose best proxy is far gets a smaller share.

    Args:
        teacher_cosines: (images, proxies), from -1 to 1.
        cameras: How many there are.

    >>> distillation(torch.zeros(1, 2), torch.tensor([[0.9, 0.1]]), torch.tensor([0, 0]), 1)
    tensor(0.6931)
    """
    camera = camera.expand_as(teacher_cosines)
    best = teacher_cosines.new_full((len(logits), cameras), -1)
    best = best.scatter_reduce(1, camera, teacher_cosines, "amax").gather(1, camera)
    target = ((teacher_cosines - _EVENNESS * best) / _TEACHER_TEMPERATURE).softmax(dim=1)
    return F.cross_entropy(logits, target)
