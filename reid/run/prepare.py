"""All that can be checked or done before training starts."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from cluster.errors import require
from reid.config import TrainConfig
from reid.data import sample
from reid.data.cache import CachedImages, cache_images
from reid.data.readers import SINGLE_MODALITY_LAYOUTS, read_dataset
from reid.data.table import MODALITIES, VISIBLE, Dataset
from reid.models.anfi import Head
from reid.models.network import Network
from reid.models.store import load_model
from reid.models.weights import IMAGENET, RANDOM, pretrained_network
from reid.progress import Progress, silent
from reid.run.folder import RunFolder
from reid.storage import as_uri, local

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prepared:
    """A run that is ready to train.

    Attributes:
        dataset: Every split, for scoring once training is over.
        training: The rows that `images` were decoded from. It has people only if supervised.
    """

    config: TrainConfig
    folder: RunFolder
    network: Network
    dataset: Dataset
    training: Dataset
    images: dict[str, CachedImages]


@contextmanager
def prepared(config: TrainConfig, progress: Progress = silent) -> Iterator[Prepared]:
    """Claim the run's folder and decode the images into it. The decoded copy is removed after."""
    config = with_absolute_paths(config)
    require(
        (config.workers or 1) <= config.batch.groups,
        f"workers={config.workers} is more than the {config.batch.groups} batch-norm groups of a "
        "batch. Raise batch.groups.",
    )
    dataset = None
    if config.data.root is not None:
        dataset = read_dataset(config.data.root, config.data.variant)
        training_rows(dataset, config)
    network = starting_network(config)
    config = replace(config, model=network.config)
    network.head = Head(config.anfi, network.dim, config.seed) if config.anfi.end_to_end else None
    folder = RunFolder.of(config)
    config = replace(config, output=folder.shown(folder.path))
    with folder.claimed(config):
        logger.info("Writing to %s", config.output)
        if dataset is None:
            logger.info("No data.root was given, so this trains on a sample of drawn people.")
            dataset = read_dataset(sample.render(folder.sample))
        training, modalities = training_rows(dataset, config)
        size = config.model.size
        try:
            images = {
                m: cache_images(training, m, folder.cache, size, progress) for m in modalities
            }
            folder.check_inputs({modality: side.digest for modality, side in images.items()})
            counts = " and ".join(f"{len(side)} {modality}" for modality, side in images.items())
            logger.info("Read %s training images from %s", counts, config.data.root or dataset.root)
            yield Prepared(config, folder, network, dataset, training, images)
        finally:
            shutil.rmtree(folder.cache, ignore_errors=True)


def starting_network(config: TrainConfig) -> Network:
    weights = config.model.weights
    weights = weights if weights in (IMAGENET, RANDOM) else str(local(weights))
    if weights not in (IMAGENET, RANDOM) and Path(weights).is_dir():
        network, _ = load_model(weights)  # fine-tuning keeps that model's shape
    else:
        network = pretrained_network(replace(config.model, weights=weights), config.seed)
    network.config = replace(
        network.config, weights=config.model.weights, mirror=config.model.mirror
    )
    return network


def with_absolute_paths(config: TrainConfig) -> TrainConfig:
    def absolute(path: str) -> str:
        return as_uri(path) or str(Path(path).expanduser().absolute())

    data, model = config.data, config.model
    if data.root is not None:
        require(data.root, "data.root is empty. Name a folder or a table, or leave it out.")
        data = replace(data, root=absolute(data.root))
    if model.weights not in (IMAGENET, RANDOM):
        model = replace(model, weights=absolute(model.weights))
    return replace(config, data=data, model=model)


def training_rows(dataset: Dataset, config: TrainConfig) -> tuple[Dataset, tuple[str, ...]]:
    """The table that training may see, and the modalities to take from it."""
    training = dataset.for_training()
    require(len(training), f"{config.data.root} has no image whose split is train.")
    only = config.data.modality or (VISIBLE if dataset.layout in SINGLE_MODALITY_LAYOUTS else None)
    modalities = (only,) if only else MODALITIES
    for modality in modalities:
        (other,) = set(MODALITIES) - {modality}
        count, least = len(training.where("modality", modality)), config.clustering.min_samples
        require(
            count,
            f"{config.data.root} has no {modality} images to train on. Add some (under a folder "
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
        f"recipe=supervised needs a person for every training image, and {config.data.root} does "
        "not give them. Use a table with a person column, or recipe=default.",
    )
    training = training if config.supervised else training.without("person")
    return training if config.data.cameras else training.without("camera"), modalities
