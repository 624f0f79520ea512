import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import reid
from cluster import InputError
from cluster.base import split
from reid.evaluation.metrics import Identities, score_slices

LABELS = ("query_person", "gallery_person", "query_camera", "gallery_camera")


@pytest.mark.parametrize("protocol", ["sysu", "plain"])
def test_scores_equal_the_agw_baselines(golden, protocol):
    data = golden["ranking"]
    distances = reid.distances(data["query"], data["gallery"])
    scores = reid.score(distances, *(data[name] for name in LABELS), protocol=protocol)
    np.testing.assert_allclose(scores.cmc[:20], data[f"{protocol}_cmc"], atol=1e-6)
    assert scores.map == pytest.approx(data[f"{protocol}_map"])
    assert scores.minp == pytest.approx(data[f"{protocol}_minp"])
    assert scores.skipped == 1


@pytest.mark.parametrize(("protocol", "first"), [("plain", 3), ("sysu", 2)])
def test_a_worked_example(protocol, first):
    scores = reid.score([[1, 2, 3, 4, 5]], ["A"], list("BBACA"), [6], [1] * 5, protocol)
    assert (scores.cmc.argmax() + 1, scores.map, scores.minp) == pytest.approx(
        (first, 11 / 30, 2 / 5)
    )


def by_sorting(distances, person, people, camera, cameras, protocol):
    excluded = {
        "sysu": (cameras == 2) & (camera == 3),
        "plain": np.zeros(len(people), bool),
    }.get(protocol, (people == person) & (cameras == camera))
    order = np.argsort(distances, kind="stable")
    ranked = people[order[~excluded[order]]].tolist()
    ranks = np.flatnonzero(np.array(ranked) == person) + 1
    if not len(ranks):
        return None
    first = (list(dict.fromkeys(ranked)) if protocol in ("sysu", "llcm") else ranked).index(person)
    return first, np.mean(np.arange(1, len(ranks) + 1) / ranks), len(ranks) / ranks[-1]


@given(
    st.integers(0, 999), st.sampled_from(["sysu", "market", "llcm", "plain"]), st.integers(1, 12)
)
def test_counting_equals_sorting_with_ties_in_any_chunks(seed, protocol, chunks):
    rng = np.random.default_rng(seed)
    distances = rng.integers(6, size=(12, 25)).astype(np.float32)
    people, cameras = ([rng.integers(1, high, size=n) for n in (12, 25)] for high in (12, 5))
    who = Identities.of(distances.shape, people, cameras, protocol)
    scores = score_slices([(p, distances[p]) for p in split(slice(0, len(distances)), chunks)], who)
    rows = [
        by_sorting(row, person, people[1], camera, cameras[1], protocol)
        for row, person, camera in zip(distances, people[0], cameras[0], strict=True)
    ]
    first, precision, penalty = np.transpose([row for row in rows if row])
    np.testing.assert_allclose(scores.cmc, [(first <= rank).mean() for rank in range(25)])
    assert (scores.map, scores.minp) == pytest.approx((precision.mean(), penalty.mean()))
    assert scores.skipped == rows.count(None)


def test_a_gallery_of_three_has_a_rank_20_and_unmatched_queries_are_counted():
    scores = reid.score([[3, 1, 2], [1, 2, 3]], [1, 9], [1, 2, 3], [6, 6], [1, 1, 1])
    assert (scores.cmc[1], scores.cmc[19], scores.skipped) == (0, 1, 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[1, 2]], [1], [2, 3], [3], [1, 1]), "None of the 1 queries has a valid match"),
        (([[1, 2]], [1], [1, 3], [3], [2, 2]), "None of the 1 queries has a valid match"),
        (([[1, np.nan]], [1], [1, 3], [3], [1, 1]), "NaN"),
        (([[1, 2]], [1], [1], [3], [1, 1]), "gallery_person must have shape"),
        (([[1, 2]], [1], [1, 2]), "needs cameras"),
        (([[1, 2]], [1], [1, 2], [2], [0, 1]), "camera numbers, 1 to 6"),
    ],
)
def test_bad_input_names_its_cause(arguments, message):
    with pytest.raises(InputError, match=message):
        reid.score(*arguments)
