"""Tracks, people, sightings and the watch list."""

import csv
import io
import json
import tempfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import reid
from benchmarks.synthetic import synthetic_features
from cluster import InputError
from reid.gallery import parquet, regrouping, state
from reid.methods.default import blocks
from tests.reid.gallery.test_commands import call
from tests.reid.gallery.test_store import on_disk

NOON = 1_799_582_400.0


def walk(person, number, frames=6, dim=256):
    """The embeddings of one pass."""
    rng = np.random.default_rng([person, number + 1])
    look = np.random.default_rng(person).standard_normal(dim) + 0.3 * rng.standard_normal(dim)
    return look + 0.3 * rng.standard_normal((frames, dim))


def add_pass(gallery, person, number, name=None, frames=6, camera="gate"):
    ids = [f"{person}/{number}/{frame}" for frame in range(frames)]
    times = NOON + 10_000 * number + 100 * person + np.arange(frames) / frames
    facts = {"cameras": camera, "tracks": f"{person}-{number}", "times": times}
    gallery.add(ids, walk(person, number, frames), people=name, **facts)
    return ids


@pytest.fixture
def enrolled(gallery):
    for person in range(12):
        add_pass(gallery, person, 0, f"P{person}")
    return gallery


ROWS = synthetic_features(24, 16, per_person=8, noise=0.2).features
SOME = st.sets(st.integers(0, 23), min_size=1, max_size=8)
ACTIONS = "add", "name", "split", "merge", "detach", "erase", "regroup", "restart", "background"
STEPS = st.tuples(st.sampled_from(ACTIONS), SOME, st.integers(0, 5), st.integers(0, 5))


