import json
import os
import random
import re
import resource
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
import zlib
from contextlib import closing
from pathlib import Path
from threading import Thread

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import reid
from cluster import InputError
from reid.gallery import regrouping, state, store


def vectors(ids, dim=8):
    rows = [
        np.random.default_rng(zlib.crc32(repr(one).encode())).standard_normal(dim) for one in ids
    ]
    return np.array([row / np.linalg.norm(row) for row in rows], np.float32).reshape(-1, dim)


def on_disk(folder):
    return b"".join(file.read_bytes() for file in folder.rglob("*") if file.is_file())


IDS = st.lists(st.sampled_from([*"abcdefgh", "é/ '\"", "007", "7", "a\0b"]), max_size=5)
NAMES = st.sampled_from([None, "Ada", "ada", "%"])
STEPS = st.tuples(st.sampled_from(["add", "add", "erase", "person", "name", "reopen"]), IDS, NAMES)


@given(st.lists(STEPS, max_size=12), st.booleans())
def test_random_operations_equal_a_dict(steps, fresh):
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(regrouping, "is_due", lambda grouped, changes, size: fresh or not grouped)
        patch.setattr(state, "_FEWEST_TO_COMPACT", 4)
        gallery, model = reid.Gallery.open(folder, shards=2), {}
        for turn, (action, ids, name) in enumerate(steps):
            if action == "add":
                gallery.add(ids, vectors([(one, turn) for one in ids]), people=name)
                model |= dict.fromkeys(ids, (name, turn))
            elif action == "name":
                assert gallery.name(ids, name) == len(set(ids) & set(model))
                model |= {one: (name, model[one][1]) for one in ids if one in model}
            elif action == "reopen":
                gallery.close()
                gallery = reid.Gallery.open(folder)
            else:
                named = {one for one in model if name and model[one][0] == name}
                gone = set(ids) & set(model) if action == "erase" else named
                erased = gallery.erase(ids) if action == "erase" else gallery.erase_person(name)
                assert erased == len(gone)
                model = {one: value for one, value in model.items() if one not in gone}
            assert (len(gallery), "a" in gallery) == (len(model), "a" in model)
            for ranker in ("cosine", "block"):
                hits = gallery.search(np.eye(8)[:1], 50, ranker)[0].hits
                assert sorted((h.id, h.person) for h in hits) == sorted(
                    (k, v[0]) for k, v in model.items()
                )
                for hit in hits:
                    expected = vectors([(hit.id, model[hit.id][1])])[0, 0]
                    assert hit.similarity == pytest.approx(expected, abs=1e-5)
        gallery.close()


