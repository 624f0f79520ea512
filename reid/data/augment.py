"""Augmenting a whole batch at once, on the device that holds it."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from reid.config import Chances
from reid.data.table import INFRARED

LUMA = (0.299, 0.587, 0.114)
_KNOTS = 6
_UNIFORMS = 64


class Dice:
    """The random numbers for some images: `uniform` (n, _UNIFORMS), and `noise` for each pixel."""

    def __init__(self, uniform: Tensor, noise: Tensor) -> None:
        self._uniform, self.noise, self._used = uniform, noise, 0

    @staticmethod
    def throw(
        count: int, share: slice, size: Sequence[int], generator: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        """Throw for a whole batch and keep a share, so that no draw depends on the split."""
        device = generator.device
        uniform = torch.rand((count, _UNIFORMS), device=device, generator=generator)
        noise = torch.randn((count, 1, *size), device=device, generator=generator)
        return uniform[share], noise[share]

    def between(self, low: float, high: float, width: int = 1) -> Tensor:
        self._used += width
        return self._uniform[:, self._used - width : self._used, None, None] * (high - low) + low

    def chance(self, probability: float) -> Tensor:
        return self.between(0, 1) < probability


def augment(
    images: Tensor, modality: str, config: Chances, uniform: Tensor, noise: Tensor
) -> Tensor:
    """Change (n, channels, height, width) images, from 0 to 1, as `Dice.throw` decided."""
    dice = Dice(uniform, noise)
    if config.light:
        images = _relight(images, config.light, dice)
    if config.polarity:
        images = _flip_polarity(images, config.polarity, dice)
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


def _relight(images: Tensor, chance: float, dice: Dice) -> Tensor:
    gamma, exposure = dice.between(-0.3, 0.3).exp(), dice.between(-0.3, 0.3)
    cast = dice.between(-0.05, 0.05, images.shape[1])
    relit = (images**gamma * (exposure + cast).exp()).clamp_(max=1)
    return torch.where(dice.chance(chance), relit, images)


def _flip_polarity(images: Tensor, chance: float, dice: Dice) -> Tensor:
    """A warm body is bright on dark whatever it wears; only its outline is the same."""
    level = dice.between(0.1, 0.9)
    folded = (images - level).abs() / torch.maximum(level, 1 - level)
    images = torch.where(dice.chance(chance), folded, images)
    return torch.where(dice.chance(chance), 1 - images, images)


def _drop_colour(images: Tensor, config: Chances, dice: Dice) -> Tensor:
    mix, mixed = dice.between(0.01, 1, 3) ** 3, dice.chance(config.channels)
    luma = torch.cat([torch.full_like(mix[:, :1], share) for share in LUMA], dim=1)
    weights = torch.where(mixed, mix / mix.sum(dim=1, keepdim=True), luma)
    grey = (images * weights).sum(dim=1, keepdim=True)
    if config.channels:
        grey = torch.where(mixed, _shift_hues(grey, images, dice), grey)
    return torch.where(mixed | dice.chance(config.grey), grey, images)


def _shift_hues(grey: Tensor, images: Tensor, dice: Dice) -> Tensor:
    """A dye's colour says little of its brightness in another band. So each of six hues moves
    towards white or black, with equal odds, and further the more saturated it is."""
    chroma = (images - images.roll(1, dims=1)) / (images.mean(dim=1, keepdim=True) + 0.2)
    hues = torch.cat([chroma, -chroma], dim=1).relu()
    shift = (hues * (dice.between(-1, 1, 6) + dice.between(-1, 1))).sum(dim=1, keepdim=True)
    return torch.lerp(grey, (shift > 0).float(), shift.abs().tanh())


def _curve(images: Tensor, chance: float, dice: Dice) -> Tensor:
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


def _move(images: Tensor, dice: Dice) -> Tensor:
    """Mirror, zoom, shear and shift, as a detector's boxes and a walker's lean do."""
    reaches = (0.17, 0.04, 0.17, 0, 0.1, 0.1)
    affine = torch.cat([dice.between(-reach, reach) for reach in reaches], dim=1).view(-1, 2, 3)
    affine += torch.eye(2, 3, device=images.device)
    affine[:, 0, 0] *= 1 - 2 * dice.chance(0.5).flatten()
    grid = F.affine_grid(affine, list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)


def _degrade(images: Tensor, chance: float, dice: Dice) -> Tensor:
    padded = F.pad(images, (1, 1, 1, 1), "replicate")
    rows = padded[:, :, :-2] + padded[:, :, 1:-1] + padded[:, :, 2:]
    blurred = (rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]) / 9
    images = torch.lerp(images, blurred, dice.between(0, 1) * dice.chance(chance))
    return torch.addcmul(images, dice.noise, dice.between(0, 0.06) * dice.chance(chance))


def _erase(images: Tensor, chance: float, dice: Dice) -> Tensor:
    down, across = (torch.linspace(0, 1, size, device=images.device) for size in images.shape[2:])
    rows = (down[:, None] - dice.between(0, 1)).abs() < dice.between(0.07, 0.28)
    columns = (across - dice.between(0, 1)).abs() < dice.between(0.14, 0.49)
    return torch.where(rows & dice.chance(chance) & columns, dice.between(0, 1), images)
