"""Batch norm over groups of a fixed size, so that no statistic depends on the number of workers."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from reid.models import norm_cpu


class GroupedNorm(TorchFunctionMode):
    """Within this context, any backbone's batch norm treats a batch as `groups` equal parts.

    The running statistics follow the mean over the groups.

    Attributes:
        fused: Whether to use our own kernels, where they apply.
    """

    def __init__(self, groups: int = 1, fused: bool = False) -> None:
        super().__init__()
        self.groups, self.fused = groups, fused

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is F.batch_norm:
            return self._apply(*args, **(kwargs or {}))
        return func(*args, **(kwargs or {}))

    def with_relu(self, norm: Any, maps: Tensor, shortcut: Tensor | None = None) -> Tensor:
        """A training `nn.BatchNorm2d`, then the shortcut, then a ReLU."""
        if not (kernel := self._kernel(maps)):
            return (norm(maps) if shortcut is None else norm(maps).add_(shortcut)).relu_()
        running = norm.running_mean, norm.running_var, norm.momentum, norm.eps
        return kernel(maps, norm.weight, norm.bias, shortcut, True, self.groups, running)

    def _apply(
        self,
        maps: Tensor,
        mean: Tensor,
        variance: Tensor,
        weight: Tensor,
        bias: Tensor,
        training: bool,
        momentum: float,
        eps: float,
    ) -> Tensor:
        options, groups = (weight, bias, training, momentum, eps), self.groups
        if training and weight is not None and (kernel := self._kernel(maps)):
            running = mean, variance, momentum, eps
            return kernel(maps, weight, bias, None, False, groups, running)
        if not training or groups == 1:
            return F.batch_norm(maps, mean, variance, *options)
        means, variances = ([one.clone() for _ in range(groups)] for one in (mean, variance))
        parts = zip(maps.chunk(groups), means, variances, strict=True)
        normed = torch.cat([F.batch_norm(part, m, v, *options) for part, m, v in parts])
        mean.copy_(torch.stack(means).mean(dim=0))
        variance.copy_(torch.stack(variances).mean(dim=0))
        return normed

    def _kernel(self, maps: Tensor) -> Callable[..., Tensor] | None:
        if not self.fused or maps.ndim != 4 or maps.shape[1] % 16:
            return None
        if maps.is_cuda:
            from reid.models import norm_gpu  # Triton comes only with torch's GPU builds

            return norm_gpu.Norm.apply
        return norm_cpu.Norm.apply if maps.dtype == torch.bfloat16 else None
