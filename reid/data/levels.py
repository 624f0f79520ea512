"""16-bit and float pictures, as 8 bits."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

Mask = NDArray[np.bool_]

_FULL_SCALES = 1, 255, 1023, 4095, 65535
_GAP = 0.25  # of the width of the picture's own values
_SPOT = 0.04  # of its pixels
_FEWEST_LEVELS = 8


def eight_bits(values: np.ndarray) -> NDArray[np.uint8]:
    """From (height, width[, channels]). Colour keeps its brightness, and grey is stretched."""
    if values.ndim not in (2, 3) or values.shape[2:] > (4,):
        raise ValueError(f"its shape is {values.shape}, not (height, width[, channels])")
    if values.ndim == 3:
        colour = values[..., :3] if values.shape[2] >= 3 else values[..., :1]  # less any alpha
        grey = np.broadcast_to(colour[..., :1], colour.shape)
        if not np.array_equal(colour, grey, equal_nan=True):
            return _scaled(colour)
        values = colour[..., 0]
    return _stretched(values.astype(np.float64))


def _scaled(colour: np.ndarray) -> NDArray[np.uint8]:
    # Resampling may leave a few values a little out of range.
    low, high = np.percentile(colour.astype(np.float64), (1, 99))
    for full in _FULL_SCALES:
        if -0.05 * full <= low and high <= 1.05 * full:
            return (colour * (255 / full)).clip(0, 255).round().astype(np.uint8)
    raise ValueError(f"its colours run from {low:g} to {high:g}. Give them from 0 to 1, or to 255")


def _stretched(values: NDArray[np.float64]) -> NDArray[np.uint8]:
    """Thermal cameras use a sliver of their range."""
    if not np.isfinite(values).any():
        raise ValueError("it has no finite pixel")
    stray = _strays(values)
    low, high = np.percentile(values[~stray], (0.1, 99.9))  # ignores dead pixels
    if stray.any():
        values = _mended(values, stray)
    scaled = (np.nan_to_num(values, nan=low).clip(low, high) - low) * (255 / ((high - low) or 1))
    return scaled.round().astype(np.uint8)


def _strays(values: NDArray[np.float64]) -> Mask:
    """The pixels that are no part of the picture: those that are not finite; and those beyond a
    gap in its values, if they are few, a border, or all of one value."""
    stray = ~np.isfinite(values)
    levels, counts = np.unique(values[~stray], return_counts=True)
    if len(levels) < _FEWEST_LEVELS:
        return stray
    width = np.ptp(np.percentile(levels, (20, 80))) / 0.6
    for gap in np.flatnonzero(np.diff(levels) > _GAP * width):
        above = gap >= len(levels) // 2
        beyond = values > levels[gap] if above else values <= levels[gap]
        commonest = (counts[gap + 1 :] if above else counts[: gap + 1]).max()
        if min(beyond.sum() - commonest, (beyond & ~_lines(beyond)).sum()) <= _SPOT * values.size:
            stray |= beyond
    return stray


def _mended(values: NDArray[np.float64], stray: Mask) -> NDArray[np.float64]:
    """A border or a spot takes its neighbours' values. Anything larger may outline the person."""
    lines = _lines(stray)
    filled = stray if (stray & ~lines).mean() <= _SPOT else lines
    nearest = ndimage.distance_transform_edt(filled, return_distances=False, return_indices=True)
    # A border may cover the picture's edge, or lie around it. Keeping one line of it suits both.
    (inside,) = ndimage.find_objects((~stray).astype(np.uint8))
    kept = tuple(slice(max(0, span.start - 1), span.stop + 1) for span in inside)
    return values[tuple(nearest)][kept]


def _lines(pixels: Mask) -> Mask:
    """Those that fill a whole row or column."""
    return pixels.all(axis=0) | pixels.all(axis=1, keepdims=True)
