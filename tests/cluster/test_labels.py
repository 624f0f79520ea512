import logging
import re
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster import hierarchy
from scipy.sparse import csr_array
from sklearn.cluster import DBSCAN
from sklearn.metrics import adjusted_rand_score, silhouette_score

import cluster
from benchmarks.synthetic import synthetic_features
from cluster import approximate, labels
from cluster.agglomerate import agglomerate
from cluster.base import split, unit_rows
from cluster.jaccard import jaccard_graph
from cluster.linkage import average_linkage
from cluster.scale import silhouette


def in_parts(parts):
    return lambda work, count, *shared: [work(s, *shared) for s in split(slice(0, count), parts)]


def dense_distances(rows, k1, k2, balance=None):
    rows = unit_rows(rows)
    (starts, columns, values), twin = jaccard_graph(
        rows, *labels.neighbourhoods(rows, k1, k2, balance), eps=1
    )
    upper = csr_array((1 - values, columns, starts), (len(rows), len(rows))).toarray()
    return (1 - upper - upper.T - np.eye(len(rows)))[twin][:, twin]


@pytest.mark.parametrize("prefix", ["", "balanced_"])
def test_distances_and_labels_equal_the_peers(golden, prefix):
    data = golden["clustering"]
    balance = data["infrared"] if prefix else None
    distances = dense_distances(data["features"], 30, 6, balance)
    np.testing.assert_allclose(distances[:20], data[f"{prefix}jaccard_first_rows"], atol=2e-6)
    found = cluster.pseudo_labels(3 * data["features"].astype(float), balance=balance)
    np.testing.assert_array_equal(found, data[f"{prefix}labels"])


@given(
    seed=st.integers(0, 999),
    k1=st.integers(2, 25),
    k2=st.integers(1, 8),
    eps=st.sampled_from([0.21, 0.43, 0.61, 0.77]),
    min_samples=st.integers(1, 9),
)
def test_dbscan_equals_scikit_learn_with_duplicates_too(seed, k1, k2, eps, min_samples):
    rows = synthetic_features(120, 8, per_person=12, seed=seed).features
    rows = rows[np.random.default_rng(seed).integers(120, size=150)]
    reference = DBSCAN(eps, min_samples=min_samples, metric="precomputed")
    np.testing.assert_array_equal(
        cluster.pseudo_labels(rows, k1=k1, k2=k2, eps=eps, min_samples=min_samples),
        reference.fit_predict(dense_distances(rows, k1, k2).clip(0)),
    )


@pytest.mark.parametrize("exact", [True, False])
def test_shards_never_change_the_labels(exact, monkeypatch):
    monkeypatch.setattr(approximate, "_BATCH", 512)
    monkeypatch.setattr(approximate, "_CELL_ROWS", 32)
    rows = synthetic_features(3000, 32, per_person=30, noise=0.5).features
    one, two, four = (
        cluster.pseudo_labels(rows, exact=exact, shards=in_parts(n)) for n in (1, 2, 4)
    )
    assert one.max() > 50
    np.testing.assert_array_equal(one, two)
    np.testing.assert_array_equal(one, four)


def test_large_inputs_are_searched_approximately_and_recall_is_logged(monkeypatch, caplog):
    rows = synthetic_features(8000, 32, noise=0.4).features
    exact = cluster.pseudo_labels(rows)
    monkeypatch.setattr(labels, "EXACT_UP_TO", 5000)
    monkeypatch.setattr(approximate, "_CELL_ROWS", 64)
    monkeypatch.setattr(logging.getLogger("cluster"), "propagate", True)
    with caplog.at_level(logging.INFO, "cluster"):
        found = cluster.pseudo_labels(rows)
    assert float(re.search(r"recall@30 is (\S+)", caplog.text)[1]) > 0.99
    assert adjusted_rand_score(exact, found) > 0.99


