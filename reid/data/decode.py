"""The one decoder, which training, embedding and reports all use."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from cluster.errors import InputError
from cluster.shards import blocks
from reid.data.table import INFRARED

Source = str | Path | Image.Image | NDArray[Any]
Pixels = NDArray[np.uint8]
T = TypeVar("T")

MAX_PIXELS = 40_000_000
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP")


def channels(modality: str) -> int:
    return 1 if modality == INFRARED else 3


def decode(source: Source, modality: str, height: int, width: int) -> Pixels:
    """An image as (height, width, channels) bytes: RGB if visible, and one channel if infrared.

    Raises:
        InputError: The image is missing, damaged, or larger than `MAX_PIXELS`.
    """
    try:
        if isinstance(source, str | Path):
            with Image.open(source, formats=_FORMATS) as image:
                return _pixels(image, modality, height, width)
        if not isinstance(source, Image.Image):
            array = np.asarray(source)
            array = array[..., 0] if array.shape[2:] == (1,) else array
            source = Image.fromarray(array if array.dtype == np.uint8 else _stretch(array))
        return _pixels(source, modality, height, width)
    except (OSError, ValueError, TypeError, SyntaxError, Image.DecompressionBombError) as error:
        name = source if isinstance(source, str | Path) else "an image"
        raise InputError(f"Cannot read {name}: {error}") from error


def _pixels(image: Image.Image, modality: str, height: int, width: int) -> Pixels:
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(
            f"its {image.width}x{image.height} pixels exceed the limit of {MAX_PIXELS}"
        )
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(_stretch(np.asarray(image)))
    image = image.convert("L" if modality == INFRARED else "RGB")
    return np.asarray(image.resize((width, height), Image.Resampling.BICUBIC)).reshape(
        height, width, -1
    )


def _stretch(values: NDArray[Any]) -> Pixels:
    """Spread 16-bit or float values over 8 bits: thermal cameras use a sliver of their range."""
    finite = values[np.isfinite(values)]
    if not finite.size:
        raise ValueError("it has no finite pixel")
    low, high = np.percentile(finite.astype(np.float64), (0.1, 99.9))  # ignores dead pixels
    scaled = (np.nan_to_num(values, nan=low).clip(low, high) - low) * (255 / ((high - low) or 1))
    return np.asarray(scaled.round(), np.uint8)


def in_parallel(work: Callable[[Any], T], items: Sequence[Any]) -> Iterator[T]:
    """`map` over threads, which Pillow's decoders free to run, with few results held at once."""
    threads = min(os.cpu_count() or 1, 16)
    with ThreadPoolExecutor(threads) as pool:
        for wave in blocks(slice(0, len(items)), 64 * threads):
            parts = blocks(wave, 32)
            yield from chain.from_iterable(pool.map(lambda p: list(map(work, items[p])), parts))
