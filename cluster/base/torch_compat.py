"""Every call of a private or undocumented part of torch. tests/test_compat.py checks each."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.backends.cpu import get_cpu_capability
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

HAS_ONEDNN = torch.backends.mkldnn.is_available() and "AVX" in get_cpu_capability()


def int8_products(left: Tensor, right: Tensor, out: Tensor | None = None) -> Tensor:
    """Compute `left @ right.T` for int8 matrices on a CPU, exactly, as int32."""
    if left.shape[1] == 1:  # _int_mm misreads the strides of a single column
        return left.int() * right.int().T
    return torch._int_mm(left, right.T, out=out)


class FusedConvolution(nn.Module):
    """A convolution shaped like `like`, plus a shortcut, then a ReLU: one pass, for inference.

    It may overwrite the shortcut.
    """

    def __init__(self, like: nn.Conv2d, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self._weight = weight.contiguous(memory_format=torch.channels_last)
        self._bias = bias
        self._shape: Any = like.stride, like.padding, like.dilation, like.groups
        self._onednn_shape = like.padding, like.stride, like.dilation, like.groups

    def forward(self, maps: Tensor, shortcut: Tensor | None = None) -> Tensor:
        maps = maps.to(self._weight.dtype)
        if maps.is_cuda:
            return self._by_cudnn(maps, shortcut)
        if HAS_ONEDNN:
            return self._by_onednn(maps, shortcut)
        maps = F.conv2d(maps, self._weight, self._bias, *self._shape)
        return (maps if shortcut is None else maps.add_(shortcut)).relu_()

    def _by_cudnn(self, maps: Tensor, shortcut: Tensor | None) -> Tensor:
        aten, weight, bias = torch.ops.aten, self._weight, self._bias
        if shortcut is None:
            return aten.cudnn_convolution_relu(maps, weight, bias, *self._shape)
        return aten.cudnn_convolution_add_relu(maps, weight, shortcut, 1, bias, *self._shape)

    def _by_onednn(self, maps: Tensor, shortcut: Tensor | None) -> Tensor:
        onednn, shape = torch.ops.mkldnn, self._onednn_shape
        if not self._weight.is_mkldnn:
            self._weight = onednn._reorder_convolution_weight(self._weight, *shape, maps.shape)
        convolution = maps, self._weight, self._bias, *shape
        relu = "relu", (), ""
        if shortcut is None:
            return onednn._convolution_pointwise(*convolution, *relu)
        return onednn._convolution_pointwise_.binary(shortcut, *convolution, "add", 1.0, *relu)


class BatchNormOverride(TorchFunctionMode):
    """Within this context, `batch_norm` gets the arguments of every call of `F.batch_norm`."""

    batch_norm: Callable[..., Tensor]

    def __torch_function__(
        self,
        func: Callable[..., object],
        types: object,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        return (self.batch_norm if func is F.batch_norm else func)(*args, **(kwargs or {}))
