import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import cluster
from benchmarks.synthetic import synthetic_features
from cluster import accelerator, axes, neighbours
from cluster.base import unit_rows
from cluster.labels import nearest_rows
from cluster.shards import one_shard

PRECISIONS = [torch.int8, torch.bfloat16, torch.float16, torch.float32]


def squared(queries, gallery):
    rows = [np.square((gallery - query).astype(np.float64)).sum(axis=1) for query in queries]
    return np.array(rows, np.float32)


def assert_exact(found, distances, k):
    order = np.argsort(distances, axis=1, kind="stable")[:, :k]
    np.testing.assert_array_equal(found.indices, order)
    np.testing.assert_array_equal(found.distances, np.take_along_axis(distances, order, 1))


def awkward(seed, count, dim, spread):
    """Heaps of equal and nearly equal rows, with a few axes far larger than the rest."""
    rng = np.random.default_rng(seed)
    heaps = rng.standard_normal((1 + count // 150, dim)) * rng.lognormal(0, 1.5, dim)
    noise = spread * rng.standard_normal((count, dim)) * (rng.random((count, 1)) < 0.7)
    return unit_rows(heaps[rng.integers(len(heaps), size=count)] + noise)


@given(
    seed=st.integers(0, 10**6),
    count=st.integers(1, 500),
    dim=st.sampled_from([1, 2, 7, 64]),
    k=st.integers(1, 40),
    spread=st.sampled_from([0, 1e-7, 1e-4, 1e-2, 1]),
    precision=st.sampled_from(PRECISIONS),
    cut=st.floats(0, 0.9),
)
def test_any_shard_in_any_precision_equals_brute_force(seed, count, dim, k, spread, precision, cut):
    rows, own = awkward(seed, count, dim, spread), slice(int(cut * count), count)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(neighbours, "TILE", 96)
        for gallery in (None, rows):
            found = neighbours.search(own, rows, gallery, k, precision)
            assert_exact(found, squared(rows[own], rows), k)


def test_several_whole_tiles():
    rows = synthetic_features(2300, 48).features
    assert_exact(cluster.nearest(rows, k=30), squared(rows, rows), 30)


@pytest.mark.parametrize("spread", [0, 1e-4, 1])
def test_the_accelerator_route_on_the_cpu(spread, monkeypatch):
    monkeypatch.setattr(accelerator, "_ELEMENTS", 20_000)
    rows = awkward(1, 400, 32, spread)
    found = accelerator.search(torch.tensor(rows[:150]), torch.tensor(rows), 12)
    assert_exact(found, squared(rows[:150], rows), 12)


@pytest.mark.parametrize("within", [True, False])
def test_search_by_group(within):
    rows, _, camera = synthetic_features(300, 16)
    distances = np.where((camera[:, None] == camera) == within, squared(rows, rows), np.inf)
    assert_exact(neighbours.search_by_camera(rows, camera, 9, within=within), distances, 9)


@pytest.mark.parametrize(("for_camera", "for_hubs"), [(0.1, 0), (0, 0.5), (0.3, 0.5)])
def test_penalties_reorder_neighbours_but_keep_their_distances(for_camera, for_hubs):
    rows, _, camera = synthetic_features(300, 16)
    found = nearest_rows(rows, 10, camera, for_camera, for_hubs, one_shard)
    distances, itself = squared(rows, rows), np.eye(300)
    beyond = distances > np.sort(distances, axis=1)[:, 73:74]
    merit = 1 - distances / 2 - for_camera * (camera[:, None] == camera) - 9 * beyond
    crowding = np.sort(merit - 9 * itself, axis=1)[:, -20:].mean(axis=1)
    expected = np.argsort(-(merit - for_hubs * crowding + 9 * itself))[:, :10]
    np.testing.assert_array_equal(found.indices, expected)
    np.testing.assert_allclose(
        found.distances, np.take_along_axis(distances, expected, 1), atol=1e-5
    )


def test_k_above_the_gallery_gives_the_whole_gallery():
    found = cluster.nearest([[1, 0.1]], [[0, 5], [2, 0], [-1, 0]], k=20)
    assert found.indices.tolist() == [[1, 0, 2]]


def test_widths_must_agree():
    with pytest.raises(cluster.InputError, match="3 dimensions and the gallery ones 4"):
        cluster.nearest(np.ones((2, 3)), np.ones((2, 4)), k=1)


@pytest.mark.parametrize("precision", [torch.int8, torch.bfloat16, torch.float32])
@pytest.mark.parametrize("shift", [0, 3])
def test_the_nearest_and_the_farthest_from_one_pass(monkeypatch, precision, shift):
    monkeypatch.setattr(neighbours, "TILE", 64)
    monkeypatch.setattr(neighbours, "quickest_precision", lambda: precision)
    rows = unit_rows(np.random.default_rng(0).standard_normal((300, 24)) + shift)
    found, farthest = neighbours.nearest_and_farthest(rows, 5)
    np.testing.assert_array_equal(found.indices, cluster.nearest(rows, k=5).indices)
    np.testing.assert_allclose(farthest, (2 - 2 * rows @ rows.T).max(axis=1), atol=1e-5)


@pytest.mark.parametrize("seekers", [slice(0, None), slice(0, None, 7)])
def test_close_neighbours_are_nearly_always_the_nearest(monkeypatch, seekers):
    monkeypatch.setattr(axes, "_EXACT_UP_TO", 100)
    rows = synthetic_features(1600, 512, per_person=20).features
    rows[1] = rows[0]
    queries, seekers = rows[:1000], np.arange(1000)[seekers]
    for gallery, exact in (
        (None, queries @ queries.T - 9 * np.eye(1000)),
        (rows[1000:], queries @ rows[1000:].T),
    ):
        found, cosines = axes.close_neighbours(queries, seekers, gallery)
        np.testing.assert_allclose(cosines, exact[seekers, found], atol=1e-5)
        assert (found == exact[seekers].argmax(axis=1)).mean() > 0.98
