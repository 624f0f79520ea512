"""Augmenting a whole batch at once, on the device that holds it."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional as F

from reid.config import AugmentConfig
from reid.data.schema import INFRARED

LUMA = (0.299, 0.587, 0.114)
_KNOTS = 6
_UNIFORMS = 64


class Chances(NamedTuple):
    """An `AugmentConfig` with nothing left to the data."""

    grey: float = 0.0
    channels: float = 0.0
    temperature: float = 0.0
    tone: float = 0.0
    degrade: float = 0.0
    erase: float = 0.0
    polarity: float = 0.0
    light: float = 0.0

    @classmethod
    def of(cls, config: AugmentConfig, modalities: int, recurrence: float) -> Self:
        """Fill in each None. Two modalities have neither colour nor tone in common, so those are
        changed; within one they are the best clues, and are kept."""
        given = {name: value for name, value in config.values().items() if value is not None}
        if modalities == 1:
            return cls(erase=0.5)._replace(**given | {"polarity": 0.0})
        given["polarity"] *= 1 - recurrence
        return cls(channels=0.85, tone=0.4, degrade=0.5, erase=0.25)._replace(**given)


class RandomDraws:
    """The random numbers for the `share` of a batch of `count` images that one worker augments.

    They are drawn for the whole batch, so that none depends on the number of workers.
    """

    def __init__(
        self, count: int, share: slice, size: Sequence[int], generator: torch.Generator
    ) -> None:
        device = generator.device
        self._uniform = torch.rand((count, _UNIFORMS), device=device, generator=generator)[share]
        self.noise = torch.randn((count, 1, *size), device=device, generator=generator)[share]
        self._used = 0

    def between(self, low: float, high: float, width: int = 1) -> Tensor:
        """Take the next `width` uniform numbers for each image, as (n, width, 1, 1)."""
        self._used += width
        return self._uniform[:, self._used - width : self._used, None, None] * (high - low) + low

    def chance(self, probability: float) -> Tensor:
        return self.between(0, 1) < probability


def augment(images: Tensor, modality: str, chances: Chances, draws: RandomDraws) -> Tensor:
    """Change (n, channels, height, width) images, from 0 to 1. All are shifted and zoomed."""
    if chances.light:
        images = _relight(images, chances.light, draws)
    if chances.polarity:
        images = _flip_polarity(images, chances.polarity, draws)
    if modality == INFRARED:
        curved = 1 - (1 - chances.tone) * (1 - chances.temperature)
    else:
        images = _drop_colour(images, chances, draws)
        curved = chances.tone
    if curved:
        images = _curve(images, curved, draws)
    images = _move(images, draws)
    if chances.degrade:
        images = _degrade(images, chances.degrade, draws)
    return _erase(images, chances.erase, draws)


def _relight(images: Tensor, chance: float, draws: RandomDraws) -> Tensor:
    gamma = draws.between(-0.3, 0.3).exp()
    exposure = draws.between(-0.3, 0.3)
    cast = draws.between(-0.05, 0.05, images.shape[1])
    relit = (images**gamma * (exposure + cast).exp()).clamp_(max=1)
    return torch.where(draws.chance(chance), relit, images)


def _flip_polarity(images: Tensor, chance: float, draws: RandomDraws) -> Tensor:
    """A warm body is bright on dark whatever it wears; only its outline is the same."""
    level = draws.between(0.1, 0.9)
    folded = (images - level).abs() / torch.maximum(level, 1 - level)
    images = torch.where(draws.chance(chance), folded, images)
    return torch.where(draws.chance(chance), 1 - images, images)


def _drop_colour(images: Tensor, chances: Chances, draws: RandomDraws) -> Tensor:
    mix = draws.between(0.01, 1, 3) ** 3
    mixed = draws.chance(chances.channels)
    luma = torch.cat([torch.full_like(mix[:, :1], share) for share in LUMA], dim=1)
    weights = torch.where(mixed, mix / mix.sum(dim=1, keepdim=True), luma)
    grey = (images * weights).sum(dim=1, keepdim=True)
    if chances.channels:
        grey = torch.where(mixed, _shift_hues(grey, images, draws), grey)
    return torch.where(mixed | draws.chance(chances.grey), grey, images)


def _shift_hues(grey: Tensor, images: Tensor, draws: RandomDraws) -> Tensor:
    """A dye's colour says little of its brightness in another band. So each of six hues moves
    towards white or black, with equal odds, and further the more saturated it is."""
    chroma = (images - images.roll(1, dims=1)) / (images.mean(dim=1, keepdim=True) + 0.2)
    hues = torch.cat([chroma, -chroma], dim=1).relu()
    shift = (hues * (draws.between(-1, 1, 6) + draws.between(-1, 1))).sum(dim=1, keepdim=True)
    return torch.lerp(grey, (shift > 0).float(), shift.abs().tanh())


def _curve(images: Tensor, chance: float, draws: RandomDraws) -> Tensor:
    """A piecewise linear tone curve. Some are not monotonic: bands disagree on what is bright."""
    rising = F.pad(draws.between(0.15, 1.15, _KNOTS).cumsum(dim=1), (0, 0, 0, 0, 1, 0))
    curve = torch.lerp(draws.between(0, 0.15), draws.between(0.85, 1), rising / rising[:, -1:])
    curve = torch.where(draws.chance(0.3), (curve + draws.between(0, 1, _KNOTS + 1)) / 2, curve)
    straight = torch.linspace(0, 1, _KNOTS + 1, device=images.device).view(1, -1, 1, 1)
    curve = torch.where(draws.chance(chance), curve, straight).flatten(1)
    position = images.flatten(1) * _KNOTS
    knot = position.long().clamp_(max=_KNOTS - 1)
    values = torch.addcmul(curve.gather(1, knot), curve.diff().gather(1, knot), position - knot)
    return values.view(images.shape)


def _move(images: Tensor, draws: RandomDraws) -> Tensor:
    """Mirror, zoom, shear and shift, as a detector's boxes and a walker's lean do."""
    reaches = (0.17, 0.04, 0.17, 0, 0.1, 0.1)
    affine = torch.cat([draws.between(-reach, reach) for reach in reaches], dim=1).view(-1, 2, 3)
    affine += torch.eye(2, 3, device=images.device)
    affine[:, 0, 0] *= 1 - 2 * draws.chance(0.5).flatten()
    grid = F.affine_grid(affine, list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)


def _degrade(images: Tensor, chance: float, draws: RandomDraws) -> Tensor:
    padded = F.pad(images, (1, 1, 1, 1), "replicate")
    rows = padded[:, :, :-2] + padded[:, :, 1:-1] + padded[:, :, 2:]
    blurred = (rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]) / 9
    images = torch.lerp(images, blurred, draws.between(0, 1) * draws.chance(chance))
    return torch.addcmul(images, draws.noise, draws.between(0, 0.06) * draws.chance(chance))


def _erase(images: Tensor, chance: float, draws: RandomDraws) -> Tensor:
    down, across = (torch.linspace(0, 1, size, device=images.device) for size in images.shape[2:])
    rows = (down[:, None] - draws.between(0, 1)).abs() < draws.between(0.07, 0.28)
    columns = (across - draws.between(0, 1)).abs() < draws.between(0.14, 0.49)
    return torch.where(rows & draws.chance(chance) & columns, draws.between(0, 1), images)
