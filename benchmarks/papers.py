"""The papers' tables for a benchmark that you hold, beside the published figures."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import reid
from benchmarks.measure import header, row
from reid.cli.console import command
from reid.data.readers import read_dataset
from reid.evaluation.evaluate import MODES
from reid.evaluation.tables import ranker_label
from reid.run.folder import RunFolder
from reid.train import train

# Unsupervised rank-1 and mAP. QGM-BR's are from its text; PoSeD's and the earlier methods' from
# arXiv 2609.11514, Tables 1 to 3; CEIL's from the README of maybeextra/CEIL. ANFI's own tables, and
# QGM-BR's for RegDB and RGBNT201, were not available.
_ACROSS = ("visible-to-infrared", "infrared-to-visible")
PUBLISHED = {
    ("sysu", ("all", "indoor")): {
        "ADCA": ((45.5, 42.7), (50.6, 59.1)),
        "PGM": ((57.3, 51.8), (56.2, 62.7)),
        "QGM-BR": ((58.4, 52.9), (57.0, 64.0)),
        "PoSeD": ((66.0, 62.6), (72.7, 76.8)),
        "BMIL": ((67.1, 63.1), (75.0, 78.6)),
        "CEIL": ((68.2, 63.7), (73.3, 77.0)),
    },
    ("regdb", _ACROSS): {
        "ADCA": ((67.2, 64.1), (68.5, 63.8)),
        "PGM": ((69.5, 65.4), (69.9, 65.2)),
        "PoSeD": ((95.3, 89.6), (94.9, 89.2)),
        "BMIL": ((94.3, 89.1), (93.6, 88.5)),
        "CEIL": ((92.0, 89.1), (92.6, 89.1)),
    },
    ("llcm", _ACROSS): {
        "ADCA": ((42.5, 46.9), (38.4, 44.4)),
        "PGM": ((44.9, 49.0), (39.4, 45.3)),
        "PoSeD": ((52.2, 56.1), (45.3, 51.2)),
        "CEIL": ((51.6, 55.1), (44.4, 50.0)),
    },
}


def tables(
    data: Path,
    output: Path,
    overrides: Sequence[str],
    trainer: Callable[..., RunFolder] = train,
    trials: int = 10,
) -> None:
    layout = read_dataset(data).layout
    variants = [str(trial + 1) for trial in range(trials)] if layout == "regdb" else ["null"]
    scores = defaultdict(list)
    for recipe in ("qgm_br", "default"):
        for variant in variants:
            folder = output / (recipe if variant == "null" else f"{recipe}-{variant}")
            own = (f"recipe={recipe}", f"data.variant={variant}", f"output={folder}")
            run = trainer(f"data.root={data}", *own, *overrides)
            found = reid.evaluate(data, model=run.model, rankers=["all"], modes=MODES)
            for ranker, by_setting in found.metrics.items():
                for setting, figures in by_setting.items():
                    method = f"recipe={recipe}, {ranker_label(ranker)}"
                    scores[setting, method].append([figures[n] for n in ("rank1", "map", "minp")])
    for setting in dict.fromkeys(name for name, _ in scores):
        header(f"{layout}, {setting}", "Rank-1", "mAP", "mINP")
        for (name, names), methods in PUBLISHED.items():
            for method, figures in methods.items() if name == layout and setting in names else ():
                row(f"{method}, as published", *figures[names.index(setting)], "")
        for (name, method), figures in scores.items():
            if name == setting:
                row(method, *(f"{value:.1f}" for value in np.mean(figures, axis=0)))
    print("\n* looks at the other queries too.")


def main(
    data: Path, output: Path, overrides: Annotated[list[str] | None, typer.Argument()] = None
) -> None:
    """Train both recipes on DATA into OUTPUT, and score every ranker in every mode. It resumes."""
    with command():
        tables(data, output, overrides or [])


if __name__ == "__main__":
    typer.run(main)
