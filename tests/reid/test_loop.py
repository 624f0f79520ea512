import shutil
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import torch
from safetensors.torch import load_file
from sklearn.metrics import adjusted_rand_score

from cluster import InputError
from cluster.scale import Clustering
from cluster.ties import Ties
from reid.config import BatchConfig
from reid.data.readers import read_dataset
from reid.methods.default.quality import quality
from reid.methods.labels import Side, Stage
from reid.training.checkpoint import Checkpoint
from reid.training.labelling import cluster_side, join_sides, local_labeller, sides_of
from reid.training.optimiser import orthogonalise
from reid.training.sampler import PKSampler


def side_of(camera, **facts):
    return Side("visible", pa.table({"camera": camera, **facts}))


def ignore(state):
    pass


def assert_same_weights(left, right):
    torch.testing.assert_close(left.weights, right.weights, rtol=0, atol=0)


@pytest.mark.parametrize("recipe", [[], ["recipe=qgm_br", "optimiser.name=sgd"]])
@pytest.mark.slow
def test_a_resumed_run_ends_as_an_unbroken_one(prepare, make_loop, tmp_path, recipe):
    states = []
    whole = make_loop(prepare(*recipe)).run(states.append)
    assert [state.epoch for state in states] == [1, 2]
    assert not torch.equal(states[0].weights["neck.weight"], whole.weights["neck.weight"])
    states[0].save(tmp_path := tmp_path / "saved")
    resumed = make_loop(prepare(*recipe)).run(ignore, Checkpoint.load(tmp_path))
    assert_same_weights(whole, resumed)
    assert resumed.history[2]["loss"] == whole.history[2]["loss"]


@pytest.mark.slow
def test_names_and_order_of_files_cannot_reach_training(prepare, make_loop, walkers, tmp_path):
    training = read_dataset(walkers).for_training()
    names = np.random.default_rng(0).permutation(len(training))
    for file, modality, name in zip(
        training.files(), training.column("modality"), names, strict=True
    ):
        (tmp_path / modality).mkdir(exist_ok=True)
        shutil.copy(file, tmp_path / modality / f"{name}.jpg")
    labelled = prepare("data.cameras=false")
    assert "person" not in labelled.training.table.column_names
    anonymous = prepare(f"data.root={tmp_path}")
    assert_same_weights(make_loop(labelled).run(ignore), make_loop(anonymous).run(ignore))


@pytest.mark.parametrize("counts", [(3, 3), (1, 1), (3, 1), (1, 3)])
@pytest.mark.slow
def test_fewer_clusters_than_a_batch_wants(prepare, make_loop, counts):
    run = prepare("recipe=qgm_br", "batch.clusters=8", "epochs=1")

    def label(embeddings, hints):
        sides = {}
        for (modality, images), count in zip(run.images.items(), counts, strict=True):
            forced = side_of(images.facts["camera"], person=np.arange(len(images)) % count)
            named = cluster_side(embeddings[modality], forced, run.config, Stage())
            sides[modality] = replace(named, ties=Ties.none(count))  # so that they are matched
        return join_sides(sides, run.config)

    loop = make_loop(run, label)
    record = loop.run(ignore).history[-1]
    assert record["blocks"] == min(counts)
    assert (record["loss_ra"] > 0, record["loss_ma"] > 0) == (True, True)
    sampler = PKSampler(loop.label([])[0].sides, BatchConfig(8, 4), loop.weights)
    assert [len(rows) for rows in sampler.draw(np.random.default_rng(0)).values()] == [32, 32]


def test_no_clusters_names_the_settings_to_change(prepare, make_loop):
    run = prepare("recipe=qgm_br", "clustering.eps=0.01", "clustering.min_samples=40")
    with pytest.raises(InputError, match=r"outliers.*clustering.min_samples.*clustering.eps"):
        make_loop(run).run(ignore)


