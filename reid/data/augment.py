"""Augmenting a whole batch at once, on the device that holds it."""

import torch
from torch import Tensor
from torch.nn import functional as F

from reid.config import AugmentConfig
from reid.data.table import INFRARED

_LUMA = (0.299, 0.587, 0.114)
_KNOTS = 6


class _Dice:
    """Uniform draws, one row for each image."""

    def __init__(self, images: Tensor, generator: torch.Generator) -> None:
        self.count, self.device, self.generator = len(images), images.device, generator

    def between(self, low: float, high: float, width: int = 1) -> Tensor:
        shape = (self.count, width, 1, 1)
        return torch.rand(shape, device=self.device, generator=self.generator) * (high - low) + low

    def chance(self, probability: float) -> Tensor:
        return self.between(0, 1) < probability


def augment(
    images: Tensor, modality: str, config: AugmentConfig, generator: torch.Generator
) -> Tensor:
    """Change (n, channels, height, width) images, from 0 to 1, each in its own way."""
    dice = _Dice(images, generator)
    if modality == INFRARED:
        curved = 1 - (1 - config.tone) * (1 - config.temperature)
    else:
        images, curved = _drop_colour(images, config, dice), config.tone
    if curved:
        images = _curve(images, curved, dice)
    images = _move(images, dice)
    if config.degrade:
        images = _degrade(images, config.degrade, dice)
    return _erase(images, config.erase, dice)


def _drop_colour(images: Tensor, config: AugmentConfig, dice: _Dice) -> Tensor:
    mix, mixed = dice.between(0.01, 1, 3) ** 3, dice.chance(config.channels)
    luma = images.new_tensor(_LUMA).view(1, 3, 1, 1)
    weights = torch.where(mixed, mix / mix.sum(dim=1, keepdim=True), luma)
    grey = (images * weights).sum(dim=1, keepdim=True)
    return torch.where(mixed | dice.chance(config.grey), grey, images)


def _curve(images: Tensor, chance: float, dice: _Dice) -> Tensor:
    """A piecewise linear tone curve. Some are not monotonic: bands disagree on what is bright."""
    rising = F.pad(dice.between(0.15, 1.15, _KNOTS).cumsum(dim=1), (0, 0, 0, 0, 1, 0))
    curve = torch.lerp(dice.between(0, 0.15), dice.between(0.85, 1), rising / rising[:, -1:])
    curve = torch.where(dice.chance(0.3), (curve + dice.between(0, 1, _KNOTS + 1)) / 2, curve)
    straight = torch.linspace(0, 1, _KNOTS + 1, device=images.device).view(1, -1, 1, 1)
    curve = torch.where(dice.chance(chance), curve, straight).flatten(1)
    position = images.flatten(1) * _KNOTS
    knot = position.long().clamp_(max=_KNOTS - 1)
    values = torch.addcmul(curve.gather(1, knot), curve.diff().gather(1, knot), position - knot)
    return values.view(images.shape)


def _move(images: Tensor, dice: _Dice) -> Tensor:
    """Mirror, zoom, shear and shift, as a detector's boxes and a walker's lean do."""
    reach = images.new_tensor([0.085, 0.04, 0.085, 0, 0.035, 0.035]).view(1, 6, 1, 1)
    affine = (dice.between(-1, 1, 6) * reach).view(-1, 2, 3)
    affine += torch.eye(2, 3, device=images.device)
    affine[:, 0, 0] *= 1 - 2 * dice.chance(0.5).flatten()
    grid = F.affine_grid(affine, list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)


def _degrade(images: Tensor, chance: float, dice: _Dice) -> Tensor:
    blurred = F.avg_pool2d(images, 3, stride=1, padding=1, count_include_pad=False)
    images = torch.lerp(images, blurred, dice.between(0, 1) * dice.chance(chance))
    noise = torch.empty_like(images[:, :1]).normal_(generator=dice.generator)
    return torch.addcmul(images, noise, dice.between(0, 0.06) * dice.chance(chance))


def _erase(images: Tensor, chance: float, dice: _Dice) -> Tensor:
    down, across = (torch.linspace(0, 1, size, device=images.device) for size in images.shape[2:])
    rows = (down[:, None] - dice.between(0, 1)).abs() < dice.between(0.05, 0.2)
    columns = (across - dice.between(0, 1)).abs() < dice.between(0.1, 0.35)
    return torch.where(rows & dice.chance(chance) & columns, dice.between(0, 1), images)