@pytest.mark.parametrize("dim", [8, 5000])  # inside a page, and overflowing it
def test_what_is_erased_is_in_no_file(gallery, dim):
    """A plain DELETE with secure_delete fails this pattern of adding and erasing."""
    rng, live, gone, batch = random.Random(0), [], [], 1000 if dim == 8 else 20
    for _ in range(12):
        keys = [f"{rng.getrandbits(64):016x}" for _ in range(batch)]
        marks = {name: [f"{name}:{key}" for key in keys] for name in ("ids", "people", "cameras")}
        thumbnails = [f"picture:{key}".encode() * rng.randrange(1, 12) for key in keys]
        gallery.add(embeddings=vectors(keys, dim), **marks, thumbnails=thumbnails)
        rng.shuffle(live := live + keys)
        erased, live = live[: batch * 7 // 10], live[batch * 7 // 10 :]
        assert gallery.erase_person(f"people:{erased[0]}") == 1
        gallery.erase([f"ids:{key}" for key in erased])
        gone += erased
        content = on_disk(gallery.folder)
        assert set(re.findall(r"[a-z]:([0-9a-f]{16})", content.decode("latin1"))) == set(live)
    assert vectors(live[:1], dim)[0, :4].tobytes() in content
    for row in vectors(gone[:: len(gone) // 20], dim):
        assert row[:4].tobytes() not in content
        assert row[-4:].tobytes() not in content


def test_the_audit_log_has_counts_alone(gallery):
    gallery.add(["x.jpg"], np.eye(4)[:1], people="Ada")
    gallery.search(np.eye(4))
    gallery.erase_person("Ada")
    lines = [json.loads(line) for line in (gallery.folder / "audit.jsonl").read_text().splitlines()]
    assert [{k: v for k, v in line.items() if k != "time"} for line in lines] == [
        {"action": "search", "queries": 4, "top": 10, "ranker": "block"},
        {"action": "erase", "records": 1},
    ]
    assert gallery.folder.stat().st_mode & 0o077 == 0


def test_records_expire(gallery, monkeypatch):
    gallery.add(["old one"], np.eye(4)[:1])
    gallery.retain(1)
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now + 80_000)
    gallery.name(["old one"], "Ada")
    gallery.add(["new"], np.eye(4)[:1])
    assert len(gallery) == 2
    monkeypatch.setattr(time, "time", lambda: now + 90_000)
    assert [hit.id for hit in gallery.search(np.eye(4)[:1])[0].hits] == ["new"]
    assert b"old one" not in on_disk(gallery.folder)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"embeddings": np.ones((2, 5))}, "have 4 dimensions and these have 5"),
        ({"embeddings": [[1] * 4, [np.nan] * 4]}, "NaN"),
        ({"ids": ["a"]}, "1 ids and 2 embeddings"),
        ({"ids": ["a", ""]}, "empty"),
        ({"ids": ["a", "\udc80"]}, "valid Unicode"),
        ({"people": ["Ada"]}, "2 ids and 1 people"),
        ({"modality": "thermal"}, "visible or infrared"),
        ({"times": "02/01/2027"}, "more than one day. Write it like 2027"),
        ({"times": "46389.75"}, "spreadsheet's count of days"),
        ({"camera": "gate"}, "has no camera; it has modality, people, cameras"),
        ({"model": "other"}, "embedded by model first"),
    ],
)
def test_a_bad_batch_changes_nothing(gallery, change, message):
    gallery.add(["a"], np.eye(4)[:1], people="Ada", model="first")
    before = gallery.records()
    with pytest.raises(InputError, match=message):
        gallery.add(**{"ids": ["a", "b"], "embeddings": np.eye(4)[:2]} | change)
    assert gallery.records() == before


def test_a_second_writer_waits_or_is_refused_and_each_sees_the_other(gallery, monkeypatch):
    monkeypatch.setattr(store, "WAIT_SECONDS", 0.05)
    gallery.add(["a", "b"], np.eye(4)[:2])
    assert len(gallery.search(np.eye(4))[0].hits) == 2
    with reid.Gallery.open(gallery.folder) as other:
        other.erase(["a"])
        assert [hit.id for hit in gallery.search(np.eye(4))[0].hits] == ["b"]
        with gallery._state.writing(), pytest.raises(OSError, match="Another process"):
            other.add(["c"], np.eye(4)[:1])
        assert "c" not in other


def test_a_full_disk_gives_an_error_and_loses_nothing(gallery, in_place):
    gallery.add(range(50), vectors(range(50), 512))
    before, limits = gallery.records(), resource.getrlimit(resource.RLIMIT_FSIZE)
    room = (gallery.folder / store.FILE).stat().st_size + 100_000
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(OSError, match="Nothing was changed"):
            gallery.add(range(40, 400), vectors(range(360), 512))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert gallery.records() == before
    assert gallery.search(vectors([45], 512), ranker="cosine")[0].hits[0].id == "45"
    gallery.add(["later"], vectors([0], 512))


def test_other_files_and_formats_are_named(tmp_path):
    reid.Gallery.open(tmp_path).close()
    sqlite3.connect(tmp_path / store.FILE).execute("PRAGMA user_version=9").connection.close()
    with pytest.raises(InputError, match="format 9"):
        reid.Gallery.open(tmp_path)
    (tmp_path / store.FILE).write_text("not a database " * 100)
    with pytest.raises(OSError, match="not a database"):
        reid.Gallery.open(tmp_path)