def test_where_nobody_recurs_each_image_is_a_cluster_and_none_is_matched(
    prepare, make_loop, monkeypatch
):
    monkeypatch.setattr("cluster.recurrence.Recurrence.overall", lambda *given: 0.0)
    run = prepare()
    _, record = make_loop(run).label([])
    assert record["blocks"] == len(run.training)
    assert record["visible_outliers"] == len(run.images["visible"])
    state = make_loop(run).run(ignore)
    stems = [state.weights[f"trunk.stems.{name}.0.weight"] for name in ("visible", "infrared")]
    assert torch.equal(*stems)


def test_colours_part_people_whom_the_network_cannot(prepare):
    run = prepare("recipe=supervised")
    images = run.images["visible"]
    blind = np.random.default_rng(0).standard_normal((len(images), 256))
    blind += (
        2
        * np.random.default_rng(1).standard_normal((len(images), 256))[np.arange(len(images)) // 2]
    )  # near copies, so that people seem to recur
    known = side_of(images.facts["camera"])._replace(colours=images.colours)
    with_colours, without = (
        adjusted_rand_score(
            images.facts["person"], cluster_side(blind, one, run.config, Stage()).found.labels
        )
        for one in (known, known._replace(colours=None))
    )
    assert with_colours > without + 0.15


def test_a_nan_loss_stops_before_it_is_saved(prepare, make_loop):
    run, saved = prepare("epochs=3"), []

    def poison(state):
        saved.append(state)
        run.network.neck.weight.data[0] = np.nan

    with pytest.raises(InputError, match=r"NaN in epoch 2.*epoch 1 is kept"):
        make_loop(run).run(poison)
    assert [state.epoch for state in saved] == [1]
    assert all(value.isfinite().all() for value in saved[0].weights.values())


@pytest.mark.parametrize(("select", "chosen"), [("quality", 2), ("last", 3)])
@pytest.mark.slow
def test_the_model_is_the_epoch_of_best_quality(prepare, make_loop, select, chosen):
    run, states, scores = prepare("epochs=3", f"select={select}"), [], iter([0.9, 0.2, 0.5, 0.1])
    real = local_labeller(run.config, sides_of(run.images, run.config))
    loop = make_loop(run, lambda *given: replace(real(*given), quality=next(scores)))
    last = loop.run(states.append)
    assert last.chosen_epoch == chosen
    torch.testing.assert_close(last.chosen_weights, states[chosen - 1].weights)


def test_quality_notices_collapse(prepare):
    run, rng = prepare(), np.random.default_rng(0)

    def score(people, noise):
        centres, sides = rng.standard_normal((people, 64)), []
        for _ in run.images:
            unknown = side_of(np.zeros(480, int))
            rows = centres[np.arange(480) % people] + noise * rng.standard_normal((480, 64))
            sides.append(cluster_side(rows, unknown, run.config, Stage()))
        return quality(sides)

    healthy = score(40, 0.5)
    assert healthy > 1.5 * score(40, 1.5)  # blurred
    assert healthy > 1.5 * score(1, 0.01)  # one point
    collapsed = Clustering(np.arange(480) % 3, 30, 0.6, silhouette=1.0)
    side = cluster_side(
        np.eye(3)[collapsed.labels],
        side_of(np.zeros(480, int), person=collapsed.labels),
        run.config,
        Stage(),
    )
    assert healthy > 1.5 * quality([side, side])  # three perfect clusters


def test_supervised_training_uses_the_people_as_blocks(prepare, make_loop):
    run = prepare("recipe=supervised")
    labelling, record = make_loop(run).label([])
    assert record["blocks"] == 8
    for modality, side in labelling.sides.items():
        np.testing.assert_array_equal(
            side.block[side.found.labels], run.images[modality].facts["person"]
        )


@pytest.mark.parametrize("recipe", ["default", "qgm_br"])
def test_a_proxy_is_a_cluster_in_one_camera_but_for_the_papers_recipe(prepare, make_loop, recipe):
    run = prepare(f"recipe={recipe}")
    side = make_loop(run).label([])[0].sides["visible"]
    inside, proxies = side.found.labels >= 0, side.proxies
    own, camera = proxies.labels[inside], np.array(run.images["visible"].facts["camera"])[inside]
    np.testing.assert_array_equal(proxies.cluster[own], side.found.labels[inside])
    np.testing.assert_array_equal(proxies.camera[own], camera * (recipe == "default"))
    assert len(proxies.centroids) == len(set(zip(proxies.cluster, proxies.camera, strict=True)))


@pytest.mark.parametrize("groups", [1, 4])
def test_one_modality_trains_one_stem_for_both(prepare, make_loop, groups):
    state = make_loop(prepare("data.modality=visible", f"batch.groups={groups}")).run(ignore)
    assert "infrared_clusters" not in state.history[-1]
    stems = [state.weights[f"trunk.stems.{name}.0.weight"] for name in ("visible", "infrared")]
    assert torch.equal(*stems)


def test_fine_tuning_starts_from_the_earlier_model_and_keeps_its_shape(prepare, finished):
    run = prepare(f"model.weights={finished.path}", "model.stripes=1", "seed=5")
    assert run.config.model.stripes == 4
    earlier = load_file(finished.model / "weights.safetensors")
    kept = {name: value for name, value in earlier.items() if not name.startswith("head.")}
    del kept["projection"]
    torch.testing.assert_close(run.network.weights(), kept)


@pytest.mark.parametrize("shape", [(16, 80), (80, 16)])
def test_orthogonalising_evens_out_singular_values(shape):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    result = orthogonalise(left * torch.logspace(0, -1.3, 16) @ right)
    values = (left.T @ result @ right.T).diagonal()
    assert 0 < values.max() < 2 * values.min()  # it was 20 times


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["qgm_br", "default"])
def test_the_full_network_takes_steps(prepare, make_loop, recipe):
    small = ("model.height=64", "model.width=32", "batch.images=2", "epochs=1", "steps=3")
    run = prepare("size=full", f"recipe={recipe}", "model.weights=imagenet", *small)
    before, state = run.network.weights(), make_loop(run).run(ignore)
    gates = [name for name in before if name.endswith("non_local.norm.weight")]
    assert len(gates) == 5
    assert all(not before[name].any() and state.weights[name].any() for name in gates)
    assert run.network.width == {"qgm_br": 2048, "default": 4 * 2048}[recipe]


