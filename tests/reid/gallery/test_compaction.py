"""Freeing erased records' room in steps, while others search, write and erase."""

import random
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

import reid
from reid.gallery import compaction, regrouping, state, store
from tests.reid.gallery.test_store import on_disk, vectors


class Users:
    """A served gallery and a second user of its folder, and what they should hold."""

    def __init__(self, folder, seed, dim):
        self.folder, self.rng, self.dim = folder, random.Random(seed), dim
        self.live, self.gone = [], []
        self.served, self.other = self.open(), self.open()
        self.add(self.served, 400)
        self.served.check()
        self.erase(self.served, 250)

    def open(self):
        return reid.Gallery.open(self.folder, shards=2, in_background=True)

    def add(self, gallery, count):
        keys = [f"{self.rng.getrandbits(64):016x}" for _ in range(count)]
        marks = {name: [f"{name}:{key}" for key in keys] for name in ("ids", "cameras", "tracks")}
        pictures = [f"picture:{key}".encode() * 30 if key < "8" else None for key in keys]
        people = [f"people:{key}" if key < "2" else None for key in keys]
        gallery.add(embeddings=vectors(keys, self.dim), **marks, people=people, thumbnails=pictures)
        self.live += keys

    def erase(self, gallery, count):
        keys = self.rng.sample(self.live, count)
        assert gallery.erase([f"ids:{key}" for key in keys]) == count
        self.live = [key for key in self.live if key not in keys]
        self.gone += keys

    def check(self, gallery):
        query = vectors(["query"], self.dim)
        expected = dict(
            zip(self.live, (vectors(self.live, self.dim) @ query[0]).tolist(), strict=True)
        )
        for ranker in ("cosine", "block"):
            hits = gallery.search(query, 1000, ranker)[0].hits
            assert {h.id[4:]: h.similarity for h in hits} == pytest.approx(expected, abs=1e-5)
        for hit in hits:
            key = hit.id[4:]
            assert (hit.camera, hit.track) == (f"cameras:{key}", f"tracks:{key}")
            assert hit.person == (f"people:{key}" if key < "2" else None)
            assert (gallery.thumbnail(hit.id) or b"")[8:24].decode() == (key if key < "8" else "")
        assert [record.id[4:] for record in gallery.records()] == self.live
        content = on_disk(self.folder)
        assert set(re.findall(r"[a-z]:([0-9a-f]{16})", content.decode("latin1"))) == set(self.live)
        assert not any(row[-4:].tobytes() in content for row in vectors(self.gone[-6:], self.dim))


@pytest.fixture(autouse=True)
def in_small_steps(monkeypatch):
    monkeypatch.setattr(
        regrouping, "is_due", lambda grouped, changes, size: not grouped or size < 20
    )
    monkeypatch.setattr(state, "_FEWEST_TO_COMPACT", 50)
    monkeypatch.setattr(compaction, "_MOST_ROWS_IN_A_STEP", 48)


@pytest.mark.parametrize(("seed", "dim"), [(0, 8), (1, 600), (2, 5000)])
def test_between_any_two_steps_all_is_found_and_erased_is_gone(tmp_path, monkeypatch, seed, dim):
    users, steps = Users(tmp_path, seed, dim), []
    index, size = users.served._state.index, (tmp_path / store.FILE).stat().st_size

    def use():
        writer = users.rng.choice([users.served, users.other])
        users.add(writer, 3)
        users.erase(writer, 3)
        users.check(users.served)
        users.check(users.other)
        assert users.served.records() == users.other.records()

    def pause(seconds):
        steps.append(seconds)
        with ThreadPoolExecutor(1) as other:  # it would wait for ever on a gallery that is held
            other.submit(use).result(timeout=100)

    monkeypatch.setattr(compaction, "sleep", pause)
    users.served.regroup_if_due()
    assert len(steps) > 12
    assert users.served._state.index is index
    assert not users.served._state.store.is_being_compacted()
    assert dim == 8 or (tmp_path / store.FILE).stat().st_size < 0.65 * size


@pytest.mark.parametrize("steps", [1, 3, 5, 7, 12])
@pytest.mark.parametrize("ending", ["served", "plain", "emptied"])
def test_a_compaction_that_was_cut_short_is_finished_later(tmp_path, monkeypatch, steps, ending):
    users, pauses = Users(tmp_path, steps, 8), iter(range(steps - 1))
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(compaction, "sleep", lambda seconds: next(pauses))
        users.served.regroup_if_due()
    users.served.close()
    with reid.Gallery.open(tmp_path, in_background=ending != "plain") as later:
        assert later._state.store.is_being_compacted()
        users.erase(later, len(users.live) if ending == "emptied" else 100)
        users.check(later)
        later.regroup_if_due()
        assert not later._state.store.is_being_compacted()
        users.add(later, 5)
        users.check(later)
    users.check(users.other)


def test_a_served_index_is_replaced_before_it_runs_out_of_room(tmp_path, monkeypatch):
    monkeypatch.setattr(state, "SPARE_CELLS", 20)
    with reid.Gallery.open(tmp_path, in_background=True) as gallery:
        gallery.add(range(40), vectors(range(40), 256))
        gallery.check()
        monkeypatch.setattr(state.State, "_load_index", None)
        for at in range(40, 200, 4):
            gallery.add(range(at, at + 4), vectors(range(at, at + 4), 256))
            gallery.regroup_if_due()
        assert gallery.stats()["records"] == 200
