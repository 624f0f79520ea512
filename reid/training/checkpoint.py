"""Everything needed to go on after an epoch, or to finish from it. No pickle."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from cluster.base import InputError
from reid.files import replacing

FORMAT = 1
_PARTS = ("weights", "optimiser", "chosen_weights", "chosen_labels")
_PROGRESS = "progress.json"

EpochRecord = dict[str, float]
"""One epoch's row of history.parquet. Epoch 0 describes the network before training."""


class IncompleteError(InputError):
    """A checkpoint was not written, or not copied, to its end."""


@dataclass(frozen=True)
class Checkpoint:
    """Memories and random draws are not here: each epoch derives them from the weights and seed.

    Attributes:
        history: A record for every epoch so far, from 0.
        chosen_epoch: The epoch that would become the model now.
        chosen_labels: That epoch's `<modality>.cluster` and `<modality>.block` for each image,
            and its `<modality>.representative` for each cluster.
    """

    history: list[EpochRecord]
    chosen_epoch: int
    weights: dict[str, Tensor]
    optimiser: dict[str, Tensor]
    chosen_weights: dict[str, Tensor]
    chosen_labels: dict[str, Tensor]

    @property
    def epoch(self) -> int:
        return len(self.history) - 1

    def save(self, folder: Path) -> None:
        """The folder appears whole, or not at all."""
        shutil.rmtree(folder, ignore_errors=True)
        progress = {"format": FORMAT, "chosen_epoch": self.chosen_epoch, "history": self.history}
        with replacing(folder) as draft:
            draft.mkdir(exist_ok=True)
            for part in _PARTS:
                save_file(getattr(self, part), draft / f"{part}.safetensors")
            (draft / _PROGRESS).write_text(json.dumps(progress))

    @classmethod
    def load(cls, folder: Path) -> "Checkpoint":
        try:
            progress = json.loads((folder / _PROGRESS).read_bytes())
            if progress["format"] == FORMAT:
                parts = {part: load_file(folder / f"{part}.safetensors") for part in _PARTS}
                return cls(progress["history"], progress["chosen_epoch"], **parts)
        except (FileNotFoundError, ValueError, KeyError, SafetensorError) as error:
            raise IncompleteError(f"Cannot read the checkpoint in {folder}: {error}") from error
        raise InputError(f"{folder} has format {progress['format']}; this release reads {FORMAT}.")
