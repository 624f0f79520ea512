"""Images to embeddings, with a trained model."""

import hashlib
import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from cluster.errors import require
from cluster.vectors import Floats
from reid.data.cache import to_tensor
from reid.data.decode import Named, Source, decode, frames_warning, in_parallel
from reid.data.table import MODALITIES, Dataset
from reid.models.folded import fold
from reid.models.network import Network, default_device, mixed_precision
from reid.models.store import load_model, save_model
from reid.progress import Progress, silent

logger = logging.getLogger(__name__)


def batch_size(network: Network) -> int:
    """Enough images to fill a GPU; on a CPU, few enough to stay near its caches."""
    pixels = 1 << 23 if network.device.type == "cuda" else 1 << 17
    return max(1, pixels // math.prod(network.config.size))


@torch.inference_mode()
def embed_batches(
    network: Network,
    embed: Callable[[Tensor], Tensor],
    batches: Iterable[Tensor],
    count: int,
    progress: Callable[[int, int], None] = lambda done, total: None,
    mixed: bool = True,
) -> Floats:
    """Apply `embed`, a call of `network` in eval mode, to `count` images in all."""
    embeddings, done = np.empty((count, network.dim), np.float32), 0
    with mixed_precision(network.device, mixed):
        for rows in _on_host(map(embed, batches)):
            torch.from_numpy(embeddings[done : (done := done + len(rows))]).copy_(rows)
            progress(done, count)
    return embeddings


def _on_host(results: Iterable[Tensor]) -> Iterator[Tensor]:
    """Each is handed over once a GPU has been given the next, so that it is never idle."""

    def send(rows: Tensor) -> tuple[Tensor, torch.cuda.Event | None]:
        copy = rows.to("cpu", non_blocking=True)
        return copy, torch.cuda.current_stream().record_event() if rows.is_cuda else None

    for (rows, arrival), _ in pairwise(chain(map(send, results), [(torch.empty(0), None)])):
        if arrival:
            arrival.synchronize()
        yield rows


class Embedder:
    """A trained model, ready to use. `trained` says on what, and `head` is for the anfi ranker."""

    def __init__(self, network: Network, trained: dict[str, Any] | None = None) -> None:
        self.network, self.trained = network.to(default_device()).eval(), trained or {}
        self.head = network.head and network.head.cpu()  # rankers work on the host

    def __reduce__(self) -> tuple[Any, ...]:
        return Embedder, (self.network, self.trained)  # folded weights suit one machine only

    @cached_property
    def _folded(self) -> Network:
        return fold(self.network)

    @classmethod
    def load(cls, directory: str | Path) -> "Embedder":
        """Load a model's folder, or the folder of the run that made it."""
        return cls(*load_model(directory))

    def save(self, directory: Path) -> None:
        save_model(directory, self.network, self.trained)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of all that decides an embedding. ANFI's head does not."""
        config, digest = self.network.config, hashlib.sha256()
        digest.update(f"{config.backbone} {config.size} {config.stripes} {config.mirror}".encode())
        for name, value in sorted(self.network.weights().items()):
            if not name.startswith("head."):
                digest.update(value.numpy().tobytes())
        return digest.hexdigest()[:16]

    def embed(
        self,
        images: Iterable[Source],
        modality: str,
        progress: Progress = silent,
        *,
        frames: list[str] | None = None,
    ) -> Floats:
        """Embed paths, files' bytes, PIL images or (height, width[, channels]) arrays in RGB order.

        Args:
            frames: If given, it gets the names of whole frames, instead of the log.

        Returns:
            (n, dim) float32 rows of unit length.
        """
        require(modality in MODALITIES, f"modality must be visible or infrared, not {modality!r}.")
        require(
            not isinstance(images, str | Path | bytes | Image.Image)
            and not (isinstance(images, np.ndarray) and _is_one_image(images.shape)),
            "embed takes a list of images. Put a single one in brackets.",
        )
        sources = [
            one if isinstance(one, str | Path | Named) else Named(f"images[{at}]", one)
            for at, one in enumerate(images)
        ]
        network, whole = self.network, [] if frames is None else frames
        decoded = in_parallel(
            lambda source: decode(source, modality, *network.config.size, whole), sources
        )
        batches = iter(lambda: list(islice(decoded, batch_size(network))), [])
        tensors = (to_tensor(np.stack(pixels), network.device) for pixels in batches)
        embeddings = self.embed_tensors(tensors, len(sources), modality, progress)
        if whole and frames is None:
            logger.warning("%s", frames_warning(whole))
        return embeddings

    def embed_tensors(
        self, batches: Iterable[Tensor], count: int, modality: str, progress: Progress = silent
    ) -> Floats:
        """`embed`, for `count` images that are already the network's input."""
        network, task = self._folded, partial(progress, f"Embedding {modality} images")
        return embed_batches(
            network, partial(network.embed, modality=modality), batches, count, task
        )

    def embed_each(
        self,
        images: Sequence[Source],
        modalities: NDArray[Any],
        progress: Progress = silent,
        *,
        frames: list[str] | None = None,
    ) -> Floats:
        """`embed`, with a modality for each image."""
        embeddings = np.empty((len(images), self.network.dim), np.float32)
        for modality in MODALITIES:
            rows = np.flatnonzero(modalities == modality)
            embeddings[rows] = self.embed(
                [images[row] for row in rows.tolist()], modality, progress, frames=frames
            )
        return embeddings

    def embed_dataset(self, dataset: Dataset, progress: Progress = silent) -> Floats:
        """Embed every row of an image table, in its order."""
        return self.embed_each(dataset.files(), dataset.column("modality"), progress)


def _is_one_image(shape: Sequence[int]) -> bool:
    return len(shape) == 2 or (len(shape) == 3 and shape[2] <= 4)
