import json
import os
import shutil

import pyarrow.parquet as pq
import pytest
from playwright.sync_api import sync_playwright
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import reid
from cluster import InputError
from reid.cli.compose import compose
from reid.data.readers import read_dataset
from reid.evaluation.protocols import settings
from reid.run.compare import compare, write_comparison
from reid.run.folder import durable_path
from reid.run.prepare import prepared
from reid.run.results import write_results


def test_a_finished_run_has_its_files(finished, walkers):
    metrics = json.loads(finished.metrics.read_text())
    assert list(metrics) == ["cosine", "block"]
    assert list(metrics["cosine"]) == ["all", "indoor", "all-multi", "indoor-multi"]
    assert list(metrics["block"]["all"]) == ["rank1", "rank5", "rank10", "rank20", "map", "minp"]
    test = read_dataset(walkers).for_testing()
    rows, (trial, *_) = reid.Embedder.load(finished.model).embed_dataset(test), settings(test)[2][2]
    facts = [test.column(name)[side] for name in ("person", "camera") for side in trial]
    again = reid.score(reid.distances(rows[trial.query], rows[trial.gallery]), *facts)
    assert metrics["cosine"]["all-multi"]["map"] == pytest.approx(100 * again.map, abs=0.01)
    assert pq.read_table(finished.history)["epoch"].to_pylist() == [0, 1, 2]
    labels = pq.read_table(finished.labels).to_pandas()
    assert set(labels.path) == set(read_dataset(walkers).for_training().column("path"))
    assert "person" not in labels
    assert (
        labels[labels.cluster >= 0].groupby(["modality", "cluster"]).representative.sum() == 1
    ).all()
    assert not finished.cache.exists()


def test_the_saved_settings_resume_and_others_are_refused(finished, tmp_path, walkers):
    output = f"output={shutil.copytree(finished.path, tmp_path / 'copy')}"
    with prepared(compose([output], finished.config)) as run:
        assert run.folder.finished
        with pytest.raises(InputError, match="Another process"), prepared(run.config):
            pass
    changed = compose([output, "loss.mu=0.3"], finished.config)
    with pytest.raises(InputError, match=r"loss.mu was 1.0 and is now 0.3"), prepared(changed):
        pass
    assert run.folder.config.read_text() == finished.config.read_text()


def test_changed_images_never_resume(tiny, walkers, tmp_path):
    data = shutil.copytree(walkers, tmp_path / "data")
    config = compose([*tiny, f"data.root={data}", f"output={tmp_path / 'run'}"])
    with prepared(config) as run:
        (run.folder.checkpoints / "epoch-0001").mkdir(parents=True)
    run.training.files()[0].unlink()
    with pytest.raises(InputError, match="not the ones"), prepared(config):
        pass


