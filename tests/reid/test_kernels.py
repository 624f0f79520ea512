"""Grouped norms against torch's. Run as a script, this checks the Triton kernels."""

import copy
import os
import subprocess
import sys
from itertools import product
from unittest.mock import Mock

import pytest
import torch

from reid.models import norm_cpu
from reid.models.layers import NonLocal, stripe_gem, stripe_mean
from reid.models.norm import GroupedNorm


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
    torch.testing.assert_close(*results, atol=2e-4, rtol=tolerance)


def shaken(module):
    for values in (*module.parameters(), *(b for b in module.buffers() if b.is_floating_point())):
        values.data += 0.3 * torch.rand_like(values)
    return module


def check_kernels(kernel, device, dtype=torch.float32):
    torch.manual_seed(0)
    shapes = (2, (4, 48, 5, 3)), (1, (3, 256, 11, 9)), (3, (12, 64, 1, 1))
    for (groups, shape), ending in product(shapes, ("none", "relu", "shortcut")):

        def ours(norm, maps, shortcut, groups=groups, ending=ending):
            running = norm.running_mean, norm.running_var, norm.momentum, norm.eps
            added = shortcut.to(dtype) if ending == "shortcut" else None
            given = maps.to(dtype), norm.weight, norm.bias, added, ending != "none"
            return kernel.apply(*given, groups, running).float()

        def torchs(norm, maps, shortcut, groups=groups, ending=ending):
            with (grouped := GroupedNorm(groups)):
                if ending == "none":
                    return norm(maps)
                return grouped.with_relu(norm, maps, shortcut if ending == "shortcut" else None)

        norm = shaken(torch.nn.BatchNorm2d(shape[1], eps=0.1)).to(device)
        inputs = (torch.randn(2, *shape, device=device) + 1).bfloat16().float()
        assert_alike(norm, inputs, ours, torchs, 1e-3 if dtype == torch.float32 else 5e-3)


def test_the_cpu_kernels_equal_torchs_norm():
    check_kernels(norm_cpu.Norm, "cpu", torch.bfloat16)


@pytest.mark.slow
def test_the_gpu_kernels_equal_torchs_norm():
    pytest.importorskip("triton")
    interpreted = {} if torch.cuda.is_available() else {"TRITON_INTERPRET": "1"}
    subprocess.run([sys.executable, __file__], env=os.environ | interpreted, check=True)


@pytest.mark.slow
@pytest.mark.parametrize(("capability", "dtype"), [(90, torch.bfloat16), (75, torch.float32)])
def test_the_gpu_kernels_compile(monkeypatch, capability, dtype):
    """For an H100 and a T4. The interpreter takes much that the compiler refuses."""
    triton = pytest.importorskip("triton")
    from reid.models.norm_gpu import Norm

    target = triton.backends.compiler.GPUTarget("cuda", capability, 32)
    card = Mock(get_current_target=lambda: target)
    monkeypatch.setattr(triton.runtime.driver, "_active", card)
    run, built = triton.JITFunction.run, set()

    def build(kernel, *given, warmup, **options):
        compiled = run(kernel, *given, warmup=True, **options)
        assert compiled.metadata.shared <= 48 * 1024  # what every card has
        built.add((compiled.name, compiled.asm["cubin"][:4]))

    monkeypatch.setattr(triton.JITFunction, "run", build)
    # A number that is 1, such as the second shape's spans, becomes a constant of the kernel.
    for shape, ending in product([(16, 256, 72, 36), (2, 48, 3, 3)], ("none", "relu", "shortcut")):
        maps = torch.empty(shape, dtype=dtype, requires_grad=True)
        weight, shortcut = torch.empty(shape[1]), maps if ending == "shortcut" else None
        running = weight, weight, 0.1, 1e-5
        Norm.apply(maps, weight, weight, shortcut, ending != "none", 2, running).backward(maps)
    assert built == {(name, b"\x7fELF") for name in ("_sum", "_tabulate", "_forward", "_backward")}


@pytest.mark.parametrize(("training", "groups"), [(True, 1), (True, 2), (False, 1)])
def test_non_local_equals_its_definition(training, groups):
    def defined(block, maps):
        query, key, value = block.project(maps).flatten(2).split(1, dim=1)
        attended = ((query.mT @ key / 12) @ value.mT).view(4, 1, 4, 3)
        with GroupedNorm(groups):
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


if __name__ == "__main__":
    from reid.models.norm_gpu import Norm

    check_kernels(Norm, "cuda" if torch.cuda.is_available() else "cpu")
    if torch.cuda.is_available():  # Triton's interpreter has no bfloat16
        check_kernels(Norm, "cuda", torch.bfloat16)
