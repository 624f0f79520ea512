import numpy as np
import pytest
import torch
from torch.nn import functional as F

import reid
from benchmarks.synthetic import synthetic_features
from reid.methods.anfi.head import Head, Lists, relate
from reid.methods.anfi.losses import ideal_features
from reid.methods.anfi.settings import AnfiConfig
from reid.ranking.anfi import Mixer
from reid.ranking.inputs import Images


def dense(query, gallery, head, k):
    nodes, tau = torch.from_numpy(np.vstack([gallery, query])), head.config.tau
    cosines = nodes @ nodes.T
    allowed = (torch.arange(len(nodes)) < len(gallery)) | torch.eye(len(nodes), dtype=torch.bool)
    cosines = cosines.masked_fill(~allowed, -9)
    outside = cosines < cosines.topk(k).values[:, -1:]
    affinity = (cosines / tau).masked_fill(outside, -torch.inf).softmax(dim=1)
    overlap = F.normalize(affinity) @ F.normalize(affinity).T
    discrepancy = (head.config.sign * overlap / tau).masked_fill(outside, -torch.inf).softmax(dim=1)
    near, away = affinity @ nodes, nodes - discrepancy @ nodes
    w = head.output(head.hidden(10 * torch.cat([near, away], dim=1)).relu()).sigmoid()
    mixed = F.normalize((1 - w) * near + w * away).detach()
    return 1 - mixed[len(gallery) :] @ mixed[: len(gallery)].T


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("k", [1, 2, 9])
def test_the_ranker_equals_a_dense_version(sign, k):
    query, gallery = np.split(synthetic_features(120, 16, per_person=8).features, [20])
    head = Head(AnfiConfig(sign=sign, inputs="features"), 16)
    torch.nn.init.normal_(head.output.weight, std=0.1, generator=torch.Generator().manual_seed(0))
    found = reid.distances(query, gallery, "anfi", head=head, k=k, damping=False)
    np.testing.assert_allclose(found, dense(query, gallery, head, k), atol=1e-5)
    assert np.allclose(found, reid.distances(query, gallery), atol=1e-5) == (k == 1)


def test_the_target_draws_on_its_own_person_and_away_from_others():
    indices = torch.tensor([[0, 1, 2], [1, 0, 2], [2, 0, 1]])
    lists = Lists(indices, torch.ones(3, 3))
    relations = relate(lists, lists, 0.4, 1)  # every weight is a third
    labels = torch.tensor([0, 0, 1])
    target = ideal_features(torch.eye(3), relations, labels[indices] != labels[:, None])
    expected = 2 / 3 * torch.tensor([0.5, 0.5, 0]) + 1 / 3 * torch.tensor([0.5, 0, -0.5])
    torch.testing.assert_close(target[0], F.normalize(expected, dim=0))


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.slow
def test_a_head_trained_alone_gives_noisier_neighbourhoods_more_discrepancy(labelled):
    rows, person, _ = synthetic_features(900, 32, per_person=12, cameras=(1,), noise=0.8)
    head = reid.fit_anfi(rows, person if labelled else None, lambda_rr=1, steps=300)
    rows, person, _ = synthetic_features(500, 32, per_person=5, cameras=(1,), noise=0.8, seed=1)
    mixed = Mixer(Images.checked(rows[400:], rows[:400]).gallery.blocks, head, k=5).gallery
    noise = (person[mixed.neighbours] != person[:400, None]).mean(axis=1)
    assert np.corrcoef(noise, mixed.w)[0, 1] > 0.3


@pytest.mark.parametrize("recipe", ["default", "supervised"])
@pytest.mark.slow
def test_end_to_end_training_reaches_the_head_and_the_network(prepare, make_loop, recipe):
    run = prepare(f"recipe={recipe}", "anfi.end_to_end=true", "epochs=1")
    before, state = run.network.weights(), make_loop(run).run(lambda state: None)
    without = make_loop(prepare(f"recipe={recipe}", "epochs=1")).run(lambda state: None)
    assert state.history[1]["loss_id"] > 0 < state.history[1]["loss_rr"]
    assert not torch.equal(before["head.hidden.weight"], state.weights["head.hidden.weight"])
    assert not torch.equal(without.weights["neck.weight"], state.weights["neck.weight"])


def test_a_model_carries_its_trained_head(finished):
    head = reid.Embedder.load(finished.model).head
    assert not torch.equal(head.hidden.weight, Head(head.config, head.dim).hidden.weight)
