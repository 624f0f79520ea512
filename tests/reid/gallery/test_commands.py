import json
import shutil

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import reid
from reid.cli import app
from reid.gallery import access


def call(*arguments, status=0):
    result = CliRunner().invoke(app, list(map(str, arguments)))
    assert result.exit_code == status, (result.output, result.exception)
    return result.stderr if status else result.stdout


@pytest.fixture(scope="module")
def built(finished, walkers, tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    call(
        "gallery", "add", "--gallery", folder, "--model", finished.model, "--split", "test", walkers
    )
    return folder


@pytest.fixture
def folder(built, tmp_path):
    return shutil.copytree(built, tmp_path / "gallery")


@pytest.fixture(scope="module")
def other_model(finished, tmp_path_factory):
    embedder, folder = reid.Embedder.load(finished.model), tmp_path_factory.mktemp("other")
    embedder.network.neck.weight.data[::2] *= -1
    embedder.save(folder)
    return folder


def listed(folder):
    return json.loads(call("gallery", "list", "--gallery", folder, "--json"))


@pytest.mark.parametrize("ranker", ["cosine", "block", "anfi"])
def test_the_command_line_answers_as_python_does(folder, walkers, ranker, tmp_path):
    files = sorted(walkers.glob("cam3/*/0001.jpg"))[:3]
    flags = "--modality", "infrared", "--ranker", ranker, "--where", "modality=visible", "--json"
    output = call("search", "--gallery", folder, *flags, "--picture", tmp_path / "p.png", *files)
    with reid.Gallery.open(folder) as gallery:
        queries = gallery.embedder().embed(files, "infrared")
        answers = gallery.search(queries, ranker=ranker, where={"modality": "visible"})
    assert json.loads(output)["results"] == [answer.as_dict() for answer in answers]
    assert all((walkers / hit.id).is_file() for hit in answers[0].hits)
    assert Image.open(tmp_path / "p.png").size == (904, 602)


def test_parquet_out_and_in(folder, finished, walkers, other_model, tmp_path):
    with reid.Gallery.open(folder) as gallery:
        gallery.add(["=1+1"], np.ones((1, 512)), "infrared", times="2027-01-02T03:04:05.5Z")
    call("gallery", "export", "--gallery", folder, "--output", file := tmp_path / "out.parquet")
    call("gallery", "add", "--gallery", tmp_path / "copy", file)
    assert listed(tmp_path / "copy") == listed(folder)
    with reid.Gallery.open(tmp_path / "copy") as copy, reid.Gallery.open(folder) as gallery:
        (ours,), (theirs,) = copy.batches(), gallery.batches()
    assert ours.columns["thumbnail"] == theirs.columns["thumbnail"]
    np.testing.assert_array_equal(ours.embeddings, theirs.embeddings)

    call("embed", "--model", other_model, "--output", file, walkers)
    assert "reindex --model" in call("gallery", "add", "--gallery", folder, file, status=2)


def test_another_model_is_refused_until_the_gallery_is_embedded_again(folder, walkers, other_model):
    add = "gallery", "add", "--gallery", folder, "--model", other_model, "--split", "test", walkers
    before, other = listed(folder), reid.Embedder.load(other_model)
    assert "embedded by model" in call(*add, status=2)
    call("gallery", "calibrate", "--gallery", folder, "--rate", "0.1", walkers, "--split", "train")
    assert listed(folder)["false_match_rate"] == 0.1
    for originals, least in (([], 0.9), ([walkers], 0.9999)):
        call("gallery", "reindex", "--gallery", folder, "--model", other_model, *originals)
        with reid.Gallery.open(folder) as gallery:
            (batch,) = gallery.batches()
        expected = other.embed([walkers / name for name in batch.ids[:9]], "visible")
        assert (expected * batch.embeddings[:9]).sum(axis=1).min() > least
    after = listed(folder)
    assert (after["records"], after["false_match_rate"]) == (before["records"], 0.1)
    assert [path.name for path in folder.glob("model-*")] == [f"model-{other.fingerprint}"]
    call(*add)


def test_erasing(folder):
    first, *_, last = records = listed(folder)["images"]
    erase = "gallery", "erase", "--gallery", folder
    assert "Nothing was erased" in call(*erase, first["id"], "typo", status=2)
    call(*erase, first["id"])
    call(*erase, "--person", last["person"])
    kept = [one["id"] for one in records[1:] if one["person"] != last["person"]]
    assert [one["id"] for one in listed(folder)["images"]] == kept


def test_a_missing_gallery_is_not_created_and_names_stay_text(folder, tmp_path):
    assert "no gallery in" in call("gallery", "list", "--gallery", tmp_path / "typo", status=2)
    assert not (tmp_path / "typo").exists()
    with reid.Gallery.open(folder) as gallery:
        gallery.add(["x\n"], np.ones((1, 512)), people="\x1b[2J{records}")
    assert "x\\n\t\\x1b[2J{records}\tvisible" in call("gallery", "list", "--gallery", folder)


@pytest.mark.parametrize("per_person", [1, 10])
def test_adding_says_if_nearly_every_image_is_alone(tmp_path, per_person):
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((200 // per_person, 64)).repeat(per_person, axis=0)
    with reid.Gallery.open(tmp_path / "source") as source:
        source.add(range(200), rows + 0.5 * rng.standard_normal(rows.shape))
    call(
        "gallery", "export", "--gallery", source.folder, "--output", file := tmp_path / "a.parquet"
    )
    result = CliRunner().invoke(
        app, ["gallery", "add", "--gallery", str(tmp_path / "g"), str(file)]
    )
    assert result.exit_code == 0
    assert ("a block of its own" in result.stderr) == (per_person == 1)


def test_a_dead_services_address_is_not_used(tmp_path):
    with access.announced(tmp_path, 1):
        assert access.address_of(tmp_path) == "http://127.0.0.1:1"
        port, pid, started = json.loads((file := tmp_path / "service.json").read_text())
        file.write_text(json.dumps([port, pid, started - 60]))  # another process has its number
        assert access.address_of(tmp_path) is None
    assert access.address_of(tmp_path) is None
