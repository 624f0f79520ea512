import math

import pytest
import torch

from reid.config import AugmentConfig, Chances, LossConfig
from reid.data.augment import Dice, augment
from reid.losses.cross_modal import block_contrast, prototype_distillation
from reid.losses.objective import Objective, Targets
from reid.losses.qgm import noise_suppression, pairwise_margin
from reid.models.layers import NonLocal, stripe_gem, stripe_mean


def thrown(images):
    return Dice.throw(len(images), slice(None), images.shape[2:], torch.Generator().manual_seed(1))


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


def objective(**settings):
    visible = Targets(at(0, 180), at(0, 180), torch.tensor([0, 1]))
    infrared = Targets(at(120, 60), at(120, 60), torch.tensor([1, 0]))
    return Objective(LossConfig(**settings), {"visible": visible, "infrared": infrared})


BATCH = (
    {"visible": at(0), "infrared": at(150)},
    dict.fromkeys(("visible", "infrared"), torch.tensor([0])),
)


def test_the_papers_total():
    terms = objective(temperature=1, mu=0.5, lambda_ma=1, lambda_distil=0, lambda_block=0)(*BATCH)
    nce = (math.log(1 + math.exp(-2)) + math.log(1 + math.exp(-(0.75**0.5)))) / 2
    assert terms["ra"] == pytest.approx(0.5 * nce)
    assert terms["ma"] == pytest.approx((0.25 + 0) / 2)  # cosines 0.5 and 0.87 to matched nodes
    assert terms["ns"] == pytest.approx((1 + 0.25 + 0.75 + 0) / 4)
    assert terms["loss"] == pytest.approx(terms["ra"] + terms["ma"] + 0.4 * terms["ns"])


def test_memory_moves_only_for_clusters_in_the_batch():
    one = objective(momentum=0.5)
    one.remember(*BATCH)
    torch.testing.assert_close(one.targets["infrared"].memory, at(135, 60))


def test_distillation_pulls_towards_the_nearest_prototype_of_the_other_modality():
    angle = torch.zeros(1, requires_grad=True)
    image = torch.stack([angle.cos(), angle.sin()], dim=1)
    prototype_distillation(image, at(0), [at(0, 180), at(50, -120)], 0.1).backward()
    assert angle.grad < -1


def test_block_contrast():
    loss = block_contrast(at(0, 60, 90), torch.tensor([4, 4, 7]))
    expected = (math.log(1 + math.exp(-5)) + math.log(1 + math.exp(10 * 0.75**0.5 - 5))) / 2
    assert loss == pytest.approx(expected, rel=1e-4)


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
        augment(images, modality, AugmentConfig().suited(2, 0), *thrown(images)) for _ in range(2)
    )
    assert first.shape == images.shape
    assert torch.equal(first, again)
    assert len(first.flatten(1).unique(dim=0)) == 6


def test_augmentation_follows_the_data():
    assert AugmentConfig().suited(1, 0) == Chances(erase=0.5)  # one modality keeps its colour
    assert AugmentConfig(channels=0.2).suited(1, 1).channels == 0.2
    assert [AugmentConfig().suited(2, share).polarity for share in (0, 0.5, 1)] == [0.5, 0.25, 0]


def test_greyscale_is_luma():
    config = Chances(grey=1)
    red = torch.tensor([1.0, 0, 0]).view(1, 3, 1, 1).repeat(2, 1, 8, 4)
    torch.testing.assert_close(
        augment(red, "visible", config, *thrown(red)), torch.full_like(red, 0.299)
    )
