"""One epoch's loss: the cluster memories, and the weighted sum of the terms."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from reid.config import LossConfig
from reid.losses.anfi import anfi_terms, simulate
from reid.losses.cross_modal import block_contrast, prototype_distillation
from reid.losses.qgm import modality_association, noise_suppression, pairwise_margin
from reid.models.anfi import Head


class Targets(NamedTuple):
    """One modality's clusters: each one's memory and node, (K, dim), and its block, (K,)."""

    memory: Tensor
    nodes: Tensor
    block: Tensor


class Objective:
    """Embeddings and labels are keyed by modality, and hold the batch of all workers together."""

    def __init__(
        self,
        config: LossConfig,
        targets: Mapping[str, Targets],
        head: Head | None = None,
        images_per_block: int = 4,
    ) -> None:
        self.config, self.targets, self.head, self._each = config, targets, head, images_per_block
        self._weights = {
            name: weight
            for key, weight in (vars(config) | (vars(head.config) if head else {})).items()
            if (name := key.removeprefix("lambda_")) != key
        }
        self._nodes = torch.cat([side.nodes for side in targets.values()])
        self._node_block = torch.cat([side.block for side in targets.values()])
        self._node_side = self._sides([side.block for side in targets.values()])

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
        config, targets = self.config, self.targets
        batch = torch.cat([embeddings[modality] for modality in targets])
        blocks = [side.block[labels[modality]] for modality, side in targets.items()]
        block = torch.cat(blocks)
        within = [self._within(embeddings[m], labels[m], side) for m, side in targets.items()]
        terms = {"ra": torch.stack(within).mean()}
        cosines = batch @ self._nodes.T
        if config.lambda_ma:
            across = self._sides(blocks)[:, None] != self._node_side
            matched = across & (block[:, None] == self._node_block)
            terms["ma"] = modality_association(cosines, matched, config.gamma)
        if config.lambda_ns:
            terms["ns"] = noise_suppression(cosines, config.epsilon)
        if config.lambda_distil:
            own = torch.cat([side.memory[labels[m]] for m, side in targets.items()])
            memories = [side.memory for side in targets.values()]
            terms["distil"] = prototype_distillation(batch, own, memories, config.temperature)
        if config.lambda_block:
            terms["block"] = block_contrast(batch, block)
        if self.head:
            terms |= self._anfi(self.head, batch, blocks, generator)
        weighted = [term * self._weights.get(name, 1) for name, term in terms.items()]
        return {"loss": torch.stack(weighted).sum(), **terms}

    @torch.no_grad()
    def remember(self, embeddings: Mapping[str, Tensor], labels: Mapping[str, Tensor]) -> None:
        """Move each memory towards the mean of its images in the batch. Call after `backward`."""
        for modality, side in self.targets.items():
            own = labels[modality]
            means = F.normalize((own[:, None] == own).float() @ embeddings[modality])
            side.memory[own] = F.normalize(means.lerp(side.memory[own], self.config.momentum))

    def _within(self, embeddings: Tensor, labels: Tensor, side: Targets) -> Tensor:
        config = self.config
        loss = config.mu * F.cross_entropy(embeddings @ side.memory.T / config.temperature, labels)
        if config.mu < 1:
            loss = loss + (1 - config.mu) * pairwise_margin(embeddings, labels, config.margin)
        return loss

    def _anfi(
        self, head: Head, batch: Tensor, blocks: list[Tensor], generator: torch.Generator | None
    ) -> dict[str, Tensor]:
        """The first modality's images are the gallery, and blocks are the people."""
        memories = torch.cat([side.memory for side in self.targets.values()])
        sums = memories.new_zeros((len(memories), memories.shape[1]))
        prototypes = F.normalize(sums.index_add_(0, self._node_block, memories))
        labels, gallery, k = torch.cat(blocks), len(blocks[0]), self._each
        return anfi_terms(
            head, simulate(head.config, batch, labels, prototypes, gallery, k, generator)
        )

    @staticmethod
    def _sides(parts: list[Tensor]) -> Tensor:
        return torch.cat([torch.full_like(part, side) for side, part in enumerate(parts)])
