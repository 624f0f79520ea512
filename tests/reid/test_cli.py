import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import ray
from PIL import Image
from typer.testing import CliRunner

import reid
from reid.cli import app
from reid.cli.compose import compose
from reid.data.readers import read_dataset


def call(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def assert_refused(result, message):
    assert result.exit_code == 2, result.output
    assert message in result.stderr
    assert result.stderr.count("Error") == 1
    assert not result.stdout


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("data.root=/no/such/place", "no folder or table at /no/such/place"),
        ("data.root={tmp}", "no infrared images"),
        ("epocs=3", "Did you mean epochs?"),
        ("eps=0.3", "Did you mean clustering.eps?"),
        ("epochs", "KEY=VALUE"),
        ("epochs=many", "epochs: Value 'many'"),
        ("epochs=0", "epochs must be at least 1"),
        ("epochs=1,2", "one value"),
        ("epochs=(", "Cannot parse"),
        ("loss.mu=nan", "loss.mu must be from 0 to 1"),
        ("recipe=qgm", "default, qgm_br, supervised"),
        ("model.weights={tmp}/w.safetensors", "no weights at"),
        ("model.weights={tmp}", "not a whole model"),
        ("model.backbone=resnet17", "no backbone named"),
        ("workers=5", "4 batch-norm groups"),
        ("model.stripes=9", "model.stripes=9"),
    ],
)
def test_bad_input_is_one_message_before_ray_starts(
    override, message, tiny, walkers, tmp_path, monkeypatch
):
    monkeypatch.setattr(ray, "init", None)
    shutil.copytree(walkers / "cam1", tmp_path / "visible")
    defaults = (*tiny, f"data.root={walkers}", f"output={tmp_path / 'run'}")
    assert_refused(call("train", *defaults, override.format(tmp=tmp_path)), message)
    assert not (tmp_path / "run").exists()


def test_settings_compose_in_order(tmp_path):
    (file := tmp_path / "best.yaml").write_text("recipe: qgm_br\nseed: 4\nloss: {mu: 0.1}\n")
    path = "/my data/é, ${x}=1"
    config = compose(["seed=5", "optimiser.drops=[1,2]", f"data.root={path}"], file, lambda: True)
    assert (config.size, config.optimiser.name, config.clustering.eps) == ("full", "sgd", 0.5)
    assert (config.loss.mu, config.seed, config.optimiser.drops) == (0.1, 5, [1, 2])
    assert config.data.root == path
    assert compose([]).size == "small"


@pytest.fixture(scope="module")
def embedded(finished, walkers, tmp_path_factory):
    file = tmp_path_factory.mktemp("embedded") / "e.parquet"
    assert call("embed", "--model", finished.model, "--output", file, walkers).exit_code == 0
    return file


def test_every_interface_gives_the_same_scores(finished, walkers, embedded):
    expected = json.loads(finished.metrics.read_text())
    for source in (("--model", finished.model), ("--embeddings", embedded)):
        assert json.loads(call("evaluate", "--data", walkers, *source, "--json").stdout) == expected
    assert reid.evaluate(walkers, embeddings=embedded).metrics == expected
    assert pq.read_schema(embedded).names == [
        "path",
        "embedding",
        "modality",
        "person",
        "camera",
        "split",
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows[:0], "has no row for 1 of the"),
        (lambda rows: rows * 2, "several rows"),
        (lambda rows: [rows[0] | {"embedding": [np.nan] * 512}], "hold NaN"),
        (lambda rows: [rows[0] | {"embedding": [1.0] * 5}], "another width than the usual 512"),
    ],
)
def test_bad_embeddings_name_the_cause(walkers, embedded, tmp_path, change, message):
    rows = pq.read_table(embedded).sort_by("split").to_pylist()
    pq.write_table(pa.Table.from_pylist(change(rows[:1]) + rows[1:]), tmp_path / "e.parquet")
    result = call("evaluate", "--data", walkers, "--embeddings", tmp_path / "e.parquet")
    assert_refused(result, message)
    assert rows[0]["path"] in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--ranker", "blok"], "no ranker named 'blok'"),
        (["--set", "block.kk=3"], "no setting kk"),
        (["--set", "block.theta=high"], "theta"),
        (["--set", "theta"], "RANKER.NAME=VALUE"),
        (["--model", "."], "either a model or embeddings"),
    ],
)
def test_evaluate_refuses_bad_flags(walkers, embedded, arguments, message):
    assert_refused(
        call("evaluate", "--data", walkers, "--embeddings", embedded, *arguments), message
    )


