"""Ghost batch norm, shortcut and ReLU in two passes on a CPU, in bfloat16.

Numba has no bfloat16, so the kernels get the bits.
"""

from typing import Any

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cluster.base import Floats, share_threads_with_numba

Bits = NDArray[np.uint16]
"""(groups, rows, width). With no rows, there is no such tensor."""

_SPANS = 8  # of each group. It is fixed, so that no sum depends on the number of threads.
_kernel = numba.njit(cache=True, parallel=True, error_model="numpy", fastmath={"contract"})


@numba.njit(inline="always")
def _wide(bits: np.uint16) -> np.float32:
    return np.uint32(np.uint32(bits) << np.uint32(16)).view(np.float32)


@numba.njit(inline="always")
def _narrow(value: np.float32) -> np.uint16:
    bits = np.float32(value).view(np.uint32)
    half = np.uint32(16)
    odd = np.uint32(bits >> half) & np.uint32(1)
    return np.uint16(np.uint32(bits + np.uint32(0x7FFF) + odd) >> half)


@_kernel
def _sums(maps: Bits, gradient: Bits, output: Bits, passed: Bits) -> Floats:
    """Sum the gradient, and its product with the maps, by group and channel.

    With an `output`, the gradient is first masked by that ReLU, and written to `passed`.
    """
    groups, rows, width = maps.shape
    sums = np.empty((_SPANS, 2, groups, width), np.float32)
    for job in numba.prange(groups * _SPANS):
        group, span = divmod(np.int64(job), _SPANS)
        plain, product = np.zeros(width, np.float32), np.zeros(width, np.float32)
        for row in range(rows * span // _SPANS, rows * (span + 1) // _SPANS):
            x, v = maps[group, row], gradient[group, row]
            if output.size:
                y = output[group, row]
                given = v
                v = passed[group, row]
                for at in range(width):
                    v[at] = given[at] * np.uint16(y[at] != 0)
            for at in range(width):
                plain[at] += _wide(v[at])
                product[at] += _wide(v[at]) * _wide(x[at])
        sums[span, 0, group], sums[span, 1, group] = plain, product
    return sums


@_kernel
def _mix(maps: Bits, other: Bits, table: Floats, relu: bool, result: Bits) -> None:
    """Write maps * table[0] + table[1] + other * table[2] to `result`, by group and channel."""
    groups, rows, width = maps.shape
    for job in numba.prange(groups * _SPANS):
        group, span = divmod(np.int64(job), _SPANS)
        first, second, third = table[0, group], table[1, group], table[2, group]
        for row in range(rows * span // _SPANS, rows * (span + 1) // _SPANS):
            x, z, y = maps[group, row], other[group, row], result[group, row]
            for at in range(width):
                value = _wide(x[at]) * first[at] + second[at] + _wide(z[at]) * third[at]
                y[at] = _narrow(np.float32(0) if relu and value <= 0 else value)


def _bits(maps: Tensor | None, groups: int) -> Bits:
    if maps is None:
        return np.empty((0, 0, 0), np.uint16)
    rows = maps.detach().movedim(1, -1).contiguous().view(groups, -1, maps.shape[1])
    return rows.view(torch.uint16).numpy()


class Norm(torch.autograd.Function):
    """`running` holds the running mean and variance, their momentum, and eps."""

    @staticmethod
    def forward(
        ctx: Any, maps: Tensor, weight: Tensor, bias: Tensor, shortcut: Tensor | None,
        relu: bool, groups: int, running: tuple[Tensor, Tensor, float, float],
    ) -> Tensor:  # fmt: skip
        share_threads_with_numba()
        x = _bits(maps, groups)
        none = _bits(None, groups)
        *kept, momentum, eps = running
        count = x.shape[1]
        output = torch.empty_like(maps, memory_format=torch.channels_last)
        mean, squares = _sums(x, x, none, none).sum(axis=0) / count
        variance = (squares - mean * mean).clip(0)
        scale = weight.detach().numpy() * (inverse := (variance + eps) ** -0.5)
        added = np.full_like(mean, shortcut is not None)
        table = np.stack([scale, bias.detach().numpy() - mean * scale, added])
        _mix(
            x,
            x if shortcut is None else _bits(shortcut, groups),
            table,
            relu,
            _bits(output, groups),
        )
        for old, new in zip(kept, (mean, variance * count / (count - 1)), strict=True):
            old.lerp_(torch.from_numpy(new.mean(axis=0)), momentum)
        ctx.statistics = (mean, inverse, scale)
        ctx.added = shortcut is not None
        ctx.save_for_backward(maps, output if relu else None)
        return output

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        (maps, output), (mean, inverse, scale) = ctx.saved_tensors, ctx.statistics
        (gradient,) = gradients
        for_maps = torch.empty_like(maps, memory_format=torch.channels_last)
        passed = gradient if output is None else torch.empty_like(for_maps)
        x, given, y, v, result = (
            _bits(t, len(mean)) for t in (maps, gradient, output, passed, for_maps)
        )
        for_bias, products = _sums(x, given, y, v).sum(axis=0)
        for_weight, share = (products - for_bias * mean) * inverse, scale / x.shape[1]
        slope = -share * for_weight * inverse
        _mix(x, v, np.stack([slope, -share * for_bias - slope * mean, scale]), False, result)
        totals = (torch.from_numpy(one.sum(axis=0)) for one in (for_weight, for_bias))
        return for_maps, *totals, passed if ctx.added else None, None, None, None
