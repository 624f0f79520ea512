"""One epoch's loss: the cluster memories, and the weighted sum of the terms."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from reid.config import LossConfig
from reid.losses.cross_modal import block_contrast, prototype_distillation
from reid.losses.qgm import modality_association, noise_suppression, pairwise_margin


class Targets(NamedTuple):
    """One modality's clusters: each one's memory and node, (K, dim), and its block, (K,)."""

    memory: Tensor
    nodes: Tensor
    block: Tensor


class Objective:
    """Embeddings and labels are keyed by modality, and hold the batch of all workers together."""

    def __init__(self, config: LossConfig, targets: Mapping[str, Targets]) -> None:
        self.config, self.targets = config, targets
        self._nodes = torch.cat([side.nodes for side in targets.values()])
        self._node_block = torch.cat([side.block for side in targets.values()])
        self._node_side = self._sides([side.block for side in targets.values()])

    def __call__(
        self, embeddings: Mapping[str, Tensor], labels: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        """The terms that are on, by name, and their weighted sum as "loss"."""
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
        weighted = [term * getattr(config, f"lambda_{name}", 1) for name, term in terms.items()]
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

    @staticmethod
    def _sides(parts: list[Tensor]) -> Tensor:
        return torch.cat([torch.full_like(part, side) for side, part in enumerate(parts)])
