"""Embedding a gallery's records again, with another model."""

import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from cluster.base import require
from reid.data.decode import Named, Source, thumbnail
from reid.data.table import Dataset
from reid.gallery.arrivals import unmarked
from reid.gallery.batch import Batch
from reid.parallel import in_parallel

if TYPE_CHECKING:
    from reid.models.embedder import Embedder

logger = logging.getLogger(__name__)


def embed_again(model: "Embedder", originals: Dataset | None = None) -> Callable[[Batch], Batch]:
    """Make a function that embeds records: from their files in `originals`, or their thumbnails."""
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

    def embed(batch: Batch) -> Batch:
        sources = list(
            in_parallel(source, list(zip(batch.ids, batch.columns["thumbnail"], strict=True)))
        )
        if originals and (absent := [one.name for one in sources if isinstance(one, Named)]):
            logger.warning(
                "%d pictures, such as %s, are not in DATA. Their thumbnails are embedded.",
                *(len(absent), absent[0]),
            )
        modalities = batch.table["modality"].to_numpy()
        return replace(batch, embeddings=model.embed_each(sources, modalities, frames=[]))

    return embed
