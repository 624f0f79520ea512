"""The embedding network: a timm backbone, stripe pooling and a batch-norm neck."""

import copy
from collections.abc import Callable, Mapping
from itertools import chain
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cluster.base import require
from reid.config import ModelConfig
from reid.data.schema import MODALITIES, VISIBLE
from reid.methods.anfi.head import Head
from reid.models.backbones import adapter_for
from reid.models.backbones.adapter import TimmModel
from reid.models.ghost_norm import GhostBatchNorm
from reid.models.precision import mixed_precision, precision

ImagesByModality = Mapping[str, Tensor]
"""Images by modality, each (n, 1 or 3, height, width) from 0 to 1. Outputs follow its order."""


class Trunk(nn.Module):
    """Images to pooled features: a stem for each modality, the shared backbone, and stripes."""

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: TimmModel, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        self.backbone = backbone
        self.adapter = adapter_for(backbone)
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(backbone.pretrained_cfg[name]).view(1, 3, 1, 1))
        stem = self.adapter.prepare(backbone, config)
        self.stems = nn.ModuleDict({modality: copy.deepcopy(stem) for modality in MODALITIES})

    def forward(self, batch: ImagesByModality, groups: int = 1, fused: bool = False) -> Tensor:
        """Return (n, width). In training, each modality has as many images, and they form
        `groups` for ghost batch norm, which is `fused` if asked."""
        if not self.training:
            return self.pool(self.streams(batch))
        with GhostBatchNorm(groups, fused) as norm:
            # Lay each group's modalities side by side, so that its statistics cover both.
            by_group = zip(*(stream.chunk(groups) for stream in self.streams(batch)), strict=True)
            pooled = self.pool([part for group in by_group for part in group], norm)
        if groups == 1:
            return pooled
        return pooled.unflatten(0, (groups, len(batch), -1)).transpose(0, 1).flatten(0, 2)

    def streams(self, batch: ImagesByModality) -> list[Tensor]:
        """Pass each modality's images through its stem."""
        streams = []
        for modality, images in batch.items():
            scaled = ((images - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
            streams.append(self.stems[modality](scaled))
        return streams

    def pool(self, streams: list[Tensor], norm: GhostBatchNorm | None = None) -> Tensor:
        # The backbone starts in place, which autograd forbids on a chunk: so training copies.
        maps = torch.cat(streams) if self.training or len(streams) > 1 else streams[0]
        maps = self.adapter.features(self.backbone, maps, norm)
        require(
            maps.shape[2] >= self.config.stripes,
            f"{self.config.backbone} leaves {maps.shape[2]} rows, too few for model.stripes="
            f"{self.config.stripes}. Lower it, or raise model.height.",
        )
        return self.adapter.pool(maps, self.config.stripes)


class Network(nn.Module):
    """Images to unit-length embeddings.

    Attributes:
        width: The numbers that are pooled, and trained on.
        centres: Each modality's mean output over the training images.
        projection: (width, dim), which narrows a finished model's output for `embed`; or None.
    """

    centres: Tensor
    projection: Tensor | None

    def __init__(self, backbone: nn.Module, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        self.trunk = Trunk(backbone, config)
        with torch.no_grad():
            blank = torch.zeros(1, 3, config.height, config.width)
            self.width: int = self.trunk.eval()({VISIBLE: blank}).shape[1]
        self.neck = nn.BatchNorm1d(self.width)
        self.neck.bias.requires_grad_(False)
        self.register_buffer("centres", torch.zeros(len(MODALITIES), self.width))
        self.register_buffer("projection", None)
        self.head: Head | None = None  # ANFI's, which ranks with these embeddings
        self.to(memory_format=torch.channels_last).train()

    @property
    def dim(self) -> int:
        return self.width if self.projection is None else self.projection.shape[1]

    @property
    def device(self) -> torch.device:
        return self.neck.weight.device

    def forward(self, batch: ImagesByModality) -> Tensor:
        return self.finish(self.trunk(batch))

    def finish(self, pooled: Tensor) -> Tensor:
        """The part after the trunk, which training applies to all workers' rows at once."""
        return F.normalize(self.neck(pooled))

    def embed(self, images: Tensor, modality: str) -> Tensor:
        """What users get: the output less the modality's centre, and then projected."""
        return self.centred(lambda view: self({modality: view}), images, MODALITIES.index(modality))

    def centred(
        self, forward: Callable[[Tensor], Tensor], images: Tensor, side: int | Tensor
    ) -> Tensor:
        embeddings = forward(images)
        if self.config.mirror:
            embeddings = F.normalize(embeddings + forward(images.flip(3)))
        # A trace of the centre is left, so that an image exactly like it keeps a direction.
        embeddings = embeddings - 0.999 * self.centres[side]
        if self.projection is not None:
            with mixed_precision(self.device, enabled=False):
                embeddings = embeddings @ self.projection
        return F.normalize(embeddings)

    @torch.no_grad()
    def tie_stems(self, share: float) -> None:
        """Move the stems' weights this share of the way to their mean. With no matches between
        them, they would drift apart."""
        for weights in zip(*(stem.parameters() for stem in self.trunk.stems.values()), strict=True):
            mean = weights[0].lerp(weights[1], 0.5)
            for weight in weights:
                weight.lerp_(mean, share)

    def keep_one_stem(self, modality: str) -> None:
        """For training on one modality: the other has no images to train a stem of its own."""
        self.trunk.stems.update(dict.fromkeys(MODALITIES, self.trunk.stems[modality]))

    @torch.no_grad()
    def folded(self, mixed: bool = True) -> Self:
        """Return a quicker `self.eval()`, which is valid until the backbone's weights change."""
        shared = {id(tensor): tensor for tensor in chain(self.parameters(), self.buffers())}
        folded = copy.deepcopy(self, shared).eval()
        trunk = folded.trunk
        trunk.adapter.fold(trunk.backbone, trunk.stems, precision(self.device, mixed))
        return folded

    def weights(self) -> dict[str, Tensor]:
        """A copy of the state on the CPU, laid out as safetensors needs."""
        return {name: snapshot(value) for name, value in self.state_dict().items()}


def snapshot(tensor: Tensor) -> Tensor:
    return tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
