"""Training images, decoded once into a file that is read by mapping it."""

import hashlib
import logging
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from cluster.errors import InputError, require
from reid.data.decode import Pixels, channels, decode, in_parallel
from reid.data.table import Dataset
from reid.progress import Progress, silent

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class CachedImages:
    """One modality's training images, in an order set by their pixels alone.

    File names and folder order give identities away; this order cannot.

    Attributes:
        rows: Each image's place in the file, and among this modality's rows of the table.
        camera: Each image's camera, numbered from 0; unknown cameras share one number.
        person: Each image's identity, numbered from 0. Only supervised training is given it.
        digest: A hash of all the above and of the pixels.
    """

    modality: str
    file: Path
    shape: tuple[int, int, int]
    rows: NDArray[np.int64]
    camera: NDArray[np.int64]
    person: NDArray[np.int64] | None
    digest: str

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def _pixels(self) -> Pixels:
        return np.memmap(self.file, np.uint8, "r").reshape(-1, *self.shape)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_pixels"}

    def read(self, images: NDArray[np.int64] | slice, device: torch.device) -> torch.Tensor:
        """(n, channels, height, width) floats from 0 to 1. They travel to the device as bytes."""
        return to_tensor(np.asarray(self._pixels[self.rows[images]]), device)


def to_tensor(pixels: Pixels, device: torch.device) -> torch.Tensor:
    return torch.from_numpy(pixels).to(device, non_blocking=True).permute(0, 3, 1, 2) / 255


def cache_images(
    dataset: Dataset,
    modality: str,
    folder: Path,
    size: tuple[int, int],
    progress: Progress = silent,
) -> CachedImages:
    """Decode the rows of one modality into `folder`. Unreadable images are named and left out."""
    shape = (*size, channels(modality))

    def attempt(file: Path) -> Pixels | InputError:
        try:
            return decode(file, modality, *size)
        except InputError as error:
            return error

    own = np.flatnonzero(dataset.column("modality") == modality)
    file, hashes, faults = folder / f"{modality}.pixels", {}, []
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

    rows = np.array(sorted(hashes, key=hashes.__getitem__))
    camera = np.unique(dataset.codes("camera")[own[rows]], return_inverse=True)[1]
    person = dataset.codes("person")[own[rows]] if dataset.has("person") else None
    facts = [
        *sorted(hashes.values()),
        camera.tobytes(),
        b"" if person is None else person.tobytes(),
    ]
    digest = hashlib.sha256(b"".join(facts)).hexdigest()
    return CachedImages(modality, file, shape, rows, camera, person, digest)
