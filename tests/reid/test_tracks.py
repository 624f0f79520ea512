"""Tracks and a few names, in training and in scoring."""

import csv

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import reid
from reid.config import BatchConfig
from reid.data.decode import thumbnail
from reid.data.readers import read_dataset
from reid.evaluation.check import check
from reid.gallery import parquet
from reid.progress import silent
from reid.run.holdout import compared
from reid.run.results import write_results
from reid.training.sampler import PKSampler


def table(walkers, file, change):
    data = read_dataset(walkers).for_training()
    rows = [change(row | {"path": walkers / row["path"]}) for row in data.table.to_pylist()]
    with file.open("w", newline="") as text:
        writer = csv.DictWriter(text, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return file


def labelled(run, make_loop, name):
    """The training images' blocks, and a column of theirs."""
    sides = make_loop(run).label([])[0].sides
    data = run.dataset.for_training()
    column = [
        data.where("modality", m).take(own.rows).column(name) for m, own in run.images.items()
    ]
    return np.concatenate([side.image_blocks for side in sides.values()]), np.concatenate(column)


def test_tracks_in_view_together_are_kept_apart_and_their_names_tell_nothing(
    walkers, prepare, make_loop, tmp_path
):
    def run(rename):
        def change(row):
            second = int(row["path"].stem)
            return row | {"track": rename(row["person"]), "time": f"2027-01-10 12:00:{second:02}"}

        return prepare(f"data.root={table(walkers, tmp_path / 'a.csv', change)}")

    block, person = labelled(first := run(str), make_loop, "person")
    camera = labelled(first, make_loop, "camera")[1]
    assert len(set(zip(block, camera, strict=True))) == len(
        set(zip(block, camera, person, strict=True))
    )
    assert len(set(block)) < len(set(zip(camera, person, strict=True)))
    assert (labelled(run(lambda number: 99 - number), make_loop, "person")[0] == block).all()


def test_named_rows_are_held_together_and_apart(walkers, prepare, make_loop, tmp_path):
    def change(row):
        return row | {"person": row["person"] if int(row["path"].stem) == 1 else ""}

    run = prepare(f"data.root={table(walkers, tmp_path / 'a.csv', change)}", "recipe=supervised")
    block, person = labelled(run, make_loop, "person")
    pairs = {(one, name) for one, name in zip(block, person, strict=True) if name}
    assert len(pairs) == len(dict(pairs)) == 8
    assert np.isfinite(make_loop(run).run(lambda state: None).history[-1]["loss"])


def test_a_long_track_counts_as_a_few_images(walkers, prepare, make_loop, tmp_path):
    def change(row):
        return row | {"track": "long" if row["person"] % 2 else "", "camera": "one"}

    loop = make_loop(
        prepare(f"data.root={table(walkers, tmp_path / 'a.csv', change)}", "data.modality=visible")
    )
    is_long = loop.images["visible"].facts["track"].to_numpy() == 0
    assert loop.weights["visible"][is_long].sum() == pytest.approx(8)
    sampler = PKSampler(loop.label([])[0].sides, BatchConfig(1, 2, 1), loop.weights)
    drawn = [sampler.draw(np.random.default_rng(seed))["visible"] for seed in range(300)]
    assert is_long[np.ravel(drawn)].mean() < is_long.mean() / 2


def test_one_camera_is_scored_by_track_and_a_querys_own_pass_never_counts(tmp_path):
    """Each pass is nearest to the other person's, so only its own frames could score."""
    angles = np.array([0, 0.2, 1, 1.2]).repeat(3)
    columns = {
        "path": [f"{number}.jpg" for number in range(12)],
        "modality": ["visible"] * 12,
        "camera": ["gate"] * 12,
        "person": np.repeat([*"abab"], 3),
        "track": np.arange(4).repeat(3),
        "embedding": np.stack([np.cos(angles), np.sin(angles)], axis=1).tolist(),
    }
    pq.write_table(pa.table(columns), file := tmp_path / "site.parquet")
    scores = reid.evaluate(file, embeddings=file, rankers=["cosine"]).metrics["cosine"]
    assert scores["all"]["rank1"] == scores["tracks"]["rank1"] == 0
    one_shot = reid.evaluate(file, embeddings=file, rankers=["cosine"], modes=["1shot"])
    assert one_shot.results["cosine"]["all-1shot"].skipped == 0
    assert "protocol" not in str(check(read_dataset(file)))
    assert scores["tracks"]["map"] == pytest.approx(100 * (1 / 2 + 1 / 3) / 2, abs=0.01)


@pytest.mark.parametrize(("named", "on"), [(True, "named people"), (False, "held-out tracks")])
def test_fine_tuning_on_an_export_is_compared_with_the_old_model(
    walkers, finished, prepare, make_loop, tmp_path, named, on
):
    data, model = read_dataset(walkers).for_training(), reid.Embedder.load(finished.model)
    person, camera = data.column("person"), data.column("camera")
    names = [
        f"{who}/{number % 2}/{own > 2}"
        for number, (who, own) in enumerate(zip(person, camera, strict=True))
    ]
    with reid.Gallery.open(tmp_path / "gallery") as gallery:
        gallery.add(
            *(data.column("path"), np.ones((len(data), 4)), data.column("modality")),
            people=[
                name if named and who != person[0] else None
                for name, who in zip(names, person, strict=True)
            ],
            cameras=camera,
            tracks=np.arange(len(data)) if named else person,
            times=1.8e9 + np.arange(len(data)),
            thumbnails=list(map(thumbnail, data.files())),
        )
        parquet.export(gallery, export := tmp_path / "all.parquet")
    recipe = "supervised" if named else "default"
    run = prepare(
        f"data.root={export}", f"recipe={recipe}", f"model.weights={finished.model}", "epochs=1"
    )
    held = set(run.held.images.column("path"))
    assert held and not held & set(run.training.column("path"))
    write_results(run, make_loop(run).run(lambda state: None))
    assert on in reid.Embedder.load(run.folder.model).trained["verdict"]["findings"][0]

    class Knowing:
        def embed_dataset(self, images, progress):
            return np.eye(len(images))[images.codes("person")]

    class Guessing:
        def embed_dataset(self, images, progress):
            return np.random.default_rng(0).standard_normal((len(images), 8))

    assert compared(run.held, Guessing(), Knowing(), silent)[0]
    assert "is worse" in compared(run.held, Knowing(), Guessing(), silent)[1]
    assert "not clearly" in compared(run.held, model, model, silent)[1]
