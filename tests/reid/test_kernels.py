"""Our forms of norms, convolutions, attention and pooling against their definitions."""

import copy
from itertools import product

import pytest
import torch

from reid.models import ghost_norm_cpu
from reid.models.ghost_norm import GhostBatchNorm
from reid.models.layers import NonLocal, stripe_gem, stripe_mean
from reid.models.winograd import convolve


def assert_alike(module, inputs, ours, theirs, tolerance=1e-3):
    """The outputs, every gradient, and the running statistics."""
    results = []
    for call in (ours, theirs):
        own, given = copy.deepcopy(module), [one.clone().requires_grad_() for one in inputs]
        output = call(own, *given)
        output.backward(torch.arange(output.numel()).sin().bfloat16().to(output).view(output.shape))
        leaves = *given, *own.parameters()
        gradients = [torch.zeros_like(one) if one.grad is None else one.grad for one in leaves]
        results.append([output, *gradients, *(b for b in own.buffers() if b.is_floating_point())])
    torch.testing.assert_close(*results, atol=tolerance / 5, rtol=tolerance)


def shaken(module):
    for values in (*module.parameters(), *(b for b in module.buffers() if b.is_floating_point())):
        values.data += 0.3 * torch.rand_like(values)
    return module


@pytest.mark.parametrize("mean", [1, 12])  # a variance from raw moments would cancel at the second
def test_the_numba_kernel_equals_torchs_norm(mean):
    kernel, dtype = ghost_norm_cpu.Norm, torch.bfloat16
    torch.manual_seed(0)
    shapes = (2, (4, 48, 5, 3)), (1, (3, 256, 11, 9)), (3, (48, 64, 1, 1))
    for (groups, shape), ending in product(shapes, ("none", "relu", "shortcut")):

        def ours(norm, maps, shortcut, groups=groups, ending=ending):
            running = norm.running_mean, norm.running_var, norm.momentum, norm.eps
            added = shortcut.to(dtype) if ending == "shortcut" else None
            given = maps.to(dtype), norm.weight, norm.bias, added, ending != "none"
            return kernel.apply(*given, groups, running).float()

        def torchs(norm, maps, shortcut, groups=groups, ending=ending):
            with (grouped := GhostBatchNorm(groups)):
                if ending == "none":
                    return norm(maps)
                return grouped.with_relu(norm, maps, shortcut if ending == "shortcut" else None)

        norm = shaken(torch.nn.BatchNorm2d(shape[1]))
        inputs = (torch.randn(2, *shape) + mean).bfloat16().float()
        assert_alike(norm, inputs, ours, torchs, 1e-2)


def test_winograd_equals_torchs_convolution():
    def ours(conv, maps):
        output = convolve(conv, maps)
        assert output.grad_fn.name() == "_ConvolveBackward"
        return output

    torch.manual_seed(0)
    for (height, width), layout in product(
        ((12, 6), (24, 12), (1, 1), (2, 17), (7, 5), (9, 3)),
        (torch.channels_last, torch.contiguous_format),
    ):
        conv = torch.nn.Conv2d(11, 19, 3, padding=1, bias=False).to(memory_format=layout)
        maps = torch.randn(3, 11, height, width).to(memory_format=layout)
        assert_alike(conv, [maps], ours, lambda conv, maps: conv(maps), 3e-3)


@pytest.mark.parametrize(
    "other", [{"stride": 2}, {"dilation": 2}, {"groups": 2}, {"bias": True}, {"padding": 0}]
)
def test_other_convolutions_are_left_to_torch(other):
    conv = torch.nn.Conv2d(4, 4, 3, **{"padding": 1, "bias": False} | other)
    maps = torch.randn(8, 4, 12, 6)
    assert torch.equal(convolve(conv, maps), conv(maps))


@pytest.mark.parametrize(("training", "groups"), [(True, 1), (True, 2), (False, 1)])
def test_non_local_equals_its_definition(training, groups):
    def defined(block, maps):
        query, key, value = block.project(maps).flatten(2).split(1, dim=1)
        attended = ((query.mT @ key / 12) @ value.mT).view(4, 1, 4, 3)
        with GhostBatchNorm(groups):
            return maps + block.norm(block.expand(attended))

    torch.manual_seed(0)
    block = shaken(NonLocal(8)).train(training)
    assert_alike(block, [torch.randn(4, 8, 4, 3)], lambda own, maps: own(maps, groups), defined)


def test_gem_equals_its_definition():
    torch.manual_seed(0)
    assert_alike(
        torch.nn.Identity(),
        [torch.randn(2, 5, 6, 7)],
        lambda _, maps: stripe_gem(maps, 4),
        lambda _, maps: (stripe_mean(maps.relu() ** 3, 4) + 1e-12) ** (1 / 3),
    )
