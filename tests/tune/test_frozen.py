"""Studies that train no network. Their trials run here; test_study.py has Ray Tune run them."""

import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

import reid
from cluster.base import CrashError
from reid.cli import app
from reid.cli.compose import compose
from reid.cli.tuning import compose_plan
from reid.data.readers import read_dataset
from tune import objective
from tune.space import Level
from tune.split import split
from tune.study import run_study


@pytest.fixture
def tune(tiny, walkers, finished, tmp_path, trials_here):
    def call(*overrides, status=0):
        base = *tiny, f"data.root={walkers}", f"model={finished.model}", f"output={tmp_path}/study"
        result = CliRunner().invoke(app, ["tune", "--json", *base, *overrides])
        assert result.exit_code == status, (result.output, result.exception)
        if status:
            return result.stderr
        return json.loads(result.stdout), pq.read_table(
            tmp_path / "study" / "trials.parquet"
        ).to_pylist()

    return call


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("space.thetta=[0.5]", "no setting named thetta"),
        ("space.theta=[]", "list of values for block.theta is empty"),
        ("space.theta={low:0.6,high:0.6}", "is empty"),
        ("space.theta={low:0.2,high:7}", "block.theta must be from"),
        ("space.k=[2,many]", "anfi.k"),
        ("space.k=3", "takes a list"),
        ("space.lambda_ns={low:0,high:1,log:true}", "above 0"),
        ("space.output=[a,b]", "cannot be searched"),
        ("space=everything", "space must be one of all, anfi, ranking, training"),
        ("trials=0", "at least 1"),
        ("search=clever", "optuna, random, grid"),
        ("epocs=3", "Did you mean epochs"),
    ],
)
def test_a_bad_space_is_refused_before_any_trial(tune, tmp_path, override, message):
    assert message in tune(override, status=2)
    assert not (tmp_path / "study").exists()


def test_a_users_space_extends_ours_and_each_key_has_its_cost(tmp_path):
    text = "defaults: [all, _self_]\nm: null\nloss: {temperature: [0.05, 1]}\n"
    text += "clustering.k1: {low: 5, high: 9}"
    (tmp_path / "mine.yaml").write_text(text)
    plan = compose_plan(["size=small", f"space={tmp_path}/mine.yaml", "space.theta=[0.4]"])
    assert {key: Level.of(key, plan.config).name for key in plan.space} == {
        **dict.fromkeys(["loss.lambda_ns", "loss.temperature", "clustering.k1"], "NETWORK"),
        **dict.fromkeys(["anfi.alpha_max", "anfi.tau"], "HEAD"),
        **dict.fromkeys(["anfi.k", "block.theta"], "RANKING"),
    }
    assert plan.space["block.theta"].choices == (0.4,)


def test_validation_people_are_neither_trained_on_nor_tested_on(walkers):
    data = read_dataset(walkers)
    parts = *split(data, "auto", 0), data.for_testing()
    people = [set(part.column("person")) for part in parts]
    assert (list(map(len, people)), len(set.union(*people))) == ([4, 4, 6], 14)
    assert split(data.without("person"), "auto", 0).validation is None


@pytest.mark.slow
def test_a_ranking_study_and_its_results(tune, walkers, tmp_path):
    result, rows = tune("trials=12")
    assert (len(rows), result["objective"]) == (12, "validation mAP")
    assert [rows[0][key] for key in ("block.theta", "block.m", "anfi.k")] == [None, 2, None]
    assert result["score"] == max(row["score"] for row in rows) >= result["default_score"]
    best = compose([], tmp_path / "study" / "best.yaml")
    assert [best.block.theta, best.block.m, best.anfi.k] == list(result["best"].values())
    flags = "--ranker", "cosine", "--ranker", "block", "--ranker", "anfi", "--json"
    command = (
        "evaluate",
        "--data",
        walkers,
        "--model",
        result["model"],
        "--config",
        result["settings"],
    )
    again = CliRunner().invoke(app, list(map(str, (*command, *flags))))
    assert json.loads(again.stdout) == result["metrics"]
    page = (tmp_path / "study" / "report.html").read_text()
    for chart in (
        "block.theta",
        "anfi.k",
        "Importance, by a random forest",
        "Trials; darker is better",
    ):
        assert f'alt="{chart}"' in page

    with (tmp_path / "study" / "trials" / "0000" / "rows.jsonl").open("a") as journal:
        journal.write('\n{"block.theta": 0.')  # as a kill leaves it
    longer = tune("trials=15")[1]
    assert (longer[:12], len(longer)) == (rows, 15)
    assert "another seed" in tune("seed=1", status=2)


@pytest.mark.slow
def test_test_labels_cannot_move_the_choice(tune, walkers, tmp_path):
    data = shutil.copytree(walkers, tmp_path / "data")
    tested = read_dataset(data).for_testing().files()
    for file, other in zip(tested, tested[::-1], strict=True):
        file.write_bytes((walkers / other.relative_to(data)).read_bytes())
    first, rows = tune("trials=5")
    shutil.rmtree(tmp_path / "study")
    second, others = tune("trials=5", f"data.root={data}")
    assert [row["score"] for row in rows] == [row["score"] for row in others]
    assert first["metrics"] != second["metrics"]


def test_a_head_is_trained_once_for_all_that_it_serves(tune, monkeypatch):
    fitted, fit = [], objective.fit_head
    monkeypatch.setattr(
        objective, "fit_head", lambda *given: fitted.append(given[3].tau) or fit(*given)
    )
    space = "space=anfi", "space.alpha_max=null", "space.tau=[0.1,0.4]", "space.k=[2,3]"
    result, rows = tune(*space, "search=grid", "objective=label_free")
    assert {(row["anfi.tau"], row["anfi.k"]) for row in rows} == {
        (t, k) for t in (0.1, 0.4) for k in (None, 2, 3)
    }
    assert fitted.count(0.1) == 1
    assert np.isfinite([row["score"] for row in rows]).all()
    assert reid.Embedder.load(result["model"]).head.config.tau == result["best"]["anfi.tau"]


def test_a_trial_that_tune_left_unfinished_is_no_ctrl_c(tiny, walkers, tmp_path, monkeypatch):
    monkeypatch.setattr("tune.study.train_all", lambda *given: 1)
    plan = compose_plan([*tiny, f"data.root={walkers}", f"output={tmp_path}", "space=training"])
    with pytest.raises(CrashError, match="ended before network 1 of 1"):
        run_study(plan)
