import tracemalloc

import numpy as np
import pytest
import torch

import reid
from benchmarks.synthetic import synthetic_features
from cluster import InputError
from cluster.base import lazy, unit_rows
from reid.gallery import index, pruning, store
from reid.gallery.codebook import ABSENT, Codebook, Sketch
from reid.methods.default import blocks
from reid.ranking.registry import SERVED as RANKERS


def unit(row):
    return row / np.linalg.norm(row)


def numbers(answers):
    return np.array([[int(hit.id) for hit in answer.hits] for answer in answers])


@pytest.mark.parametrize("shards", [1, 2, 4])
def test_a_small_gallery_equals_rank(tmp_path, shards):
    rows, _, camera = synthetic_features(640, 48, per_person=10, noise=0.8)
    queries, modality = rows[600:], np.where(camera[:600] > 2, "visible", "infrared")
    facts = {"gallery_camera": camera[30:600], "gallery_modality": modality[30:]}
    with reid.Gallery.open(tmp_path, shards=shards) as gallery:
        gallery.add(range(600), rows[:600], modality, cameras=camera[:600])
        gallery.search(queries)
        gallery.erase(range(30))
        others = ("block", {"theta": 0.2}), ("block", {"form": "paper"}), ("aim", {"k1": 3})
        for ranker, settings in [*((name, {}) for name in RANKERS), *others]:
            indices, distances = reid.rank(queries, rows[30:600], ranker, 25, **facts, **settings)
            answers = gallery.search(queries, 25, ranker, **settings)
            found = [[hit.distance for hit in answer.hits] for answer in answers]
            np.testing.assert_allclose(found, distances, atol=1e-5)
            assert (numbers(answers) == indices + 30).mean() > 0.995  # near ties may swap
            cosines = np.take_along_axis(queries @ rows.T, numbers(answers), 1)
            similarity = [[hit.similarity for hit in answer.hits] for answer in answers]
            np.testing.assert_allclose(similarity, cosines, atol=1e-5)


def test_many_small_blocks_are_searched_in_little_memory(tmp_path):
    rows = synthetic_features(2000, 256, per_person=3)[0]
    with reid.Gallery.open(tmp_path) as gallery:
        gallery.add(range(1000), rows[:1000])
        gallery.search(rows[:1])
        tracemalloc.start()
        gallery.search(rows[1000:], ranker="block")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 100e6


@pytest.mark.parametrize(("shards", "float16"), [(1, False), (2, True), (4, False)])
@pytest.mark.slow
def test_a_large_gallery_keeps_its_recall(tmp_path, monkeypatch, shards, float16):
    monkeypatch.setattr(blocks, "CLUSTERED_UP_TO", 3000)
    monkeypatch.setattr(lazy, "HELD_UP_TO", 4000)
    monkeypatch.setattr(index, "FLOAT16_ABOVE_BYTES", 0 if float16 else 1 << 30)
    rows, person, camera = synthetic_features(8200, 128, per_person=30, seed=shards)
    queries, rows = rows[8000:], rows[:8000]
    with reid.Gallery.open(tmp_path, shards=shards) as gallery:
        gallery.add(range(7000), rows[:7000], cameras=camera[:7000])
        assert gallery.stats()["blocks"] < 1500
        gallery.add(range(7000, 8000), rows[7000:], cameras=camera[7000:8000])
        gallery.erase(range(100))
        for where, allowed in ((None, camera > 0), ({"camera": 2}, camera == 2)):
            kept = np.flatnonzero(allowed[:8000])
            kept = kept[kept >= 100]
            truth = kept[reid.rank(queries, rows[kept], top=10)[0]]
            answers = gallery.search(queries, ranker="cosine", where=where)
            assert (numbers(answers)[:, :, None] == truth[:, None]).any(axis=2).mean() >= 0.99
        best = (queries * rows[numbers(answers)[:, 0]]).sum(axis=1)
        np.testing.assert_allclose([a.hits[0].similarity for a in answers], best, atol=1e-6)

        truth = numbers(gallery.search(queries[:60], top=2000))[:, None, :10]
        assert (numbers(gallery.search(queries[:60]))[:, :, None] == truth).any(
            axis=2
        ).mean() >= 0.99
        right = {
            ranker: (
                person[8000:8040] == person[numbers(gallery.search(queries[:40], 10, ranker))].T
            )
            for ranker in RANKERS
        }
        assert right["cosine"].mean() < min(right["block"].mean(), right["anfi"].mean())


