"""Turning a run's last checkpoint into its model, tables, scores and report."""

import json
import logging
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from cluster.base import InputError
from reid.config import TrainConfig
from reid.data.table import Dataset
from reid.evaluation.bench import DEFAULT_RANKERS, Bench, Evaluation, compare
from reid.evaluation.protocols import settings
from reid.files import replacing, write_text
from reid.models.embedder import Embedder
from reid.models.inference import batch_size
from reid.progress import Progress, silent
from reid.ranking.registry import settings_in
from reid.report.training import write_training_report
from reid.run.finish import finish_model
from reid.run.holdout import NOT_COMPARED, Holdout, compared
from reid.run.prepare import Prepared, earlier_model, has_test_people, starting_network
from reid.run.verdict import Verdict, judge
from reid.training.checkpoint import Checkpoint

logger = logging.getLogger(__name__)

_CENTRE_IMAGES = 1024


def write_results(run: Prepared, state: Checkpoint, progress: Progress = silent) -> None:
    """Test people are read here for the first time, after the epoch has been chosen."""
    folder = run.folder
    config = run.config
    embedder = finish_model(run, state)
    embedder.save(folder.model)  # nothing that fails from here on costs the model
    names = dict.fromkeys(name for row in reversed(state.history) for name in row)
    history = pa.table({name: [row.get(name) for row in state.history] for name in names})
    labels = _labels(run, state)
    for table, path in ((history, folder.history), (labels, folder.labels)):
        with replacing(path) as draft:
            pq.write_table(table, draft)
    evaluation = test_scores(run.dataset, embedder, DEFAULT_RANKERS, config, progress)
    maps = _maps(run, evaluation, progress) if evaluation else None
    verdict = judge(config, state.history, state.chosen_epoch, embedder.trained["images"], maps)
    if earlier := earlier_model(config):
        verdict = _against_earlier(verdict, run, earlier, embedder, evaluation, progress)
    embedder.trained["verdict"] = verdict._asdict()
    save_with_scores(embedder, evaluation, folder.model, folder.metrics)
    labelled = replace(run.training, table=labels)
    write_training_report(folder.report, config, history, labelled, embedder, evaluation)
    folder.publish()


def _against_earlier(
    verdict: Verdict,
    run: Prepared,
    earlier: Path,
    embedder: Embedder,
    evaluation: Evaluation | None,
    progress: Progress,
) -> Verdict:
    """A fine-tuned model has learnt only if it beats the old one."""
    held = run.held
    if evaluation:
        held = Holdout(evaluation.bench.test, evaluation.settings[0], "the test split")
    if not held:
        return verdict._replace(findings=[*verdict.findings, NOT_COMPARED])
    try:
        is_better, finding = compared(held, Embedder.load(earlier), embedder, progress)
    except InputError as error:  # it should not cost the report
        return verdict._replace(findings=[*verdict.findings, f"It was not compared. {error}"])
    return Verdict(is_better, [finding, *verdict.findings[1:]])


def _maps(run: Prepared, evaluation: Evaluation, progress: Progress) -> tuple[float, float]:
    """Before and after training, by cosine, in the protocol's first setting.

    The starting network is given its modalities' centres too, so the gain is training's.
    """
    embedder = Embedder(network := starting_network(run.config))
    network.centres.zero_()
    means = []
    for modality, images in run.images.items():
        rows = np.arange(min(len(images), _CENTRE_IMAGES))  # their order is as good as random
        batches = images.batches(rows, batch_size(network), network.device)
        means.append(embedder.embed_tensors(batches, len(rows), modality).mean(axis=0))
    network.centres[:] = torch.from_numpy(np.stack(means))
    test = evaluation.bench.test
    setting = evaluation.settings[0]
    before = Bench(test, Embedder(network).embed_dataset(test, progress)).run(setting, "cosine")
    return before.percent()["map"], evaluation.metrics["cosine"][setting.name]["map"]


def _labels(run: Prepared, state: Checkpoint) -> pa.Table:
    """A row for each image trained on: its cluster and block (-1 for outliers), and whether centre
    search chose it."""
    tables = []
    for modality, images in run.images.items():
        cluster, chosen = (
            state.chosen_labels[f"{modality}.{name}"].numpy()
            for name in ("cluster", "representative")
        )
        table = run.training.where("modality", modality).take(images.rows).table
        columns = {
            "cluster": cluster,
            "block": state.chosen_labels[f"{modality}.block"].numpy(),
            "representative": np.isin(np.arange(len(images)), chosen),
        }
        for name, values in columns.items():
            table = table.append_column(name, pa.array(values))
        tables.append(table)
    return pa.concat_tables(tables).sort_by("path")


def test_scores(
    dataset: Dataset,
    embedder: Embedder,
    rankers: Iterable[str],
    config: TrainConfig,
    progress: Progress,
) -> Evaluation | None:
    """Score on the test split, if there is a labelled one."""
    test = dataset.for_testing()
    options = settings_in(config)
    if not has_test_people(dataset):
        return None
    options["anfi"]["head"] = embedder.head
    try:
        chosen = settings(test)
        bench = Bench(test, embedder.embed_dataset(test, progress))
        return compare(bench, chosen, list(rankers), options=options, progress=progress)
    except InputError as error:  # a fault in the test split should not cost the trained model
        logger.warning("The model is saved, but has no scores. %s", error)
        return None


def save_with_scores(
    embedder: Embedder, evaluation: Evaluation | None, model: Path, metrics: Path
) -> None:
    embedder.trained["scores"] = evaluation.metrics if evaluation else {}
    embedder.save(model)
    write_text(metrics, json.dumps(embedder.trained["scores"], indent=2) + "\n")