@pytest.mark.slow
def test_every_ranker_and_the_evaluation_report(walkers, embedded, tmp_path):
    flags = ("--ranker", "all", "--set", "aim.k1=3", "--report", tmp_path / "r.html")
    result = call("evaluate", "--data", walkers, "--embeddings", embedded, *flags)
    assert result.exit_code == 0, (result.output, result.exception)
    names = [line.split()[1] for line in result.stdout.splitlines() if line.startswith("indoor ")]
    assert names == [
        "cosine",
        "block",
        "anfi",
        "aim",
        "k_reciprocal*",
        "ca_jaccard*",
        "gcr*",
        "cheb_gr*",
    ]
    assert "* looks at the other queries" in result.stdout
    page = (tmp_path / "r.html").read_text()
    for chart in ("all-multi", "mAP against k", "Learned w against true noise", "t-SNE after ANFI"):
        assert f'alt="{chart}"' in page


def test_check_names_what_is_wrong(walkers, tmp_path):
    data = shutil.copytree(walkers, tmp_path / "SYSU-MM01")
    clean = json.loads(call("check", tmp_path, "--json").stdout)
    assert (
        clean["images"]
        == sum(row["images"] for row in clean["counts"])
        == len(list(data.rglob("*.jpg")))
    )
    assert (clean["layout"], clean["people"], clean["published"][0]["published"]) == (
        "sysu",
        14,
        22_258,
    )
    assert clean["unreadable"] == clean["duplicates"] == clean["people_in_training_and_test"] == []

    a, b, c, d = sorted(data.glob("cam1/*/*.jpg"))[:4]
    b.write_bytes(a.read_bytes())
    c.write_bytes(c.read_bytes()[:700])
    rows = [
        (a, "visible", "007", "train"),
        (b, "visible", "007", "gallery"),
        (c, "visible", "7", "query"),
    ]
    rows += [(d, "visible", "007", "query"), (tmp_path / "gone.jpg", "infrared", "8", "train")]
    lines = ["path,modality,person,split", *(",".join(map(str, row)) for row in rows)]
    (table := tmp_path / "t.csv").write_text("\n".join(lines))
    found = json.loads(call("check", table, "--json").stdout)
    assert [str(c) in found["unreadable"][0], "gone.jpg" in found["unreadable"][1]] == [True, True]
    assert found["duplicates"] == [[str(a), str(b)]]
    assert found["people_in_training_and_test"] == ["007"]
    assert found["queries_with_no_match"] == {"all": [str(c)]}
    assert "Unreadable files: 2" in call("check", table).stdout


@pytest.mark.parametrize("content", [b"", 700])
def test_a_damaged_test_image_is_an_error_in_evaluation(walkers, finished, tmp_path, content):
    data = shutil.copytree(walkers, tmp_path / "data")
    file = read_dataset(data).for_testing().files()[5]
    file.write_bytes(content and file.read_bytes()[:content])
    assert_refused(call("evaluate", "--data", data, "--model", finished.model), str(file))


@pytest.mark.slow
@pytest.mark.parametrize("extras", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_onnx_runtime_matches_torch(finished, prepare, make_loop, walkers, tmp_path, extras):
    model = tmp_path if extras else finished.model
    if extras:
        make_loop(run := prepare("model.non_local=true", "model.mirror=true")).run(lambda _: None)
        reid.Embedder(run.network).save(model)
    result = call("export", "--model", model, "--output", file := tmp_path / "m.onnx")
    assert result.exit_code == 0, result.exception
    assert str(Path.cwd()).encode() not in file.read_bytes()
    session, embedder = onnxruntime.InferenceSession(file), reid.Embedder.load(model)
    pictures = [Image.open(path) for path in sorted(walkers.glob("cam1/*/0001.jpg"))[:3]]
    for size, count in (((24, 48), 3), ((57, 131), 1), ((20, 40), 2)):
        images = np.stack([picture.resize(size) for picture in pictures[:count]])
        infrared = np.arange(count) % 2 == 1
        (found,) = session.run(None, {"images": images, "infrared": infrared})
        expected = embedder.embed_each(images, np.where(infrared, "infrared", "visible"))
        assert (found * expected).sum(axis=1).min() > 0.995


def test_help_imports_nothing_heavy():
    code = "import sys, reid.cli; print({'numpy', 'torch', 'ray', 'hydra'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
