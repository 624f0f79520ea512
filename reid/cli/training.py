"""`reid train` and `reid demo`."""

import json
import shlex
from collections.abc import Sequence
from pathlib import Path

from distributed import job, runtime
from reid.cli.compose import compose
from reid.cli.console import log, out, print_table
from reid.data.schema import MODALITIES, VISIBLE
from reid.evaluation.evaluate import evaluate
from reid.evaluation.tables import metrics_table
from reid.gallery.gallery import Gallery
from reid.gallery.images import add_dataset
from reid.models.embedder import Embedder
from reid.models.store import description_of
from reid.progress import Progress
from reid.report.evaluation import sample_searches
from reid.run.folder import RunFolder
from reid.training.checkpoint import EpochRecord

DEMO = ("size=small", "epochs=10")


def run_training(overrides: Sequence[str], file: Path | None, progress: Progress) -> RunFolder:
    config = compose(overrides, file, runtime.has_gpu)
    return job.train(config, progress, lambda record: log.print(epoch_line(record, config.epochs)))


def epoch_line(record: EpochRecord, epochs: int) -> str:
    def sides(name: str) -> str:
        return "+".join(str(record[f"{m}_{name}"]) for m in MODALITIES if f"{m}_{name}" in record)

    terms = " ".join(f"{n[5:]} {value:.2f}" for n, value in record.items() if n.startswith("loss_"))
    seconds = sum(value for name, value in record.items() if name.endswith("_seconds"))
    return (
        f"epoch {record['epoch']:>{len(str(epochs))}}/{epochs}  clusters {sides('clusters')}  "
        f"outliers {sides('outliers')}  blocks {record['blocks']}  loss {record['loss']:.2f} "
        f"({terms})  quality {record['quality']:.3f}  {seconds:.0f}s"
    )


def print_run(folder: RunFolder, as_json: bool = False) -> None:
    metrics = json.loads(folder.metrics.read_bytes())
    paths = {name: folder.shown(getattr(folder, name)) for name in ("model", "labels", "report")}
    verdict = description_of(folder.model)["trained"].get("verdict")
    if as_json:
        result = {"output": folder.shown(folder.path), **paths, "metrics": metrics}
        print(json.dumps(result | {"verdict": verdict}, indent=2))
        return
    if metrics:
        print_table(metrics_table(metrics))
    else:
        out.print("No scores: the data has no labelled test split that could be scored.")
    for name, path in paths.items():
        out.print(f"{name.capitalize()}: {path}")
    for finding in verdict["findings"] if verdict else ():
        out.print(finding)


def run_demo(overrides: Sequence[str], output: Path, progress: Progress) -> None:
    folder = run_training([*DEMO, *overrides, f"output={output}"], None, progress)
    evaluation = evaluate(folder.sample, model=folder.model, rankers=["cosine"], progress=progress)
    paths = evaluation.bench.test.column("path")
    person = evaluation.bench.person
    out.print("\nPeople that it never saw. Each infrared query, then its nearest visible images:")
    for query, hits, _ in sample_searches(evaluation, "cosine"):
        marks = [
            f"{paths[hit]} {'ok' if person[hit] == person[query] else 'no'}" for hit in hits[:3]
        ]
        out.print(f"{paths[query]} -> {'  '.join(marks)}")
    out.print("\nScores on these synthetic people, in percent:")
    print_run(folder)
    with Gallery.open(folder.path / "gallery") as gallery:
        visible = evaluation.bench.test.where("modality", VISIBLE)
        add_dataset(gallery, visible, Embedder.load(folder.model), progress)
        out.print(f"Gallery: {gallery.folder}, with those people's {len(gallery)} visible images")
    out.print(f"\nTo search it in a browser, with an infrared image from {folder.sample / 'cam3'}:")
    out.print(f"reid serve --gallery {shlex.quote(str(gallery.folder))}")
