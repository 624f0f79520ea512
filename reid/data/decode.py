"""The one decoder, which training, embedding and reports all use."""

import io
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from cluster.errors import InputError
from cluster.shards import blocks
from reid.data.table import INFRARED

Source = str | Path | bytes | Image.Image | NDArray[Any]
Pixels = NDArray[np.uint8]

MAX_PIXELS = 40_000_000
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP")


class TooLargeError(InputError):
    """Past a stated limit, and refused before the work was done."""


def channels(modality: str) -> int:
    return 1 if modality == INFRARED else 3


def decode(source: Source, modality: str, height: int, width: int) -> Pixels:
    """An image as (height, width, channels) bytes: RGB if visible, and one channel if infrared.

    Raises:
        InputError: The image is missing, damaged, or larger than `MAX_PIXELS`.
    """
    with _opened(source, "L" if modality == INFRARED else "RGB") as image:
        resized = image.resize((width, height), Image.Resampling.BICUBIC)
    return np.asarray(resized).reshape(height, width, -1)


def thumbnail(source: Source, height: int = 256, width: int = 256) -> bytes:
    """A JPEG no larger than this, with none of the original's metadata."""
    with _opened(source, "RGB") as image:
        image.info.clear()
        image.thumbnail((width, height))
        image.save(buffer := io.BytesIO(), "JPEG", quality=92, subsampling=0)
    return buffer.getvalue()


def verify(source: Source) -> None:
    """Raise what `decode` would."""
    with _opened(source, "L"):
        pass


@contextmanager
def _opened(source: Source, mode: str) -> Iterator[Image.Image]:
    """An upright 8-bit copy."""
    try:
        if isinstance(source, str | Path | bytes):
            # Given a name instead, Pillow maps the file, and then garbles a rotated grey TIFF.
            file = io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb")  # noqa: SIM115
            with file, Image.open(file, formats=_FORMATS) as image:
                yield _plain(image, mode)
        elif isinstance(source, Image.Image):
            yield _plain(source, mode)
        else:
            array = np.asarray(source)
            array = array[..., 0] if array.shape[2:] == (1,) else array
            yield _plain(
                Image.fromarray(array if array.dtype == np.uint8 else _stretch(array)), mode
            )
    except Image.DecompressionBombError as error:
        raise TooLargeError(
            f"Cannot read {_name(source)}: it exceeds the limit of {MAX_PIXELS} pixels."
        ) from error
    except (OSError, ValueError, TypeError, SyntaxError) as error:
        unknown = isinstance(error, UnidentifiedImageError)
        cause = f"it is empty, or not {', '.join(_FORMATS)}." if unknown else error
        raise InputError(f"Cannot read {_name(source)}: {cause}") from error


def _name(source: Source) -> str:
    return str(source) if isinstance(source, str | Path) else "an image"


def _plain(image: Image.Image, mode: str) -> Image.Image:
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(_stretch(np.asarray(image)))
    return image if image.mode == mode else image.convert(mode)


def _stretch(values: NDArray[Any]) -> Pixels:
    """Spread 16-bit or float values over 8 bits: thermal cameras use a sliver of their range."""
    finite = values[np.isfinite(values)]
    if not finite.size:
        raise ValueError("it has no finite pixel")
    low, high = np.percentile(finite.astype(np.float64), (0.1, 99.9))  # ignores dead pixels
    scaled = (np.nan_to_num(values, nan=low).clip(low, high) - low) * (255 / ((high - low) or 1))
    return np.asarray(scaled.round(), np.uint8)


def in_parallel[T](work: Callable[[Any], T], items: Sequence[Any]) -> Iterator[T]:
    """`map` over threads, which Pillow's decoders free to run, with few results held at once."""
    threads = min(os.cpu_count() or 1, 16)
    with ThreadPoolExecutor(threads) as pool:
        for wave in blocks(slice(0, len(items)), 64 * threads):
            parts = blocks(wave, 32)
            yield from chain.from_iterable(pool.map(lambda p: list(map(work, items[p])), parts))
