"""Which images a study trains on, and which it validates on."""

from typing import NamedTuple

import numpy as np

from cluster.base import InputError, require
from reid.data.table import Dataset
from reid.evaluation import protocols

OBJECTIVES = ("auto", "map", "label_free")
_HELD_OUT_SHARE = 0.25
_FEWEST_PEOPLE = 4


class Split(NamedTuple):
    """What a study may see. The test rows are in neither."""

    training: Dataset
    validation: Dataset | None


def split(dataset: Dataset, objective: str, seed: int) -> Split:
    """Validate on the `val` rows, or else on a quarter of the training people."""
    training = dataset.for_training()
    validation = None
    require(len(training), f"{dataset.root} has no image whose split is train.")
    if objective == "label_free":
        return Split(training, None)
    rest = training
    given = dataset.where("split", "val") if dataset.has("split") else None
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
