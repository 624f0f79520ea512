"""No record is lost, kept too long, or missed by a name or a date."""

import json
import shutil
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import date

import numpy as np
import pytest
from typer.testing import CliRunner

import reid
from cluster import InputError, neighbours
from reid.cli import app
from reid.data.readers import read_dataset
from reid.gallery import parquet
from reid.gallery.images import add_dataset

DAY, EYE = 86_400, np.eye(8)


@pytest.fixture
def days(walkers, tmp_path):
    """Two folders, with other pictures under the same three names."""
    files = iter(sorted(walkers.glob("cam1/*/0001.jpg")))
    for day in ("mon", "tue"):
        (tmp_path / day / "visible").mkdir(parents=True)
        for name in "abc":
            shutil.copy(next(files), tmp_path / day / "visible" / f"{name}.jpg")
    return tmp_path / "mon", tmp_path / "tue"


@pytest.fixture
def later(monkeypatch):
    now = time.time()
    return lambda days: monkeypatch.setattr(time, "time", lambda: now + days * DAY)


def add(gallery, *arguments):
    command = "gallery", "add", "--gallery", gallery.folder, "--json", *arguments
    result = CliRunner().invoke(app, list(map(str, command)))
    assert result.exit_code == 0, result.output
    counts = json.loads(result.stdout)
    return [counts[name] for name in ("added", "replaced", "renamed", "unchanged")]


@pytest.mark.parametrize("embedded", [False, True])
def test_tuesday_never_replaces_monday_unless_asked(gallery, days, finished, embedded):
    if embedded:
        for day in days:
            command = "embed", "--model", finished.model, "--output", f"{day}.parquet", day
            assert CliRunner().invoke(app, list(map(str, command))).exit_code == 0
    monday, tuesday = (f"{day}.parquet" if embedded else day for day in days)
    assert add(gallery, "--model", finished.model, monday) == [3, 0, 0, 0]
    gallery.name(["visible/a.jpg"], "Ada")
    assert add(gallery, tuesday) == [3, 0, 3, 0]
    before = gallery.records()
    assert add(gallery, monday) == add(gallery, tuesday) == [0, 0, 0, 3]
    assert gallery.records() == before
    assert gallery.records(["visible/a.jpg"])[0].person == "Ada"
    gallery.erase(["visible/b.jpg"])
    assert add(gallery, tuesday) == [0, 0, 0, 3]  # though a name is free now
    assert add(gallery, "--replace", monday) == [3, 2, 0, 0]


def test_embedding_again_never_takes_another_days_picture(gallery, days, finished):
    model = reid.Embedder.load(finished.model)
    for day in days:
        add_dataset(gallery, read_dataset(day), model)
    (before,) = gallery.batches()
    gallery.reindex(model, read_dataset(days[1]))
    (after,) = gallery.batches()
    cosines = after.embeddings @ before.embeddings.T
    assert cosines.argmax(axis=1).tolist() == list(range(6))
    assert cosines.diagonal()[3:].min() > 0.9999


def test_writers_with_one_file_name_each_keep_their_picture(gallery):
    def write(number):
        with reid.Gallery.open(gallery.folder) as own:
            pictures = [b"%d" % number, b"%d" % number, b"shared"]
            return own.add(["x.jpg"] * 3, EYE[:3], thumbnails=pictures, replace=False).ids

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(write, range(8)))
    assert len(gallery) == 9
    for number, ids in enumerate(results):
        assert list(map(gallery.thumbnail, ids)) == [b"%d" % number] * 2 + [b"shared"]


def test_other_facts_for_the_same_picture_are_counted(gallery):
    gallery.add(["a"], EYE[:1], people="Ada", replace=False)
    assert gallery.add(["a"], EYE[:1], people="Bo", replace=False).disputed == 1
    assert gallery.add(["a"], EYE[:1], replace=False).disputed == 0


def test_adding_again_does_not_restart_retention(gallery, later):
    gallery.add(["a"], EYE[:1])
    gallery.retain(30)
    later(29)
    gallery.add(["a", "b"], EYE[:2])
    later(31)
    assert [record.id for record in gallery.records()] == ["b"]


def test_an_export_keeps_ages_and_the_period(gallery, later, tmp_path):
    gallery.add(["a"], EYE[:1])
    gallery.retain(30)
    later(29)
    gallery.add(["b"], EYE[1:2])
    parquet.export(gallery, file := tmp_path / "out.parquet")
    with reid.Gallery.open(tmp_path / "copy") as copy, reid.Gallery.open(tmp_path / "own") as own:
        parquet.add_file(copy, file)
        own.add(["c"], EYE[:1])
        with pytest.raises(InputError, match="kept for 30 days"):
            parquet.add_file(own, file)
        later(31)
        assert [record.id for record in copy.records() + own.records()] == ["b", "c"]


def test_names_that_look_alike_are_one_also_in_a_stored_gallery(gallery):
    gallery.add(list("abcd"), EYE[:4], people=["José", "José", "Bob", -1], cameras="gate")
    with closing(sqlite3.connect(gallery.folder / "gallery.sqlite")) as stored, stored:
        stored.execute("PRAGMA secure_delete=ON")
        stored.execute("UPDATE texts SET person = 'Jose\u0301 ', camera = 'gate ' WHERE id = 'b'")
    assert gallery.stats()["people"] == 2
    assert len(gallery.search(EYE[:1], where={"camera": " gate"})[0].hits) == 4
    assert (gallery.erase_person("Jose\u0301"), gallery.erase_person("Bob ")) == (2, 1)
    assert b"Jos" not in (gallery.folder / "gallery.sqlite").read_bytes()


def test_an_id_is_found_in_either_unicode_form(gallery):
    gallery.add(["e\u0301.jpg"], EYE[:1])
    assert gallery.add(["é.jpg"], EYE[:1], replace=False).unchanged == 1
    assert ("é.jpg" in gallery, gallery.erase(["é.jpg"])) == (True, 1)


def test_a_date_means_that_whole_day_and_times_print_as_iso(gallery):
    times = ["2027-01-02T23:59:59", "2027-01-03", "2027-01-03T23:59:59.5", "2027-01-04"]
    gallery.add(list("abcd"), EYE[:4], times=times)
    for day in ("2027-01-03", "3 Jan 2027", date(2027, 1, 3)):
        (answer,) = gallery.search(EYE[:1], where={"since": day, "until": day})
        assert sorted(hit.id for hit in answer.hits) == ["b", "c"]
    listed = CliRunner().invoke(app, ["gallery", "list", "--gallery", str(gallery.folder)]).stdout
    assert "\t2027-01-03T23:59:59.500000+00:00\t" in listed


def test_the_gallery_can_be_used_between_its_batches(gallery):
    gallery.add(range(9000), np.random.default_rng(0).standard_normal((9000, 4)))
    seen = []
    for batch in gallery.batches():
        seen += batch.ids
        gallery.name(batch.ids[:5], "Ada")
        gallery.erase([8999])
    assert seen == list(map(str, range(8999)))


def test_anfi_codes_the_gallery_once(gallery, monkeypatch):
    rows = np.random.default_rng(0).standard_normal((300, 16))
    gallery.add(range(300), rows)
    first, coded, real = gallery.search(rows[:1], ranker="anfi"), [], neighbours.encode
    monkeypatch.setattr(neighbours, "encode", lambda *given: coded.append(given) or real(*given))
    assert gallery.search(rows[:1], ranker="anfi") == first
    assert [len(given[0]) for given in coded] == [1]
