"""What each part of the two papers is worth, under each reading of them."""

from itertools import product
from pathlib import Path

import typer

import reid
from benchmarks.accuracy import Overrides
from benchmarks.measure import header, row
from benchmarks.runs import cells, scorer, trained
from reid.data.readers import read_dataset
from reid.evaluation.bench import Bench
from reid.evaluation.protocols import settings

app = typer.Typer(help=__doc__)

ANFI_FORMS = {
    "+ discrepancy": {"alpha_max": 0, "lambda_rr": 0},
    "+ noise": {"lambda_rr": 0},
    "+ L_rr": {},
    "... with sign=1": {"sign": 1},
    "... with inputs=features": {"inputs": "features"},
    "... with lambda_rr=1": {"lambda_rr": 1},
}


@app.command()
def training(data: Path, overrides: Overrides = None) -> None:
    """QGM-BR's ablation. Its block reasoning takes every image as a block."""
    header("Training", "Rank-1", "mAP", "Rank-1 with BR", "mAP with BR")
    for qgm, ns in product((False, True), repeat=2):
        switches = f"matching.enabled={qgm}", f"loss.lambda_ns={0.4 * ns}"
        with trained(data, "recipe=qgm_br", *switches, *overrides or ()) as (run, _):
            score = scorer(run)
            reasoned = score("block", form="paper", clustering=False)
            row("DCL" + " + QGM" * qgm + " + L_ns" * ns, *cells(score()), *cells(reasoned))


@app.command()
def ranking(model: Path, data: Path, k: int = 8) -> None:
    """Block reasoning's readings, and ANFI's ablation with K neighbours, on one model."""
    dataset, embedder = read_dataset(data), reid.Embedder.load(model)
    train, test = dataset.for_training(), dataset.for_testing()
    bench, rows = Bench(test, embedder.embed_dataset(test)), embedder.embed_dataset(train)
    facts = {name: train.codes(name) for name in ("modality", "camera")}

    def show(name: str, ranker: str, **options: object) -> None:
        row(name, *cells(bench.run(settings(test)[0], ranker, **options)))

    header("Ranking", "Rank-1", "mAP")
    show("cosine", "cosine")
    show("aim", "aim")
    for clustering, expansion, theta in product((False, True), ("values", "rows"), (0.3, 0.5, 0.7)):
        options = {"clustering": clustering, "expansion": expansion, "theta": theta}
        show(f"The paper's BR, {options}", "block", form="paper", **options)
    show("block", "block")
    show("block with no links", "block", theta=1)
    show("ANFI: affinity", "anfi", k=k, discrepancy=False)
    for name, form in ANFI_FORMS.items():
        show(name, "anfi", k=k, head=reid.fit_anfi(rows, **facts, **form))
    named = reid.fit_anfi(rows, train.codes("person"), **facts)
    show("... fitted on true labels", "anfi", k=k, head=named)
    show("anfi: with damping", "anfi", k=k, head=embedder.head, damping=True)


if __name__ == "__main__":
    app()
