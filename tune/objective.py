"""Scoring a model's settings: by validation people where there are labels, and else without."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from cluster.base import Floats, Ints, canonical_order, slices, unit_rows
from reid.data.augment import Chances, RandomDraws, augment
from reid.data.cache import to_tensor
from reid.data.decode import decode
from reid.data.schema import MODALITIES
from reid.data.table import Dataset
from reid.evaluation import protocols
from reid.evaluation.bench import Bench
from reid.evaluation.metrics import Identities, score_slices
from reid.methods.anfi.fitting import fit_head
from reid.methods.anfi.head import Head
from reid.methods.anfi.settings import AnfiConfig
from reid.models.embedder import Embedder
from reid.models.inference import batch_size
from reid.ranking.api import distance_slices
from reid.ranking.inputs import Images
from reid.training.frozen import pseudo_people
from tune.split import Split

_DRAWS, _MOST_IMAGES, _MOST_QUERIES = 3, 8192, 1500
_SHOTS = 3
_AUGMENTATION = Chances(tone=1, degrade=1, erase=0.5)


class Sample(NamedTuple):
    """Training images as a model sees them, and the people that it takes them to be."""

    dataset: Dataset
    rows: Floats
    modality: Ints
    people: Ints
    quality: float


@dataclass
class Objective:
    """One model's scores, in percent. What a setting leaves alone is computed only once."""

    embedder: Embedder
    data: Split
    seed: int
    _head: Head | None = None

    def __post_init__(self) -> None:
        self._own_head = self.embedder.head

    def __getstate__(self) -> dict[str, object]:
        """A copy is for scoring what has been embedded. The network may need a GPU."""
        return {name: value for name, value in vars(self).items() if name != "embedder"}

    def embed_all(self, for_heads: bool) -> None:
        """Do now all that needs the images' files, which other machines do not have."""
        _ = self._searches, for_heads and self.sample

    def score(self, ranker: str, **settings: object) -> float:
        maps = [
            score_slices(distance_slices(images, ranker, settings), who).map
            for images, who in self._searches
        ]
        trust = 1 if self.data.validation else max(0, self.sample.quality) ** 0.5
        return 100 * float(np.mean(maps)) * trust

    def head(self, config: AnfiConfig) -> Head:
        """The model's own if it was trained so, or else one trained now. k is no part of that."""
        fitting = (self._own_head, self._head)
        same = (one for one in fitting if one and replace(one.config, k=config.k) == config)
        self._head = next(same, None) or fit_head(
            self.sample.rows, self.sample.people, self.sample.modality, config, self.seed
        )
        self._head.config = config
        return self._head

    @cached_property
    def sample(self) -> Sample:
        """Clustered by the default settings, so that a trial cannot move its own goalposts."""
        training = self.data.training.without("person")
        rng = np.random.default_rng(self.seed)
        if len(training) > _MOST_IMAGES:
            training = training.take(rng.permutation(len(training))[:_MOST_IMAGES])
        rows = self.embedder.embed_dataset(training)
        order = canonical_order(rows)  # the table's own order gives the people away
        training = training.take(order)
        rows = unit_rows(rows[order])
        modality = training.codes("modality")
        return Sample(
            training, rows, modality, *pseudo_people(rows, modality, training.codes("camera"))
        )

    @cached_property
    def _searches(self) -> list[tuple[Images, Identities]]:
        if not (validation := self.data.validation):
            return list(self._made_up_searches())
        bench = Bench(validation, self.embedder.embed_dataset(validation))
        setting = protocols.settings(validation)[0]
        return [
            (Images.checked(**bench.arguments(trial)), bench.identities(trial, setting.protocol))
            for trial in setting.trials[: 2 * _DRAWS]
        ]

    def _made_up_searches(self) -> Iterator[tuple[Images, Identities]]:
        """Augmented images look for their own block among a few such images of every block.

        The blocks come from all the clean images, so they know more than any ranker is told. Where
        no block joins two modalities, the queries are second augmented copies of the gallery's own.
        """
        dataset, _, modality, people, _ = self.sample
        rng = np.random.default_rng(self.seed)
        known = np.flatnonzero(people >= 0)
        augmented = self._augmented(dataset, 0)
        camera = dataset.codes("camera")
        pool = known[modality[known] == modality.min()]  # visible, if there are any
        asking = known[modality[known] != modality.min()]
        matched = np.isin(people[asking], people[pool]).any()
        queries = augmented if matched else self._augmented(dataset, 1)
        for _ in range(_DRAWS):
            query = rng.permutation(asking if matched else pool)[:_MOST_QUERIES]
            shuffled = rng.permutation(pool)
            shuffled = shuffled[np.argsort(people[shuffled], kind="stable")]
            place = np.arange(len(pool)) - np.searchsorted(people[shuffled], people[shuffled])
            gallery = shuffled[place < _SHOTS]
            images = Images.checked(
                queries[query], augmented[gallery], camera[query], camera[gallery]
            )
            labels = people[query], people[gallery]
            yield images, Identities.of((len(query), len(gallery)), labels, (None, None), "plain")

    def _augmented(self, dataset: Dataset, copy: int) -> Floats:
        network, size = self.embedder.network, self.embedder.network.config.size
        generator = torch.Generator(network.device).manual_seed(2 * self.seed + copy)
        rows = np.empty((len(dataset), network.dim), np.float32)

        def batches(files: list[Path], modality: str) -> Iterator[torch.Tensor]:
            for some in slices(len(files), batch_size(network)):
                pixels = np.stack([decode(file, modality, *size) for file in files[some]])
                draws = RandomDraws(len(pixels), slice(None), size, generator)
                yield augment(to_tensor(pixels, network.device), modality, _AUGMENTATION, draws)

        for modality in MODALITIES:
            own = dataset.column("modality") == modality
            files = dataset.take(own).files()
            rows[own] = self.embedder.embed_tensors(batches(files, modality), len(files), modality)
        return rows
