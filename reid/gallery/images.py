"""Adding a data set's pictures to a gallery."""

import numpy as np

from cluster.base import InputError
from reid.data.decode import thumbnail
from reid.data.table import Dataset
from reid.gallery.arrivals import Added
from reid.gallery.batch import by_plural
from reid.gallery.gallery import Gallery
from reid.models.embedder import Embedder
from reid.parallel import in_parallel
from reid.progress import Progress, silent


def add_dataset(
    gallery: Gallery,
    dataset: Dataset,
    model: Embedder,
    progress: Progress = silent,
    *,
    replace: bool = False,
) -> Added:
    """Add every image, or none. A record's id is its path within the data set."""
    # Refuse another model, or a bad cell, before the slow part.
    gallery.add([], np.ones((0, model.network.dim)), model=model)
    if faults := dataset.bad_cells():
        raise InputError(faults[0])
    columns = dataset.table.to_pydict()
    return gallery.add(
        columns["path"],
        model.embed_dataset(dataset, progress),
        **by_plural(columns),
        thumbnails=list(in_parallel(thumbnail, dataset.files())),
        model=model,
        replace=replace,
    )
