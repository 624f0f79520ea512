"""The parts that AGW (Ye et al., TPAMI 2021) adds to a ResNet."""

import math
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_PADDED = 8  # the narrowest matrix that tensor cores multiply


class NonLocal(nn.Module):
    """Dot-product attention over all positions. It starts as the identity.

    The inner width is 1, as in AGW's released code, whose results the papers build on.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.project = nn.Conv2d(channels, 3, 1)
        self.expand = nn.Conv2d(1, channels, 1)
        self.norm = nn.BatchNorm2d(channels)
        nn.init.zeros_(self.norm.weight)

    def forward(self, maps: Tensor, groups: int = 1) -> Tensor:
        rows = maps.movedim(1, -1).flatten(1, 2)
        project = cast(Any, self.project)
        thin = F.linear(rows, F.pad(project.weight.flatten(1), (0, 0, 0, _PADDED - 3)))
        query, key, value = (thin[..., :3].float() + project.bias).split(1, dim=2)
        # With no softmax, (query key^T) value = query (key^T value): no positions-squared matrix.
        attended = query * (key * value).mean(dim=1, keepdim=True)
        attended, line = self._normed(attended.reshape(groups, -1, 1))
        left = F.pad(F.pad(attended, (0, 1), value=1), (0, _PADDED - 2)).view(thin.shape)
        right = F.pad(line, (0, 0, 0, _PADDED - 2)).repeat_interleave(
            maps.shape[0] // groups, dim=0
        )
        return torch.baddbmm(rows, left, right).unflatten(1, maps.shape[2:]).movedim(-1, 1)

    def _normed(self, attended: Tensor) -> tuple[Tensor, Tensor]:
        """`expand` then `norm`, as a slope and an offset for each channel: (groups, 2, channels).

        Every channel is a multiple of one number, so its statistics follow from that number's.
        """
        norm, expand = cast(Any, self.norm), cast(Any, self.expand)
        weight = expand.weight.view(1, 1, -1)
        bias = expand.bias
        count = attended.shape[1]
        if self.training:
            spread, middle = torch.var_mean(attended, dim=1, correction=0, keepdim=True)
            attended = attended - middle
            variance = spread * weight * weight
            offset = 0
            with torch.no_grad():
                norm.running_mean.lerp_((middle * weight + bias).mean(dim=(0, 1)), norm.momentum)
                unbiased = variance.mean(dim=(0, 1)) * count / (count - 1)
                norm.running_var.lerp_(unbiased, norm.momentum)
        else:
            variance = norm.running_var.view(1, 1, -1)
            offset = bias - norm.running_mean
        scale = norm.weight * (variance + norm.eps).rsqrt()
        return attended, torch.cat([weight * scale, norm.bias + offset * scale], dim=1)


class _Cubes(torch.autograd.Function):
    """Each row's mean cube, in a third of the passes that autograd would take."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor) -> Tensor:
        positive = maps.movedim(1, -1).relu()
        ctx.save_for_backward(squares := positive * positive)
        return positive.mul_(squares).mean(dim=2, keepdim=True).movedim(-1, 1)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        (squares,) = ctx.saved_tensors
        slopes = gradients[0].movedim(1, -1).contiguous() * (3 / squares.shape[2])
        return (squares * slopes).movedim(-1, 1)


def stripe_gem(maps: Tensor, stripes: int) -> Tensor:
    """`stripe_mean`, as the generalised mean of power 3."""
    return (stripe_mean(_Cubes.apply(maps), stripes) + 1e-12).pow(1 / 3)


def stripe_mean(maps: Tensor, stripes: int) -> Tensor:
    """The mean of each horizontal stripe: (n, c, h, w) to (n, stripes * c), in float32."""
    rows = maps.movedim(1, -1).mean(dim=2).float()
    height = maps.shape[2]
    # Stripes share a row where they do not divide the height, as in torch's adaptive pooling.
    spans = [(s * height // stripes, math.ceil((s + 1) * height / stripes)) for s in range(stripes)]
    return torch.cat([rows[:, start:stop].mean(dim=1) for start, stop in spans], dim=1)
