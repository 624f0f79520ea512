"""Training images, decoded once into a file that is read by mapping it."""

import hashlib
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from cluster.base import Floats, InputError, Ints, chunks, numbered, require
from cluster.labels import outliers_apart
from reid.data.colour import colour_histograms
from reid.data.decode import Pixels, channels, decode, frames_warning
from reid.data.schema import FACTS
from reid.data.table import Dataset
from reid.data.times import checked_time
from reid.parallel import in_parallel
from reid.progress import Progress, silent

logger = logging.getLogger(__name__)

_DERIVED = "pixels", "colours"
_FRAMES_THAT_COUNT = 8


@dataclass(frozen=True)
class CachedImages:
    """One modality's training images, in an order set by their pixels alone.

    File names and folder order give identities away; this order cannot.

    Attributes:
        rows: Each image's place in the file, and among this modality's rows of the table.
        facts: Those that labelling may read, as numbers from 0. There is always a `camera`, and
            unknown ones share a number. Only supervised training is given a `person`. Data with
            tracks also has `Hints`' `track` and `moment`.
        digest: A hash of the pixels, cameras and people.
        held: The file's content, on a machine that does not have the file.
    """

    modality: str
    file: Path
    shape: tuple[int, int, int]
    rows: NDArray[np.int64]
    facts: pa.Table
    digest: str
    held: Pixels | None = None

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def pixels(self) -> Pixels:
        """All of them, in the order of the file."""
        if self.held is not None:
            return self.held
        return np.memmap(self.file, np.uint8, "r").reshape(-1, *self.shape)

    @cached_property
    def colours(self) -> Floats:
        """Each image's `colour_histograms`."""
        batches = self.batches(np.arange(len(self)), 64, torch.device("cpu"))
        return torch.cat([colour_histograms(images) for images in batches]).numpy()

    @cached_property
    def weights(self) -> Floats:
        """What each image counts for in training. A long track's frames share a few images'."""
        if "track" not in self.facts.column_names:
            return np.ones(len(self), np.float32)
        track = outliers_apart(self.facts["track"].to_numpy())
        return np.minimum(1, _FRAMES_THAT_COUNT / np.bincount(track)[track], dtype=np.float32)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name not in _DERIVED}

    def reader(self, device: torch.device) -> Callable[[Tensor], Tensor]:
        """A function from image numbers, on the device, to `to_tensor`'s floats.

        On a GPU with room for them, the images are moved there at once, so that no step waits.
        """
        if device.type == "cuda" and 4 * self.pixels.nbytes < torch.cuda.mem_get_info(device)[0]:
            resident = torch.from_numpy(np.asarray(self.pixels[self.rows])).to(device)
            return lambda images: to_tensor(resident[images], device)
        return lambda images: self.read(images.cpu().numpy(), device)

    def read(self, images: Ints | slice, device: torch.device) -> Tensor:
        return to_tensor(np.asarray(self.pixels[self.rows[images]]), device)

    def batches(self, images: Ints, size: int, device: torch.device) -> Iterator[Tensor]:
        return (self.read(part, device) for part in chunks(images, size))


def to_tensor(pixels: Pixels | Tensor, device: torch.device) -> Tensor:
    """(n, channels, height, width) floats from 0 to 1. They travel to the device as bytes."""
    return torch.as_tensor(pixels).to(device, non_blocking=True).permute(0, 3, 1, 2) / 255


def cache_images(
    dataset: Dataset,
    modality: str,
    folder: Path,
    size: tuple[int, int],
    progress: Progress = silent,
) -> CachedImages:
    """Decode the rows of one modality into `folder`. Unreadable images are named and left out."""
    shape = (*size, channels(modality))
    frames: list[str] = []

    def attempt(file: Path) -> Pixels | InputError:
        try:
            return decode(file, modality, *size, frames)
        except InputError as error:
            return error

    own = np.flatnonzero(dataset.column("modality") == modality)
    file = folder / f"{modality}.pixels"
    hashes = {}
    faults = []
    folder.mkdir(parents=True, exist_ok=True)
    with file.open("wb") as sink:
        for done, pixels in enumerate(in_parallel(attempt, dataset.take(own).files())):
            if isinstance(pixels, InputError):
                faults.append(pixels)
            else:
                sink.seek(done * pixels.nbytes)
                sink.write(pixels.data)
                hashes[done] = hashlib.sha256(pixels.data).digest()
            progress(f"Decoding {modality} images", done + 1, len(own))
    if faults:
        require(hashes, f"None of the {len(own)} {modality} images can be read. {faults[0]}")
        named = "".join(f"\n  {fault}" for fault in faults)
        logger.warning("Left out %d of %d %s images:%s", len(faults), len(own), modality, named)
    if frames:
        logger.warning("%s", frames_warning(frames))

    rows = np.array(sorted(hashes, key=hashes.__getitem__))
    names = ["camera", *(fact.name for fact in FACTS if fact.trains and dataset.has_any(fact.name))]
    facts = {name: dataset.codes(name)[own[rows]] for name in names}
    facts["camera"] = numbered(facts["camera"])
    content = [*sorted(hashes.values()), *(column.tobytes() for column in facts.values())]
    digest = hashlib.sha256(b"".join(content)).hexdigest()
    if dataset.has_any("track"):
        shown = dataset.take(own[rows])
        facts |= {"track": shown.tracks(), "moment": _moments(shown)}
    return CachedImages(modality, file, shape, rows, pa.table(facts), digest)


def _moments(dataset: Dataset) -> Ints:
    """Rank the images' times. One is of no use without its camera."""
    if not dataset.has_any("time"):
        return np.full(len(dataset), -1)
    try:
        times = np.array([checked_time(cell, "time") for cell in dataset.column("time")], float)
    except InputError as error:
        logger.warning("Tracks that were in view together cannot be kept apart: %s", error)
        return np.full(len(dataset), -1)
    return np.where(np.isnan(times) | (dataset.codes("camera") < 0), -1, numbered(times))
