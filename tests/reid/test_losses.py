import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from reid.config import AugmentConfig, LossConfig, TrainConfig
from reid.data.augment import Chances, RandomDraws, augment
from reid.methods.default.losses import across_cameras, distillation, within_camera
from reid.methods.labels import Proxies
from reid.methods.qgm_br.losses import noise_suppression, pairwise_margin
from reid.models.layers import NonLocal, stripe_gem, stripe_mean
from reid.training.memory import Memory
from reid.training.objective import LossInputs, losses


def thrown(images):
    return RandomDraws(len(images), slice(None), images.shape[2:], torch.Generator().manual_seed(1))


def at(*degrees):
    angles = torch.tensor(degrees).deg2rad()
    return torch.stack([angles.cos(), angles.sin()], dim=1)


def chord(degrees):
    return 2 * math.sin(math.radians(degrees / 2))


def test_pairwise_margin():
    loss = pairwise_margin(at(0, 20, 70), torch.tensor([0, 0, 1]), margin=1)
    assert loss == pytest.approx(chord(20) + (0 + 1 - chord(50)) / 2, abs=1e-5)


def test_noise_suppression_takes_only_small_cosines():
    assert noise_suppression(torch.tensor([0.9, 0.2, -0.4]), 0.3) == pytest.approx(0.1)
    assert noise_suppression(torch.tensor([0.9]), 0.3) == 0


def memory():
    def side(rows, block):
        proxies = Proxies(np.arange(2), rows.numpy(), np.arange(2), np.zeros(2, int))
        return SimpleNamespace(proxies=proxies, nodes=rows.numpy(), block=np.array(block))

    sides = {"visible": side(at(0, 180), [0, 1]), "infrared": side(at(120, 60), [1, 0])}
    return Memory(sides, torch.device("cpu"))


BATCH = at(0, 150), torch.tensor([0, 2])


def test_the_papers_total():
    weights = {"lambda_ma": 1, "lambda_ns": 0.4, "lambda_distil": 0, "lambda_block": 0}
    config = TrainConfig(loss=LossConfig(temperature=1, mu=0.5, **weights))
    terms = losses(LossInputs(config, *BATCH, memory()))
    nce = (math.log(1 + math.exp(-2)) + math.log(1 + math.exp(-(0.75**0.5)))) / 2
    assert terms["loss_ra"] == pytest.approx(0.5 * nce)
    assert terms["loss_ma"] == pytest.approx(
        (0.25 + 0) / 2
    )  # cosines 0.5 and 0.87 to matched nodes
    assert terms["loss_ns"] == pytest.approx((1 + 0.25 + 0.75 + 0) / 4)
    assert terms["loss"] == pytest.approx(
        terms["loss_ra"] + terms["loss_ma"] + 0.4 * terms["loss_ns"]
    )


def test_memory_moves_only_for_clusters_in_the_batch():
    one = memory()
    one.update(*BATCH, momentum=0.5)
    torch.testing.assert_close(one.proxies, at(0, 180, 135, 60))


def test_another_cameras_proxies_are_no_rivals_within_a_camera():
    logits, camera = torch.tensor([[1.0, 0, 9]]), torch.tensor([0, 0, 1])
    loss = within_camera(logits, torch.tensor([0]), camera)
    assert loss == pytest.approx(math.log(1 + math.exp(-1)))


def test_a_blocks_proxies_share_the_target_across_cameras():
    logits = torch.tensor([[4.0, 2, 1]]).log()
    loss = across_cameras(logits, torch.tensor([0]), block=torch.tensor([5, 6, 5]))
    assert loss == pytest.approx(-(math.log(4 / 7) + math.log(1 / 7)) / 2)


def test_distillation_believes_in_each_cameras_best_proxy_as_far_as_it_is_near():
    logits = torch.zeros(1, 5, requires_grad=True)
    teacher, camera = torch.tensor([[0.9, 0.5, 0.5, 0.1, 0.1]]), torch.tensor([0, 0, 1, 1, 2])
    distillation(logits, teacher, camera, 3).backward()
    expected = torch.tensor([[0.0, -8, -2, -10, -4]]).softmax(dim=1)
    torch.testing.assert_close(1 / 5 - logits.grad, expected)


def test_non_local_starts_as_the_identity():
    torch.manual_seed(0)
    block, maps = NonLocal(6).eval(), torch.randn(2, 6, 4, 3)
    torch.testing.assert_close(block(maps), maps)


def test_stripe_pooling():
    maps = torch.tensor([[1.0, 2], [3, 3]]).view(1, 1, 2, 2)
    torch.testing.assert_close(stripe_gem(maps, 2), torch.tensor([[4.5 ** (1 / 3), 3]]))
    uneven = torch.rand(2, 5, 6, 3)
    expected = torch.nn.functional.adaptive_avg_pool2d(uneven, (4, 1)).transpose(1, 2).flatten(1)
    torch.testing.assert_close(stripe_mean(uneven, 4), expected)


@pytest.mark.parametrize(("modality", "channels"), [("visible", 3), ("infrared", 1)])
def test_augmentation_is_seeded_and_differs_by_image(modality, channels):
    images = torch.rand(1, channels, 24, 12).repeat(6, 1, 1, 1)
    first, again = (
        augment(images, modality, Chances.of(AugmentConfig(), 2, 0), thrown(images))
        for _ in range(2)
    )
    assert first.shape == images.shape
    assert torch.equal(first, again)
    assert len(first.flatten(1).unique(dim=0)) == 6


def test_augmentation_follows_the_data():
    assert Chances.of(AugmentConfig(), 1, 0) == Chances(erase=0.5, light=1)  # it keeps its colour
    assert Chances.of(AugmentConfig(channels=0.2), 1, 1).channels == 0.2
    assert [Chances.of(AugmentConfig(), 2, share).polarity for share in (0, 0.5, 1)] == [
        0.5,
        0.25,
        0,
    ]


def test_greyscale_is_luma():
    config = Chances(grey=1)
    red = torch.tensor([1.0, 0, 0]).view(1, 3, 1, 1).repeat(2, 1, 8, 4)
    torch.testing.assert_close(
        augment(red, "visible", config, thrown(red)), torch.full_like(red, 0.299)
    )


def test_another_band_may_see_a_colour_as_light_or_dark_but_leaves_grey_alone():
    def seen(*colour):
        images = torch.tensor(colour).view(1, 3, 1, 1).repeat(400, 1, 8, 4)
        return augment(images, "visible", Chances(channels=1), thrown(images))[:, 0, 0, 0]

    torch.testing.assert_close(seen(0.5, 0.5, 0.5), torch.full((400,), 0.5))
    coloured = seen(0.7, 0.5, 0.3)  # no mix of its channels lies outside 0.3 to 0.7
    darker, lighter = (coloured < 0.3).float().mean(), (coloured > 0.7).float().mean()
    assert min(darker, lighter) > 0.15
    assert abs(darker - lighter) < 0.1
