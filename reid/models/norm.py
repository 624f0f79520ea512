"""Batch norm over groups of a fixed size, so that no statistic depends on the number of workers."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode


class GroupedNorm(TorchFunctionMode):
    """Within this context, any backbone's batch norm treats a batch as `groups` equal parts.

    The running statistics follow the mean over the groups.
    """

    def __init__(self, groups: int) -> None:
        super().__init__()
        self.groups = groups

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is F.batch_norm:
            return _batch_norm(self.groups, *args, **(kwargs or {}))
        return func(*args, **(kwargs or {}))


def _batch_norm(
    groups: int,
    maps: Tensor,
    mean: Tensor,
    variance: Tensor,
    weight: Tensor,
    bias: Tensor,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    options = weight, bias, training, momentum, eps
    if not training:
        return F.batch_norm(maps, mean, variance, *options)
    if not torch.compiler.is_compiling():
        means, variances = ([one.clone() for _ in range(groups)] for one in (mean, variance))
        parts = zip(maps.chunk(groups), means, variances, strict=True)
        normed = torch.cat([F.batch_norm(part, m, v, *options) for part, m, v in parts])
        mean.copy_(torch.stack(means).mean(dim=0))
        variance.copy_(torch.stack(variances).mean(dim=0))
        return normed
    # The same, as arithmetic that the compiler fuses with its neighbours.
    values = maps.movedim(1, -1).reshape(groups, -1, maps.shape[1]).float()
    spread, middle = torch.var_mean(values, dim=1, correction=0, keepdim=True)
    unbiased = spread.detach() * values.shape[1] / (values.shape[1] - 1)
    mean.lerp_(middle.detach().mean(dim=(0, 1)), momentum)
    variance.lerp_(unbiased.mean(dim=(0, 1)), momentum)
    normed = (values - middle) * (spread + eps).rsqrt() * weight + bias
    return normed.to(maps.dtype).view(maps.movedim(1, -1).shape).movedim(-1, 1)
