"""Studies: their speed beside plain searches, and whether the label-free score finds the truth."""

import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import typer
from ray import tune
from scipy.stats import spearmanr

import reid
from benchmarks.measure import header, measure, row
from benchmarks.runs import trained
from distributed import job, runtime
from reid.cli.compose import compose
from reid.cli.tuning import compose_plan
from reid.config import TrainConfig
from reid.data.readers import read_dataset
from reid.data.sample import render
from reid.methods.anfi.head import Head
from reid.ranking.registry import settings_in
from tune.objective import Objective
from tune.plan import StudyFolder
from tune.space import Proposer
from tune.split import Split, split
from tune.study import run_study

app = typer.Typer(help=__doc__)

SHORT = "size=small", "epochs=6", "steps=10"
# Beyond the five settings, so that the networks really differ.
VARIED = (
    "space=all",
    "space.loss.temperature={low:0.03,high:0.5,log:true}",
    "space.optimiser.muon_lr={low:0.001,high:0.05,log:true}",
    "space.loss.lambda_distil={low:0,high:2}",
    "space.augment.tone={low:0,high:1}",
    "space.clustering.k1={low:6,high:60,log:true}",
)


def both_rankers(scorer: Objective, config: TrainConfig, head: Head) -> float:
    options = settings_in(config)
    options["anfi"]["head"] = head
    return float(np.mean([scorer.score(name, **own) for name, own in options.items()]))


@app.command()
def ranking(model: Path, data: Path) -> None:
    """200 ranking trials, beside `reid evaluate` runs; both are whole commands."""

    def seconds(*arguments: object) -> float:
        command = [str(Path(sys.executable).with_name("reid")), *map(str, arguments)]
        return measure(partial(subprocess.run, command, capture_output=True, check=True)).seconds

    with tempfile.TemporaryDirectory() as folder:
        study = seconds(
            "tune",
            f"data.root={data}",
            f"model={model}",
            f"output={folder}",
            "size=small",
            "trials=200",
        )
        flags = "--data", data, "--model", model, "--ranker", "block", "--ranker", "anfi"
        one = min(
            seconds("evaluate", *flags, "--set", f"block.theta={theta}") for theta in (0.4, 0.7)
        )
    header("The study, s", "One evaluation, s", "200 of those over the study")
    row(study, one, 200 * one / study)


@app.command()
def gain(study: Path, data: Path, count: int = 24) -> None:
    """A finished ranking study's trials, from its worst to its best, on DATA's test people."""
    config, embedder = compose([], study / "best.yaml"), reid.Embedder.load(study / "model")
    images = read_dataset(data)
    sighted = Objective(embedder, Split(images.for_training(), images.for_testing()), 0)
    trials = pq.read_table(study / "trials.parquet").to_pylist()
    ranked = sorted(trials, key=lambda trial: trial["score"])
    chosen = [trials[0], *(ranked[round(at)] for at in np.linspace(0, len(ranked) - 1, count))]
    truth = [
        both_rankers(
            sighted, config.with_values({k: v for k, v in one.items() if "." in k}), embedder.head
        )
        for one in chosen
    ]
    agreement = spearmanr([one["score"] for one in chosen], truth).statistic
    header("True mAP of the defaults", "Of the chosen", "Least", "Most", "Spearman")
    row(truth[0], truth[-1], min(truth), max(truth), agreement)


def _plain_trial(values: dict, config: TrainConfig, data: Split) -> dict:
    with tempfile.TemporaryDirectory() as output:
        config = replace(config.with_values(values["values"]), output=output)
        scorer = Objective(reid.Embedder.load(job.train(config).model), data, config.seed)
    return {"score": both_rankers(scorer, config, scorer.embedder.head)}


@app.command()
def nested(trials: int = 2, plain_trials: int = 7, seed: int = 31) -> None:
    """A study of all five settings, beside a Tune random search that retrains for every trial."""
    with tempfile.TemporaryDirectory() as folder, runtime.connected():
        data = render(Path(folder, "data"), seed=seed, train=64, test=0)
        plan = compose_plan(
            [*SHORT, f"data.root={data}", f"output={folder}/study", "space=all", f"trials={trials}"]
        )
        ours = measure(partial(run_study, plan))
        table = str(StudyFolder(plan.config.output).training_table)
        proposer = Proposer(plan.space, plan.config, "random", plain_trials + 1)
        points = [proposer.ask() for _ in range(plain_trials + 1)][1:]
        given = {"config": plan.config.with_values({"data.root": table})}
        trial = partial(
            _plain_trial, **given, data=split(read_dataset(data), "auto", plan.config.seed)
        )
        tuner = tune.Tuner(
            tune.with_resources(lambda values: trial(values), {"memory": 1}),
            param_space={"values": tune.grid_search(points)},
            tune_config=tune.TuneConfig(max_concurrent_trials=1, reuse_actors=True),
            run_config=tune.RunConfig(storage_path=folder, verbose=0),
        )
        theirs = measure(tuner.fit)
        scores = [result.metrics["score"] for result in theirs.result]
    header("Search", "Networks", "Combinations", "Best validation mAP", "Seconds")
    row(
        "reid tune",
        trials,
        ours.result.trials,
        f"{ours.result.best['score']:.2f}",
        round(ours.seconds),
    )
    row("Plain", plain_trials, plain_trials, f"{max(scores):.2f}", round(theirs.seconds))


@app.command()
def label_free(seed: int = 32, networks: int = 7, each: int = 3) -> None:
    """Random trials on a newly drawn set, scored without labels and by its test people."""
    with tempfile.TemporaryDirectory() as folder:
        data = read_dataset(render(Path(folder), seed=seed, train=32, test=48))
        plan = compose_plan([*SHORT, *VARIED, f"seed={seed}"])
        proposer, pairs = Proposer(plan.space, plan.config, "random", 10**6), []
        for _ in range(networks):
            values = proposer.ask()
            overrides = [
                f"{key}={'null' if value is None else value}" for key, value in values.items()
            ]
            with trained(data.root, *SHORT, *overrides) as (run, _):
                embedder = reid.Embedder(run.network)
            blind, sighted = (
                Objective(embedder, Split(data.for_training(), v), 0)
                for v in (None, data.for_testing())
            )
            for _ in range(each):
                config = run.config.with_values(
                    {k: v for k, v in proposer.ask().items() if k.startswith(("anfi", "block"))},
                )
                head = blind.head(config.anfi)
                pairs.append([both_rankers(one, config, head) for one in (blind, sighted)])
    score, truth = np.transpose(pairs)
    header("Trials", "True mAP, least", "Most", "Of the chosen", "Spearman")
    row(
        len(pairs),
        truth.min(),
        truth.max(),
        truth[score.argmax()],
        spearmanr(score, truth).statistic,
    )


if __name__ == "__main__":
    app()
