"""ANFI's head for embeddings from any backbone, with or without labels."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cluster.errors import require
from cluster.vectors import Floats, Ints, numbered, per_row, unit_rows
from reid.config import AnfiConfig, TrainConfig
from reid.models.anfi import Head
from reid.ranking.anfi_fit import fit_head
from reid.training.labelling import Known, cluster_side, join_sides


def fit_anfi(
    embeddings: ArrayLike,
    labels: ArrayLike | None = None,
    *,
    modality: ArrayLike | None = None,
    camera: ArrayLike | None = None,
    seed: int = 0,
    **settings: Any,
) -> Head:
    """Train a head on frozen training embeddings, for `reid.rank(..., "anfi", head=head)`.

    Args:
        embeddings: (n, dim).
        labels: Each row's person. If None, the rows are clustered and matched as in training.
        settings: Those of `reid.config.AnfiConfig`, such as `tau` and `alpha_max`.
    """
    rows, config = unit_rows(embeddings), AnfiConfig(**settings)
    require(len(rows), "ANFI's head cannot be trained on no embeddings.")

    def codes(values: ArrayLike | None, name: str) -> np.ndarray:
        return numbered(np.zeros(len(rows)) if values is None else per_row(values, len(rows), name))

    side, people = codes(modality, "modality"), codes(labels, "labels")
    require(side.max() < 2, "modality must have at most two values.")
    if labels is None:
        people = pseudo_people(rows, side, codes(camera, "camera"))[0]
    return fit_head(rows, people, side, config, seed)


def pseudo_people(rows: Floats, side: Ints, camera: Ints) -> tuple[Ints, float]:
    """Each row's block as the default recipe would find it, or -1; and the labels' quality."""
    recipe, people = TrainConfig(), np.empty(len(rows), np.int64)
    masks = {str(name): side == name for name in np.unique(side)}
    sides = {}
    for name, mask in masks.items():
        known = Known("given", camera[mask], None, paired=len(masks) > 1)
        sides[name] = cluster_side(rows[mask], known, recipe, None)
    labelling = join_sides(sides, recipe)
    for name, found in labelling.sides.items():
        people[masks[name]] = found.image_blocks
    return people, labelling.quality
