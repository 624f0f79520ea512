"""Images to embeddings, with a trained model."""

import hashlib
import logging
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cluster.base import Floats, default_device, require, using_device
from reid.data.cache import to_tensor
from reid.data.decode import Named, Source, decode, frames_warning
from reid.data.schema import MODALITIES
from reid.data.table import Dataset
from reid.models.card import Provenance
from reid.models.inference import batch_size, embed_batches
from reid.models.network import Network
from reid.models.store import load_model, save_model
from reid.parallel import in_parallel
from reid.progress import Progress, silent

logger = logging.getLogger(__name__)


class Embedder:
    """A trained model, ready to use. `trained` says on what, and `head` is for the anfi ranker.

    >>> embedder = Embedder.load(MODEL, device="cpu")
    >>> crop = np.random.default_rng(0).integers(256, size=(128, 64, 3), dtype=np.uint8)
    >>> embedder.embed([crop], "visible").shape == (1, embedder.network.dim)
    True
    """

    def __init__(self, network: Network, trained: Provenance | None = None) -> None:
        self.network = network.to(default_device()).eval()
        self.trained = trained or {}
        self.head = network.head and network.head.cpu()  # rankers work on the host

    def __reduce__(self) -> tuple[object, ...]:
        return Embedder, (self.network, self.trained)  # folded weights suit one machine only

    @cached_property
    def _folded(self) -> Network:
        return self.network.folded()

    @classmethod
    def load(cls, directory: str | Path, device: str | torch.device | None = None) -> "Embedder":
        """Load a model's folder, or the folder of the run that made it.

        Args:
            device: Such as "cpu" or "cuda:1". By default, a GPU if there is one.
        """
        with using_device(device or default_device()):
            return cls(*load_model(directory))

    def save(self, directory: Path) -> None:
        save_model(directory, self.network, self.trained)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of all that decides an embedding. ANFI's head does not."""
        config = self.network.config
        digest = hashlib.sha256()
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
        network = self.network
        whole = [] if frames is None else frames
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
        network = self._folded
        task = partial(progress, f"Embedding {modality} images")
        return embed_batches(
            network, partial(network.embed, modality=modality), batches, count, task
        )

    def embed_each(
        self,
        images: Sequence[Source],
        modalities: np.ndarray,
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
