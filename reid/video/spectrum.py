"""Telling an infrared frame from a visible one, for cameras that switch at dusk."""

import numpy as np
from PIL import Image

from reid.data.schema import INFRARED, VISIBLE

_GRID = 48, 32
_LEAST_COLOUR = 3  # grey levels. Streets by night have 5 or more, and a compressed tint under 2.
_COLOURED_SHARE = 0.1  # more than a caption or a logo covers


def modality_of(frame: Image.Image) -> str:
    """An infrared frame has one channel: any tint that it has follows its brightness."""
    return VISIBLE if colourfulness(frame) > _LEAST_COLOUR else INFRARED


def colourfulness(frame: Image.Image) -> float:
    pixels = np.asarray(frame.resize(_GRID, Image.Resampling.NEAREST), np.float32).reshape(-1, 3)
    grey = pixels.mean(axis=1, keepdims=True)
    colour = pixels - grey
    band = (grey[:, 0] // 16).astype(int)
    counts = np.bincount(band).clip(1)
    tint = np.stack([np.bincount(band, channel) / counts for channel in colour.T], axis=1)
    left = np.minimum(np.abs(colour - tint[band]).max(axis=1), np.abs(colour).max(axis=1))
    return float(np.partition(left, rank := int((1 - _COLOURED_SHARE) * len(left)))[rank])
