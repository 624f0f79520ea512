"""The memory that losses compare a batch with. It is made anew from each epoch's labels."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from cluster.base import Ints
from reid.methods.labels import Clusters


class Memory:
    """The P proxies and K clusters of all modalities, numbered through, on one device.

    Attributes:
        proxies: (P, dim), unit length.
        cluster: (P,), and likewise `camera` and `block`.
        nodes: (K, dim), unit length.
        node_block: (K,), and likewise `node_modality`.
        proxy_of: By modality, each image's proxy.
    """

    def __init__(self, sides: Mapping[str, Clusters], device: torch.device) -> None:
        on_device = partial(torch.tensor, device=device)
        proxies = [side.proxies for side in sides.values()]
        blocks = [side.block for side in sides.values()]
        self.proxies = on_device(np.concatenate([own.centroids for own in proxies]))
        self.cluster = on_device(np.concatenate(_numbered_on([own.cluster for own in proxies])))
        self.camera = on_device(np.concatenate(_numbered_on([own.camera for own in proxies])))
        self.cameras = int(self.camera.max()) + 1
        self.nodes = on_device(np.concatenate([side.nodes for side in sides.values()]))
        self.node_block = on_device(np.concatenate(blocks))
        self.node_modality = on_device(np.arange(len(sides)).repeat(list(map(len, blocks))))
        self.block = self.node_block[self.cluster]
        labels = _numbered_on([own.labels for own in proxies])
        self.proxy_of = dict(zip(sides, map(on_device, labels), strict=True))

    @torch.no_grad()
    def update(self, embeddings: Tensor, own: Tensor, momentum: float) -> None:
        """Move each proxy towards the mean of its images in the batch. Call after `backward`."""
        means = F.normalize((own[:, None] == own).float() @ embeddings)
        self.proxies[own] = F.normalize(means.lerp(self.proxies[own], momentum))


def _numbered_on(sides: Sequence[Ints]) -> list[Ints]:
    """Shift the second modality's numbers, so that they follow the first's."""
    return [sides[0], *(side + sides[0].max() + 1 for side in sides[1:])]