@pytest.mark.parametrize("exact", [True, False])
def test_degenerate_inputs(exact):
    def label(rows, **settings):
        return cluster.pseudo_labels(rows, exact=exact, **settings).tolist()

    assert label(np.empty((0, 8))) == []
    assert label(np.ones((1, 8))) == [-1]
    assert label(np.ones((1, 8)), min_samples=1) == [0]
    assert label(np.eye(5), k1=30) == [0] * 5  # k1 above the rows: everyone shares everyone
    assert label(np.ones((10_000, 64))) == [0] * 10_000
    assert label(np.tile(np.eye(2), (500, 1))) == [0, 1] * 500


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        ([[1, 0], [np.nan, 1]], {}, "NaN or infinite .the first is row 1"),
        ([[0, 0], [1, 1]], {}, "all zero .the first is row 0"),
        ([1, 2], {}, "shape"),
        ([[1, 2], [1]], {}, "array of numbers"),
        (np.eye(3), {"eps": 1}, "eps"),
        (np.eye(3), {"k1": 0}, "k1"),
        (np.eye(3), {"balance": [0, 1]}, "balance"),
    ],
)
def test_bad_input_names_its_cause(rows, settings, message):
    with pytest.raises(cluster.InputError, match=message):
        cluster.pseudo_labels(rows, **settings)


@pytest.mark.parametrize("per_person", [10, 25, 70])
def test_the_scale_sets_itself(per_person):
    rows, person, _ = synthetic_features(
        40 * per_person, 64, per_person=per_person, cameras=(1,), noise=0.7
    )
    found = cluster.best_clustering(rows)
    assert adjusted_rand_score(person, found.labels) > 0.9
    assert per_person / 3 < found.k1 < per_person * 3


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("most", [0.3, 0.85])
def test_average_linkage_equals_scipy(seed, most):
    rows = synthetic_features(400, 16, per_person=10, seed=seed).features
    rows[-5:] = rows[0]
    rows = unit_rows(rows)
    graph = jaccard_graph(rows, *labels.neighbourhoods(rows, 12, 3), 0.97)
    starts, columns, distances = graph.edges
    overlaps = csr_array((1 - distances, columns, starts), (400, 400)).toarray()
    overlaps = (overlaps + overlaps.T + np.eye(400))[np.ix_(graph.twin, graph.twin)]
    tree = hierarchy.linkage(1 - overlaps[np.triu_indices(400, 1)], "average")
    expected = hierarchy.fcluster(tree, most, "distance")
    assert adjusted_rand_score(expected, average_linkage(graph, most)) > 0.99  # ties


def test_given_settings_are_kept(golden):
    data = golden["clustering"]
    found = cluster.best_clustering(data["features"], k1=30, k2=6, eps=0.6)
    np.testing.assert_array_equal(found.labels, data["labels"])


def test_silhouette_equals_scikit_learn():
    rows, person, _ = synthetic_features(300, 16, per_person=20)
    person = np.unique(person, return_inverse=True)[1]
    expected = silhouette_score(rows, person, metric="cosine")
    assert silhouette(rows, person) == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
def test_a_new_process_compiles_nothing_and_needs_no_ray_hydra_or_faiss():
    script = """
import sys
sys.modules.update(ray=None, hydra=None, faiss=None)
import numpy, cluster, reid, reid.training.loop, reid.evaluation.evaluate
import torch
from numba.core import event
torch.set_num_threads(1)
rows = numpy.random.default_rng(0).standard_normal((1100, 8))
with event.install_recorder("numba:compile") as compiled:
    cluster.representatives(rows, cluster.pseudo_labels(rows))
print(len(compiled.buffer), torch.get_num_threads())
"""
    runs = [subprocess.check_output([sys.executable, "-c", script], text=True) for _ in range(2)]
    assert runs[1].split() == ["0", "1"]  # and Numba has left the thread count alone


def test_a_sprawling_block_does_not_swallow_look_alikes():
    """The two people's centroids are near enough to link, though their images are not."""
    rng = np.random.default_rng(0)
    look = rng.standard_normal(256)
    twins = np.repeat(look + 0.75 * rng.standard_normal((2, 256)), 40, axis=0)
    others = np.repeat(rng.standard_normal((4, 256)), 200, axis=0)
    rows = np.vstack(
        [
            twins + 0.9 * rng.standard_normal(twins.shape),
            others + 0.1 * rng.standard_normal(others.shape),
        ]
    )
    cell, block, _ = agglomerate(unit_rows(rows), 0.55)
    assert not set(block[cell[:40]]) & set(block[cell[40:80]])
    assert len(set(block[cell[:80]])) == 2
