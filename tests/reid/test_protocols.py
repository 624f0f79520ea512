"""Each benchmark as a small tree of empty files, shaped as its authors ship it."""

from itertools import product
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.io import loadmat

import reid
from benchmarks import papers
from cluster import InputError
from reid.cli.compose import compose
from reid.data.embeddings import write_embeddings
from reid.data.readers import read_dataset
from reid.data.table import Dataset, image_row
from reid.evaluation import protocols
from reid.evaluation.protocols import settings
from reid.run.prepare import prepared
from reid.run.results import write_results

TRAIN, TEST = (1, 2), (3, 4, 5)


def write(root, path, text=""):
    (root / path).parent.mkdir(parents=True, exist_ok=True)
    (root / path).write_text(text)
    return path


def listing(root, name, lines):
    write(root, name, "".join(f"{path} {label}\r\n" for path, label in lines))


def regdb(root):
    for trial, parts in ((1, (TRAIN, TEST)), (2, ((4, 5), (1, 2, 3)))):
        for split, people in zip(("train", "test"), parts, strict=True):
            for name in ("visible", "thermal"):
                lines = [
                    (write(root, f"{name.title()}/{p}/{n}.bmp"), p) for p in people for n in "ab"
                ]
                listing(root, f"idx/{split}_{name}_{trial}.txt", lines)


def llcm(root):
    write(root, "idx/test_id.txt", "3,4,5")
    for name in ("vis", "nir"):
        listing(
            root,
            f"idx/train_{name}.txt",
            [(write(root, f"{name}/{p}/{p}_c01_s1.jpg"), p) for p in TRAIN],
        )
        for person, camera, shot in product(TEST, (1, 2), "ab"):
            write(root, f"test_{name}/cam{camera}/{person:04d}/{shot}.jpg")


def rgbnt201(root):
    for folder, people in (("train_171", TRAIN), ("test", TEST)):
        for spectrum, person, camera in product(("RGB", "NI", "TI"), people, (1, 2)):
            write(root, f"{folder}/{spectrum}/{person:06d}_cam{camera}_0_01.jpg")


def market1501(root, folder="Market-1501-v15.09.15"):
    parts = {"bounding_box_train": TRAIN, "query": TEST, "bounding_box_test": (-1, 0, *TEST)}
    for name, people in parts.items():
        write(root, f"{folder}/{name}/Thumbs.db")
        for person, camera in product(people, (1, 2)):
            write(
                root,
                f"{folder}/{name}/{str(person).zfill(4 * (person >= 0))}_c{camera}s1_01.jpg.jpg",
            )


def cuhk03(root):
    market1501(root, "detected")
    market1501(root, "labeled")


def msmt17(root):
    for name, people in {"train": [0], "val": [1], "query": range(3), "gallery": range(3)}.items():
        folder = "mask_train_v2" if name in ("train", "val") else "mask_test_v2"
        lines = [
            (f"{p:04d}/{p:04d}_{len(name):03d}_0{c}_0303noon.jpg", p)
            for p in people
            for c in (1, 2)
        ]
        listing(root, f"list_{name}.txt", lines)
        for path, _ in lines:
            write(root, f"{folder}/{path}")


def table(root):
    lines = [
        f"{p}{m}{n}.jpg,{m},p{p},{'test' if p in TEST else 'train'}"
        for p in TRAIN + TEST
        for m in ("visible", "infrared")
        for n in "ab"
    ]
    return write(root, "table.csv", "\n".join(["path,modality,person,split", *lines]))


BOTH = ["infrared-to-visible", "visible-to-infrared"]


@pytest.mark.parametrize(
    ("make", "training", "names", "protocol", "trials", "sizes"),
    [
        (regdb, 8, BOTH, "plain", 1, (6, 6)),
        (llcm, 4, BOTH, "llcm", 10, (12, 6)),
        (rgbnt201, 8, BOTH, "plain", 10, (6, 6)),
        (market1501, 4, ["all"], "market", 1, (6, 8)),
        (cuhk03, 4, ["all"], "market", 1, (6, 8)),
        (msmt17, 4, ["all"], "market", 1, (6, 6)),
        (table, 8, BOTH, "plain", 1, (6, 6)),
    ],
)
def test_each_layout_is_recognised_and_scored_in_every_mode(
    tmp_path, make, training, names, protocol, trials, sizes
):
    source = tmp_path / (make(tmp_path) or "")
    data = read_dataset(source)
    assert (data.layout, len(data.for_training())) == (make.__name__, training)
    assert make is table or all(file.is_file() for file in data.files())
    assert not set(data.for_training().column("person")) & set(data.for_testing().column("person"))
    for setting in (found := settings(data.for_testing())):
        assert (setting.protocol, len(setting.trials)) == (protocol, trials)
        assert tuple(map(len, setting.trials[0])) == sizes
    assert [setting.name for setting in found] == names

    write_embeddings(tmp_path / "e.parquet", data, np.eye(9, dtype="f")[data.codes("person")])
    modes = ("standard", "1shot", "hard")
    metrics = reid.evaluate(source, embeddings=tmp_path / "e.parquet", modes=modes).metrics
    assert list(metrics["cosine"]) == [
        name + end for end in ("", "-1shot", "-hard") for name in names
    ]
    assert {scores["map"] for scores in metrics["cosine"].values()} == {100}


