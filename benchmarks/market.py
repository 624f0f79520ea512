"""Accuracy on real people, without labels and with them.

    python -m benchmarks.market MARKET TABLES [size=full] [KEY=VALUE]...

MARKET is your copy of Market-1501, and TABLES a folder for `benchmarks.market_tables`. `size=full`
learns from all of its training people, and `size=small` from 250. It needs no Ray, Faiss or Hydra.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from sklearn.metrics import pair_confusion_matrix

from benchmarks.market_tables import HINTS, hinted, write_tables
from benchmarks.measure import header, row
from benchmarks.runs import config_of, fact, scorer, trained
from cluster.labels import outliers_apart
from reid.run.prepare import Prepared
from reid.training.checkpoint import Checkpoint

RANKERS = "cosine", "block", "aim"
SETS = {"market": ["data.modality=visible"], "night": []}
RUNS = {
    "no labels": [],
    "supervised": ["recipe=supervised"],
    "no cameras": ["data.cameras=false"],
    "qgm_br": ["recipe=qgm_br"],
    "tracks": [],
    "spliced": [],
    "named": ["recipe=supervised"],
}


def label_errors(
    block: np.ndarray, person: np.ndarray, camera: np.ndarray, modality: np.ndarray
) -> dict[str, str]:
    """The precision and recall of the pairs that share a block, by where the two were seen."""
    block = outliers_apart(block)

    def pairs(*masks: np.ndarray) -> np.ndarray:
        return sum(pair_confusion_matrix(person[own], block[own]) for own in masks)

    cameras = [camera == name for name in np.unique(camera)]
    sides = {name: modality == name for name in np.unique(modality)}
    kinds = {"one camera": pairs(*cameras)}
    for name, side in sides.items():
        own = (side & one for one in cameras if (side & one).any())
        kinds[f"two {name} cameras"] = pairs(side) - pairs(*own)
    if len(sides) > 1:
        kinds["two modalities"] = pair_confusion_matrix(person, block) - pairs(*sides.values())
    return {
        kind: f"{right / max(1, right + wrong):.2f} / {right / max(1, right + missed):.2f}"
        for kind, ((_, wrong), (missed, right)) in kinds.items()
    }


def errors_of(run: Prepared, state: Checkpoint) -> dict[str, str]:
    block = np.concatenate([state.chosen_labels[f"{modality}.block"] for modality in run.images])
    person = np.array([Path(path).name[:4] for path in fact(run, "path")])  # a table may hide it
    return label_errors(block, person, fact(run, "camera"), fact(run, "modality"))


def measure(table: Path, overrides: list[str]) -> tuple[list[float], dict[str, str]]:
    """One run's seconds, then each ranker's rank-1 and mAP; and its labels' errors."""
    start = time.perf_counter()
    with trained(table, *overrides) as (run, state):
        figures, score = [time.perf_counter() - start], scorer(run)
        for result in map(score, RANKERS):
            figures += [100 * result.cmc[0], 100 * result.map]
        return figures, errors_of(run, state)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("market", type=Path)
    parser.add_argument("tables", type=Path)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=["no labels", "supervised"])
    flags = parser.parse_args()
    suffix = "" if config_of(*flags.overrides).size == "full" else "-quick"
    if not (flags.tables / "night-quick.csv").exists():  # the last to be written
        write_tables(flags.market, flags.tables)
    scores = (f"{ranker} {figure}" for ranker in RANKERS for figure in ("rank-1", "mAP"))
    header("Set", "Run", "Seconds", *scores, "The first seed's labels: precision / recall")
    for name in flags.sets:
        for run in flags.runs:
            table, own = flags.tables / f"{name}{suffix}.csv", SETS[name] + RUNS[run]
            table = hinted(table, run) if run in HINTS else table
            seeds = ([*own, *flags.overrides, f"seed={seed}"] for seed in range(flags.seeds))
            figures, errors = zip(*(measure(table, one) for one in seeds), strict=True)
            shown = "night, simulated" if name == "night" else name
            described = "; ".join(f"{kind} {text}" for kind, text in errors[0].items())
            row(shown, run, *np.mean(figures, axis=0), described)


if __name__ == "__main__":
    main()
