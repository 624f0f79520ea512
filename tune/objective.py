"""Scoring a model's settings: by validation people where there are labels, and else without."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from cluster.errors import InputError, require
from cluster.shards import blocks
from cluster.vectors import Floats, Ints, canonical_order, unit_rows
from reid.config import AnfiConfig, Chances
from reid.data.augment import Dice, augment
from reid.data.cache import to_tensor
from reid.data.decode import decode
from reid.data.table import MODALITIES, Dataset
from reid.evaluation import protocols
from reid.evaluation.evaluate import Bench
from reid.evaluation.metrics import Identities, score_blocks
from reid.models.anfi import Head
from reid.models.embedder import Embedder, batch_size
from reid.ranking import checked_images, row_blocks
from reid.ranking.anfi_fit import fit_head
from reid.ranking.common import Images
from reid.training.anfi import pseudo_people

OBJECTIVES = ("auto", "map", "label_free")
_HELD_OUT_SHARE, _FEWEST_PEOPLE = 0.25, 4
_DRAWS, _MOST_IMAGES, _MOST_QUERIES = 3, 8192, 1500
_SHOTS = 3
_HARDSHIP = Chances(tone=1, degrade=1, erase=0.5)


class Split(NamedTuple):
    """What a study may see. The test rows are in neither."""

    training: Dataset
    validation: Dataset | None


def split(dataset: Dataset, objective: str, seed: int) -> Split:
    """Validate on the `val` rows, or else on a quarter of the training people."""
    training, validation = dataset.for_training(), None
    require(len(training), f"{dataset.root} has no image whose split is train.")
    if objective == "label_free":
        return Split(training, None)
    rest, given = training, dataset.where("split", "val") if dataset.has("split") else None
    if given and (unnamed := given.lacking("person")):
        raise InputError(f"{len(unnamed)} val images have no person, such as {unnamed[0]}.")
    if given and given.has("person"):
        validation = given
    elif training.has("person"):
        person = training.codes("person")
        people = np.random.default_rng(seed).permutation(person.max() + 1)
        if len(people) >= 2 * _FEWEST_PEOPLE:
            held = np.isin(
                person, people[: max(_FEWEST_PEOPLE, round(_HELD_OUT_SHARE * len(people)))]
            )
            rest, validation = training.take(~held), training.take(held)
    if validation:
        try:
            protocols.settings(validation)
            return Split(rest, validation)
        except InputError:
            pass
    require(
        objective == "auto",
        f"objective=map needs val rows with people, or {2 * _FEWEST_PEOPLE} named training people.",
    )
    return Split(training, None)


class Sample(NamedTuple):
    """Training images as a model sees them, and the people that it takes them to be."""

    dataset: Dataset
    rows: Floats
    modality: Ints
    people: Ints
    quality: float


@dataclass
class Scorer:
    """One model's scores, in percent. What a setting leaves alone is computed only once."""

    embedder: Embedder
    data: Split
    seed: int
    _head: Head | None = None

    def score(self, ranker: str, **settings: Any) -> float:
        maps = [
            score_blocks(row_blocks(images, ranker, settings), who).map
            for images, who in self._searches
        ]
        trust = 1 if self.data.validation else max(0, self.sample.quality) ** 0.5
        return 100 * float(np.mean(maps)) * trust

    def head(self, config: AnfiConfig) -> Head:
        """The model's own if it was trained so, or else one trained now. k is no part of that."""
        fitting = (self.embedder.head, self._head)
        same = (one for one in fitting if one and replace(one.config, k=config.k) == config)
        self._head = next(same, None) or fit_head(
            self.sample.rows, self.sample.people, self.sample.modality, config, self.seed
        )
        self._head.config = config
        return self._head

    @cached_property
    def sample(self) -> Sample:
        """Clustered by the default settings, so that a trial cannot move its own goalposts."""
        training, rng = self.data.training.without("person"), np.random.default_rng(self.seed)
        if len(training) > _MOST_IMAGES:
            training = training.take(rng.permutation(len(training))[:_MOST_IMAGES])
        rows = self.embedder.embed_dataset(training)
        order = canonical_order(rows)  # the table's own order gives the people away
        training, rows = training.take(order), unit_rows(rows[order])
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
            (checked_images(**bench.arguments(trial)), bench.identities(trial, setting.protocol))
            for trial in setting.trials[: 2 * _DRAWS]
        ]

    def _made_up_searches(self) -> Iterator[tuple[Images, Identities]]:
        """Spoilt images look for their own block among a few spoilt images of every block.

        The blocks come from all the clean images, so they know more than any ranker is told. Where
        no block joins two modalities, the queries are second spoilt copies of the gallery's own.
        """
        dataset, _, modality, people, _ = self.sample
        rng, known = np.random.default_rng(self.seed), np.flatnonzero(people >= 0)
        spoilt, camera = self._spoilt(dataset, 0), dataset.codes("camera")
        pool, asking = known[modality[known] == modality.max()], known[modality[known] == 0]
        matched = modality.any() and np.isin(people[asking], people[pool]).any()
        queries = spoilt if matched else self._spoilt(dataset, 1)
        for _ in range(_DRAWS):
            query = rng.permutation(asking if matched else pool)[:_MOST_QUERIES]
            shuffled = rng.permutation(pool)
            shuffled = shuffled[np.argsort(people[shuffled], kind="stable")]
            place = np.arange(len(pool)) - np.searchsorted(people[shuffled], people[shuffled])
            gallery = shuffled[place < _SHOTS]
            images = checked_images(queries[query], spoilt[gallery], camera[query], camera[gallery])
            labels = people[query], people[gallery]
            yield images, Identities.of((len(query), len(gallery)), labels, (None, None), "plain")

    def _spoilt(self, dataset: Dataset, copy: int) -> Floats:
        network, size = self.embedder.network, self.embedder.network.config.size
        generator = torch.Generator(network.device).manual_seed(2 * self.seed + copy)
        rows = np.empty((len(dataset), network.dim), np.float32)

        def batches(files: list[Any], modality: str) -> Iterator[torch.Tensor]:
            for some in blocks(slice(0, len(files)), batch_size(network)):
                pixels = np.stack([decode(file, modality, *size) for file in files[some]])
                dice = Dice.throw(len(pixels), slice(None), size, generator)
                yield augment(to_tensor(pixels, network.device), modality, _HARDSHIP, *dice)

        for modality in MODALITIES:
            own = dataset.column("modality") == modality
            files = dataset.take(own).files()
            rows[own] = self.embedder.embed_tensors(batches(files, modality), len(files), modality)
        return rows
