"""Learning from frozen embeddings of any backbone: their pseudo-labels, and ANFI's head."""

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from cluster.base import Floats, Ints, numbered, per_row, require, unit_rows
from reid.config import TrainConfig
from reid.data.schema import MODALITIES, modality_numbers
from reid.methods.anfi.fitting import fit_head
from reid.methods.anfi.head import Head
from reid.methods.anfi.settings import AnfiConfig
from reid.methods.labels import Side, Stage
from reid.training.labelling import local_labeller


def fit_anfi(
    embeddings: ArrayLike,
    labels: ArrayLike | None = None,
    *,
    modality: ArrayLike | None = None,
    camera: ArrayLike | None = None,
    seed: int = 0,
    **settings: object,
) -> Head:
    """Train a head on frozen training embeddings, for `reid.rank(..., "anfi", head=head)`.

    Args:
        embeddings: (n, dim).
        labels: (n,) people. If None, the rows are clustered and matched as in training.
        modality: (n,), with at most two values; and `camera` (n,), with any.
        settings: Those of `AnfiConfig`, such as `tau` and `alpha_max`.

    >>> fit_anfi(np.eye(4).repeat(3, axis=0), np.arange(12) // 3, steps=2).dim
    4
    """
    rows = unit_rows(embeddings)
    require(len(rows), "ANFI's head cannot be trained on no embeddings.")

    def column(values: ArrayLike | None, name: str) -> np.ndarray:
        return np.zeros(len(rows), int) if values is None else per_row(values, len(rows), name)

    given = column(modality, "modality")
    side = modality_numbers(given) if set(given) <= set(MODALITIES) else numbered(given)
    require(side.max() < 2, "modality must have at most two values.")
    if labels is None:
        people, _ = pseudo_people(rows, side, numbered(column(camera, "camera")))
    else:
        people = numbered(column(labels, "labels"))
    return fit_head(rows, people, side, AnfiConfig().with_values(settings), seed)


def pseudo_people(rows: Floats, modality: Ints, camera: Ints) -> tuple[Ints, float]:
    """Return each row's block as the default recipe finds it, or -1; and the labels' quality."""
    masks = {MODALITIES[number]: modality == number for number in np.unique(modality)}
    sides = {
        name: Side(name, pa.table({"camera": camera[mask]}), paired=len(masks) > 1)
        for name, mask in masks.items()
    }
    embeddings = {name: rows[mask] for name, mask in masks.items()}
    labelling = local_labeller(TrainConfig(), sides)(embeddings, dict.fromkeys(sides, Stage()))
    people = np.empty(len(rows), np.int64)
    for name, found in labelling.sides.items():
        people[masks[name]] = found.image_blocks
    return people, labelling.quality