def test_a_file_from_before_a_fact_gains_its_column(tmp_path):
    with reid.Gallery.open(tmp_path) as gallery:
        gallery.add(["old"], np.eye(4)[:1], people="Ada")
    with closing(sqlite3.connect(tmp_path / store.FILE)) as older:
        older.execute("ALTER TABLE texts DROP COLUMN camera")
    with reid.Gallery.open(tmp_path) as gallery:
        gallery.add(["new"], np.eye(4)[:1], cameras="north gate")
        found = [(record.person, record.camera) for record in gallery.records()]
        assert found == [("Ada", None), (None, "north gate")]
        gallery.erase(["old", "new"])
    assert not re.search(b"Ada|north gate", on_disk(tmp_path))


def write_until_killed(folder, acknowledge):
    """Batch n has 20 records, and replaces half of the batch before it."""
    with reid.Gallery.open(folder, in_background=True) as gallery:

        def regroup():
            while True:
                gallery.regroup_if_due()

        adopt = state.State.adopt
        state.State.adopt = lambda *given: (os.write(acknowledge, b"swap\n"), adopt(*given))
        gallery.check()
        Thread(target=regroup, daemon=True).start()
        for number in range(len(gallery) // 10 - bool(len(gallery)), 10**6):
            ids = range(10 * number, 10 * number + 20)
            gallery.add(ids, vectors(ids, 256), people=number)
            os.write(acknowledge, b"%d\n" % number)
            time.sleep(0.003)


def kill_writers(folder):
    """Forked from a process that has started no threads, a writer needs no time to start.
    Every second one is killed just after it has begun to swap new blocks in."""
    regrouping.is_due, rng = lambda *counts: True, random.Random(0)
    # Finding blocks takes long and writes nothing. A kill must land in the swap to matter.
    regrouping.find_hierarchy = lambda rows, hints: (np.arange(len(rows)) % 7, np.arange(7), -1.0)
    with reid.Gallery.open(folder) as gallery:  # loads the kernels once
        gallery.add(range(20), vectors(range(20), 256), people=0)
    with reid.Gallery.open(folder, in_background=True) as gallery:
        gallery.check()
        gallery.add(range(20), vectors(range(20), 256), people=0)
        gallery.add(range(10, 30), vectors(range(10, 30), 256), people=1)
    groupings = set()
    for turn in range(100):
        heard, acknowledge = os.pipe()
        if not (writer := os.fork()):
            try:
                write_until_killed(folder, acknowledge)
            finally:
                os._exit(1)
        os.close(acknowledge)
        with os.fdopen(heard) as lines:
            said = [lines.readline()]
            swaps = 2 * (turn % 20 == 19)  # so that some are finished, however busy the machine
            while said[-1] and (
                set(said) == {"swap\n"}
                or (turn % 2 and said[-1] != "swap\n")
                or said.count("swap\n") < swaps
            ):
                said.append(lines.readline())
            time.sleep(rng.uniform(0, 0.02))
            os.kill(writer, signal.SIGKILL)
            os.waitpid(writer, 0)
            last = max(int(line) for line in [*said, *lines] if line != "swap\n")
        with reid.Gallery.open(folder, in_background=True) as gallery:
            batches = list(gallery.batches())
            hits = gallery.search(vectors([0], 256), len(gallery), "cosine")[0].hits
            assert len(hits) == len(gallery)
            groupings.add(gallery._state.settings.grouped)
        names = {
            int(i): int(p) for b in batches for i, p in zip(b.ids, b.columns["person"], strict=True)
        }
        newest = max(names.values())
        assert newest in (last, last + 1)
        assert names == {at: min(at // 10, newest) for at in range(10 * newest + 20)}
    assert len(groupings) > 1
    for batch in batches:
        np.testing.assert_allclose(batch.embeddings, vectors(map(int, batch.ids), 256), atol=1e-6)


@pytest.mark.slow
def test_100_kills_in_writes_and_regroupings_lose_nothing(tmp_path):
    one_thread = os.environ | {"OMP_NUM_THREADS": "1"}
    subprocess.run([sys.executable, __file__, tmp_path], env=one_thread, check=True, timeout=600)
    with reid.Gallery.open(tmp_path) as gallery:
        assert len(gallery) > 1000


if __name__ == "__main__":
    kill_writers(Path(sys.argv[1]))
