"""One epoch's loss: the memory of proxies, and the weighted sum of the terms."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from reid.config import LossConfig
from reid.losses.anfi import anfi_terms, simulate
from reid.losses.proxy import across_cameras, distillation, within_camera
from reid.losses.qgm import modality_association, noise_suppression, pairwise_margin
from reid.models.anfi import Head


class Targets(NamedTuple):
    """One modality's P proxies and K clusters.

    Attributes:
        proxies: (P, dim), unit length.
        cluster: (P,), each proxy's cluster.
        camera: (P,), each proxy's camera, numbered from 0.
        nodes: (K, dim), unit length.
        block: (K,), each cluster's block.
    """

    proxies: Tensor
    cluster: Tensor
    camera: Tensor
    nodes: Tensor
    block: Tensor


class Objective:
    """Embeddings and labels are keyed by modality, and hold the batch of all workers together.
    A label is the number of the image's proxy in its modality.

    Attributes:
        memory: The proxies of every modality, in the order of `targets`.
    """

    def __init__(
        self,
        config: LossConfig,
        targets: Mapping[str, Targets],
        head: Head | None = None,
        images_per_block: int = 4,
    ) -> None:
        self.config, self.head, self._each = config, head, images_per_block
        self._weights = {
            "ra": 1.0,
            "ma": config.lambda_ma,
            "ns": config.lambda_ns,
            "distil": config.lambda_distil,
            "block": config.lambda_block,
        }
        if head:
            self._weights |= {"id": 1.0, "rr": head.config.lambda_rr}
        sides = list(targets.values())
        self.memory = torch.cat([side.proxies for side in sides])
        self._first_proxy = dict(zip(targets, (0, len(sides[0].proxies)), strict=False))
        self._cluster = _numbered_on([side.cluster for side in sides])
        self._camera = _numbered_on([side.camera for side in sides])
        self._cameras = int(self._camera.max()) + 1
        self._nodes = torch.cat([side.nodes for side in sides])
        self._node_block = torch.cat([side.block for side in sides])
        self._node_side = _numbered_on([torch.zeros_like(side.block) for side in sides])
        self._block = self._node_block[self._cluster]

    def __call__(
        self,
        embeddings: Mapping[str, Tensor],
        labels: Mapping[str, Tensor],
        generator: torch.Generator | None = None,
    ) -> dict[str, Tensor]:
        """The terms that are on, by name, and their weighted sum as "loss".

        Args:
            generator: For ANFI's noise. Every worker must seed it alike.
        """
        config = self.config
        batch, own = self._joined(embeddings, labels)
        logits = batch @ self.memory.T / config.temperature
        terms = {"ra": config.mu * within_camera(logits, own, self._camera)}
        if config.mu < 1:
            clusters = self._cluster[own].chunk(len(embeddings))
            sides = zip(embeddings.values(), clusters, strict=True)
            pairwise = torch.stack([pairwise_margin(*side, config.margin) for side in sides])
            terms["ra"] = terms["ra"] + (1 - config.mu) * pairwise.mean()
        if config.lambda_ma:
            across = self._node_side[self._cluster[own], None] != self._node_side
            matched = across & (self._block[own, None] == self._node_block)
            terms["ma"] = modality_association(batch @ self._nodes.T, matched, config.gamma)
        if config.lambda_ns:
            terms["ns"] = noise_suppression(batch @ self._nodes.T, config.epsilon)
        if config.lambda_distil:
            teacher = self._teacher(batch, own)
            terms["distil"] = distillation(logits, teacher, self._camera, self._cameras)
        if config.lambda_block:
            terms["block"] = across_cameras(logits, own, self._block)
        if self.head:
            terms |= self._anfi(self.head, batch, own, generator)
        weighted = [term * self._weights[name] for name, term in terms.items()]
        return {"loss": torch.stack(weighted).sum(), **terms}

    @torch.no_grad()
    def remember(self, embeddings: Mapping[str, Tensor], labels: Mapping[str, Tensor]) -> None:
        """Move each proxy towards the mean of its images in the batch. Call after `backward`."""
        batch, own = self._joined(embeddings, labels)
        means = F.normalize((own[:, None] == own).float() @ batch)
        self.memory[own] = F.normalize(means.lerp(self.memory[own], self.config.momentum))

    def _joined(
        self, embeddings: Mapping[str, Tensor], labels: Mapping[str, Tensor]
    ) -> tuple[Tensor, Tensor]:
        """The batch as one, and each image's row of the memory."""
        own = [labels[modality] + self._first_proxy[modality] for modality in embeddings]
        return torch.cat(list(embeddings.values())), torch.cat(own)

    @torch.no_grad()
    def _teacher(self, batch: Tensor, own: Tensor) -> Tensor:
        """The cosines to the proxies from halfway between each image and its cluster."""
        fellows = (self._cluster[own, None] == self._cluster).float()
        return batch.lerp(F.normalize(fellows @ self.memory), 0.5) @ self.memory.T

    def _anfi(
        self, head: Head, batch: Tensor, own: Tensor, generator: torch.Generator | None
    ) -> dict[str, Tensor]:
        """The first modality's images are the gallery, and blocks are the people."""
        sums = self.memory.new_zeros(self._nodes.shape).index_add_(0, self._block, self.memory)
        gallery, labels = len(batch) // len(self._first_proxy), self._block[own]
        episode = simulate(
            head.config, batch, labels, F.normalize(sums), gallery, self._each, generator
        )
        return anfi_terms(head, episode)


def _numbered_on(sides: list[Tensor]) -> Tensor:
    """Join the modalities' numbers, so that the second's follow the first's."""
    return torch.cat([sides[0], *(side + sides[0].max() + 1 for side in sides[1:])])
