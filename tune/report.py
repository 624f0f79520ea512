"""A study's report.html: which settings mattered, and how."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from optuna.distributions import CategoricalDistribution
from scipy.stats import rankdata
from sklearn.ensemble import RandomForestRegressor

from cluster.base import stride
from reid.evaluation.bench import Evaluation
from reid.evaluation.tables import Table, score_table
from reid.report.page import Picture, chart, write_page
from tune.plan import Plan, TrialRow

_BINS, _LISTED, _LINES = 8, 10, 300


def write_report(
    file: Path,
    plan: Plan,
    objective: str,
    rows: list[TrialRow],
    best: TrialRow,
    test: Evaluation | None,
) -> None:
    scored = [row for row in rows if row.get("score") is not None]
    scores = np.array([row["score"] for row in scored])
    curves, overview = list[Picture](), list[Picture]()
    for key, values in plan.space.items():
        _sensitivity(curves, key, values, scored, objective)
    # Each setting from 0 to 1; one that is left to set itself is below that.
    places = np.column_stack(
        [_scaled(values, [r[key] for r in scored]) for key, values in plan.space.items()]
    )
    with chart(
        overview, "Importance, by a random forest", "share of the score's variation", ""
    ) as axes:
        forest = RandomForestRegressor(50, random_state=0).fit(places, scores)
        axes.barh(list(plan.space), forest.feature_importances_)
        axes.set_xticks([0, 0.25, 0.5, 0.75, 1])
    with chart(overview, "Trials; darker is better", "", "") as axes:
        shades = rankdata(scores) / len(scores)
        for at in np.argsort(-scores)[:: stride(len(scores), _LINES)][::-1]:
            line = [*places[at], (scores[at] - scores.min()) / (np.ptp(scores) or 1)]
            axes.plot(line, color=colormaps["viridis_r"](shades[at]), linewidth=0.8)
        axes.set_xticks(range(len(plan.space) + 1), [*plan.space, "score"], rotation=20)
        axes.set_yticks([-0.15, 0, 1], ["self-set", "low", "high"])

    def listed(name: str, row: TrialRow) -> list[str]:
        return [name, row["status"], *(_text(row.get(key)) for key in (*plan.space, "score"))]

    leaders = [
        listed(str(n), scored[at])
        for n, at in enumerate(np.argsort(-scores, kind="stable")[:_LISTED], 1)
    ]
    write_page(
        file,
        "study.html",
        objective=objective,
        rankers=plan.rankers,
        seen=plan.model and objective == "validation mAP",
        counts=dict(
            zip(*np.unique([row["status"] for row in rows], return_counts=True), strict=True)
        ),
        best={key: _text(best[key]) for key in (*plan.space, "score")},
        leaders=Table(
            ["", "status", *plan.space, "score"], [listed("defaults", rows[0]), *leaders], []
        ),
        errors=list(dict.fromkeys(row["error"] for row in rows if row.get("error"))),
        curves=curves,
        overview=overview,
        scores=test and score_table(test),
    )


def _sensitivity(
    charts: list[Picture], key: str, values: Any, rows: list[TrialRow], unit: str
) -> None:
    """Every trial, and a line through the best in each part of the range."""
    column = f"score_{key.partition('.')[0]}"
    scores = np.array([row.get(column, row["score"]) for row in rows])
    places = _scaled(values, [row[key] for row in rows])
    listed = isinstance(values, CategoricalDistribution)
    unset = np.array([r[key] is None for r in rows])
    with chart(charts, key, "", unit) as axes:
        if unset.any():
            axes.axhline(scores[unset].max(), color="grey", linestyle=":", label="self-set")
        x, y = places[~unset], scores[~unset]
        bins = x if listed else np.floor(x * _BINS)
        tops = [max(np.flatnonzero(bins == one), key=y.__getitem__) for one in np.unique(bins)]
        axes.scatter(x, y, s=8, alpha=0.4)
        axes.plot(x[tops], y[tops], color="C1")
        ticks: Any
        if listed:
            ticks = list(values.choices)
        else:
            ticks = (np.geomspace if values.log else np.linspace)(values.low, values.high, 5)
            ticks = ticks.round().astype(int) if isinstance(values.low, int) else ticks
        axes.set_xticks(_scaled(values, list(ticks)), list(map(_text, ticks)), parse_math=False)


def _scaled(values: Any, chosen: list[Any]) -> np.ndarray:
    if isinstance(values, CategoricalDistribution):
        known = list(values.choices)
        span = max(1, len(values.choices) - 1)
        return np.array([known.index(one) / span if one in known else -0.15 for one in chosen])
    numbers = np.array([values.low, values.high, *chosen], float)
    low, high, *rest = np.log(numbers.clip(1e-12)) if values.log else numbers
    return np.nan_to_num((np.array(rest) - low) / (high - low), nan=-0.15)


def _text(value: Any) -> str:
    return (
        "self-set" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)
    )
