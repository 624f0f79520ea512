"""Whether a run learnt, against the network that it started from; and if not, what to do."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from reid.config import TrainConfig
from reid.training.checkpoint import EpochRecord

_LEAST_MAP_GAIN, _LEAST_QUALITY_GAIN = 1.0, 0.05
_LEAST_RECURRENCE, _MOST_ALONE, _LEAST_MATCHED = 0.75, 0.5, 0.5


class Verdict(NamedTuple):
    """`findings` are sentences. The first says whether it learnt, and by what measure."""

    learnt: bool
    findings: list[str]


def judge(
    config: TrainConfig,
    history: Sequence[EpochRecord],
    epoch: int,
    images: Mapping[str, int],
    test_maps: tuple[float, float] | None,
) -> Verdict:
    """Say whether a run learnt, and what held it back.

    Args:
        epoch: The one that became the model.
        images: Their number, by modality.
        test_maps: Before and after training, in percent, if there is a labelled test split.
    """
    if test_maps:
        before, after = test_maps
        learnt = after >= before + _LEAST_MAP_GAIN
        evidence = f"mAP on the test split is {after:.1f}, and was {before:.1f} before training."
    else:
        before, after = history[0]["quality"], history[epoch]["quality"]
        learnt = after >= before + _LEAST_QUALITY_GAIN
        evidence = (
            f"label-free quality is {after:.2f}, and was {before:.2f} before training. That is "
            "measured on the training images; only a labelled test split shows how well it finds "
            "new people."
        )
    causes = [] if config.supervised else _causes(config, history, history[epoch], images)
    if not (learnt or causes):
        causes = [
            "Check that each image is a crop of one person, and that the report's clusters show "
            "one person each. Then train for more epochs, or on more people."
        ]
    headline = "The model learnt" if learnt else "The model shows no clear gain"
    return Verdict(learnt, [f"{headline}: {evidence}", *causes])


def _causes(
    config: TrainConfig,
    history: Sequence[EpochRecord],
    chosen: EpochRecord,
    images: Mapping[str, int],
) -> list[str]:
    causes = []
    for modality, count in images.items():
        alone = chosen[f"{modality}_outliers"] / count
        recurrence = np.mean([record.get(f"{modality}_recurrence", 1) for record in history])
        if recurrence < _LEAST_RECURRENCE or alone > _MOST_ALONE:
            causes.append(
                f"People seldom recur in the {modality} images: {alone:.0%} of them are in no "
                "cluster, and they teach little. Add several images of each person, from more "
                "than one camera if you can."
            )
    if (matched := chosen.get("matched_share", 1)) < _LEAST_MATCHED:
        remedy = (
            "Add people who are seen several times in both."
            if config.matching.enabled
            else "Train with matching.enabled=true."
        )
        causes.append(
            f"The modalities were not matched: {matched:.0%} of the images are in a block that has "
            f"both, so expect a weak search from one to the other. {remedy}"
        )
    return causes
