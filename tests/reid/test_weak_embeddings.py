"""Embeddings with a silhouette near 0.05, which is what ImageNet weights give real people."""

import pickle

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import adjusted_rand_score, homogeneity_score

import reid
from cluster.base import unit_rows
from cluster.scale import best_clustering, silhouette
from reid.config import TrainConfig
from reid.methods.labels import Side, Stage
from reid.ranking.inputs import Images
from reid.training.labelling import cluster_side, join_sides

PEOPLE = np.random.default_rng(0).standard_normal((1200, 1024))


def images(person, seed, noise=3.1):
    rng = np.random.default_rng(seed)
    return unit_rows(PEOPLE[person] + noise * rng.standard_normal((len(person), 1024)))


def labelled(person, noise=3.1):
    known, config = Side("", pa.table({"camera": 0 * person})), TrainConfig()
    sides = {
        modality: cluster_side(images(person, seed, noise), known, config, Stage())
        for seed, modality in enumerate(("visible", "infrared"), 1)
    }
    return join_sides(sides, config)


def test_they_give_clusters_that_are_matched():
    person = np.arange(1200) // 12
    assert 0.04 < silhouette(images(person, 1), person) < 0.07
    blocks = [side.image_blocks for side in labelled(person).sides.values()]
    assert adjusted_rand_score(np.tile(person, 2), np.concatenate(blocks)) > 0.5


def test_a_run_with_several_cameras_starts_with_smaller_and_purer_clusters():
    def at(progress, cameras):
        side = Side("", pa.table({"camera": np.arange(1200) % cameras}))
        return cluster_side(images(person, 1), side, TrainConfig(), Stage(None, progress))

    person = np.arange(1200) // 12
    np.testing.assert_array_equal(at(0, 1).found.labels, at(1, 1).found.labels)
    first, middle, grown, last = (at(progress, 3) for progress in (0, 0.4, 0.8, 1))
    assert len(first.block) > len(middle.block) > len(grown.block)
    assert homogeneity_score(person, first.found.labels) > homogeneity_score(
        person, last.found.labels
    )
    np.testing.assert_array_equal(grown.found.labels, last.found.labels)
    # Fragments are tight even among strangers, so they must decide neither of these.
    assert (first.found.k1, first.recurrence) == (last.found.k1, last.recurrence)


def test_a_few_strong_directions_of_light_do_not_become_the_clusters():
    rng, person = np.random.default_rng(0), np.arange(1000) // 10
    rows = rng.standard_normal((100, 128))[person] + 1.6 * rng.standard_normal((1000, 128))
    rows[:, :3] += 9 * rng.standard_normal((1000, 3))
    found = best_clustering(rows, wccn=True, hub_penalty=0.5)
    assert adjusted_rand_score(person, found.labels) > 0.3


def test_they_give_blocks_that_help():
    person = np.arange(1200) // 12
    gallery, query = images(person, 1), images(person, 2)
    assert adjusted_rand_score(person, Images.checked(query, gallery).gallery.blocks.label) > 0.5
    plain, block = (
        reid.score(reid.distances(query, gallery, ranker), person, person, protocol="plain")
        for ranker in ("cosine", "block")
    )
    assert block.map > plain.map + 0.1


def test_people_seen_once_are_neither_clustered_nor_matched():
    labelling = labelled(np.arange(600))
    assert (labelling.recurrence, labelling.matched_share) == (0, 0)
    assert all(len(side.block) == 600 for side in labelling.sides.values())
    assert len(pickle.dumps(labelling)) < 1.1 * 2 * 600 * 1024 * 4  # what every worker is sent


@pytest.mark.parametrize("recurring", [120, 600])
def test_people_seen_once_never_cost_the_others_their_blocks(recurring):
    person = np.append(np.arange(recurring) // 12, np.arange(recurring, 1200))
    rows = images(person, 1, noise=1.5)
    assert adjusted_rand_score(person, Images.checked(rows, rows).gallery.blocks.label) > 0.8
