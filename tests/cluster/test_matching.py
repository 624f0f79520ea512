import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import cluster
from benchmarks.synthetic import synthetic_features
from cluster import matching
from cluster.base import unit_rows


def two_sides(seed, visible, infrared, dim=16, noise=0.5):
    rng = np.random.default_rng(seed)
    people = rng.standard_normal((min(visible, infrared), dim))
    owners = [rng.permutation(np.arange(count) % len(people)) for count in (visible, infrared)]
    return [
        unit_rows(people[o] + noise * rng.standard_normal((len(o), dim))) for o in owners
    ], owners


def plain_matching(few, many, alpha, beta):
    cosine = few @ many.T
    anchors = [
        (i, j)
        for i, j in enumerate(cosine.argmax(axis=1))
        if cosine[:, j].argmax() == i and cosine[i, j] > 0.75
    ]
    score = alpha * cosine
    if len(anchors) >= 2:
        left, right = np.transpose(anchors)
        for i, a in enumerate(few @ few[left].T):
            for j, b in enumerate(many @ many[right].T):
                level = (2 * a.mean() * b.mean() + 4e-4) / (a.mean() ** 2 + b.mean() ** 2 + 4e-4)
                spread = (2 * np.cov(a, b, bias=True)[0, 1] + 36e-4) / (a.var() + b.var() + 36e-4)
                score[i, j] += beta * level * spread
    block = score.argmax(axis=0)
    rows = [i for i in range(len(few)) if i not in dict(anchors)]
    columns = [j for j in range(len(many)) if j not in dict(anchors).values()]
    for i, j in zip(*linear_sum_assignment(score[np.ix_(rows, columns)], True), strict=True):
        block[columns[j]] = rows[i]
    for i, j in anchors:
        block[j] = i
    return block


@given(st.integers(0, 999), st.integers(1, 14), st.integers(0, 9), st.sampled_from([4, 16]))
def test_equals_a_plain_version_either_way_round(seed, count, extra, dim):
    (few, many), _ = two_sides(seed, count, count + extra, dim)
    expected = plain_matching(few, many, 0.5, 0.5)
    found = cluster.match_graphs(few, many, alpha=0.5, beta=0.5)
    np.testing.assert_array_equal(found.visible_block, np.arange(count))
    np.testing.assert_array_equal(found.infrared_block, expected)
    if extra:
        swapped = cluster.match_graphs(many, few, alpha=0.5, beta=0.5)
        np.testing.assert_array_equal(swapped.visible_block, expected)


@pytest.mark.parametrize("counts", [(3, 1), (1, 3)])
def test_three_clusters_to_one_are_all_matched(counts):
    found = cluster.match_graphs(np.eye(4)[: counts[0]], np.eye(4)[-counts[1] :])
    assert [*found.visible_block, *found.infrared_block] == [0, 0, 0, 0]


def test_sparse_candidates_agree_with_scoring_every_pair(monkeypatch):
    sides, _ = two_sides(0, 600, 450, dim=32, noise=0.7)
    dense = cluster.match_graphs(*sides)
    monkeypatch.setattr(matching, "DENSE_UP_TO", 100)
    sparse = cluster.match_graphs(*sides)
    assert 2 <= sparse.anchors < 300
    assert (sparse.visible_block == dense.visible_block).mean() > 0.98


def test_identical_nodes_still_fill_every_block(monkeypatch):
    monkeypatch.setattr(matching, "DENSE_UP_TO", 100)
    found = cluster.match_graphs(np.ones((700, 4)), np.ones((500, 4)))
    assert set(found.visible_block) == set(found.infrared_block) == set(range(500))


def test_an_empty_side_is_refused():
    with pytest.raises(cluster.InputError, match="0 infrared"):
        cluster.match_graphs(np.eye(3), np.empty((0, 3)))


@given(st.integers(0, 999))
def test_centre_search_equals_a_plain_version(seed):
    rows, person, _ = synthetic_features(90, 8, per_person=8, seed=seed)
    labels, expected = 3 * person - 1, []  # with gaps, and person 0 as the outliers
    for label in np.unique(labels[labels >= 0]):
        own = np.flatnonzero(labels == label)
        if len(own) > 2:
            own = own[np.argsort(-rows[own] @ rows[own].mean(axis=0))[:10]]
            apart = cdist(rows[own], rows[own])
            own = own[[np.argmin([np.delete(row, i).var() for i, row in enumerate(apart)])]]
        expected.append(own[0])
    assert cluster.representatives(rows, labels).tolist() == expected


def test_no_clusters_have_no_representatives():
    assert cluster.representatives(np.eye(3), [-1, -1, -1]).tolist() == []


def test_only_forced_pairs_are_released():
    axes = np.eye(5)
    # The first person has two visible clusters, and the third two infrared ones.
    visible = np.array([axes[0], axes[0] + 0.3 * axes[3], axes[1], axes[2]])
    infrared = np.array([axes[0], axes[1], axes[2], axes[2] + 0.3 * axes[4]])
    forced = cluster.match_graphs(visible, infrared)
    assert forced.visible_block[1] == forced.infrared_block[3]
    released = cluster.match_graphs(visible, infrared, forced=False)
    pairs = np.argwhere(released.visible_block[:, None] == released.infrared_block)
    assert pairs.tolist() == [[0, 0], [2, 1], [3, 2]]
    assert {*released.visible_block, *released.infrared_block} == set(range(5))
