"""All that can be checked or done before training starts."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from cluster.base import require
from reid.config import TrainConfig
from reid.data import sample
from reid.data.cache import CachedImages, cache_images
from reid.data.names import path_text
from reid.data.readers import read_dataset
from reid.data.selection import training_rows
from reid.data.table import Dataset
from reid.methods.anfi.head import Head
from reid.models.network import Network
from reid.models.store import load_model
from reid.models.weights import IMAGENET, RANDOM, pretrained_network
from reid.progress import Progress, silent
from reid.run.folder import RunFolder
from reid.run.holdout import Holdout, hold_out
from reid.storage import as_uri, local

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prepared:
    """A run that is ready to train.

    Attributes:
        dataset: Every split, for scoring once training is over.
        training: The rows that `images` were decoded from. It has people only if supervised.
        held: When fine-tuning with no test split, what was kept from training to compare on.
    """

    config: TrainConfig
    folder: RunFolder
    network: Network
    dataset: Dataset
    training: Dataset
    images: dict[str, CachedImages]
    held: Holdout | None = None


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
        held = None
        # With every image named and no tracks, people can make a test split of their own.
        is_footage = training.has_any("track") or bool(training.lacking("person"))
        if is_footage and not has_test_people(dataset) and earlier_model(config):
            training, held = hold_out(training)
        size = config.model.size
        try:
            images = {
                m: cache_images(training, m, folder.cache, size, progress) for m in modalities
            }
            folder.check_inputs({modality: side.digest for modality, side in images.items()})
            counts = " and ".join(f"{len(side)} {modality}" for modality, side in images.items())
            source = path_text(config.data.root or dataset.root)
            logger.info("Read %s training images from %s", counts, source)
            yield Prepared(config, folder, network, dataset, training, images, held)
        finally:
            shutil.rmtree(folder.cache, ignore_errors=True)


def has_test_people(dataset: Dataset) -> bool:
    return dataset.has("split") and dataset.for_testing().has_any("person")


def earlier_model(config: TrainConfig) -> Path | None:
    """Return the folder of the model that a run fine-tunes, if it does."""
    weights = config.model.weights
    return None if weights in (IMAGENET, RANDOM) or not (path := local(weights)).is_dir() else path


def starting_network(config: TrainConfig) -> Network:
    weights = config.model.weights
    weights = weights if weights in (IMAGENET, RANDOM) else str(local(weights))
    if weights not in (IMAGENET, RANDOM) and Path(weights).is_dir():
        network, _ = load_model(weights)  # fine-tuning keeps that model's shape
        network.projection = None  # it is fitted anew at the end
    else:
        network = pretrained_network(replace(config.model, weights=weights), config.seed)
    asked = config.model
    network.config = replace(
        network.config, weights=asked.weights, mirror=asked.mirror, dim=asked.dim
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