def test_regdb_scores_only_the_trial_that_a_model_was_trained_on(tmp_path):
    from reid.evaluation.evaluate import _as_trained

    regdb(tmp_path)
    trained = {"layout": "regdb", "variant": "2"}
    chosen = _as_trained(read_dataset(tmp_path), None, trained).for_testing()
    assert set(chosen.column("person")) == {"test-1", "test-2", "test-3"}
    with pytest.raises(InputError, match="has seen test people of trial 1"):
        _as_trained(read_dataset(tmp_path, "1"), "1", trained)


def sysu_table(counts):
    rows = [
        image_row(
            f"cam{camera}/{person:04d}/{n + 1:04d}.jpg",
            "infrared" if camera in (3, 6) else "visible",
            person,
            camera,
        )
        for (person, camera), count in counts.items()
        for n in range(count)
    ]
    return Dataset.of(Path(), rows, "sysu")


def numbers(data, trial):
    return [int(path[-8:-4]) for path in data.column("path")[trial.gallery[:4]]]


def test_sysus_community_draw():
    data = sysu_table({(6, 5): 20, (6, 4): 20, (6, 3): 5, (6, 2): 29, (6, 1): 42})
    every, _, multi, _ = settings(data)
    assert [numbers(data, trial) for trial in every.trials[:2]] == [[25, 25, 14, 2], [9, 19, 3, 9]]
    assert len(set(multi.trials[0].gallery)) == 40


def test_sysus_official_draw(shared):
    file = shared / "sysu-protocol" / "rand_perm_cam.mat"
    cells, people = loadmat(file)["rand_perm_cam"], loadmat(file.with_name("test_id.mat"))["id"]
    data = sysu_table(
        {
            (person, camera): cells[camera - 1, 0][person - 1, 0].shape[1]
            for person, camera in product(people.ravel().tolist(), range(1, 7))
            if person <= len(cells[camera - 1, 0])
        }
    )
    found = settings(data, file)
    assert [tuple(map(len, one.trials[9])) for one in found] == [
        (3803, n) for n in (301, 112, 3010, 1120)
    ]
    assert numbers(data, found[0].trials[0]) == [5, 7, 10, 15]
    with pytest.raises(InputError, match="only the whole of SYSU-MM01"):
        settings(data.take(np.arange(1, len(data))), file)


@pytest.mark.slow
@pytest.mark.parametrize("make", [regdb, llcm, rgbnt201, market1501, cuhk03, msmt17])
def test_one_command_gives_the_papers_tables(tmp_path, tiny, make_loop, capsys, monkeypatch, make):
    monkeypatch.setattr(protocols, "TRIALS", 1)
    make(tmp_path / "data")
    rng = np.random.default_rng(0)
    for file in (tmp_path / "data").rglob("*.[jb][pm][gp]"):
        Image.fromarray(rng.integers(256, size=(24, 12, 3), dtype=np.uint8)).save(file)
    variants = []

    def train_here(*overrides):
        with prepared(compose(overrides)) as run:
            write_results(run, make_loop(run).run(lambda state: None))
        variants.append(run.dataset.variant)
        return run.folder

    short = [*tiny, "epochs=1", "steps=1", "clustering.min_samples=1"]
    papers.tables(tmp_path / "data", tmp_path / "runs", short, train_here, trials=2)
    printed = capsys.readouterr().out
    assert variants == ["1", "2"] * 2 if make is regdb else len(variants) == 2
    assert printed.count("| recipe=default, anfi |") == (
        6 if make in (regdb, llcm, rgbnt201) else 3
    )
    assert ("| PGM, as published |" in printed) == (make in (regdb, llcm))
