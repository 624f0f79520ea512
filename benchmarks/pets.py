"""Video to tracks, blocks and events, on your copy of PETS 2009 S2.L1 (Ferryman and Shahrokni).

python -m benchmarks.pets people TABLE MODEL    # TABLE is what `reid crops --boxes` wrote
python -m benchmarks.pets found FRAMES BOXES OUTPUT
python -m benchmarks.pets speed SOURCE BOXES
"""

import tempfile
from pathlib import Path

import numpy as np
import typer
from sklearn.metrics import pair_confusion_matrix

import reid
from benchmarks.measure import header, measure, row
from cluster.base import numbered
from reid.data.readers import read_dataset
from reid.gallery.batch import by_plural
from reid.video import detection
from reid.video.boxes import read_boxes
from reid.video.sources import Source
from reid.video.tracking import tracked

PEOPLE = {1, 19}, {2, 13}, {3, 11}, {4, 12}, {5, 9}, {6, 10}, {7}, {8, 14, 15, 18}, {16}, {17}
"""The tracks of each, model-labelled."""

app = typer.Typer()


@app.command()
def people(table: Path, model: Path) -> None:
    """Blocks against the ten people; and events, with the first pass of seven on the watch list."""
    data = read_dataset(table)
    rows, ids = reid.Embedder.load(model).embed_dataset(data), data.column("path")
    track = np.array([int(name.rpartition("-")[2]) for name in data.column("track")])
    whose = {one: str(at) for at, own in enumerate(PEOPLE) for one in own}
    person = np.array([whose[one] for one in track])

    def add(gallery: reid.Gallery, some: np.ndarray, name: str | None = None) -> None:
        gallery.add(
            ids[some], rows[some], people=name, **by_plural(data.take(some).table.to_pydict())
        )

    header("Blocks", "Precision", "Recall", "F1", "Nearest other track is right, of 16")
    with tempfile.TemporaryDirectory() as folder, reid.Gallery.open(folder) as gallery:
        add(gallery, track > 0)
        block = numbered([record.block for record in gallery.records()])
        (_, wrong), (missed, right) = pair_confusion_matrix(person, block)
        returning = [one for own in PEOPLE if len(own) > 1 for one in own]
        hits = (
            gallery.search(like=ids[track == one][0], by_track=True)[0].hits for one in returning
        )
        found = [person[ids == own[0].id][0] for own in hits]
        nearest = sum(name == whose[one] for name, one in zip(found, returning, strict=True))
        shares = right / (right + wrong), right / (right + missed)
        row(block.max() + 1, *shares, 2 * right / (2 * right + wrong + missed), nearest)

    header("Right events, of 9", "Wrong events", "Sightings of the man with four passes")
    order = list(dict.fromkeys(track[np.argsort(data.column("time"), kind="stable")]))
    firsts = [min(own, key=order.index) for own in PEOPLE if len(own) > 1]
    with tempfile.TemporaryDirectory() as folder, reid.Gallery.open(folder) as gallery:
        for one in firsts:
            add(gallery, track == one, whose[one])
        for one in firsts:
            gallery.watch(whose[one])
        for one in order:
            if one not in firsts:
                add(gallery, track == one)
        right = [event.person == person[ids == event.best][0] for event in gallery.events()]
        row(sum(right), len(right) - sum(right), len(gallery.sightings(person=whose[8])))


@app.command()
def found(frames: Path, boxes: Path, output: Path) -> None:
    """The share of true boxes that a found track overlaps by half, between its first and last."""
    reid.crops(frames, output, "pets")
    source, truth = Source(frames), read_boxes(boxes)
    (log,) = output.glob(f"{frames.name}-*/detections.jsonl")
    ours = detection.detect(source, log, detection.DETECTOR, "cpu")
    ours = tracked(ours, source.fps, detection.stride(source))
    overlaps = []
    for track in np.unique(ours.track):
        own = ours.take(ours.track == track)
        sides = [np.interp(truth.frame, own.frame, side, np.nan, np.nan) for side in own.corners.T]
        pair = np.stack([np.stack(sides, axis=1), truth.corners])
        shared = (pair[..., 2:].min(axis=0) - pair[..., :2].max(axis=0)).clip(0).prod(axis=1)
        overlaps.append(
            shared / ((pair[..., 2:] - pair[..., :2]).prod(axis=2).sum(axis=0) - shared)
        )
    header("Tracks", "True tracks", "People-frames in a track")
    row(
        len(overlaps),
        len(set(truth.track)),
        f"{(np.array(overlaps) >= 0.5).any(axis=0).mean():.1%}",
    )


@app.command()
def speed(source: Path, boxes: Path) -> None:
    """Cropping, beside only decoding every frame."""

    def decode() -> None:
        for frame in Source(source, 7).frames():
            if source.is_dir():
                frame.picture()

    def crop() -> None:
        with tempfile.TemporaryDirectory() as output:
            reid.crops(source, output, "pets", boxes=boxes, fps=7)

    rates = [Source(source).count / measure(work, 3).seconds for work in (decode, crop)]
    header("Decoding, frames/s", "Cropping", "Share")
    row(*rates, f"{rates[1] / rates[0]:.0%}")


if __name__ == "__main__":
    app()
