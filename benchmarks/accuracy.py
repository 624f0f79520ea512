"""Accuracy on rendered people and on real crops. Runs train in this process, without Ray."""

import csv
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import typer
from sklearn.metrics import pair_confusion_matrix

import reid
from benchmarks.measure import header, row
from reid.cli.compose import compose
from reid.data.readers import read_dataset
from reid.data.sample import render
from reid.evaluation.evaluate import Bench, Result
from reid.evaluation.protocols import settings
from reid.gallery.images import add_dataset
from reid.models.weights import pretrained_network
from reid.run.prepare import Prepared, prepared
from reid.training.checkpoint import Checkpoint
from reid.training.labelling import local_labeller
from reid.training.loop import Loop

app = typer.Typer(help=__doc__)

# A third of each recipe's steps on walkers.
SHORT = ("epochs=6", "steps=49")
SHORT_PAPER = ("recipe=qgm_br", "epochs=4")

INGREDIENTS = {
    "the three-stage trunk": ["model.stages=4"],
    "stripes": ["model.stripes=1"],
    "Muon": ["optimiser.muon_lr=0"],
    "tone, channel and noise augmentation": [
        *("augment.tone=0", "augment.channels=0", "augment.degrade=0", "augment.grey=0.5")
    ],
    "distillation": ["loss.lambda_distil=0"],
    "block contrast": ["loss.lambda_block=0"],
    "per-camera centring": ["clustering.centre=false"],
    "camera-aware neighbours": ["clustering.camera_penalty=0"],
    "colour histograms": ["clustering.colour=0"],
    "damping": ["clustering.damping=false"],
    "the release of forced pairs": ["matching.forced=true"],
    "average linkage and a self-set k1": [
        "clustering.k1=30",
        "clustering.k2=6",
        "clustering.eps=0.6",
    ],
}


@contextmanager
def trained(
    data: Path, *overrides: str, watch: Callable[[Prepared], None] = lambda run: None
) -> Iterator[tuple[Prepared, Checkpoint]]:
    """Train `size=small`, calling `watch` after each epoch. The network ends as the chosen one."""
    with tempfile.TemporaryDirectory() as output:
        config = compose([f"data.root={data}", f"output={output}", "size=small", *overrides])
        with prepared(config) as run:
            loop = Loop(run.config, run.network, run.images, local_labeller(config, run.images))
            state = loop.run(lambda state: watch(run))
            run.network.load_state_dict(state.chosen_weights)
            yield run, state


def scorer(run: Prepared) -> Callable[..., Result]:
    """Single-shot all-search, by any ranker."""
    test = run.dataset.for_testing()
    bench = Bench(test, reid.Embedder(run.network).embed_dataset(test))
    return lambda ranker="cosine", **options: bench.run(settings(test)[0], ranker, **options)


def cosine(data: Path, *overrides: str) -> Result:
    with trained(data, *overrides) as (run, _):
        return scorer(run)()


def cells(result: Result) -> tuple[str, str]:
    return f"{100 * result.cmc[0]:.1f}", f"{100 * result.map:.1f}"


@app.command()
def draw(folder: Path, seed: int = 1) -> None:
    """Render a set of the benchmark's size. Seed 1 is walkers; settings were chosen on 2 to 11."""
    render(folder, seed=seed, train=96, test=96)


@app.command()
def ablation(data: Path) -> None:
    """The paper's rows, then the default recipe less each ingredient, then supervised."""
    header("Training", "Rank-1", "mAP")
    for qgm in (False, True):
        for ns in (False, True):
            switches = f"matching.enabled={qgm}", f"loss.lambda_ns={0.4 * ns}"
            with trained(data, *SHORT_PAPER, *switches) as (run, _):
                name, score = "DCL" + " + QGM" * qgm + " + L_ns" * ns, scorer(run)
                row(name, *cells(score()))
                row(f"{name} + BR", *cells(score("block", form="paper", clustering=False)))
    curve: list[float] = []
    with trained(data, *SHORT, watch=lambda run: curve.append(scorer(run)().map)) as (run, state):
        row("default", *cells(scorer(run)()))
    for name, overrides in INGREDIENTS.items():
        row(f"default without {name}", *cells(cosine(data, *SHORT, *overrides)))
    row("supervised", *cells(cosine(data, *SHORT, "recipe=supervised")))
    print(
        f"\nThe quality score chose epoch {state.chosen_epoch} of the default run, with mAP "
        f"{100 * curve[state.chosen_epoch - 1]:.1f}; the best was {100 * max(curve):.1f}."
    )


