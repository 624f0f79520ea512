"""Images to embeddings, with a trained model."""

from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from cluster.errors import require
from cluster.vectors import Floats
from reid.data.cache import to_tensor
from reid.data.decode import Source, decode, in_parallel
from reid.data.table import MODALITIES, Dataset
from reid.models.network import Network, default_device, mixed_precision
from reid.models.store import load_model
from reid.progress import Progress, silent


def batch_size(network: Network) -> int:
    """Enough images to fill a GPU; on a CPU, few enough to stay near its caches."""
    pixels = 1 << 23 if network.device.type == "cuda" else 1 << 18
    return max(1, pixels // (network.config.height * network.config.width))


@torch.inference_mode()
def embed_batch(
    network: Network, images: Tensor, modality: str, *, mirror: bool, mixed: bool = True
) -> Floats:
    """Embed with a network in eval mode; with `mirror`, averaging each image with its mirror."""
    with mixed_precision(network.device, mixed):
        embeddings = network({modality: images})
        if mirror:
            embeddings = F.normalize(embeddings + network({modality: images.flip(3)}))
    return embeddings.float().cpu().numpy()


class Embedder:
    """A trained model, ready to use. `trained` says on what, and `head` is for the anfi ranker."""

    def __init__(self, network: Network, trained: dict[str, Any] | None = None) -> None:
        self.network, self.trained = network.to(default_device()).eval(), trained or {}
        self.head = network.head and network.head.cpu()  # rankers work on the host

    @classmethod
    def load(cls, directory: str | Path) -> "Embedder":
        """Load a model's folder, or the folder of the run that made it."""
        return cls(*load_model(directory))

    def embed(self, images: Iterable[Source], modality: str, progress: Progress = silent) -> Floats:
        """Embed paths, PIL images or (height, width[, channels]) arrays, all of one modality.

        Returns:
            (n, dim) float32 rows of unit length.
        """
        require(modality in MODALITIES, f"modality must be visible or infrared, not {modality!r}.")
        require(
            not isinstance(images, str | Path | Image.Image)
            and not (isinstance(images, np.ndarray) and _is_one_image(images.shape)),
            "embed takes a list of images. Put a single one in brackets.",
        )
        sources, network = list(images), self.network
        size = network.config.height, network.config.width
        decoded = in_parallel(lambda source: decode(source, modality, *size), sources)
        embeddings, done = np.empty((len(sources), network.dim), np.float32), 0
        while pixels := list(islice(decoded, batch_size(network))):
            batch = to_tensor(np.stack(pixels), network.device)
            rows = slice(done, done := done + len(pixels))
            embeddings[rows] = embed_batch(network, batch, modality, mirror=True)
            progress(f"Embedding {modality} images", done, len(sources))
        return embeddings

    def embed_dataset(self, dataset: Dataset, progress: Progress = silent) -> Floats:
        """Embed every row of an image table, in its order."""
        embeddings = np.empty((len(dataset), self.network.dim), np.float32)
        for modality in MODALITIES:
            rows = dataset.column("modality") == modality
            embeddings[rows] = self.embed(dataset.take(rows).files(), modality, progress)
        return embeddings


def _is_one_image(shape: Sequence[int]) -> bool:
    return len(shape) == 2 or (len(shape) == 3 and shape[2] <= 4)
