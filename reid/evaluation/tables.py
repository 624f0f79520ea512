"""Scores laid out for people, in the terminal and in reports alike."""

from collections.abc import Mapping
from typing import NamedTuple

from reid.evaluation.bench import Evaluation
from reid.ranking.registry import RANKERS

_FIGURES = {
    "rank1": "R1",
    "rank5": "R5",
    "rank10": "R10",
    "rank20": "R20",
    "map": "mAP",
    "minp": "mINP",
}
_SEES_OTHERS = "* looks at the other queries too, so it cannot answer one query at a time."


class Table(NamedTuple):
    """The first two columns are words, and the rest numbers."""

    header: list[str]
    rows: list[list[str]]
    notes: list[str]


def ranker_label(ranker: str) -> str:
    return ranker + "*" * RANKERS[ranker].sees_other_queries


def metrics_table(metrics: Mapping[str, Mapping[str, Mapping[str, float]]]) -> Table:
    """A row for each setting and ranker of a metrics.json."""
    rows = [
        [setting, ranker_label(ranker), *(f"{results[setting][name]:.1f}" for name in _FIGURES)]
        for setting in next(iter(metrics.values()), ())
        for ranker, results in metrics.items()
    ]
    transductive = any(RANKERS[ranker].sees_other_queries for ranker in metrics)
    note = _SEES_OTHERS if transductive else "These rankers answer each query on its own."
    return Table(["setting", "ranker", *_FIGURES.values()], rows, [note])


def score_table(evaluation: Evaluation) -> Table:
    """`metrics_table`, with the queries that were skipped and the seconds for one trial."""
    header, rows, notes = metrics_table(evaluation.metrics)
    results = [by[one.name] for one in evaluation.settings for by in evaluation.results.values()]
    for row, result in zip(rows, results, strict=True):
        row += [f"{result.skipped:.0f}", f"{result.seconds:.2f}"]
    notes.append("Scores are in percent. Queries with no valid match are skipped.")
    if {"block", "anfi"} <= evaluation.results.keys():
        notes.append("block and anfi share their clustering, which is timed with the first.")
    return Table([*header, "skipped", "s/trial"], rows, notes)
