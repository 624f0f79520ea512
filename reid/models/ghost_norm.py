"""Ghost batch norm (Hoffer et al., 2017), so that no statistic depends on the number of workers."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cluster.base.torch_compat import BatchNormOverride
from reid.models import ghost_norm_cpu


class GhostBatchNorm(BatchNormOverride):
    """Within this context, any backbone's batch norm treats a batch as `groups` equal parts.

    The running statistics follow the mean over the groups.

    Attributes:
        fused: Whether to use the Numba kernel, where it applies.
    """

    def __init__(self, groups: int = 1, fused: bool = False) -> None:
        super().__init__()
        self.groups = groups
        self.fused = fused

    def with_relu(
        self, norm: nn.BatchNorm2d, maps: Tensor, shortcut: Tensor | None = None
    ) -> Tensor:
        """Apply a norm that is in training, then add the shortcut, then apply a ReLU."""
        if not self._fuses(maps):
            return (norm(maps) if shortcut is None else norm(maps).add_(shortcut)).relu_()
        running = norm.running_mean, norm.running_var, norm.momentum, norm.eps
        kernel = ghost_norm_cpu.Norm.apply
        return kernel(maps, norm.weight, norm.bias, shortcut, True, self.groups, running)

    def batch_norm(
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
        options = weight, bias, training, momentum, eps
        if training and weight is not None and self._fuses(maps):
            running = mean, variance, momentum, eps
            return ghost_norm_cpu.Norm.apply(maps, weight, bias, None, False, self.groups, running)
        if not training or self.groups == 1:
            return F.batch_norm(maps, mean, variance, *options)
        means = [mean.clone() for _ in range(self.groups)]
        variances = [variance.clone() for _ in range(self.groups)]
        parts = zip(maps.chunk(self.groups), means, variances, strict=True)
        normed = torch.cat([F.batch_norm(part, m, v, *options) for part, m, v in parts])
        mean.copy_(torch.stack(means).mean(dim=0))
        variance.copy_(torch.stack(variances).mean(dim=0))
        return normed

    def _fuses(self, maps: Tensor) -> bool:
        fits = maps.ndim == 4 and maps.shape[1] % 16 == 0
        return self.fused and fits and maps.is_cpu and maps.dtype == torch.bfloat16
