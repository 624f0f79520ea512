"""The embedding network: a timm backbone, stripe pooling and a batch-norm neck."""

import copy
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any

import torch
from timm.models.resnet import ResNet
from torch import Tensor, nn
from torch.nn import functional as F

from cluster.codes import has_bfloat16
from cluster.errors import require
from reid.config import ModelConfig
from reid.data.table import MODALITIES, VISIBLE
from reid.models import resnet
from reid.models.anfi import Head
from reid.models.layers import stripe_gem, stripe_mean
from reid.models.norm import GroupedNorm

Batch = Mapping[str, Tensor]
"""Images by modality, each (n, 1 or 3, height, width) from 0 to 1. Outputs follow its order."""


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def precision(device: torch.device, mixed: bool = True) -> torch.dtype:
    """bfloat16, if `mixed` and the hardware has it."""
    native = torch.cuda.is_bf16_supported(False) if device.type == "cuda" else has_bfloat16()
    return torch.bfloat16 if mixed and native else torch.float32


def mixed_precision(device: torch.device, enabled: bool = True) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, precision(device, enabled) != torch.float32)


def repeatable(mixed: bool) -> AbstractContextManager[None]:
    """A GPU's convolutions give the same sums every time; and, unless `mixed`, in true float32."""
    return torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=mixed)


class Trunk(nn.Module):
    """Images to pooled features. A ResNet becomes AGW: a stem per modality, and last stride 1."""

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: Any, config: ModelConfig) -> None:
        super().__init__()
        self.config, self.backbone = config, backbone
        for name in ("mean", "std"):
            values = torch.tensor(backbone.pretrained_cfg[name]).view(1, 3, 1, 1)
            self.register_buffer(name, values)
        stem = resnet.adapt(backbone, config) if isinstance(backbone, ResNet) else nn.Identity()
        self.stems = nn.ModuleDict({modality: copy.deepcopy(stem) for modality in MODALITIES})

    def forward(self, batch: Batch, groups: int = 1, fused: bool = False) -> Tensor:
        """With `groups`, each modality has as many images, and batch norm sees them in parts."""
        if not self.training:
            return self.pool(self.streams(batch))
        with (grouped := GroupedNorm(groups, fused)):
            parts = zip(*(stream.chunk(groups) for stream in self.streams(batch)), strict=True)
            pooled = self.pool([part for group in parts for part in group], grouped)
        if groups == 1:
            return pooled
        return pooled.unflatten(0, (groups, len(batch), -1)).transpose(0, 1).flatten(0, 2)

    def streams(self, batch: Batch) -> list[Tensor]:
        return [
            self.stems[modality](
                ((images - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
            )
            for modality, images in batch.items()
        ]

    def pool(self, streams: list[Tensor], grouped: GroupedNorm | None = None) -> Tensor:
        maps = torch.cat(streams) if streams[1:] else streams[0]
        if isinstance(self.backbone, ResNet):
            maps = resnet.features(self.backbone, maps, grouped)
        else:
            maps = self.backbone.forward_features(maps)
        if maps.ndim == 3:  # a transformer's tokens
            rows = self.backbone.patch_embed.grid_size[0]
            maps = maps[:, getattr(self.backbone, "num_prefix_tokens", 0) :]
            maps = maps.unflatten(1, (rows, -1)).permute(0, 3, 1, 2)
        elif getattr(self.backbone, "output_fmt", "NCHW") == "NHWC":
            maps = maps.permute(0, 3, 1, 2)
        require(
            maps.shape[2] >= self.config.stripes,
            f"{self.config.backbone} leaves {maps.shape[2]} rows, too few for model.stripes="
            f"{self.config.stripes}. Lower it, or raise model.height.",
        )
        # GeM needs the non-negative maps that a ResNet ends in; other backbones are averaged.
        pool = stripe_gem if isinstance(self.backbone, ResNet) else stripe_mean
        return pool(maps, self.config.stripes)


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
        self.config, self.trunk = config, Trunk(backbone, config)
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

    def forward(self, batch: Batch) -> Tensor:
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

    def weights(self) -> dict[str, Tensor]:
        """A copy of the state on the CPU, laid out as safetensors needs."""
        return {name: snapshot(value) for name, value in self.state_dict().items()}


def snapshot(tensor: Tensor) -> Tensor:
    return tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
