import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import ray
from typer.testing import CliRunner

import reid
from reid.cli import app
from reid.cli.compose import compose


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
        (lambda rows: [rows[0] | {"embedding": [np.nan] * 1024}], "hold NaN"),
        (lambda rows: [rows[0] | {"embedding": [1.0] * 5}], "another width than the usual 1024"),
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
