"""What is kept of each epoch, and which epoch becomes the model."""

import numpy as np
import torch
from torch import Tensor

from reid.methods.labels import Labelling
from reid.training.checkpoint import Checkpoint, EpochRecord


def describe(labelling: Labelling) -> EpochRecord:
    """Sum up an epoch's labels for history.parquet."""
    record = {"quality": labelling.quality}
    for modality, side in labelling.sides.items():
        in_company = int(side.sizes[side.sizes > 1].sum())
        record[f"{modality}_clusters"] = len(side.block)
        record[f"{modality}_outliers"] = len(side.found.labels) - in_company
        if side.found.k1:  # otherwise every image is named
            record[f"{modality}_k1"] = side.found.k1
            record[f"{modality}_eps"] = side.found.eps
            record[f"{modality}_recurrence"] = side.recurrence
    if len(labelling.sides) == 2:
        record["matched_share"] = labelling.matched_share
    blocks = np.concatenate([side.block for side in labelling.sides.values()])
    return record | {"blocks": len(np.unique(blocks))}


def is_still_best(earlier: Checkpoint, quality: float) -> bool:
    """Say whether the epoch chosen so far beats a new one. The untrained network never does."""
    return earlier.chosen_epoch > 0 and earlier.history[earlier.chosen_epoch]["quality"] > quality


def stored_labels(labelling: Labelling) -> dict[str, Tensor]:
    """Return the labels as `Checkpoint.chosen_labels` holds them."""
    labels = {}
    for modality, side in labelling.sides.items():
        labels[f"{modality}.cluster"] = torch.tensor(side.found.labels)
        labels[f"{modality}.block"] = torch.tensor(side.image_blocks)
        labels[f"{modality}.representative"] = torch.tensor(side.representatives)
    return labels
