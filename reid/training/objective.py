"""The loss: a table of terms, and their weighted sum."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from reid.config import TrainConfig
from reid.methods.anfi import losses as anfi
from reid.methods.anfi.head import Head
from reid.methods.default import losses as default
from reid.methods.qgm_br import losses as qgm_br
from reid.training.memory import Memory


@dataclass
class LossInputs:
    """What a term may use. It covers the batch of all workers together.

    Attributes:
        embeddings: (n, dim), unit length: an equal number of each modality, in turn.
        own: (n,), each image's proxy in `memory`.
        head: ANFI's, if it trains with the network.
        generator: For random draws. Every worker's is seeded alike.
    """

    config: TrainConfig
    embeddings: Tensor
    own: Tensor
    memory: Memory
    head: Head | None = None
    generator: torch.Generator | None = None

    @cached_property
    def logits(self) -> Tensor:
        """(n, proxies): cosines over the temperature."""
        return self.embeddings @ self.memory.proxies.T / self.config.loss.temperature

    @cached_property
    def node_cosines(self) -> Tensor:
        return self.embeddings @ self.memory.nodes.T

    @cached_property
    def anfi_terms(self) -> dict[str, Tensor]:
        """The first modality's images are ANFI's gallery, and blocks are its people."""
        assert self.head
        memory, config = self.memory, self.config
        sums = torch.zeros_like(memory.nodes).index_add_(0, memory.block, memory.proxies)
        people = memory.block[self.own]
        shape = config.batch.size, config.batch.images
        episode = anfi.simulate(
            config.anfi, self.embeddings, people, F.normalize(sums), *shape, self.generator
        )
        return anfi.anfi_terms(self.head, episode)


def _ra(batch: LossInputs) -> Tensor:
    settings, memory = batch.config.loss, batch.memory
    loss = settings.mu * default.within_camera(batch.logits, batch.own, memory.camera)
    if settings.mu == 1:
        return loss
    count = len(memory.proxy_of)
    sides = zip(batch.embeddings.chunk(count), memory.cluster[batch.own].chunk(count), strict=True)
    pairwise = torch.stack([qgm_br.pairwise_margin(*side, settings.margin) for side in sides])
    return loss + (1 - settings.mu) * pairwise.mean()


def _ma(batch: LossInputs) -> Tensor:
    memory = batch.memory
    across = memory.node_modality[memory.cluster[batch.own], None] != memory.node_modality
    matched = across & (memory.block[batch.own, None] == memory.node_block)
    return qgm_br.modality_association(batch.node_cosines, matched, batch.config.loss.gamma)


def _ns(batch: LossInputs) -> Tensor:
    return qgm_br.noise_suppression(batch.node_cosines, batch.config.loss.epsilon)


def _distil(batch: LossInputs) -> Tensor:
    memory = batch.memory
    with torch.no_grad():  # the teacher stands halfway between an image and its cluster
        fellows = (memory.cluster[batch.own, None] == memory.cluster).float()
        teacher = batch.embeddings.lerp(F.normalize(fellows @ memory.proxies), 0.5)
        cosines = teacher @ memory.proxies.T
    return default.distillation(batch.logits, cosines, memory.camera, memory.cameras)


def _block(batch: LossInputs) -> Tensor:
    return default.across_cameras(batch.logits, batch.own, batch.memory.block)


class Term(NamedTuple):
    """A term is computed, and logged as `loss_<name>`, unless its weight is 0."""

    compute: Callable[[LossInputs], Tensor]
    weight: Callable[[TrainConfig], float]


TERMS = {
    "ra": Term(_ra, lambda config: 1.0),
    "ma": Term(_ma, lambda config: config.loss.lambda_ma),
    "ns": Term(_ns, lambda config: config.loss.lambda_ns),
    "distil": Term(_distil, lambda config: config.loss.lambda_distil),
    "block": Term(_block, lambda config: config.loss.lambda_block),
    "id": Term(lambda batch: batch.anfi_terms["id"], lambda config: float(config.anfi.end_to_end)),
    "rr": Term(
        lambda batch: batch.anfi_terms["rr"],
        lambda config: config.anfi.lambda_rr if config.anfi.end_to_end else 0.0,
    ),
}


def losses(batch: LossInputs) -> dict[str, Tensor]:
    """Return the weighted sum as "loss", and each term that is on as "loss_<name>"."""
    terms = {}
    weighted = []
    for name, term in TERMS.items():
        if weight := term.weight(batch.config):
            terms[f"loss_{name}"] = value = term.compute(batch)
            weighted.append(weight * value)
    return {"loss": torch.stack(weighted).sum(), **terms}