@pytest.mark.parametrize("ranker", RANKERS)
def test_filters(gallery, ranker):
    rows = synthetic_features(60, 16, per_person=6).features
    times = [None, *(f"2027-01-01T00:{minute:02d}:00+01:00" for minute in range(1, 60))]
    gallery.add(
        range(60), rows, ["visible", "infrared"] * 30, cameras=["a", "b", "007"] * 20, times=times
    )

    def found(**where):
        return sorted(numbers(gallery.search(rows[:1], 100, ranker, where=where))[0])

    assert found(modality="infrared") == list(range(1, 60, 2))
    assert found(modality="visible", camera=["007", "c"]) == list(range(2, 60, 6))
    assert found(since="2026-12-31T23:10", until="2026-12-31T23:12Z") == [10, 11, 12]
    assert found(until=1_798_758_060) == [1]
    assert found(camera=7) == []
    assert found(camera="") == []
    empty = {"until": ""}, {"modality": ""}
    for where in ({"colour": "red"}, {"since": "yesterday"}, {"modality": "radar"}, *empty):
        with pytest.raises(InputError, match=next(iter(where))):
            found(**where)


@pytest.mark.parametrize("ranker", RANKERS)
@pytest.mark.parametrize(
    "rows", [np.eye(4)[:0], np.eye(4)[:1], np.ones((50, 4)), [[1.0] * 4, [-1.0] * 4]]
)
def test_tiny_and_degenerate_galleries(gallery, ranker, rows):
    gallery.add(range(len(rows)), rows)
    (answer,) = gallery.search([[1, 0.2, 0.1, 0]], 20, ranker)
    assert len(answer.hits) == min(20, len(rows))
    assert gallery.search(np.empty((0, 4)), 20, ranker) == []


def test_a_gallery_grown_in_place_ranks_as_one_built_at_once(gallery, in_place):
    rows, person, _ = synthetic_features(900, 64, per_person=12, cameras=(1,))
    gallery.add(range(480), rows[:480])
    gallery.stats()
    for at in range(480, 600):
        gallery.add([at], rows[at : at + 1])

    def score():
        distances = np.argsort(numbers(gallery.search(rows[600:], 600)), axis=1)
        return reid.score(distances, person[600:], person[:600], protocol="plain").map

    grown = score()
    gallery.reindex()
    assert grown > score() - 0.015


def test_blocks_merge_when_new_images_join_them(gallery, in_place):
    rng = np.random.default_rng(0)
    people = rng.standard_normal((20, 64))
    rows = np.repeat(people, 6, axis=0) + 0.2 * rng.standard_normal((120, 64))
    gallery.add(range(120), rows)
    assert gallery.stats()["blocks"] == 20
    gallery.add(range(120, 138), np.tile(unit(people[0]) + unit(people[1]), (18, 1)))
    blocks = [record.block for record in gallery.records()]
    assert set(blocks[:12] + blocks[120:]) == {0}
    assert len(set(blocks)) == 19
    gallery.add(["new"], rng.standard_normal((1, 64)) - people.mean(axis=0))
    gallery.erase(range(12, 18))
    with reid.Gallery.open(gallery.folder) as again:
        assert again.records() == gallery.records()
        assert sorted(map(len, again.blocks())) == [1, *[6] * 17, 30]


def test_only_a_calibrated_gallery_asserts_and_strangers_match_rarely(gallery):
    rows, person, _ = synthetic_features(6000, 64, per_person=15, cameras=(1,), noise=0.8)
    stored = (person < 100) & (np.arange(6000) % 2 == 0)
    known, strangers = (person < 100) & ~stored, rows[person >= 200]
    gallery.add(np.flatnonzero(stored), rows[stored], people=person[stored])
    assert {answer[1:] for answer in gallery.search(rows[known])} == {(None,) * 6}
    with pytest.raises(InputError, match="at least 100 infrared images"):
        gallery.calibrate(strangers[:99])
    gallery.calibrate(rows[(person < 200) & ~stored], "infrared", person[(person < 200) & ~stored])
    for ranker in RANKERS:
        assert np.mean([one.match for one in gallery.search(strangers, ranker=ranker)]) <= 0.02
    named = np.array([answer.person for answer in gallery.search(rows[known])])
    assert (named == person[known].astype(str)).mean() > 0.9

    more = (person >= 100) & (person < 200)  # more chances to match wrongly
    gallery.add(np.flatnonzero(more), rows[more], people=person[more])
    assert np.mean([one.match for one in gallery.search(strangers)]) <= 0.02
    named = np.array([answer.person for answer in gallery.search(rows[known])])
    assert (named == person[known].astype(str)).mean() > 0.85


