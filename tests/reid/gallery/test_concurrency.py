"""Several users of one folder, and regrouping while they search and write."""

import json
import os
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier, Event

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import reid
from benchmarks.synthetic import synthetic_features
from reid.gallery import background, disk, regrouping, state
from reid.gallery.shard import Shard, UnavailableError
from tests.reid.gallery.test_store import on_disk

ROWS = synthetic_features(300, 32, per_person=10, noise=0.3).features


def assert_holds(gallery, expected):
    """Every record is found with its own embedding, and the sums are those of the records."""
    for ranker in ("cosine", "block"):
        hits = gallery.search(ROWS[:1], len(ROWS), ranker)[0].hits
        found = {int(hit.id): hit.similarity for hit in hits}
        assert found == pytest.approx({at: ROWS[at] @ ROWS[0] for at in expected}, abs=1e-5)
    if index := gallery._state.index:
        sums = np.zeros_like(index.cells.of_blocks.sums)
        for record in gallery.records():
            sums[record.block] += ROWS[int(record.id)]
        np.testing.assert_allclose(index.cells.of_blocks.sums, sums, atol=1e-4)


def partition(gallery):
    return {frozenset(record.id for record in block) for block in gallery.blocks()}


ACTIONS = st.sampled_from(["add", "add", "erase", "name", "regroup", "look"])
STEPS = st.tuples(st.integers(0, 2), ACTIONS, st.sets(st.integers(0, 59), max_size=20))


@settings(max_examples=25)
@given(st.lists(STEPS, max_size=12), st.booleans())
def test_three_users_of_one_folder_agree(steps, fresh):
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(regrouping, "is_due", lambda grouped, changes, size: fresh or not grouped)
        patch.setattr(state, "_FEWEST_TO_COMPACT", 8)
        users = [reid.Gallery.open(folder, shards=2, in_background=n > 0) for n in range(3)]
        expected = set(range(20, 40))
        users[0].add(sorted(expected), ROWS[20:40])
        for user in users:
            user.check()
        for who, action, chosen in steps:
            user, ids = users[who], sorted(chosen)
            if action == "add" and ids:
                user.add(ids, ROWS[ids])
                expected |= chosen
            elif action == "erase":
                assert user.erase(ids) == len(expected & chosen)
                expected -= chosen
            elif action == "name":
                assert user.name(ids, "Ada") == len(expected & chosen)
            elif action == "regroup":
                user.regroup_if_due()
            else:
                assert_holds(user, expected)
        for user in users[::-1]:
            assert_holds(user, expected)
            user.close()


def test_a_reader_catches_up_without_loading_again(gallery, in_place):
    gallery.add(range(200), ROWS[:200])
    gallery.check()
    index = gallery._state.index
    with reid.Gallery.open(gallery.folder) as other:
        other.add(range(150, 300), ROWS[150:])
        other.erase(range(20))
        assert_holds(gallery, range(20, 300))
        assert partition(gallery) == partition(other)
    assert gallery._state.index is index


@pytest.fixture
def served(tmp_path):
    with reid.Gallery.open(tmp_path, shards=2, in_background=True) as gallery:
        gallery.add(range(100), ROWS[:100])
        gallery.check()
        gallery.add(range(100, 200), ROWS[100:200])
        yield gallery


def test_searches_and_writes_go_on_through_a_regrouping(served, monkeypatch):
    monkeypatch.setattr(state.State, "regroup", None)  # no call may regroup by itself
    expected, warm = set(range(200)), background.Index.warm

    def meanwhile(added, erased):
        def use():
            served.add(added, ROWS[added])
            served.erase(erased)
            expected.update(added)
            expected.difference_update(erased)
            assert_holds(served, expected)

        with ThreadPoolExecutor(1) as other:  # it would wait for ever on a gallery that is held
            other.submit(use).result(timeout=100)

    def grouper(*snapshot):
        meanwhile(range(200, 240), range(10))
        found = background.group_stored(*snapshot)
        meanwhile(range(240, 260), range(10, 20))
        return found

    def warming(index, links):
        meanwhile(range(260, 300), [20, 200, 259, 260])
        warm(index, links)

    monkeypatch.setattr(background.Index, "warm", warming)
    assert served.regroup_if_due(grouper)
    assert_holds(served, expected)
    with reid.Gallery.open(served.folder, in_background=True) as restarted:
        assert partition(restarted) == partition(served)
    content = on_disk(served.folder)
    assert [at for at in range(300) if ROWS[at].tobytes() in content] == sorted(expected)


def test_searches_run_together_and_a_write_waits_for_them(served, monkeypatch):
    scan, inside, go = Shard.scan_whole, Barrier(3, timeout=60), Event()

    def held(*arguments):
        if not go.is_set():
            inside.wait()
            go.wait(60)
        return scan(*arguments)

    monkeypatch.setattr(Shard, "scan_whole", held)
    with ThreadPoolExecutor(3) as pool:
        searches = [pool.submit(served.search, ROWS[:1], 1, "cosine") for _ in range(2)]
        inside.wait()
        assert len(served) == 200
        erasing = pool.submit(served.erase, [0])
        with pytest.raises(TimeoutError):
            erasing.result(0.2)
        go.set()
        assert [search.result()[0].hits[0].id for search in searches] == ["0", "0"]
        assert erasing.result() == 1


