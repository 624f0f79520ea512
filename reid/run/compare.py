"""`reid compare`: runs side by side."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow.parquet as pq

from cluster.base import require
from reid.config import TrainConfig
from reid.evaluation.tables import Table
from reid.migration import read_settings, upgraded
from reid.report.page import Picture, chart, write_page
from reid.run.folder import RunFolder
from reid.settings import Values, flatten
from reid.storage import local

_CURVES = {"quality": "Label-free quality", "loss": "Loss", "blocks": "Blocks"}
_SCORES = "rank1", "map"


class Comparison(NamedTuple):
    """Each holds a value for each of the `runs`, or None where one has none.

    Attributes:
        settings: Those that differ.
        scores: By ranker, setting and figure, with dots between.
        curves: By column of history.parquet, from epoch 0.
    """

    runs: list[str]
    settings: dict[str, list[Any]]
    scores: dict[str, list[float | None]]
    curves: dict[str, list[list[float | None]]]

    def tables(self) -> list[Table]:
        def table(title: str, rows: dict[str, list[Any]], notes: list[str]) -> Table:
            cells = [
                [key, *("-" if one is None else str(one) for one in rows[key])] for key in rows
            ]
            return Table([title, *self.runs], cells, notes)

        last = {name: [own[-1] if own else None for own in self.curves[name]] for name in _CURVES}
        rounded = {name: [one and round(one, 3) for one in last[name]] for name in last}
        other_data = ["The runs read different data, so their scores may not be comparable."]
        return [
            table("Setting", self.settings, [] if self.settings else ["No setting differs."]),
            table("Score, %", self.scores, other_data if "data.root" in self.settings else []),
            table("In the last epoch", rounded, []),
        ]


def compare(runs: Sequence[str | Path]) -> Comparison:
    """Read some runs' folders. One that is unfinished has no scores yet."""
    folders = [RunFolder(local(run)) for run in runs]
    for run, folder in zip(runs, folders, strict=True):
        require(folder.config.is_file(), f"{run} is not a run's folder: it has no config.yaml.")
    settings = _by_key(
        [TrainConfig().values() | upgraded(read_settings(f.config)) for f in folders]
    )
    scores = _by_key(
        [flatten(json.loads(f.metrics.read_bytes())) if f.metrics.exists() else {} for f in folders]
    )
    histories = list(map(_history, folders))
    return Comparison(
        list(map(str, runs)),
        {k: own for k, own in settings.items() if k != "output" and len(set(map(repr, own))) > 1},
        {key: own for key, own in scores.items() if key.endswith(_SCORES)},
        {name: [[row.get(name) for row in own] for own in histories] for name in _CURVES},
    )


def write_comparison(file: Path, comparison: Comparison) -> None:
    charts: list[Picture] = []
    for name, title in _CURVES.items():
        with chart(charts, title, "epoch", "") as axes:
            for run, line in zip(comparison.runs, comparison.curves[name], strict=True):
                axes.plot(
                    np.array(line, float), marker=".", label=" " + run.replace("$", r"\$")
                )  # as plain text
    write_page(file, "comparison.html", tables=comparison.tables(), charts=charts)


def _history(folder: RunFolder) -> Sequence[Values]:
    if folder.history.exists():
        return pq.read_table(folder.history).to_pylist()
    checkpoint = folder.latest_checkpoint()
    return checkpoint.history if checkpoint else []


def _by_key(each: list[Values]) -> dict[str, list[Any]]:
    keys = dict.fromkeys(key for own in each for key in own)
    return {key: [own.get(key) for own in each] for key in keys}
