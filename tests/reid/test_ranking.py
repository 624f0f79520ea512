import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

import cluster
import reid
from benchmarks.synthetic import synthetic_features
from cluster import InputError
from cluster.wccn import Wccn
from reid.methods.default import blocks
from reid.ranking import api
from reid.ranking.inputs import Images
from reid.ranking.registry import RANKERS


@pytest.fixture(scope="module")
def data(golden):
    return {
        name: golden["ranking"][name]
        for name in ("query", "gallery", "query_camera", "gallery_camera")
    }


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


@pytest.mark.parametrize("ranker", ["k_reciprocal", "ca_jaccard", "aim"])
def test_rivals_equal_their_authors_programs(golden, data, ranker):
    np.testing.assert_allclose(
        reid.distances(ranker=ranker, **data), golden["ranking"][ranker], atol=2e-6
    )


def spread(graph, rows):
    return graph / np.sqrt(np.outer(graph.sum(axis=1), graph.sum(axis=0))) @ rows


def top(cosines, k):
    return cosines >= np.sort(cosines, axis=1)[:, -k, None]


def test_gcr_equals_a_dense_version(data):
    rows = unit(np.vstack([data["query"], data["gallery"]]).astype(float))
    camera = np.concatenate([data["query_camera"], data["gallery_camera"]])
    for name in set(data["gallery_camera"]):
        known = rows[50:][data["gallery_camera"] == name]
        damping = np.linalg.inv(known.T @ known + 10 * len(known) * np.eye(48))
        rows[camera == name] = unit((rows[camera == name] - known.mean(axis=0)) @ damping)
    allowed = (camera[:, None] != camera) | np.eye(len(rows), dtype=bool)
    for _ in range(3):
        cosines = rows @ rows.T
        near, far = top(cosines, 15), top(np.where(allowed, cosines, -9), 3)
        weights = np.exp(cosines / 0.2)
        rows = unit(0.7 * spread(near * weights, rows) + 0.3 * spread(far * weights, rows))
    np.testing.assert_allclose(
        reid.distances(ranker="gcr", **data), 1 - rows[:50] @ rows[50:].T, atol=1e-4
    )


@pytest.mark.parametrize("lam", [0.5, 2.5])
def test_cheb_gr_equals_a_dense_version(data, lam):
    rows = unit(np.vstack([data["query"], data["gallery"]]).astype(float))
    for _ in range(2):
        apart = 2 - 2 * rows @ rows.T
        radius = apart.mean(axis=1) - lam * apart.std(axis=1, ddof=1)
        kept = (apart <= radius[:, None]) | np.eye(len(rows), dtype=bool)
        rows = unit(spread(kept * np.exp(-apart / 0.5), rows))
    found = reid.distances(ranker="cheb_gr", lam=lam, beta=0.5, rounds=2, **data)
    np.testing.assert_allclose(found, 1 - rows[:50] @ rows[50:].T, atol=1e-4)


@pytest.mark.parametrize("clustering", [False, True])
@pytest.mark.parametrize("expansion", ["values", "rows"])
def test_the_papers_block_reasoning_equals_a_dense_version(data, clustering, expansion):
    query, gallery = unit(data["query"]), unit(data["gallery"])
    labels = cluster.pseudo_labels(gallery, eps=0.5) if clustering else np.full(160, -1)
    labels[labels < 0] = labels.max() + 1 + np.arange((labels < 0).sum())
    nodes = gallery[cluster.representatives(gallery, labels)]
    to_nodes, among = (np.where(a >= 0.4, a, 0) for a in (query @ nodes.T, nodes @ nodes.T))
    if expansion == "values":
        among = (among > 0) * np.sort(among, axis=1)[:, -2:].mean(axis=1, keepdims=True)
    else:
        among = top(nodes @ nodes.T, 2) @ among / 2
    settings = {"form": "paper", "theta": 0.4, "clustering": clustering, "expansion": expansion}
    expected = 1 - query @ gallery.T - (to_nodes @ among)[:, labels]
    np.testing.assert_allclose(
        reid.distances(query, gallery, "block", **settings), expected, atol=1e-4
    )


@pytest.mark.parametrize(("per_person", "least_gain"), [(1, -0.005), (8, 0.05), (200, 0.05)])
def test_default_block_reasoning_helps_from_one_image_a_person_to_hundreds(per_person, least_gain):
    rng, people = np.random.default_rng(0), 25 if per_person > 100 else 100
    centres, owner = rng.standard_normal((people, 128)), np.arange(people * per_person) % people
    asking = np.arange(500) % people
    gallery = centres[owner] + rng.standard_normal((len(owner), 128))
    query = centres[asking] + 3 * rng.standard_normal((500, 128))
    plain, block = (
        reid.score(reid.distances(query, gallery, ranker), asking, owner, protocol="plain")
        for ranker in ("cosine", "block")
    )
    assert block.map - plain.map > least_gain
    assert block.cmc[0] > plain.cmc[0] - 0.005


