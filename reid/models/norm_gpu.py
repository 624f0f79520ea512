"""Grouped batch norm with its shortcut and ReLU, in Triton: two passes over the maps each way.

Channels-last maps are (groups, rows, width). The first pass sums spans of rows, a small kernel
turns those sums into a (groups, 4, width) table, and the second pass applies the table.
"""

from typing import Any, TypeAlias

import torch
import triton
import triton.language as tl
from torch import Tensor

_TILE, _PROGRAMS = 4096, 1024  # enough to keep a large GPU's memory busy
_FEWEST_TILES = 4  # in a span, to pay for summing across the threads
# A pointer, a number, a block of either, or None. Triton reads the annotations at run time.
Value: TypeAlias = tl.tensor  # noqa: UP040
_NARROW = tl.constexpr(16)


@triton.jit
def _tile(
    start: Value, channel: Value, rows: Value, width: Value, HEIGHT: tl.constexpr
) -> tuple[Value, Value]:
    row = start + tl.arange(0, HEIGHT)
    at = (tl.program_id(1) * rows + row).to(tl.int64)[:, None] * width + channel[None, :]
    return at, (row < rows)[:, None]


@triton.jit
def _place(width: Value, WIDTH: tl.constexpr) -> tuple[Value, Value]:
    """This program's number along the rows, and its channels."""
    across = width // WIDTH
    return tl.program_id(0) // across, tl.program_id(0) % across * WIDTH + tl.arange(0, WIDTH)


@triton.jit
def _entry(table: Value, line: Value, channel: Value, width: Value) -> Value:
    return table + (tl.program_id(1) * 4 + line) * width + channel


@triton.jit
def _over_groups(table: Value, line: Value, channel: Value, width: Value) -> Value:
    total = tl.zeros(channel.shape, tl.float32)
    for group in range(tl.num_programs(1)):
        total += tl.load(table + (group * 4 + line) * width + channel)
    return total


@triton.jit
def _sum(
    maps: Value, gradient: Value, output: Value, passed: Value, table: Value, sums: Value,
    span: Value, rows: Value, width: Value, HEIGHT: tl.constexpr, WIDTH: tl.constexpr,
) -> None:  # fmt: skip
    """The sums of v and of v * maps. v is the maps, or the gradient that got through the ReLU.

    That is known from the `table`, or with a shortcut from the `output`, and then kept in `passed`.
    """
    number, channel = _place(width, WIDTH)
    plain, product = tl.zeros((HEIGHT, WIDTH), tl.float32), tl.zeros((HEIGHT, WIDTH), tl.float32)
    if table is not None:
        scale = tl.load(_entry(table, 2, channel, width))[None, :]
        shift = tl.load(_entry(table, 3, channel, width))[None, :]
    for start in range(number * span, (number + 1) * span, HEIGHT):
        at, real = _tile(start, channel, rows, width, HEIGHT)
        x = tl.load(maps + at, real, 0.0).to(tl.float32)
        v = x
        if gradient is not None:
            v = tl.load(gradient + at, real, 0.0).to(tl.float32)
        if table is not None:
            v = tl.where(x * scale + shift > 0, v, 0.0)
        if output is not None:
            v = tl.where(tl.load(output + at, real, 0.0) > 0, v, 0.0)
            tl.store(passed + at, v, real)
        plain += v
        product += v * x
    spans = tl.num_programs(0) // (width // WIDTH)
    own = sums + (tl.program_id(1) * spans + number) * 2 * width + channel
    tl.store(own, tl.sum(plain, 0))
    tl.store(own + width, tl.sum(product, 0))


@triton.jit
def _tabulate(
    sums: Value, weight: Value, bias: Value, table: Value, slopes: Value,
    eps: Value, spans: Value, rows: Value, width: Value, SPANS: tl.constexpr,
) -> None:  # fmt: skip
    """Forwards, fill `table`: mean, variance, scale and shift. Backwards, fill `slopes`: the
    gradients of weight and bias, and the scale and shift that the maps' gradient takes of them."""
    channel, span = _place(width, _NARROW)[1], tl.arange(0, SPANS)[:, None]
    own = sums + (tl.program_id(1) * spans + span) * 2 * width + channel[None, :]
    plain = tl.sum(tl.load(own, span < spans, 0.0), 0)
    product = tl.sum(tl.load(own + width, span < spans, 0.0), 0)
    if slopes is None:
        first = plain / rows
        second = tl.maximum(product / rows - first * first, 0.0)
        scale = tl.load(weight + channel) * tl.rsqrt(second + eps)
        shift, target = tl.load(bias + channel) - first * scale, table
    else:
        mean = tl.load(_entry(table, 0, channel, width))
        inverse = tl.rsqrt(tl.load(_entry(table, 1, channel, width)) + eps)
        share = tl.load(_entry(table, 2, channel, width)) / rows
        first, second = (product - plain * mean) * inverse, plain
        scale = -share * first * inverse
        shift, target = -share * plain - scale * mean, slopes
    tl.store(_entry(target, 0, channel, width), first)
    tl.store(_entry(target, 1, channel, width), second)
    tl.store(_entry(target, 2, channel, width), scale)
    tl.store(_entry(target, 3, channel, width), shift)


