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
        query, key, value = self.project(maps).split(1, dim=1)
        # With no softmax, (query key^T) value = query (key^T value): no positions-squared matrix.
        attended = query * (key * value).mean(dim=(2, 3), keepdim=True)
        return maps + self.norm(self.expand(attended).contiguous(memory_format=torch.channels_last))


def stripe_pool(maps: Tensor, stripes: int, power: int) -> Tensor:
    """The generalised mean of each horizontal stripe: (n, c, h, w) to (n, stripes * c)."""
    if power == 1:
        return F.adaptive_avg_pool2d(maps.float(), (stripes, 1)).transpose(1, 2).flatten(1)
    return (stripe_pool(maps.relu().float().pow(power), stripes, 1) + 1e-12).pow(1 / power)
