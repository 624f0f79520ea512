"""A run's report.html: what happened in each epoch, and what was learned."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from reid.config import TrainConfig
from reid.data.schema import INFRARED, MODALITIES, VISIBLE
from reid.data.table import Dataset
from reid.evaluation.bench import Evaluation
from reid.evaluation.tables import score_table
from reid.migration import as_yaml
from reid.models.embedder import Embedder
from reid.ranking.api import rank
from reid.report.evaluation import ranked_strips
from reid.report.page import Picture, Strip, chart, thumbnail, write_page

_ROWS, _ACROSS, _SEARCHED = 6, 12, 1000


def write_training_report(
    file: Path,
    config: TrainConfig,
    history: pa.Table,
    labelled: Dataset,
    embedder: Embedder,
    evaluation: Evaluation | None,
) -> None:
    """`labelled` has the columns of labels.parquet. What it shows is drawn at random."""
    rng = np.random.default_rng(config.seed)
    sides = {m: side for m in MODALITIES if len(side := labelled.where("modality", m))}
    write_page(
        file,
        "training.html",
        config=config,
        settings=as_yaml(config),
        trained=embedder.trained,
        last=history.to_pylist()[embedder.trained["epoch"]],
        scores=evaluation and score_table(evaluation),
        charts=_charts(history, embedder.trained["epoch"]),
        ranked=ranked_strips(evaluation, "cosine") if evaluation else _search(sides, embedder, rng),
        clusters={modality: _clusters(side, rng) for modality, side in sides.items()},
        pairs=_pairs(sides, rng) if len(sides) == 2 else [],
    )


def _charts(history: pa.Table, chosen: int) -> list[Picture]:
    columns = {name: np.asarray(history[name].to_numpy(), float) for name in history.column_names}
    epoch = columns["epoch"]
    charts = list[Picture]()

    def matching(*parts: str) -> dict[str, np.ndarray]:
        return {name: line for name, line in columns.items() if any(p in name for p in parts)}

    for title, unit, lines in (
        ("Losses", "mean per step", matching("loss")),
        ("Clusters and blocks", "count", matching("clusters", "blocks")),
        ("Outliers", "images", matching("outliers")),
    ):
        with chart(charts, title, "epoch", unit) as axes:
            for name, line in lines.items():
                axes.plot(epoch, line, marker=".", label=name.replace("_", " "))
            axes.set_ylim(bottom=0)
    with chart(charts, "Label-free quality", "epoch", "higher is better") as axes:
        axes.plot(epoch, columns["quality"], marker=".")
        axes.plot(chosen, columns["quality"][chosen], "o", label="the saved model")
    with chart(charts, "Where each epoch's time went", "epoch", "seconds") as axes:
        below = np.zeros(len(epoch))
        for stage in ("train", "embed", "cluster", "match"):
            seconds = np.nan_to_num(columns[f"{stage}_seconds"])
            axes.bar(epoch, seconds, bottom=below, label=f"{stage} ({seconds.sum():.1f} s)")
            below += seconds
        axes.set_ylim(top=1.5 * below.max())
    return charts


def _members(
    side: Dataset, column: str, value: int, most: int, rng: np.random.Generator
) -> list[Picture]:
    """Some images of one cluster or block, led by those that centre search chose."""
    members = side.where(column, value)
    chosen, paths = members.column("representative"), members.column("path")
    order = np.lexsort((rng.random(len(members)), ~chosen))[:most]
    return [thumbnail(side.root, paths[row], "chosen" * int(chosen[row])) for row in order]


def _clusters(side: Dataset, rng: np.random.Generator) -> list[Strip]:
    labels = side.column("cluster")
    return [
        Strip(
            f"cluster {label}, {np.count_nonzero(labels == label)} images",
            [_members(side, "cluster", label, _ACROSS, rng)],
        )
        for label in np.sort(rng.permutation(labels.max() + 1)[:_ROWS])
    ]


def _pairs(sides: dict[str, Dataset], rng: np.random.Generator) -> list[Strip]:
    shared = np.intersect1d(sides[VISIBLE].column("block"), sides[INFRARED].column("block"))
    return [
        Strip(
            f"block {block}",
            [_members(side, "block", block, _ACROSS // 2, rng) for side in sides.values()],
        )
        for block in np.sort(rng.permutation(shared[shared >= 0])[:_ROWS])
    ]


def _search(sides: dict[str, Dataset], embedder: Embedder, rng: np.random.Generator) -> list[Strip]:
    """With no test people, some training images search a sample of the others."""
    source, target = sides.get(INFRARED) or sides[VISIBLE], sides.get(VISIBLE) or sides[INFRARED]
    queries = rng.permutation(len(source))[: min(_ROWS, len(source) // 2)]
    others = np.setdiff1d(np.arange(len(target)), queries if source is target else [])
    query = source.take(queries)
    gallery = target.take(rng.permutation(others)[:_SEARCHED])
    found, _ = rank(embedder.embed_dataset(query), embedder.embed_dataset(gallery), top=_ACROSS - 1)
    paths = gallery.column("path")
    return [
        Strip(
            "", [[thumbnail(query.root, path)], [thumbnail(query.root, hit) for hit in paths[row]]]
        )
        for path, row in zip(query.column("path"), found, strict=True)
    ]