@triton.jit
def _forward(
    maps: Value, shortcut: Value, output: Value, table: Value, mean: Value, variance: Value,
    momentum: Value, RELU: tl.constexpr,
    rows: Value, width: Value, HEIGHT: tl.constexpr, WIDTH: tl.constexpr,
) -> None:  # fmt: skip
    number, channel = _place(width, WIDTH)
    at, real = _tile(number * HEIGHT, channel, rows, width, HEIGHT)
    y = tl.load(maps + at, real).to(tl.float32) * tl.load(_entry(table, 2, channel, width))[None, :]
    y += tl.load(_entry(table, 3, channel, width))[None, :]
    if shortcut is not None:
        y += tl.load(shortcut + at, real).to(tl.float32)
    if RELU:
        y = tl.maximum(y, 0.0, propagate_nan=tl.PropagateNan.ALL)
    tl.store(output + at, y, real)
    if number + tl.program_id(1) == 0:
        kept, share = 1 - momentum, momentum / tl.num_programs(1)
        middle = kept * tl.load(mean + channel) + share * _over_groups(table, 0, channel, width)
        spread = share * _over_groups(table, 1, channel, width) * rows / (rows - 1)
        spread += kept * tl.load(variance + channel)
        tl.debug_barrier()  # several threads may hold one channel
        tl.store(mean + channel, middle)
        tl.store(variance + channel, spread)


@triton.jit
def _backward(
    maps: Value, gradient: Value, table: Value, slopes: Value,
    for_maps: Value, for_weight: Value, for_bias: Value,
    RELU: tl.constexpr, rows: Value, width: Value, HEIGHT: tl.constexpr, WIDTH: tl.constexpr,
) -> None:  # fmt: skip
    number, channel = _place(width, WIDTH)
    at, real = _tile(number * HEIGHT, channel, rows, width, HEIGHT)
    x, v = tl.load(maps + at, real).to(tl.float32), tl.load(gradient + at, real).to(tl.float32)
    scale = tl.load(_entry(table, 2, channel, width))[None, :]
    if RELU:
        v = tl.where(x * scale + tl.load(_entry(table, 3, channel, width))[None, :] > 0, v, 0.0)
    v = v * scale + x * tl.load(_entry(slopes, 2, channel, width))[None, :]
    tl.store(for_maps + at, v + tl.load(_entry(slopes, 3, channel, width))[None, :], real)
    if number + tl.program_id(1) == 0:
        tl.store(for_weight + channel, _over_groups(slopes, 0, channel, width))
        tl.store(for_bias + channel, _over_groups(slopes, 1, channel, width))


class _Tiling:
    def __init__(self, maps: Tensor, groups: int) -> None:
        self.groups, self.width = groups, (width := maps.shape[1])
        self.rows, tile_width = maps.numel() // width // groups, min(128, width & -width)
        self.shape = self.rows, width, (height := _TILE // tile_width), tile_width
        tiles, self._across = triton.cdiv(self.rows, height), width // tile_width
        self.grid = tiles * self._across, groups
        self._spans = max(1, min(_PROGRAMS // (groups * self._across), tiles // _FEWEST_TILES))
        self._span = triton.cdiv(tiles, self._spans) * height

    def tabulate(self, summed: tuple[Any, ...], tables: tuple[Any, ...], eps: float) -> None:
        groups, spans = self.groups, self._spans
        sums = summed[0].new_empty((groups, spans, 2, self.width), dtype=torch.float32)
        _sum[spans * self._across, groups](*summed, sums, self._span, *self.shape, num_warps=8)
        _tabulate[self.width // _NARROW.value, groups](
            sums, *tables, eps, spans, self.rows, self.width, triton.next_power_of_2(spans)
        )


def _channels_last(maps: Tensor) -> Tensor:
    return maps.contiguous(memory_format=torch.channels_last)


class Norm(torch.autograd.Function):
    """The width is a multiple of 16. `running` is mean, variance, their momentum, and eps."""

    @staticmethod
    def forward(
        ctx: Any, maps: Tensor, weight: Tensor, bias: Tensor, shortcut: Tensor | None,
        relu: bool, groups: int, running: tuple[Tensor, Tensor, float, float],
    ) -> Tensor:  # fmt: skip
        maps, tiling = _channels_last(maps), _Tiling(maps, groups)
        shortcut = None if shortcut is None else _channels_last(shortcut)
        table, output = weight.new_empty((groups, 4, len(weight))), torch.empty_like(maps)
        tiling.tabulate((maps, None, None, None, None), (weight, bias, table, None), running[3])
        _forward[tiling.grid](maps, shortcut, output, table, *running[:3], relu, *tiling.shape)
        ctx.tiling, ctx.relu, ctx.added, ctx.eps = tiling, relu, shortcut is not None, running[3]
        ctx.save_for_backward(maps, table, output if relu and ctx.added else None)
        return output

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        (maps, table, output), tiling = ctx.saved_tensors, ctx.tiling
        gradient, slopes = _channels_last(gradients[0]), torch.empty_like(table)
        passed, relu = gradient if output is None else torch.empty_like(maps), ctx.relu > ctx.added
        summed = maps, gradient, output, passed, table if relu else None
        tiling.tabulate(summed, (None, None, table, slopes), ctx.eps)
        results = torch.empty_like(maps), *(table.new_empty(tiling.width) for _ in range(2))
        _backward[tiling.grid](maps, passed, table, slopes, *results, relu, *tiling.shape)
        return *results, passed if ctx.added else None, None, None, None
