"""A ResNet rewritten for inference: each convolution does its norm, shortcut and ReLU as well."""

import copy
from itertools import chain
from typing import Any, cast

import torch
from timm.models.resnet import ResNet
from torch import Tensor, nn
from torch.backends.cpu import get_cpu_capability
from torch.nn import functional as F
from torch.nn.utils.fusion import fuse_conv_bn_weights

from reid.models.network import Network, precision
from reid.models.resnet import plain_layers, stages

_ONEDNN = torch.ops.mkldnn
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and "AVX" in get_cpu_capability()


@torch.no_grad()
def fold(network: Network, mixed: bool = True) -> Network:
    """A quicker `network.eval()`, valid until the backbone's weights change.

    Other backbones, and blocks with further parts, stay as they are.
    """
    shared = {id(tensor): tensor for tensor in chain(network.parameters(), network.buffers())}
    folded, dtype = copy.deepcopy(network, shared).eval(), precision(network.device, mixed)
    resnet, stems = folded.trunk.backbone, cast(Any, folded.trunk.stems)
    if not isinstance(resnet, ResNet):
        return folded
    if type(resnet.act1) is nn.ReLU and all(map(_is_plain_stem, stems.values())):
        for name, (conv, norm, *pool) in stems.items():
            stems[name] = nn.Sequential(_Layer(conv, norm, dtype), *pool)
        resnet.act1 = nn.Identity()
    for stage in stages(resnet):
        for name, block in stage.named_children():
            if plain_layers(block):
                setattr(stage, name, _Block(block, dtype))
    return folded


def _is_plain_stem(stem: nn.Sequential) -> bool:
    return (type(stem[0]), type(stem[1])) == (nn.Conv2d, nn.BatchNorm2d)


def _merged(conv: Any, norm: Any) -> tuple[Tensor, Tensor]:
    statistics = norm.running_mean, norm.running_var, norm.eps
    weight, bias = fuse_conv_bn_weights(conv.weight, conv.bias, *statistics, norm.weight, norm.bias)
    return weight.detach(), bias.detach()


class _Layer(nn.Module):
    """A convolution, with its norm and ReLU. It may overwrite the shortcut."""

    def __init__(self, conv: Any, norm: Any, dtype: torch.dtype, more: Tensor | int = 0) -> None:
        super().__init__()
        weight, bias = _merged(conv, norm)
        self._weight = weight.to(dtype, memory_format=torch.channels_last)
        self._bias = (bias + more).to(dtype)
        self._shape = conv.stride, conv.padding, conv.dilation, conv.groups
        self._swapped = conv.padding, conv.stride, conv.dilation, conv.groups  # oneDNN's order

    def forward(self, maps: Tensor, shortcut: Tensor | None = None) -> Tensor:
        weight, bias, maps = self._weight, self._bias, maps.to(self._weight.dtype)
        if maps.is_cuda:
            if shortcut is None:
                return torch.cudnn_convolution_relu(maps, weight, bias, *self._shape)
            return torch.cudnn_convolution_add_relu(maps, weight, shortcut, 1, bias, *self._shape)
        if not _HAS_ONEDNN:
            maps = F.conv2d(maps, weight, bias, *self._shape)
            return (maps if shortcut is None else maps.add_(shortcut)).relu_()
        if not weight.is_mkldnn:
            weight = _ONEDNN._reorder_convolution_weight(weight, *self._swapped, maps.shape)
            self._weight = weight
        convolution, relu = (maps, weight, bias, *self._swapped), ("relu", (), "")
        if shortcut is None:
            return _ONEDNN._convolution_pointwise(*convolution, *relu)
        return _ONEDNN._convolution_pointwise_.binary(shortcut, *convolution, "add", 1.0, *relu)


class _Block(nn.Module):
    def __init__(self, block: Any, dtype: torch.dtype) -> None:
        super().__init__()
        (*first, last), shift = plain_layers(block), 0
        self.downsample: Any = nn.Identity()
        if block.downsample is not None:  # its bias joins the last layer's, to save a pass
            self.downsample, norm = block.downsample[-2:]
            weight, shift = _merged(self.downsample, norm)  # type: ignore[assignment]
            self.downsample.weight = nn.Parameter(weight.to(dtype), requires_grad=False)
        self.first = nn.Sequential(*(_Layer(*pair, dtype) for pair in first))
        self.last = _Layer(*last, dtype, shift)
        self.non_local = getattr(block, "non_local", None)

    def forward(self, maps: Tensor) -> Tensor:
        return self.last(self.first(maps), self.downsample(maps))
