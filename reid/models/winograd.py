"""3x3 convolutions in float32 on a CPU, by Winograd's method (Lavin and Gray, CVPR 2016).

A 4x4 tile of the output takes 36 multiplications for each pair of channels, instead of 144:

    tile = A^T [(G weight G^T) * (B^T patch B)] A

Each factor in the brackets has a value at 36 *points*. A *grid* is a (n, height, width) array that
says in which row of a (rows, channels) matrix each pixel, or each tile's point, is kept.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numba
import numpy as np
import torch
from torch import Tensor, nn

from cluster.base import Floats, Ints, share_threads_with_numba

_POINTS = 0, 0.75, -0.75, 1.5, -1.5  # and infinity
_TERMS = 6  # as the points come in opposite pairs, no row or column of a transform has more


class Sparse(NamedTuple):
    """A matrix with at most `_TERMS` numbers in a row: their columns and values."""

    columns: Ints
    values: Floats

    @classmethod
    def of(cls, matrix: np.ndarray) -> "Sparse":
        columns = np.argsort(-abs(matrix), axis=1)[:, :_TERMS]
        values = np.take_along_axis(matrix, columns, axis=1).astype(np.float32)
        missing = (0, 0), (0, _TERMS - columns.shape[1])
        return cls(np.pad(columns, missing), np.pad(values, missing))


@numba.njit(inline="always")
def _add_up(rows: Floats, chosen: Ints, weights: Floats, total: Floats) -> None:
    # Spelt out, since Numba would read a loop's weights again for every channel.
    a, b, c, d, e, f = chosen
    u, v, w, x, y, z = weights
    for at in range(len(total)):
        total[at] = (u * rows[a, at] + v * rows[b, at] + w * rows[c, at]) + (
            x * rows[d, at] + y * rows[e, at] + z * rows[f, at]
        )


@numba.njit(cache=True, parallel=True, error_model="numpy", fastmath={"contract"})
def _transform(
    source: Floats, source_grid: Ints, down_columns: Ints, down: Floats,
    across_columns: Ints, across: Floats, result: Floats, result_grid: Ints,
) -> None:  # fmt: skip
    """For each image and channel, result = down @ source @ across^T."""
    count, _, width = source_grid.shape
    for image in numba.prange(count):
        line = np.empty((width, source.shape[1]), np.float32)
        chosen = np.empty(_TERMS, np.int64)
        for y in range(len(down)):
            for x in range(width):
                for term in range(_TERMS):
                    chosen[term] = source_grid[image, down_columns[y, term], x]
                _add_up(source, chosen, down[y], line[x])
            for x in range(len(across)):
                _add_up(line, across_columns[x], across[x], result[result_grid[image, y, x]])


class Transform:
    """From maps to (points, tiles, channels), and its transpose from those to maps."""

    def __init__(self, down: np.ndarray, across: np.ndarray, count: int) -> None:
        """`down` is (tiles, points, height), and `across` likewise."""
        rows, points_down, height = down.shape
        columns, points_across, width = across.shape
        self._shape = points_down * points_across, count * rows * columns
        tiles = np.arange(np.prod(self._shape)).reshape(-1, points_across, count, rows, columns)
        self._tiles = tiles.transpose(2, 3, 0, 4, 1).reshape(count, rows * points_down, -1).copy()
        self._pixels = np.arange(count * height * width).reshape(count, height, width)
        down, across = down.reshape(-1, height), across.reshape(-1, width)
        self._there = *Sparse.of(down), *Sparse.of(across)
        self._back = *Sparse.of(down.T), *Sparse.of(across.T)

    def __call__(self, maps: Tensor) -> Tensor:
        share_threads_with_numba()
        tiles = maps.new_empty(*self._shape, maps.shape[1])
        _transform(_rows(maps), self._pixels, *self._there, _rows(tiles.mT), self._tiles)
        return tiles

    def transposed(self, tiles: Tensor) -> Tensor:
        count, *size = self._pixels.shape
        maps = torch.empty((count, tiles.shape[2], *size), memory_format=torch.channels_last)
        _transform(_rows(tiles.mT), self._tiles, *self._back, _rows(maps), self._pixels)
        return maps


def _rows(tensor: Tensor) -> Floats:
    """View as (rows, channels) a tensor whose second axis is the channels."""
    return tensor.detach().movedim(1, -1).contiguous().view(-1, tensor.shape[1]).numpy()


def _axis(length: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return B^T, G and A along one axis. The first and last are laid out for every tile."""
    step = min((4, 3), key=lambda step: -(-length // step) * (step + 2))

    def at_points(terms: int) -> np.ndarray:
        return np.vstack([np.vander(_POINTS[: step + 1], terms, True), np.eye(terms)[-1]])

    def tiled(matrix: np.ndarray, border: int) -> np.ndarray:
        covered = np.arange(0, length, step)[:, None] + np.arange(matrix.shape[1]) - border
        return matrix @ (covered[:, :, None] == np.arange(length))

    return tiled(np.linalg.inv(at_points(step + 2)).T, 1), at_points(3), tiled(at_points(step), 0)


class Plan:
    """The three transforms, for maps of one shape."""

    def __init__(self, count: int, height: int, width: int) -> None:
        patch, weight, output = zip(_axis(height), _axis(width), strict=True)
        self.patch = Transform(patch[0], patch[1], count)
        self.output = Transform(output[0], output[1], count)
        self._weight = np.kron(*weight).astype(np.float32)

    def filters(self, weight: Tensor) -> Tensor:
        """Transform (out, in, 3, 3) to (points, out, in)."""
        matrices = torch.from_numpy(self._weight).expand(len(weight), -1, -1)
        return matrices.bmm(weight.movedim(1, -1).flatten(1, 2)).transpose(0, 1)

    def filters_transposed(self, filters: Tensor) -> Tensor:
        matrices = torch.from_numpy(self._weight.T).expand(filters.shape[1], -1, -1)
        return matrices.bmm(filters.transpose(0, 1)).unflatten(1, (3, 3)).movedim(-1, 1)


_plan = lru_cache(64)(Plan)


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor) -> Tensor:
        plan = ctx.plan = _plan(len(maps), *maps.shape[2:])
        tiles, filters = plan.patch(maps), plan.filters(weight)
        ctx.save_for_backward(tiles, filters)
        return plan.output.transposed(tiles @ filters.mT)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor]:
        plan, (tiles, filters) = ctx.plan, ctx.saved_tensors
        slopes = plan.output(gradients[0])
        return plan.patch.transposed(slopes @ filters), plan.filters_transposed(slopes.mT @ tiles)


def convolve(conv: nn.Conv2d, maps: Tensor) -> Tensor:
    """Return `conv(maps)`: by Winograd's method, where that applies."""
    shape = conv.kernel_size, conv.stride, conv.padding, conv.dilation, conv.groups
    plain = shape == ((3, 3), (1, 1), (1, 1), (1, 1), 1) and conv.bias is None
    in_float32 = maps.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if plain and maps.is_cpu and in_float32:
        return _Convolve.apply(maps, conv.weight)
    return conv(maps)