@pytest.mark.parametrize("count", [0, 5, 90])
def test_wccn_equals_a_dense_version(count):
    rows, centres, others = np.split(synthetic_features(270, 24).features, 3)
    apart = (rows - centres * (rows * centres).sum(axis=1, keepdims=True))[:count]
    ridge = np.square(apart).sum() / 1000 + 1e-5 * count or 1
    metric = np.linalg.inv(apart.T @ apart / ridge + np.eye(24))
    products = others @ metric @ others.T
    damped = Wccn.of(rows[:count], centres[:count])(others)
    expected = products / np.sqrt(np.outer(products.diagonal(), products.diagonal()))
    np.testing.assert_allclose(damped @ damped.T, expected, atol=1e-4)


@pytest.mark.parametrize("ranker", RANKERS)
def test_order_chunks_and_other_queries(ranker, monkeypatch):
    rows, _, camera = synthetic_features(260, 24, per_person=10, noise=0.7)

    def distances(query, gallery, call=reid.distances, **more):
        cameras = {"query_camera": camera[query], "gallery_camera": camera[gallery]}
        more |= {"cheb_gr": {"lam": 1.5}}.get(ranker, {})  # 24 dimensions reach few deviations
        return call(rows[query], rows[gallery], ranker, **cameras, **more)

    query, gallery = np.arange(40), np.arange(40, 260)
    whole, order = distances(query, gallery), np.random.default_rng(0).permutation(220)
    np.testing.assert_allclose(distances(query, gallery[order]), whole[:, order], atol=1e-4)
    alone = np.allclose(distances(query[:1], gallery), whole[:1], atol=1e-5)
    assert alone != RANKERS[ranker].sees_other_queries

    monkeypatch.setattr(api, "_PAIRS_AT_ONCE", 7 * 220)
    np.testing.assert_allclose(distances(query, gallery), whole, atol=1e-5)
    indices, values = distances(query, gallery, reid.rank, top=5)
    np.testing.assert_allclose(values, np.sort(whole, axis=1)[:, :5], atol=1e-5)
    np.testing.assert_allclose(np.take_along_axis(whole, indices, 1), values, atol=1e-5)


@pytest.mark.parametrize("ranker", RANKERS)
@pytest.mark.parametrize(
    "gallery", [np.eye(4)[:1], np.eye(4)[:3], np.ones((50, 4)), np.empty((0, 4))]
)
def test_tiny_and_degenerate_galleries(ranker, gallery):
    cameras = {"query_camera": [3], "gallery_camera": np.arange(len(gallery)) % 2}
    indices, values = reid.rank([[1, 0.2, 0.1, 0]], gallery, ranker, top=20, **cameras)
    assert indices.shape == (1, min(20, len(gallery)))
    assert np.isfinite(values).all()


def test_ties_go_to_the_lower_index():
    for top_ in (3, 300):
        assert reid.rank([[1, 0]], [[0, 1], [2, 0], [1, 0]], top=top_)[0].tolist() == [[1, 2, 0]]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"ranker": "gcr"}, "needs query_camera and gallery_camera"),
        ({"ranker": "aim", "k1": 0}, "k1 must be"),
        ({"ranker": "aim", "k1": 2.5}, "k1 must be int"),
        ({"ranker": "block", "form": "theirs"}, "form must be default or paper"),
        ({"k1": 3}, "cosine has no setting k1"),
    ],
)
def test_bad_settings_name_their_cause(settings, message):
    with pytest.raises(InputError, match=message):
        reid.distances(np.eye(3), np.eye(3), **settings)


@pytest.mark.parametrize("per_person", [1, 20])
def test_a_large_gallery_is_grouped_only_if_people_recur(per_person, monkeypatch):
    monkeypatch.setattr(blocks, "CLUSTERED_UP_TO", 2500)
    rng, owner = np.random.default_rng(0), np.arange(4000) // per_person
    rows = rng.standard_normal((4000, 64))[owner] + 0.6 * rng.standard_normal((4000, 64))
    label = Images.checked(rows[:1], rows).gallery.blocks.label
    assert adjusted_rand_score(owner, label) > 0.95


@pytest.mark.parametrize("ranker", RANKERS)
def test_distances_keep_to_the_manuals_ranges(data, ranker):
    low, high = {"aim": (-2, 2), "k_reciprocal": (0, 1), "ca_jaccard": (0, 1)}.get(ranker, (0, 2))
    found = reid.distances(ranker=ranker, **data)
    assert low - 1e-5 <= found.min() < found.max() <= high + 1e-5
