"""The one decoder, which training, embedding and reports all use."""

import io
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from cluster.base import InputError
from reid.data.levels import eight_bits
from reid.data.names import path_text
from reid.data.schema import INFRARED


class Named(NamedTuple):
    """An image that is not in a file, and what to call it in a message."""

    name: str
    content: bytes | Image.Image | np.ndarray


Source = str | Path | bytes | Image.Image | np.ndarray | Named
Pixels = NDArray[np.uint8]

MAX_PIXELS = 40_000_000
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM", "AVIF")
_FAINTEST = 4  # grey levels, from the darkest pixel to the brightest
_LEAST_FRAME_WIDTH, _MOST_CROP_PIXELS = 160, 2_000_000
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class TooLargeError(InputError):
    """Past a stated limit, and refused before the work was done."""


def channels(modality: str) -> int:
    return 1 if modality == INFRARED else 3


def decode(
    source: Source, modality: str, height: int, width: int, frames: list[str] | None = None
) -> Pixels:
    """A person as (height, width, channels) bytes: RGB if visible, and one channel if infrared.

    Args:
        frames: Gets the image's name if it looks like a whole frame.

    Raises:
        InputError: The image is missing, damaged, blank, or larger than `MAX_PIXELS`.
    """
    image = opened(source, "L" if modality == INFRARED else "RGB")
    wide = image.width > image.height and image.width >= _LEAST_FRAME_WIDTH
    if frames is not None and (wide or image.width * image.height > _MOST_CROP_PIXELS):
        frames.append(name_of(source))
    resized = image.resize((width, height), Image.Resampling.BICUBIC)
    if np.ptp(np.reshape(resized.getextrema(), (-1, 2)), axis=1).max() < _FAINTEST:
        raise InputError(f"Cannot use {name_of(source)}: it is blank, with nobody in it.")
    return np.asarray(resized).reshape(height, width, -1)


def frames_warning(frames: Sequence[str]) -> str:
    others = f", and {len(frames) - 1} more" if frames[1:] else ""
    return (
        f"This looks like a whole frame: {min(frames)}{others}. Each image must be one person: "
        "`reid crops` cuts them out of frames and video."
    )


def thumbnail(source: Source, height: int = 256, width: int = 256) -> bytes:
    """A JPEG no larger than this, with none of the original's metadata."""
    image = opened(source, "RGB")
    image.info.clear()
    image.thumbnail((width, height))
    image.save(buffer := io.BytesIO(), "JPEG", quality=92, subsampling=0)
    return buffer.getvalue()


def pixel_count(file: Named) -> int:
    """Read a file's size from its header. If that fails it is 0, and decoding will say why."""
    try:
        width, height = _open(io.BytesIO(file.content)).size  # type: ignore[arg-type]
    except Exception:  # as in `opened`
        return 0
    return width * height


def opened(source: Source, mode: str) -> Image.Image:
    """An upright 8-bit copy."""
    content = source.content if isinstance(source, Named) else source
    try:
        with ExitStack() as stack:
            if isinstance(content, str | Path | bytes):
                # Given a name instead, Pillow maps the file, and then garbles a rotated grey TIFF.
                file = (
                    io.BytesIO(content)
                    if isinstance(content, bytes)
                    else stack.enter_context(Path(content).open("rb"))
                )
                content = _open(file)
            elif not isinstance(content, Image.Image):
                content = _from_array(np.asarray(content))
            image = _upright(content)
            if (
                "A" in image.getbands()
                and image.mode != "LAB"
                and not image.getchannel("A").getbbox()
            ):
                raise ValueError("it is wholly transparent")
            return image.convert(mode)
    except Image.DecompressionBombError as error:
        raise TooLargeError(
            f"Cannot read {name_of(source)}: it exceeds the limit of {MAX_PIXELS} pixels."
        ) from error
    except MemoryError:
        raise
    except Exception as error:  # a decoder may raise anything for a damaged file
        unknown = isinstance(error, UnidentifiedImageError)
        cause = f"it is empty, or not {', '.join(_FORMATS)}, HEIF." if unknown else error
        raise InputError(f"Cannot read {name_of(source)}: {cause}") from error


def _open(file: BinaryIO) -> Image.Image:
    try:
        return Image.open(file, formats=_FORMATS)
    except UnidentifiedImageError:
        file.seek(4)
        if file.read(4) != b"ftyp":
            raise
    from pillow_heif import HeifImageFile  # registering it would change Pillow for our caller

    file.seek(0)
    return HeifImageFile(file)


def name_of(source: Source) -> str:
    if isinstance(source, Named):
        return source.name
    return path_text(source) if isinstance(source, str | Path) else "an image"


def _from_array(values: np.ndarray) -> Image.Image:
    values = values[..., 0] if values.shape[2:] == (1,) else values
    return Image.fromarray(values if values.dtype == np.uint8 else eight_bits(values))


def _upright(image: Image.Image) -> Image.Image:
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    if (values := _deep_channels(image)) is None:
        image.load()  # a TIFF turns itself, and drops the tag
        values = np.asarray(image) if image.mode.startswith(("I", "F")) else None
    # Pillow's own `exif_transpose` writes every tag out again, and fails on any that is mistyped.
    tag = image.getexif().get(ExifTags.Base.Orientation) or 1
    turn = _UPRIGHT.get(tag[0] if isinstance(tag, bytes | tuple) else int(tag))
    image = image if values is None else _from_array(values)
    return image if turn is None else image.transpose(turn)


def _deep_channels(image: Any) -> np.ndarray | None:
    """The values of a file with several 16-bit channels, of which Pillow keeps the high bytes."""
    if image.mode.startswith("I") or not getattr(image, "tile", None):
        return None
    if image.format == "PPM" and image.tile[0].codec_name != "raw" and image.tile[0].args[1] > 255:
        raise ValueError("a 16-bit colour PPM would lose detail. Save it as PNG or TIFF")
    bits = image.tag_v2.get(ExifTags.Base.BitsPerSample, ()) if image.format == "TIFF" else ()
    if 16 not in bits and not (image.format == "PNG" and ";16" in image.tile[0].args):
        return None
    import imagecodecs  # few files need it

    image.fp.seek(0)
    if image.format == "PNG":
        return imagecodecs.png_decode(image.fp.read())
    values = imagecodecs.tiff_decode(image.fp.read(), index=0)
    in_planes = image.tag_v2.get(ExifTags.Base.PlanarConfiguration) == 2
    return np.moveaxis(values, 0, -1) if in_planes else values