def test_searching_leaves_torchs_threads_alone(gallery):
    """Faiss and torch may share one OpenMP."""
    threads = torch.get_num_threads()
    gallery.add(["a"], np.eye(4)[:1])
    gallery.search(np.eye(4)[:1])
    assert torch.get_num_threads() == threads


@pytest.mark.parametrize("linked_up_to", [10, 50_000])
@pytest.mark.slow
def test_a_large_gallery_reasons_as_rank_does(gallery, monkeypatch, caplog, linked_up_to):
    monkeypatch.setattr(blocks, "CLUSTERED_UP_TO", 2500)
    monkeypatch.setattr(blocks, "LINKED_UP_TO", linked_up_to)
    rows, _, camera = synthetic_features(3050, 64, per_person=20)
    gallery.add(range(3000), rows[:3000], cameras=camera[:3000])
    _, expected = reid.rank(rows[3000:], rows[:3000], "block", 10, gallery_camera=camera[:3000])
    found = [[hit.distance for hit in answer.hits] for answer in gallery.search(rows[3000:])]
    assert np.isclose(found, expected, atol=1e-4).mean() > 0.97  # the cosine search may miss a hit
    assert ("theta, m and the hub penalty have no effect" in caplog.text) == (linked_up_to == 10)


@pytest.mark.parametrize("ranker", RANKERS)
def test_a_gallery_as_wide_as_an_earlier_full_model(gallery, ranker):
    rng, person = np.random.default_rng(0), np.arange(70) % 6
    rows = rng.standard_normal((6, 8192))[person] + rng.standard_normal((70, 8192))
    gallery.add(range(60), rows[:60])
    assert (person[numbers(gallery.search(rows[60:], 1, ranker))[:, 0]] == person[60:]).all()


def test_a_ranker_that_needs_the_other_queries_is_not_served(gallery):
    with pytest.raises(InputError, match="ranks by cosine, block, anfi, aim, not by 'gcr'"):
        gallery.search(np.eye(4), ranker="gcr")


@pytest.mark.parametrize("tracks", [False, True])
@pytest.mark.slow
def test_shards_change_no_hit_and_regroup_from_parts(tmp_path, monkeypatch, tracks):
    monkeypatch.setattr(blocks, "CLUSTERED_UP_TO", 2100)
    monkeypatch.setattr(lazy, "HELD_UP_TO", 2500)
    monkeypatch.setattr(lazy, "PART", 1000)
    rows, person, camera = synthetic_features(6100, 32, per_person=10, noise=0.6)
    facts = {"cameras": camera[100:], "tracks": person[100:] if tracks else None}
    read, sizes, found = store.Store.embeddings, [], []
    monkeypatch.setattr(
        store.Store, "embeddings", lambda own, some: sizes.append(len(some)) or read(own, some)
    )
    for shards in (1, 4):
        with reid.Gallery.open(tmp_path / str(shards), shards=shards) as gallery:
            gallery.add(range(6000), rows[100:], **facts)
            sizes.clear()
            gallery.reindex()
            assert max(sizes) == (6000 if shards == 1 else 1000)
            found.append([gallery.search(rows[:100], ranker=name) for name in ("cosine", "block")])
            held = [
                [cell for cell in range(shard._lists.nlist) if len(shard._list(cell)[0])]
                for shard in gallery._state.shards._shards
            ]
            own = [set(gallery._state.index.cells.block[cells]) for cells in held]
            assert sum(map(len, own)) == gallery.stats()["blocks"]  # none is on two shards
    assert found[0] == found[1]


