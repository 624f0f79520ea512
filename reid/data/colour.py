"""What colours a person wears, from head to foot. It needs no training, so it cannot learn a
wrong pseudo-label and hand it back, as a network does."""

import torch
from torch import Tensor
from torch.nn import functional as F

_BANDS, _SHADES, _TINTS = 6, 4, 3
_GRID = 48, 24
_BODY = slice(4, 46), slice(5, 19)  # of the grid; the rest is mostly background


def colour_histograms(images: Tensor) -> Tensor:
    """A unit row for each of (n, 1 or 3, height, width) images, from 0 to 1.

    Each band has a joint histogram of brightness and two opponent colours. Its square root makes
    the cosine of two rows their Bhattacharyya coefficient.
    """
    body = F.adaptive_avg_pool2d(images, _GRID)[:, :, *_BODY].expand(-1, 3, -1, -1)
    exposure = body.mean(dim=(1, 2, 3), keepdim=True).clamp_min(0.01)
    body = body * (0.4 / exposure).sqrt()  # half evened out: dark clothes are a clue too
    red, green, blue = body.reshape(len(images), 3, _BANDS, -1).unbind(dim=1)
    light = (red + green + blue) / 3
    shade = _shared_out(light * _SHADES - 0.5, _SHADES)
    reddish, bluish = (
        _shared_out(1 + 4 * tint / (light + 0.1), _TINTS)
        for tint in (red - green, blue - (red + green) / 2)
    )
    tints = (reddish[..., None] * bluish[..., None, :]).flatten(3)
    return F.normalize((shade.mT @ tints).sqrt().flatten(1))


def _shared_out(position: Tensor, bins: int) -> Tensor:
    """Each value's share of the two bins that it lies between."""
    centres = torch.arange(bins, device=position.device)
    return (1 - (position.clamp(0, bins - 1)[..., None] - centres).abs()).relu()
