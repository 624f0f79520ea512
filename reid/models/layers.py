"""The parts that AGW (Ye et al., TPAMI 2021) adds to a ResNet."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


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

    def forward(self, maps: Tensor) -> Tensor:
        rows = maps.movedim(1, -1)  # convolutions this thin are slow, unlike the same as products
        thin = F.linear(rows, self.project.weight.flatten(1), self.project.bias)
        query, key, value = thin.split(1, dim=3)
        # With no softmax, (query key^T) value = query (key^T value): no positions-squared matrix.
        attended = query * (key * value).mean(dim=(1, 2), keepdim=True)
        expanded = attended * self.expand.weight.flatten() + self.expand.bias
        return maps + self.norm(expanded.to(maps.dtype).movedim(-1, 1))


def stripe_gem(maps: Tensor, stripes: int) -> Tensor:
    """`stripe_mean`, as the generalised mean of power 3."""
    maps = maps.relu()
    return (stripe_mean(maps * maps * maps, stripes) + 1e-12).pow(1 / 3)


def stripe_mean(maps: Tensor, stripes: int) -> Tensor:
    """The mean of each horizontal stripe: (n, c, h, w) to (n, stripes * c), in float32."""
    rows, height = maps.movedim(1, -1).mean(dim=2).float(), maps.shape[2]
    # Stripes share a row where they do not divide the height, as in torch's adaptive pooling.
    spans = [(s * height // stripes, -(-(s + 1) * height // stripes)) for s in range(stripes)]
    return torch.cat([rows[:, start:stop].mean(dim=1) for start, stop in spans], dim=1)
