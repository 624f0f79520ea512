"""Pictures into a gallery: their thumbnails, a data set's files, and embedding them again."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from cluster.errors import require
from cluster.vectors import Floats
from reid.data.decode import Source, in_parallel, thumbnail
from reid.data.table import MODALITIES, Dataset
from reid.gallery.records import Batch, checked_batch
from reid.progress import Progress, silent

if TYPE_CHECKING:
    from reid.gallery.gallery import Gallery
    from reid.models.embedder import Embedder


def add_dataset(
    gallery: "Gallery", dataset: Dataset, model: "Embedder", progress: Progress = silent
) -> None:
    """Add every image, or none. A record's id is its path within the data set."""
    columns = dataset.table.to_pydict()
    ids, modality = columns["path"], columns["modality"]
    people, cameras, times = (columns.get(name) for name in ("person", "camera", "time"))
    # Refuse another model, or a bad cell, before the slow part.
    gallery.add([], np.ones((0, model.network.dim)), model=model)
    checked_batch(ids, np.ones((len(ids), 1)), modality, people, cameras, times, None, 0)
    embeddings = model.embed_dataset(dataset, progress)
    facts = {"cameras": cameras, "times": times}
    thumbnails = list(in_parallel(thumbnail, dataset.files()))
    gallery.add(ids, embeddings, modality, people, **facts, thumbnails=thumbnails, model=model)


def embed_again(model: "Embedder", originals: Dataset | None = None) -> Callable[[Batch], Floats]:
    """Embeds records from their files in `originals`, or else from their thumbnails."""
    files: dict[str, Path] = {}
    if originals:
        files = dict(zip(originals.column("path"), originals.files(), strict=True))

    def embed(batch: Batch) -> Floats:
        sources: list[Source] = []
        for name, small in zip(batch.ids, batch.thumbnails, strict=True):
            require(name in files or small, f"{name} has no thumbnail to embed. Give its DATA.")
            sources.append(files.get(name) or small or b"")
        return model.embed_each(sources, np.array(MODALITIES)[batch.modality])

    return embed