@pytest.mark.parametrize("foreign", [False, True])
def test_busy_readers_see_every_acknowledged_write(served, foreign):
    """Each has settings of its own, so they also push each other's tables out."""
    served.calibrate()
    written, done = [199], Event()

    def read(theta):
        while not done.is_set():
            last = written[-1]
            hits = served.search(ROWS[last : last + 1], 300, theta=theta)[0].hits
            ids = {int(hit.id) for hit in hits}
            assert last in ids and not ids & set(range(last - 199))

    with (
        ThreadPoolExecutor(4) as pool,
        reid.Gallery.open(served.folder, in_background=True) as other,
    ):
        readers = [pool.submit(read, theta) for theta in (None, 0.3, 0.5, 0.7)]
        writer = other if foreign else served
        try:
            for at in range(200, 215):
                writer.add([at], ROWS[at : at + 1], people=at % 3)
                writer.erase([at - 200])
                written.append(at)
        finally:
            done.set()
        for reader in readers:
            reader.result()
    assert_holds(served, range(15, 215))


def test_the_background_finds_the_blocks_that_a_search_would(served):
    before = partition(served)
    assert served.regroup_if_due()
    assert not served.regroup_if_due()
    found = partition(served)
    served.reindex()
    assert before != found == partition(served)


def test_a_regrouping_gives_way_to_another(served):
    def grouper(*snapshot):
        with reid.Gallery.open(served.folder) as other:
            other.reindex()
        return background.group_stored(*snapshot)

    assert not served.regroup_if_due(grouper)
    assert_holds(served, range(200))


def test_a_lost_shard_is_loaded_alone(served):
    shards = served._state.shards._shards
    kept = shards[0]._lists
    shards[1] = Shard()
    served.add(range(200, 210), ROWS[200:210])
    assert_holds(served, range(210))
    shards[1] = Shard()
    with pytest.raises(UnavailableError):
        served.ping()
    with pytest.raises(UnavailableError):
        served.search(ROWS[:1])
    assert_holds(served, range(210))
    assert shards[0]._lists is kept


@pytest.fixture
def small_disk(tmp_path):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=48m", "small", tmp_path]).returncode:
        assert not os.environ.get("CI")
        pytest.skip("needs the right to mount")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_a_full_disk_leaves_searching_and_erasing(small_disk):
    with reid.Gallery.open(small_disk / "gallery", in_background=True) as gallery:
        gallery.add(range(200), ROWS[:200])
        gallery.search(ROWS[:1])
        disk.fill_reserve(gallery.folder)
        with (small_disk / "filler").open("wb", buffering=0) as filler:
            filler.write(bytes(48 << 20))
        with pytest.raises(OSError, match="is full"):
            gallery.add([200], ROWS[200:201])
        for _ in range(60):  # more lines than the audit log's last page has room for
            gallery.search(ROWS[:1])
        assert gallery.erase(range(50)) == 50
        assert_holds(gallery, range(50, 200))
        assert ROWS[0].tobytes() not in on_disk(gallery.folder)
        (small_disk / "filler").unlink()
        gallery.search(ROWS[:1])
    lines = list(map(json.loads, (gallery.folder / "audit.jsonl").read_text().splitlines()))
    unlogged = sum(line.get("unlogged", {}).get("search", 0) for line in lines)
    assert unlogged > 0
    assert unlogged + sum(line["action"] == "search" for line in lines) == 64


@pytest.mark.parametrize("meanwhile", ["search", "erase", "regroup"])
def test_a_large_addition_finds_its_cells_while_others_go_on(served, monkeypatch, meanwhile):
    monkeypatch.setattr(state, "PLACED_AT_ONCE", 30)
    served.regroup_if_due()
    nearest, foresee, expected = Shard.nearest_cells, state.State.foresee, set(range(300))

    def searching(*arguments):
        with ThreadPoolExecutor(1) as other:  # it would wait for ever on a gallery that is held
            assert len(other.submit(served.search, ROWS[:1]).result(timeout=100)[0].hits) == 10
        return nearest(*arguments)

    def then_something(*arguments):
        found = foresee(*arguments)
        assert found
        if meanwhile != "search":
            monkeypatch.setattr(Shard, "nearest_cells", nearest)
            served.erase(range(150))
            expected.difference_update(range(150))
        if meanwhile == "regroup":
            assert served.regroup_if_due()
        return found

    monkeypatch.setattr(Shard, "nearest_cells", searching)
    monkeypatch.setattr(state.State, "foresee", then_something)
    served.add([299, *range(200, 300)], ROWS[[0, *range(200, 300)]])
    assert_holds(served, expected)
    person = synthetic_features(300, 32, per_person=10, noise=0.3).person
    pairs = [(a, b) for block in partition(served) for a in block for b in block if int(a) >= 200]
    assert np.mean([person[int(a)] == person[int(b)] for a, b in pairs]) > 0.7
    assert len(partition(served)) < 100
