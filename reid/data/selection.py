"""The part of a data set that a run trains on."""

import pyarrow as pa

from cluster.base import require
from reid.config import TrainConfig
from reid.data.readers import SINGLE_MODALITY_LAYOUTS
from reid.data.schema import MODALITIES, VISIBLE
from reid.data.table import Dataset


def training_rows(dataset: Dataset, config: TrainConfig) -> tuple[Dataset, tuple[str, ...]]:
    """The table that training may see, and the modalities to take from it."""
    training = dataset.for_training()
    source = config.data.root or dataset.root
    require(len(training), f"{source} has no image whose split is train.")
    only = config.data.modality or (VISIBLE if dataset.layout in SINGLE_MODALITY_LAYOUTS else None)
    if dataset.layout == "table" and len(listed := set(training.column("modality"))) == 1:
        only = only or listed.pop()  # its rows say so; among folders, one may just be misnamed
    modalities = (only,) if only else MODALITIES
    for modality in modalities:
        (other,) = set(MODALITIES) - {modality}
        count = len(training.where("modality", modality))
        least = config.clustering.min_samples
        require(
            count,
            f"{source} has no {modality} images to train on. Add some (under a folder "
            f"named {modality}/, or as such rows of a table), or train on one modality alone with "
            f"data.modality={other}.",
        )
        require(
            (config.supervised and training.has("person")) or count >= least,
            f"{count} {modality} images cannot form a cluster of clustering.min_samples={least}. "
            "Add images, or lower it.",
        )
    training = training.where("modality", *modalities)
    require(
        training.has_any("person") or not config.supervised,
        f"recipe=supervised needs the person of some training images, and {source} gives none. "
        "Use a table with a person column, or recipe=default.",
    )
    training = training if config.supervised else training.without("person")
    training = training if config.clustering.tracks else training.without("track")
    if config.data.cameras:
        return training, modalities
    if training.has_any("track"):  # two cameras may number their tracks alike
        training = training.with_column("track", pa.array(training.tracks().astype(str)))
    return training.without("camera"), modalities
