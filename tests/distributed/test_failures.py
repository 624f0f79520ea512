"""What another attempt would only repeat stops at once, with its cause."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
import ray
import torch
import torch.distributed as dist

import reid
from distributed import training
from distributed.worker import _described, _is_a_loss


@pytest.mark.ray
def test_running_out_of_memory_is_not_retried(host, tiny, walkers, tmp_path):
    settings = *tiny, f"data.root={walkers}", f"output={tmp_path}", f"batch.images={2**46}"
    output = host.run("reid", "train", *settings, status=1)
    assert "ran out of memory" in output
    assert output.count("Training with 1 CPU worker") == 1


def test_training_gives_up_after_six_losses_with_no_epoch_between(prepare, monkeypatch):
    attempts = []

    def fit(self, *plan):
        attempts.append(plan)
        if len(attempts) == 3:
            yield {"epoch": 1}
        raise ray.exceptions.ActorDiedError

    monkeypatch.setattr(training, "check_workers", lambda config: None)
    monkeypatch.setattr(training.runtime, "on_loopback", lambda: True)
    monkeypatch.setattr(training.Workers, "wanted", lambda *given: None)
    monkeypatch.setattr(training.Training, "_fit", fit)
    with pytest.raises(training.TrainingError, match="6 times in a row"):
        list(training.Training(prepare()).epochs())
    assert len(attempts) == 2 + 6


def test_a_bug_is_told_from_a_lost_process():
    def raised(error):
        try:
            raise error
        except Exception as caught:
            return caught

    bug, death = raised(RuntimeError("shapes differ")), ray.exceptions.ActorDiedError()
    remote = [ray.exceptions.RayTaskError("lead", "", cause) for cause in (bug, death)]
    assert list(map(_is_a_loss, [bug, death, *remote])) == [False, True, False, True]
    assert "in raised" in _described(bug)


def test_a_peer_lost_during_the_backward_pass_is_no_bug(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    store = dist.HashStore()
    with ThreadPoolExecutor(2) as threads:
        own, peer = threads.map(lambda rank: dist.ProcessGroupGloo(store, rank, 2), range(2))
    del peer
    weight = torch.ones(1, requires_grad=True)
    weight.register_hook(lambda gradient: own.allreduce([gradient]).wait())
    with pytest.raises(RuntimeError) as caught:
        weight.sum().backward()
    assert _is_a_loss(caught.value)


@pytest.mark.ray
def test_serving_a_gallery_that_cannot_load_ends_with_the_cause(host, tmp_path):
    with reid.Gallery.open(tmp_path) as gallery:
        gallery.add(range(4), np.eye(4))
    with closing(sqlite3.connect(tmp_path / "gallery.sqlite")) as store, store:
        store.execute("DROP TABLE embeddings")
    output = host.run("reid", "serve", "--gallery", tmp_path, status=2)
    assert "no such table: embeddings" in output
    assert host.processes() == []
