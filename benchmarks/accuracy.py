"""Accuracy on rendered people and on real crops. Runs train in this process, without Ray."""

import csv
import tempfile
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from numpy.typing import ArrayLike
from sklearn.metrics import pair_confusion_matrix

import reid
from benchmarks.measure import header, row
from benchmarks.runs import cells, config_of, cosine, fact, scorer, trained, untrained
from cluster.labels import outliers_apart
from reid.data.readers import read_dataset
from reid.data.sample import render
from reid.gallery.images import add_dataset
from reid.methods.labels import Stage
from reid.models.weights import pretrained_network
from reid.training.labelling import local_labeller, sides_of

app = typer.Typer(help=__doc__)

SHORT = ("epochs=6", "steps=49")  # a third of the steps on walkers
Overrides = Annotated[list[str] | None, typer.Argument()]

LABELLING = "clustering.", "matching."
PARTS = {
    "the three-stage trunk": ["model.stages=4"],
    "stripes": ["model.stripes=1"],
    "Muon": ["optimiser.muon_lr=0"],
    "changes of light": ["augment.light=0"],
    "another band's greys": ["augment.channels=0", "augment.grey=0.5"],
    "tone curves": ["augment.tone=0"],
    "blur and noise": ["augment.degrade=0"],
    "proxies by camera": ["loss.by_camera=false"],
    "distillation": ["loss.lambda_distil=0"],
    "the pull across cameras": ["loss.lambda_block=0"],
    "per-camera centring": ["clustering.centre=false"],
    "the camera penalty": ["clustering.camera_penalty=0"],
    "the hub penalty": ["clustering.hub_penalty=0"],
    "colour histograms": ["clustering.colour=0"],
    "growing linkage": ["clustering.start=1"],
    "WCCN": ["clustering.wccn=false"],
    "steadier nodes": ["matching.centroid_share=0"],
    "the release of forced pairs": ["matching.forced=true"],
    "average linkage": ["clustering.eps=0.6"],
}


@app.command()
def draw(folder: Path, seed: int = 1) -> None:
    """Render a set of the benchmark's size. Seed 1 is walkers; settings were chosen on 2 to 11."""
    render(folder, seed=seed, train=96, test=96)


@app.command()
def ablation(data: Path, overrides: Overrides = None, seeds: int = 1, only: str = "") -> None:
    """The default recipe, and the same without each part whose name holds ONLY."""
    header("Training", "Rank-1", "mAP", "Least mAP", "Most")
    rows = {f"without {name}": off for name, off in PARTS.items() if only in name}
    for name, off in ({"default": []} | rows).items():
        runs = [cosine(data, *overrides or (), *off, f"seed={seed}") for seed in range(seeds)]
        first, maps = 100 * np.transpose([(run.cmc[0], run.map) for run in runs])
        row(name, first.mean(), maps.mean(), maps.min(), maps.max())


def pair_scores(person: np.ndarray, block: ArrayLike) -> tuple[float, float, float]:
    """Precision, recall and F1 of the pairs that share a block."""
    (_, wrong), (missed, right) = pair_confusion_matrix(person, block)
    return (
        right / (right + wrong),
        right / (right + missed),
        2 * right / (2 * right + wrong + missed),
    )


@app.command()
def labels(data: Path, overrides: Overrides = None) -> None:
    """The starting network's blocks, without each part of labelling. It trains nothing."""
    parts = {f"without {n}": off for n, off in PARTS.items() if off[0].startswith(LABELLING)}
    with untrained(data, *overrides or ()) as run:
        embedder, device, embeddings = reid.Embedder(run.network), run.network.device, {}
        for modality, side in run.images.items():
            batches = side.batches(np.arange(len(side)), 32, device)
            embeddings[modality] = embedder.embed_tensors(batches, len(side), modality)
        header("Labelling", "Precision", "Recall", "F1")
        for name, off in ({"default": []} | parts).items():
            config = config_of(*overrides or (), *off)
            label = local_labeller(config, sides_of(run.images, config))
            sides = label(embeddings, dict.fromkeys(embeddings, Stage())).sides.values()
            block = outliers_apart(np.concatenate([side.image_blocks for side in sides]))
            row(name, *pair_scores(fact(run, "person"), block))


@app.command()
def selection(data: Path, overrides: Overrides = None) -> None:
    """Each epoch's label-free quality, beside its true mAP."""
    maps: list[float] = []
    watch = lambda run: maps.append(100 * scorer(run)().map)  # noqa: E731
    with trained(data, *overrides or (), watch=watch) as (_, state):
        header("Epoch", "Quality", "mAP", "")
        for epoch, (record, true) in enumerate(zip(state.history[1:], maps, strict=True), 1):
            row(epoch, record["quality"], true, "chosen" * (epoch == state.chosen_epoch))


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
        row("before", *twins(reid.Embedder(pretrained_network(config_of().model, 0))))
        with trained(table) as (run, _):
            row("after", *twins(reid.Embedder(run.network)))


@app.command()
def blocks(model: Path, data: Path) -> None:
    """How well a gallery of DATA, which is not told the people, groups them: over all pairs."""
    images = read_dataset(data)
    with tempfile.TemporaryDirectory() as folder, reid.Gallery.open(folder) as gallery:
        add_dataset(gallery, images.without("person"), reid.Embedder.load(model))
        block = [record.block for record in gallery.records()]
    header("Images", "Blocks", "Precision", "Recall", "F1")
    row(len(block), len(set(block)), *pair_scores(images.codes("person"), block))


if __name__ == "__main__":
    app()
