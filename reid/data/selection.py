"""The part of a data set that a run trains on."""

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
            config.supervised or count >= least,
            f"{count} {modality} images cannot form a cluster of clustering.min_samples={least}. "
            "Add images, or lower it.",
        )
    training = training.where("modality", *modalities)
    require(
        training.has("person") or not config.supervised,
        f"recipe=supervised needs a person for every training image, and {source} does "
        "not give them. Use a table with a person column, or recipe=default.",
    )
    training = training if config.supervised else training.without("person")
    return training if config.data.cameras else training.without("camera"), modalities