def test_a_users_own_files_are_never_overwritten(prepare, tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    with pytest.raises(InputError, match=r"would overwrite its config.yaml"):
        prepare(f"output={tmp_path}")
    assert (tmp_path / "config.yaml").read_text() == "mine"


def test_output_does_not_land_in_a_jobs_upload(tmp_path, monkeypatch):
    upload = tmp_path / "runtime_resources" / "working_dir_files" / "pkg"
    upload.mkdir(parents=True)
    monkeypatch.chdir(upload)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert durable_path(tmp_path / "x") == tmp_path / "x"
    assert durable_path((upload / "runs").relative_to(upload)) == tmp_path / "reid" / "runs"


@pytest.mark.slow
def test_reports_in_a_browser(prepare, make_loop, finished, walkers, tmp_path):
    if not (chromium := shutil.which("chromium")):
        assert not os.environ.get("CI")
        pytest.skip("needs chromium")
    hostile = tmp_path / '"><img src=x onerror=alert(1)>'
    for modality, camera in (("visible", "cam1"), ("infrared", "cam3")):
        shutil.copytree(walkers / camera, hostile / modality / hostile.name)
    run = prepare(f"data.root={hostile}")
    write_results(run, make_loop(run).run(lambda state: None))
    assert json.loads(run.folder.metrics.read_text()) == {}

    with sync_playwright() as playwright:
        page, requests = playwright.chromium.launch(executable_path=chromium).new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        for report, scored in ((finished.report, True), (run.folder.report, False)):
            page.goto(report.as_uri())
            assert page.locator("h2").all_inner_texts() == [
                *(
                    "Verdict",
                    "Scores",
                    "Curves",
                    "Ranked results",
                    "Matched pairs",
                    "Sample clusters",
                    "Settings",
                )
            ]
            assert page.locator("table").count() == scored
            assert (page.locator("img.right").count() > 0) == scored
            assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert hostile.name in page.inner_text("body")
        assert requests == [finished.report.as_uri(), run.folder.report.as_uri()]


@pytest.mark.slow
def test_a_torn_checkpoint_is_passed_over_and_old_ones_are_pruned(prepare, make_loop):
    run = prepare("epochs=3")
    make_loop(run).run(run.folder.save_checkpoint)
    assert sorted(path.name for path in run.folder.checkpoints.iterdir()) == [
        "epoch-0002",
        "epoch-0003",
    ]
    assert run.folder.latest_checkpoint().epoch == 3
    os.truncate(run.folder.checkpoints / "epoch-0003" / "optimiser.safetensors", 5000)
    assert run.folder.latest_checkpoint().epoch == 2
    events = EventAccumulator(str(run.folder.tensorboard)).Reload().Scalars("loss")
    assert [event.step for event in events] == [1, 2, 3]
    assert events[1].value == pytest.approx(run.folder.latest_checkpoint().history[2]["loss"])


@pytest.mark.slow
def test_data_and_output_may_be_remote(tiny, walkers, make_loop, finished, tmp_path):
    config = compose([*tiny, f"data.root={walkers.as_uri()}", f"output={tmp_path.as_uri()}/run"])
    with prepared(config) as run:
        make_loop(run).run(run.folder.save_checkpoint)
    with prepared(config) as run:  # in a new local copy
        write_results(run, run.folder.latest_checkpoint())
    assert not run.folder.path.is_relative_to(tmp_path)
    assert (tmp_path / "run" / "metrics.json").read_text() == finished.metrics.read_text()
    assert not list((tmp_path / "run").glob(".*"))
    model = reid.Embedder.load(run.folder.shown(run.folder.model))
    assert model.fingerprint == reid.Embedder.load(finished.model).fingerprint
    with pytest.raises(InputError, match="AWS_SECRET_ACCESS_KEY"):
        read_dataset("s3://key:secret@bucket/data")


def test_a_model_carries_a_card(finished):
    card, metrics = (
        (finished.model / "README.md").read_text(),
        json.loads(finished.metrics.read_text()),
    )
    assert (
        "| indoor | block | {rank1:.1f} | {map:.1f} |".format(**metrics["block"]["indoor"]) in card
    )
    assert "`recipe=default`" in card


@pytest.mark.slow
def test_the_model_is_saved_even_if_the_starting_weights_have_gone(
    prepare, make_loop, finished, tmp_path
):
    run = prepare(f"model.weights={shutil.copytree(finished.model, tmp_path / 'start')}")
    state = make_loop(run).run(lambda state: None)
    shutil.rmtree(tmp_path / "start")
    with pytest.raises(InputError, match="no weights"):
        write_results(run, state)
    assert reid.Embedder.load(run.folder.model).trained["epoch"] == state.chosen_epoch


def test_runs_are_compared_by_what_differs(finished, tmp_path):
    (other := tmp_path / "<b>$\\other$").mkdir()
    (other / "config.yaml").write_text(finished.config.read_text().replace("seed: 0", "seed: 5"))
    found = compare([finished.path, other])
    assert found.settings == {"seed": [0, 5]}
    scored = json.loads(finished.metrics.read_text())["cosine"]["all"]["map"]
    assert found.scores["cosine.all.map"] == [scored, None]
    assert list(map(len, found.curves["quality"])) == [3, 0]
    write_comparison(page := tmp_path / "both.html", found)
    assert "&lt;b&gt;$" in page.read_text()
    assert "Right answers: " in finished.report.read_text()