@pytest.mark.parametrize("backbone", ["test_vit", "test_convnext", "test_resnet"])
@pytest.mark.slow
def test_other_timm_backbones_train(prepare, make_loop, backbone):
    shape = ("model.height=96", "model.width=32", "model.stages=4", "model.stripes=3")
    run = prepare(f"model.backbone={backbone}", *shape, "recipe=supervised", "epochs=1")
    before, after = run.network.weights(), make_loop(run).run(ignore).weights
    trainable = [name for name, w in run.network.named_parameters() if w.ndim > 1]
    assert [name for name in trainable if torch.equal(before[name], after[name])] == []


@pytest.mark.slow
def test_a_run_goes_from_single_images_to_clusters_and_back(prepare, make_loop, monkeypatch):
    recurrence = iter(np.repeat([0.0, 1.0, 0.0, 0.0], 2))
    monkeypatch.setattr("cluster.recurrence.Recurrence.overall", lambda *given: next(recurrence))
    states = []
    history = make_loop(prepare("epochs=3")).run(states.append).history
    assert ["loss_distil" in record for record in history[1:]] == [False, True, False]
    stems = "trunk.stems.visible.0.weight", "trunk.stems.infrared.0.weight"
    tied = [torch.allclose(*(state.weights[name] for name in stems)) for state in states]
    assert tied == [True, False, True]
