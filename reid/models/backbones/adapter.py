"""What the network needs of a backbone, and how most of timm's provide it, transformers too."""

import re
from typing import Any

import torch
from torch import Tensor, nn

from reid.config import ModelConfig
from reid.models.ghost_norm import GhostBatchNorm
from reid.models.layers import stripe_mean

type TimmModel = Any  # timm's models share attribute names, but no base class


class Adapter:
    """It holds no state, so a model's weights keep timm's own names."""

    def prepare(self, model: TimmModel, config: ModelConfig) -> nn.Module:
        """Change `model` in place. Returns a stem that is taken off it, to copy per modality."""
        return nn.Identity()

    def features(self, model: TimmModel, maps: Tensor, norm: GhostBatchNorm | None) -> Tensor:
        """Map the stem's output to (n, channels, rows, columns). `norm` is set in training."""
        maps = model.forward_features(maps)
        if maps.ndim == 3:  # a transformer's tokens
            patches = maps[:, getattr(model, "num_prefix_tokens", 0) :]
            return patches.unflatten(1, (model.patch_embed.grid_size[0], -1)).movedim(-1, 1)
        return maps.movedim(-1, 1) if getattr(model, "output_fmt", "") == "NHWC" else maps

    def pool(self, maps: Tensor, stripes: int) -> Tensor:
        return stripe_mean(maps, stripes)

    def fold(self, model: TimmModel, stems: nn.ModuleDict, dtype: torch.dtype) -> None:
        """Rewrite `model` and `stems` in place for quicker inference, where that is possible."""

    def decays(self, name: str, weight: Tensor) -> bool:
        """Say whether a weight gets weight decay. Norms, biases, positions and tokens do not."""
        return weight.ndim > 1 and not re.search("pos_embed|_token|_bias_table", name)

    def is_hidden_matrix(self, name: str, weight: Tensor) -> bool:
        """Say whether a weight maps features to features, and so suits Muon."""
        wide = weight.ndim > 1 and weight[0].numel() >= 64
        return wide and not re.search("stem|embed|token", name)
