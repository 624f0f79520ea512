"""A study from end to end: hold people out, search, choose, and only then read the test split."""

import hashlib
import logging
import shutil
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from cluster.base import CrashError, require
from reid.config import TrainConfig
from reid.data import sample
from reid.data.names import path_text
from reid.data.readers import read_dataset
from reid.data.selection import training_rows
from reid.data.table import Dataset
from reid.files import replacing, write_text
from reid.migration import as_yaml
from reid.models.embedder import Embedder
from reid.progress import Progress, silent
from reid.run.prepare import with_absolute_paths
from reid.run.results import save_with_scores, test_scores
from reid.settings import Values
from tune.objective import Objective
from tune.plan import Plan, StudyFolder, TrialRow
from tune.report import write_report
from tune.retraining import train_all
from tune.space import Level
from tune.split import Split, split
from tune.sweep import sweep

logger = logging.getLogger(__name__)


class Outcome(NamedTuple):
    """`best` is a row of trials.parquet, and `metrics` are its scores on the test split, if any."""

    folder: StudyFolder
    objective: str
    trials: int
    best: TrialRow
    default_score: float | None
    metrics: Values


def run_study(plan: Plan, progress: Progress = silent) -> Outcome:
    """Run a study, or go on with one."""
    plan = replace(plan, config=with_absolute_paths(plan.config))
    config = plan.config
    folder = StudyFolder(plan.config.output)
    given = Embedder.load(plan.model) if plan.model else None
    dataset = read_dataset(config.data.root or sample.render(folder.sample), config.data.variant)
    modalities = training_rows(dataset, config)[1]
    data = split(dataset.where("modality", *modalities), plan.objective, config.seed)
    data = data._replace(
        training=data.training if config.data.cameras else data.training.without("camera")
    )
    measure = "validation mAP" if data.validation else "label-free score"
    listing = hashlib.sha256(repr(dataset.without("track").table.to_pydict()).encode()).hexdigest()
    inputs = {
        "objective": measure,
        "model": given and given.fingerprint,
        "list of images": listing,
    }
    with folder.claimed(plan, inputs):
        logger.info("Searching %s by %s, in %s", ", ".join(plan.space), measure, folder.path)
        if given and plan.outermost < Level.NETWORK:
            objective = Objective(given, data, config.seed)
            sweep(plan, objective, folder.trial(0), progress)
            rows = [{"network": 0, **row} for row in folder.trial(0).rows()]
            best = _best(folder, plan, rows)
        else:
            best = _best(folder, plan, rows := _with_training(plan, data, folder, progress))
            objective = Objective(
                Embedder.load(folder.trial(best["network"]).model), data, config.seed
            )
            config = _starting_from(plan.model, config)
        chosen = replace(config.with_values({key: best[key] for key in plan.space}), output=None)
        write_text(folder.best, as_yaml(chosen))

        embedder = objective.embedder
        rankers = dict.fromkeys(["cosine", *plan.rankers])
        embedder.head = embedder.network.head = objective.head(chosen.anfi)
        evaluation = test_scores(dataset, embedder, rankers, chosen, progress)
        save_with_scores(embedder, evaluation, folder.model, folder.metrics)
        write_report(folder.report, plan, measure, rows, best, evaluation)
    metrics = evaluation.metrics if evaluation else {}
    return Outcome(folder, measure, len(rows), best, rows[0].get("score"), metrics)


def _starting_from(model: str | None, config: TrainConfig) -> TrainConfig:
    return with_absolute_paths(config.with_values({"model.weights": model})) if model else config


def _with_training(
    plan: Plan, data: Split, folder: StudyFolder, progress: Progress
) -> list[TrialRow]:
    rows: list[TrialRow] = []
    count = train_all(plan, _trial_config(plan, data.training, folder), data, folder, progress)
    for number in range(count):
        trial = folder.trial(number)
        if (outcome := trial.outcome()) is None:
            raise CrashError(
                f"Ray Tune ended before network {number + 1} of {count} had. The same command "
                "resumes the study."
            )
        shutil.rmtree(trial.run, ignore_errors=True)
        if outcome["status"] == "done" and plan.outermost < Level.NETWORK:
            objective = Objective(Embedder.load(trial.model), data, plan.config.seed)
            sweep(plan, objective, trial, progress)
        own = trial.rows() if outcome["status"] == "done" else [trial.values({}) | outcome]
        rows += [{"network": number, **row} for row in own]
    return rows


def _trial_config(plan: Plan, training: Dataset, folder: StudyFolder) -> TrainConfig:
    """Trials train on a table of their own, which has neither validation nor test images."""
    config = plan.config
    sides = set(training.column("modality"))
    shown = (
        training if config.supervised or "supervised" in plan.space else training.without("person")
    )
    table = shown.without("split").table
    with replacing(folder.training_table) as draft:
        pq.write_table(
            table.set_column(0, "path", pa.array(map(path_text, training.files()))), draft
        )
    values = {"data.root": str(folder.training_table), "data.variant": None}
    values |= {"data.modality": sides.pop()} if len(sides) == 1 else {}
    return _starting_from(plan.model, config.with_values(values))


def _best(folder: StudyFolder, plan: Plan, rows: list[TrialRow]) -> TrialRow:
    """Write the trials' table, and choose. A tie goes to the defaults, which come first."""
    names = dict.fromkeys([*plan.space, "score", "status", *(name for row in rows for name in row)])
    columns = {name: [row.get(name) for row in rows] for name in names}
    with replacing(folder.table) as draft:
        pq.write_table(pa.table({"trial": range(len(rows)), **columns}), draft)
    scored = [row for row in rows if row.get("score") is not None]
    require(scored, f"Every trial failed. The first: {rows[0].get('error')}")
    return max(scored, key=lambda row: row["score"])