@given(st.lists(STEPS, min_size=4, max_size=14), st.booleans(), st.booleans())
def test_no_correction_is_ever_lost(steps, fresh, in_background):
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(regrouping, "is_due", lambda grouped, changes, size: fresh or not grouped)
        patch.setattr(state, "_FEWEST_TO_COMPACT", 4)
        gallery = reid.Gallery.open(folder, shards=2, in_background=in_background)
        whose, refused = {}, {}  # by record: its person's id or None; and whom it is not
        for action, chosen, first, second in [("add", range(20), 0, 0), *steps]:
            ids = [str(one) for one in sorted(chosen) if action == "add" or str(one) in whose]
            people = sorted(set(whose.values()) - {None}, key=list(whose.values()).index)
            one, other = (people[at % len(people)] if people else None for at in (first, second))
            if action == "add":
                gallery.add(ids, ROWS[list(map(int, ids))], tracks=[int(i) // 3 for i in ids])
                whose |= dict.fromkeys(ids)
                refused |= {name: set() for name in ids}
            elif action in ("name", "split") and ids:
                if action == "split" or not one:
                    one = gallery.split(ids).id
                else:
                    gallery.name(ids, one)
                whose |= dict.fromkeys(ids, one)
                refused |= {name: refused[name] - {one} for name in ids}
            elif action == "merge" and one != other:
                gallery.merge(one, other)
                whose = {k: other if v == one else v for k, v in whose.items()}
                refused = {
                    k: {other if v == one else v for v in own} - {whose.get(k)}
                    for k, own in refused.items()
                }
            elif action == "detach":
                for record in gallery.records(ids):
                    refused[record.id] |= {record.person_id or record.suggested} - {None}
                    whose[record.id] = None
                gallery.detach(ids)
            elif action == "erase":
                gallery.erase(ids)
                whose = {k: v for k, v in whose.items() if k not in ids}
            elif action == "regroup":
                gallery.reindex()
            elif action == "background":
                gallery.regroup_if_due()
            elif action == "restart":
                gallery.close()
                gallery = reid.Gallery.open(folder, in_background=in_background)
            records = gallery.records()
            assert {record.id: record.person_id for record in records} == whose
            homes = {(record.person_id, record.block) for record in records if record.person_id}
            assert len(homes) == len(dict(homes)) == len({block for _, block in homes})
            for record in records:
                assert record.suggested not in refused[record.id]
                assert not {(person, record.block) for person in refused[record.id]} & homes
        gallery.close()


def test_a_person_keeps_their_id_and_a_new_track_is_only_suggested(enrolled, tmp_path):
    person = enrolled.person("P3")
    again = add_pass(enrolled, 3, 1)
    assert {(r.person, r.person_id, r.suggested) for r in enrolled.records(again)} == {
        (None, None, person.id)
    }
    with pytest.raises(InputError, match="named P4 already"):
        enrolled.rename(person, "P4")
    assert enrolled.rename(person, "Zoë")[:4] == (person.id, "Zoë", 6, 6)
    assert [one.id for one in enrolled.people("ZO")] == [person.id]
    assert [one.name for one in enrolled.people(start=1, count=2)] == ["P1", "P10"]
    nameless = enrolled.split(again[:2])
    enrolled.detach(again[2:4])
    parquet.export(enrolled, file := tmp_path / "all.parquet")
    with reid.Gallery.open(tmp_path / "copy") as copy:
        parquet.add_file(copy, file)
        assert [one[:3] for one in copy.people()] == [one[:3] for one in enrolled.people()]
        assert person.id not in {record.suggested for record in copy.records(again[2:4])}
    assert enrolled.erase_person("Zoë") == 6
    assert len(enrolled.records(again)) == 6
    assert enrolled.person(nameless).records == 2
    assert "Zoë".encode() not in on_disk(enrolled.folder)


@pytest.mark.parametrize("tracked", [True, False])
@pytest.mark.slow
def test_thousands_of_near_duplicates_make_one_block_each(gallery, monkeypatch, tracked):
    monkeypatch.setattr(blocks, "CLUSTERED_UP_TO", 3000)
    rows = np.concatenate([walk(person, 0, 600, 128) for person in range(20)])
    person = np.arange(20).repeat(600)
    gallery.add(range(len(rows)), rows, tracks=person if tracked else None)
    assert [len(block) for block in gallery.blocks()] == [600] * 20
    if tracked:
        hits = gallery.search(rows[:1], by_track=True)[0].hits
        assert (hits[0].track, len({hit.track for hit in hits})) == ("0", 10)


def test_one_query_can_be_pictures_or_a_stored_track(enrolled):
    again = add_pass(enrolled, 3, 1)
    (answer,) = enrolled.search(like=again[0], by_track=True, top=100)
    assert [hit.track for hit in answer.hits[:1]] == ["3-0"]
    assert sorted(hit.track for hit in answer.hits) == sorted(f"{n}-0" for n in range(12))
    (together,) = enrolled.search(rows := walk(5, 1), together=True, ranker="cosine")
    mean = (rows / np.linalg.norm(rows, axis=1, keepdims=True)).mean(axis=0, keepdims=True)
    assert [hit.id for hit in together.hits] == [
        hit.id for hit in enrolled.search(mean, 10, "cosine")[0].hits
    ]


def test_sightings_are_passes_in_time_order(enrolled):
    add_pass(enrolled, 3, 2, camera="yard")
    add_pass(enrolled, 3, 1)
    found = enrolled.sightings(person="P3")
    assert [(one.camera, one.track, one.confirmed, one.pictures) for one in found] == [
        *(("gate", "3-0", True, 6), ("gate", "3-1", False, 6), ("yard", "3-2", False, 6))
    ]
    assert (found[0].start, found[0].end) == pytest.approx(
        (NOON + 300, NOON + 300 + 5 / 6), abs=1e-3
    )
    assert [one.track for one in enrolled.sightings(walk(3, 9))] == ["3-0", "3-1", "3-2"]
    assert enrolled.sightings(person="P3", where={"camera": "yard"}) == found[2:]
    enrolled.calibrate()
    assert enrolled.sightings(walk(99, 0)) == []


def test_an_answers_words_agree_with_its_confidence(enrolled):
    report = enrolled.calibrate(rate=0.02)
    assert (report["strangers"], report["strangers_matched"]) == (72, 0)
    own, other = walk(3, 1)[0], walk(99, 0)[0]
    answers = enrolled.search(
        [share * own + (1 - share) * other for share in np.linspace(0, 1, 99)]
    )
    assert list(dict.fromkeys(one.verdict for one in answers))[-2:] == ["possible", "match"]
    assert answers[0].verdict != "match"
    for one in answers:
        assert (
            one.match
            == (one.verdict == "match")
            == (one.confidence >= 0.98)
            == (one.person == "P3")
        )
    assert enrolled.search([own], where={"camera": "elsewhere"})[0].verdict == "no match"


def test_a_watched_persons_new_track_raises_one_event(enrolled):
    enrolled.watch("P3")
    add_pass(enrolled, 4, 1), add_pass(enrolled, 50, 1)
    for frame, row in enumerate(walk(3, 1)):  # as a live camera sends them
        enrolled.add([f"live {frame}"], [row], cameras="yard", tracks=7)
    last = add_pass(enrolled, 3, 2)
    enrolled.name(last, "P3")
    enrolled.reindex()
    with reid.Gallery.open(enrolled.folder) as restarted:
        first, second = restarted.events()
        assert restarted.events(first.number) == [second]
    assert (first.person, first.best, second.track) == ("P3", "live 0", "3-2")
    enrolled.erase(last)
    assert enrolled.events() == [first]
    assert enrolled.merge("P3", "P4").watched
    assert enrolled.events()[0].person == "P4"
    enrolled.erase_person("P4")
    assert enrolled.events() == enrolled.watched() == []
    log = (enrolled.folder / "audit.jsonl").read_text()
    assert ('"action": "watch"' in log, "P3" in log) == (True, False)


def test_a_watch_list_that_cannot_work_yet_says_so(gallery, caplog, monkeypatch):
    monkeypatch.setattr("reid.gallery.watching.logger.warning", caplog.records.append)
    add_pass(gallery, 0, 0, "Ada")
    gallery.watch("Ada")
    assert (len(caplog.records), gallery.stats()["watching"]) == (1, False)
    for stranger in range(1, 12):
        add_pass(gallery, stranger, 0)
    add_pass(gallery, 0, 1)
    assert [event.track for event in gallery.events()] == ["0-1"]


def test_the_command_line(enrolled):
    def run(*words):
        return call("gallery", *words, "--gallery", enrolled.folder)

    again = add_pass(enrolled, 3, 1)
    run("rename", "--person", "P3", "--to", "=cmd()")
    run("split", "--person", "Twin", again[0])
    run("merge", "--person", "Twin", "--into", "=cmd()")
    run("name", "--person", "=cmd()", again[1])
    run("detach", again[2])
    assert json.loads(run("watch", "--person", "=cmd()", "--json"))["people"][0]["records"] == 8
    add_pass(enrolled, 3, 2)
    assert "3-2" in run("events")
    assert "P10" in run("people", "--find", "10")
    sheet = call("sightings", "--gallery", enrolled.folder, "--person", "=cmd()", "--csv")
    assert [row["person"] for row in csv.DictReader(io.StringIO(sheet))] == ["'=cmd()"] * 3
    found = call("search", "--gallery", enrolled.folder, "--id", "3/2/0", "--by-track")
    assert "3/2/0: a match, =cmd()" in found
    assert "3/2/0" in run("erase", "--person", "=cmd()")
    assert "3/2/0" in enrolled
