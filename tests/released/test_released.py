import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
import yaml
from safetensors.torch import load_file

import reid
from cluster import InputError
from reid import migration
from reid.cli.compose import compose
from reid.cli.tuning import compose_plan
from reid.data.readers import read_dataset
from reid.run.prepare import prepared
from reid.run.results import write_results
from reid.settings import flatten
from tune.study import run_study

RUN = "runs/images-040b9013"
SEARCH = "output=study", "space=training", "space.m=[1,2]", "trials=2"
COMMAND = (
    *("size=small", "model.backbone=test_resnet", "model.weights=random", "model.stripes=2"),
    *("model.height=32", "model.width=16", "epochs=2", "steps=2", "batch.clusters=4"),
    *("anfi.steps=5", "data.root=images"),
)


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """A copy, as if it had been written here."""
    folder = shutil.copytree(Path(__file__).with_name("format-1"), tmp_path / "stored")
    for name in (f"{RUN}/config.yaml", "study/best.yaml", "study/study.json"):
        file = folder / name
        file.write_text(file.read_text().replace("/format-1", str(folder)))
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def expected(stored):
    return json.loads((stored / "expected.json").read_text())


def test_a_model_embeds_as_it_did(stored, expected):
    model = reid.Embedder.load("study/model")
    assert model.fingerprint == expected["fingerprint"]
    assert model.head.config.steps == 5
    assert model.network.projection is None
    cosines = (model.embed_dataset(read_dataset("images")) * np.load("embeddings.npy")).sum(axis=1)
    assert cosines.min() > 0.995  # they were made in bfloat16, which not every processor has


@pytest.mark.parametrize("given", [(COMMAND, None), ((), Path(RUN, "config.yaml"))])
def test_a_half_finished_run_goes_on(stored, make_loop, given):
    weights = load_file(f"{RUN}/checkpoints/epoch-0001/weights.safetensors")
    with prepared(compose(*given)) as run:
        assert run.folder.path == stored / RUN
        state = run.folder.latest_checkpoint()
        torch.testing.assert_close(state.weights, weights, rtol=0, atol=0)
        write_results(run, make_loop(run).run(run.folder.save_checkpoint, state))
    history = pq.read_table(run.folder.history).to_pylist()
    assert [record["epoch"] for record in history] == [0, 1, 2]
    assert history[1]["loss"] == state.history[1]["loss"]
    assert compose([], run.folder.config) == run.config


@pytest.mark.parametrize("change", ["loss.mu=0.3", "clustering.colour=0", "augment.tone=0.1"])
def test_other_settings_never_pass_for_a_stored_runs(stored, change):
    other = compose([*COMMAND, change, f"output={RUN}"])
    with pytest.raises(InputError, match=change.partition("=")[0]), prepared(other):
        pass
    with prepared(compose([*COMMAND, change])) as run:
        assert run.folder.path != stored / RUN


def test_a_study_keeps_its_trials(stored):
    trials, best = pq.read_table("study/trials.parquet"), compose([], stored / "study/best.yaml")
    outcome = run_study(compose_plan([*COMMAND, *SEARCH]))
    assert pq.read_table(outcome.folder.table) == trials
    # The best trial had that release's default, which its own file cannot tell from no choice.
    assert compose([], outcome.folder.best) == best.with_values({"loss.lambda_ns": 0.4})
    with pytest.raises(InputError, match="another seed"):
        run_study(compose_plan([*COMMAND, *SEARCH, "seed=1"]))


def test_a_gallery_has_every_record(stored, expected):
    with reid.Gallery.open("gallery", create=False) as gallery:
        assert gallery.stats().items() >= (expected["stats"] | {"format": 2}).items()
        assert [list(map(str, record[:6])) for record in gallery.records()] == expected["records"]
        assert all(gallery.thumbnail(record.id) for record in gallery.records())
        assert gallery.embedder().fingerprint == expected["fingerprint"]
        answers = gallery.search(np.load("embeddings.npy")[:4], 5, "cosine")
    assert [[hit.id for hit in answer.hits] for answer in answers] == expected["hits"]


def test_a_gallery_that_cannot_be_written_is_read_as_it_is(stored, expected, monkeypatch):
    before = Path("gallery/gallery.sqlite").read_bytes()
    monkeypatch.setattr("os.access", lambda *given: False)  # root may write to any file
    with reid.Gallery.open("gallery", create=False) as gallery:
        assert [list(map(str, record[:6])) for record in gallery.records()] == expected["records"]
    assert Path("gallery/gallery.sqlite").read_bytes() == before


def test_a_users_choices_and_the_papers_recipe_survive(stored):
    settings = yaml.safe_load(Path(RUN, "config.yaml").read_text())
    settings["augment"]["tone"], settings["recipe"] = 0.3, "qgm_br"
    upgraded, paper = migration.upgraded(settings), compose(["recipe=qgm_br", "size=small"])
    assert upgraded["augment.tone"] == 0.3
    for key in ("augment.erase", "augment.light", "clustering.colour", "loss.by_camera"):
        assert upgraded[key] == paper.values()[key]
    by_hand = {"clustering": {"camera_penalty": 0.1}}
    assert migration.upgraded(by_hand) == {"clustering.camera_penalty": 0.1}


@pytest.mark.parametrize("recipe", ["default", "qgm_br"])
def test_a_run_of_the_second_format_is_the_same_run(recipe):
    config = compose(["size=small", f"recipe={recipe}"])
    stored = flatten(migration.stamped(config)) | {migration.FORMAT_KEY: 2, "loss.lambda_ns": 0.4}
    stored["clustering.camera_penalty"] = 0.03 if recipe == "default" else 0
    stored["clustering.damping"] = stored.pop("clustering.wccn")
    stored |= {"augment.polarity": 0.5, "optimiser.compile": None, "optimiser.muon_lr": 0.01}
    del stored["clustering.start"]
    for key in ("augment.light", "clustering.hub_penalty", "loss.by_camera", "model.dim"):
        del stored[key]
    assert not migration.differences(stored, config)


def test_a_new_setting_strands_no_run_and_a_later_format_is_named():
    config = compose(["size=small"])
    settings = migration.stamped(config)
    del settings["loss"]["lambda_block"]
    assert not migration.differences(settings, config)
    with pytest.raises(InputError, match="format 99"):
        migration.upgraded(settings | {migration.FORMAT_KEY: 99})