@app.command()
def transfer() -> None:
    """The default recipe against supervised training, on newly rendered sets of other shapes."""
    shapes = {
        "another seed": (15, 1.0, 1.0),
        "three times the images": (12, 3.0, 3.0),
        "half the images": (13, 0.5, 0.5),
        "4 visible to 1 infrared": (14, 1.5, 0.675),
    }
    header("Set", "Rank-1", "mAP", "Supervised rank-1", "mAP", "Least share")
    for name, (seed, visible, infrared) in shapes.items():
        with tempfile.TemporaryDirectory() as folder:
            frames = {"visible_frames": visible, "infrared_frames": infrared}
            data = render(Path(folder), seed=seed, train=96, test=96, **frames)
            ceiling, runs = cosine(data, *SHORT, "recipe=supervised"), {name: ()}
            if visible == infrared == 1:
                runs[f"{name}, cameras withheld"] = ("data.cameras=false",)
            for label, overrides in runs.items():
                ours = cosine(data, *SHORT, *overrides)
                share = min(ours.cmc[0] / ceiling.cmc[0], ours.map / ceiling.map)
                row(label, *cells(ours), *cells(ceiling), f"{share:.1%}")


@app.command()
def street(data: Path) -> None:
    """Train without the last third of the frames, then find that third's visible twins.

    DATA has visible/ and infrared/ crops named FRAME_N.png, and pairs.csv, which only scores.
    """
    images = read_dataset(data)
    paths, modality = images.column("path"), images.column("modality")
    frame = np.array([Path(path).stem.split("_")[0] for path in paths])
    held = frame >= np.unique(frame)[len(np.unique(frame)) * 2 // 3]
    gallery = paths[held & (modality == "visible")]
    with (data / "pairs.csv").open() as file:
        pairs = [pair for pair in csv.DictReader(file) if pair["visible"] in gallery]

    def twins(embedder: reid.Embedder) -> tuple[str, str]:
        query = embedder.embed([data / pair["infrared"] for pair in pairs], "infrared")
        found = reid.distances(query, embedder.embed([data / p for p in gallery], "visible"))
        return cells(reid.score(found, [p["visible"] for p in pairs], gallery, protocol="plain"))

    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder, "train.csv")
        with table.open("w", newline="") as file:
            rows = zip(images.take(~held).files(), modality[~held], strict=True)
            csv.writer(file).writerows([("path", "modality"), *rows])
        header(f"{len(pairs)} queries, {len(gallery)} visible crops", "Rank-1", "mAP")
        row("before", *twins(reid.Embedder(pretrained_network(compose(["size=small"]).model, 0))))
        with trained(table) as (run, _):
            row("after", *twins(reid.Embedder(run.network)))


@app.command()
def blocks(model: Path, data: Path) -> None:
    """How well a gallery of DATA, which is not told the people, groups them: over all pairs."""
    images = read_dataset(data)
    with tempfile.TemporaryDirectory() as folder, reid.Gallery.open(folder) as gallery:
        add_dataset(gallery, images.without("person"), reid.Embedder.load(model))
        block = [record.block for record in gallery.records()]
    (_, wrong), (missed, right) = pair_confusion_matrix(images.codes("person"), block)
    header("Images", "Blocks", "Precision", "Recall", "F1")
    shares = right / (right + wrong), right / (right + missed)
    row(len(block), len(set(block)), *shares, 2 * right / (2 * right + wrong + missed))


if __name__ == "__main__":
    app()
