import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import cluster
from cluster.base import unit_rows
from cluster.ties import Ties
from cluster.tracks import Hints, Tracks


def people(person, noise=0.5, seed=0):
    rng = np.random.default_rng(seed)
    looks = rng.standard_normal((max(person) + 1, 64))[person]
    return unit_rows(looks + noise * rng.standard_normal(looks.shape))


@given(st.integers(0, 1000), st.sampled_from([None, 0.6]))
def test_a_clustering_obeys_its_ties_however_alike_the_rows_are(seed, eps):
    rng = np.random.default_rng(seed)
    name = np.where(rng.random(60) < 0.2, rng.integers(0, 4, 60), -1)
    apart = rng.integers(0, 60, (2, 30))
    apart = apart[:, (apart[0] != apart[1]) & (name[apart].min(axis=0) < 0)]
    rows = people(np.arange(60) % 3, seed=seed)
    labels = cluster.best_clustering(rows, eps=eps, ties=Ties(name, apart)).labels
    named = name >= 0
    assert ((name[:, None] == name) == (labels[:, None] == labels))[named][:, named].all()
    assert ((labels[apart[0]] != labels[apart[1]]) | (labels[apart[0]] < 0)).all()


def test_a_track_is_cut_where_the_tracker_changed_person():
    person = np.arange(40).repeat(8)
    track = person.copy()
    track[8:16] = 0
    found = Tracks.of(people(person), Hints.of(np.zeros_like(person), track=track))
    assert found.of_row.tolist() == person.tolist()


def test_only_tracks_that_one_sensor_saw_at_once_are_apart():
    spans = [(0, 5), (3, 8), (8, 9), (4, 6), (-1, -1)]
    track, sensor = np.arange(5).repeat(2), np.array([0, 0, 0, 1, 0]).repeat(2)
    found = Tracks.of(people(track, 0.1), Hints.of(sensor, track=track, moment=np.ravel(spans)))
    assert found.ties.apart.T.tolist() == [[0, 1]]