@pytest.mark.parametrize("size", [1, 128, 700])
@pytest.mark.parametrize("dim", [3, 64, 200])
def test_a_ceiling_is_hardly_ever_beaten(size, dim):
    rng = np.random.default_rng(size)
    rows = synthetic_features(size + 50, dim, per_person=10).features
    vectors = rows[:size] * rng.uniform(0.3, 2, (size, 1)).astype(np.float32)
    vectors[0] = 2 * rows[0]
    queries = np.vstack([rows[size:], rows[:1], -rows[:1]])  # the last two test for overflow
    present, names = np.arange(size) % 9 != 5, rng.permutation(size)
    book = Codebook(Sketch.of(rows, 2), size)
    book.set(names, vectors[names], present[names], np.where(names == 0, 2, 0))
    ceilings = book.ceilings(queries)
    assert (ceilings > ABSENT).sum() == present.sum() * len(queries)
    ceilings = ceilings[:, book.slots(np.flatnonzero(present))] * book.sketch.level
    scores = queries @ vectors[present].T
    assert ceilings[-2, 0] > 2 and -2 < ceilings[-1, 0] < 0
    high = scores > 0.3
    assert (ceilings >= scores)[high].mean() > 0.97
    assert np.median(ceilings - scores) < 1.2 if size == 1 else np.median(ceilings - scores) < 0.2


def odd_rows(kind):
    """Embeddings that the main axes suit badly, or that tie."""
    rng = np.random.default_rng(0)
    rows = np.repeat(rng.standard_normal((130, 160)), 20, axis=0)
    rows += rng.standard_normal(rows.shape) * (kind != "copies")
    return unit_rows(rng.permutation(np.abs(rows + 1) if kind == "uncentred" else rows))


@pytest.mark.parametrize("kind", ["isotropic", "uncentred", "copies"])
def test_a_large_gallery_finds_its_own_rows_on_any_shards(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(blocks, "CLUSTERED_UP_TO", 2100)
    rows, found = odd_rows(kind), []
    for shards in (1, 3):
        with reid.Gallery.open(tmp_path / str(shards), shards=shards) as gallery:
            gallery.add(range(2400), rows[:2400])
            gallery.check()
            gallery.add(range(2400, 2600), rows[2400:])
            found.append([gallery.search(rows[::13], ranker=name) for name in ("cosine", "block")])
            first = gallery.search(rows[::13], 1, "cosine")
            assert min(answer.hits[0].similarity for answer in first) > 0.9999
    assert found[0] == found[1]
    cosines = [[hit.similarity for hit in answer.hits] for answer in found[0][0]]
    assert np.isclose(cosines, -np.sort(-rows[::13] @ rows.T)[:, :10], atol=1e-5).mean() > 0.99


@pytest.mark.parametrize("copies", [1, 300])
def test_a_served_gallery_keeps_its_recall_as_it_outgrows_its_first_rows(
    tmp_path, monkeypatch, copies
):
    monkeypatch.setattr(blocks, "CLUSTERED_UP_TO", 2100)
    rows = synthetic_features(2700, 128, per_person=20).features
    rows[:copies] = unit_rows(rows[0] + 0.01 * rows[:copies])
    with reid.Gallery.open(tmp_path, in_background=True) as gallery:
        gallery.add(range(copies), rows[:copies])
        gallery.check()
        gallery._state.index.cells.link_cosine = gallery._state.settings.least = 0.45
        gallery.add(range(copies, 2600), rows[copies:2600])
        found = numbers(gallery.search(rows[2600:], ranker="cosine"))
    truth = reid.rank(rows[2600:], rows[:2600], top=10)[0]
    assert (found[:, :, None] == truth[:, None]).any(axis=2).mean() >= 0.99


def test_block_finds_what_the_cosine_search_missed_however_it_rounds(gallery, monkeypatch):
    """Such a row's claim ties with the last hit's score, if the two share a block."""
    rng = np.random.default_rng(0)
    rows = np.tile(rng.standard_normal((8, 64)), (35, 1)) + 0.2 * rng.standard_normal((280, 64))
    gallery.add(range(200), rows[:200], people=np.arange(200) % 8)
    expected, nearest = numbers(gallery.search(rows[200:])), pruning.PrunedSearch._nearest

    def but_the_fifth(own, queries, top, allowed):
        found = nearest(own, queries, top + 1, allowed).best(top + 1)
        return pruning.Found._make(np.delete(column, 4, axis=1) for column in found)

    monkeypatch.setattr(pruning.PrunedSearch, "_nearest", but_the_fifth)
    assert (numbers(gallery.search(rows[200:])) == expected).all()
