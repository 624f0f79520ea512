"""Pictures into a gallery: their thumbnails, a data set's files, and embedding them again."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from cluster.errors import InputError, require
from cluster.vectors import Floats
from reid.data.decode import Named, Source, in_parallel, thumbnail
from reid.data.table import MODALITIES, Dataset
from reid.gallery.arrivals import Added, unmarked
from reid.gallery.records import Batch
from reid.progress import Progress, silent

if TYPE_CHECKING:
    from reid.gallery.gallery import Gallery
    from reid.models.embedder import Embedder

logger = logging.getLogger(__name__)


def add_dataset(
    gallery: "Gallery",
    dataset: Dataset,
    model: "Embedder",
    progress: Progress = silent,
    *,
    replace: bool = False,
) -> Added:
    """Add every image, or none. A record's id is its path within the data set."""
    columns = dataset.table.to_pydict()
    ids, modality = columns["path"], columns["modality"]
    people, cameras, times = (columns.get(name) for name in ("person", "camera", "time"))
    # Refuse another model, or a bad cell, before the slow part.
    gallery.add([], np.ones((0, model.network.dim)), model=model)
    if faults := dataset.bad_cells():
        raise InputError(faults[0])
    embeddings = model.embed_dataset(dataset, progress)
    facts = {"cameras": cameras, "times": times, "model": model, "replace": replace}
    thumbnails = list(in_parallel(thumbnail, dataset.files()))
    return gallery.add(ids, embeddings, modality, people, thumbnails=thumbnails, **facts)


def embed_again(model: "Embedder", originals: Dataset | None = None) -> Callable[[Batch], Floats]:
    """Embeds records from their files in `originals`, or else from their thumbnails."""
    files: dict[str, Path] = {}
    if originals:
        files = dict(zip(originals.column("path"), originals.files(), strict=True))

    def source(record: tuple[str, bytes | None]) -> Source:
        name, small = record
        file = files.get(name) or files.get(unmarked(name))
        if file and small in (None, thumbnail(file)):  # another day's picture may have its name
            return file
        require(small, f"{name} has no thumbnail to embed. Give its DATA.")
        return Named(name, small or b"")

    def embed(batch: Batch) -> Floats:
        sources = list(in_parallel(source, list(zip(batch.ids, batch.thumbnails, strict=True))))
        if originals and (absent := [one.name for one in sources if isinstance(one, Named)]):
            logger.warning(
                "%d pictures, such as %s, are not in DATA. Their thumbnails are embedded.",
                *(len(absent), absent[0]),
            )
        return model.embed_each(sources, np.array(MODALITIES)[batch.modality], frames=[])

    return embed
