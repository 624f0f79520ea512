"""A timm ResNet as AGW (Ye et al., TPAMI 2021) changes it. A *unit* is one residual unit."""

from collections.abc import Iterator

import torch
from timm.models.resnet import BasicBlock, Bottleneck
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from cluster.base.torch_compat import FusedConvolution
from reid.config import ModelConfig
from reid.models.backbones.adapter import Adapter, TimmModel
from reid.models.ghost_norm import GhostBatchNorm
from reid.models.layers import NonLocal, stripe_gem
from reid.models.winograd import convolve

_LAYERS = nn.Conv2d, nn.BatchNorm2d, nn.ReLU, nn.Identity
_PLAIN = {*_LAYERS, nn.Sequential, BasicBlock, Bottleneck, NonLocal}


class ResNetAdapter(Adapter):
    """A stem for each modality, a last stride of 1, non-local attention, and GeM pooling."""

    def prepare(self, model: TimmModel, config: ModelConfig) -> nn.Module:
        if config.non_local:
            for unit in (*model.layer2[-2:], *model.layer3[-3:]):
                norms = [part for part in unit.modules() if isinstance(part, nn.BatchNorm2d)]
                unit.add_module("non_local", NonLocal(norms[-1].num_features))
        if config.stages == 3:
            model.layer4 = nn.Identity()
        for module in getattr(model, f"layer{config.stages}").modules():
            if isinstance(module, nn.Conv2d):
                module.stride = (1, 1)
            elif isinstance(module, nn.AvgPool2d):  # the shortcut of the "d" variants
                module.kernel_size = module.stride = 1
        stem = nn.Sequential(model.conv1, model.bn1)
        model.conv1 = model.bn1 = nn.Identity()
        if type(model.act1) is nn.ReLU and type(model.maxpool) is nn.MaxPool2d:
            stem.append(model.maxpool)  # they commute, and the ReLU then has a quarter of the work
            model.maxpool = nn.Identity()
        return stem

    def features(self, model: TimmModel, maps: Tensor, norm: GhostBatchNorm | None) -> Tensor:
        maps = model.maxpool(model.act1(maps))
        for _, _, unit in _units(model):
            if norm and norm.fused and (layers := _plain_layers(unit)):
                shortcut = maps if unit.downsample is None else unit.downsample(maps)
                *first, (last_conv, last_norm) = layers
                for conv, its_norm in first:
                    maps = norm.with_relu(its_norm, convolve(conv, maps))
                maps = norm.with_relu(last_norm, convolve(last_conv, maps), shortcut)
            else:
                maps = unit(maps)
            if non_local := getattr(unit, "non_local", None):
                maps = non_local(maps, norm.groups if norm else 1)
        return maps

    def pool(self, maps: Tensor, stripes: int) -> Tensor:
        return stripe_gem(maps, stripes)  # it needs the non-negative maps that a ResNet ends in

    def fold(self, model: TimmModel, stems: nn.ModuleDict, dtype: torch.dtype) -> None:
        """Have each convolution do its norm, shortcut and ReLU as well."""
        layers = {name: list(stem.children()) for name, stem in stems.items()}
        kinds = {(type(conv), type(norm)) for conv, norm, *_ in layers.values()}
        if type(model.act1) is nn.ReLU and kinds == {(nn.Conv2d, nn.BatchNorm2d)}:
            for name, (conv, norm, *pool) in layers.items():
                stems[name] = nn.Sequential(_fused(conv, norm, dtype), *pool)
            model.act1 = nn.Identity()
        for stage, name, unit in _units(model):
            if _plain_layers(unit):
                setattr(stage, name, FoldedUnit(unit, dtype))


class FoldedUnit(nn.Module):
    def __init__(self, unit: TimmModel, dtype: torch.dtype) -> None:
        super().__init__()
        *first, last = _plain_layers(unit)
        self.downsample: nn.Module = nn.Identity()
        shortcut_bias: Tensor | int = 0
        if unit.downsample is not None:  # its bias joins the last layer's, to save a pass
            conv, norm = unit.downsample[-2:]
            weight, shortcut_bias = _merged(conv, norm)
            conv.weight = nn.Parameter(weight.to(dtype), requires_grad=False)
            self.downsample = conv
        self.first = nn.Sequential(*(_fused(*pair, dtype) for pair in first))
        self.last = _fused(*last, dtype, shortcut_bias)
        self.non_local = getattr(unit, "non_local", None)

    def forward(self, maps: Tensor) -> Tensor:
        return self.last(self.first(maps), self.downsample(maps))


def _units(model: TimmModel) -> Iterator[tuple[nn.Module, str, TimmModel]]:
    for stage in (model.layer1, model.layer2, model.layer3, model.layer4):
        for name, unit in stage.named_children():
            yield stage, name, unit


def _plain_layers(unit: TimmModel) -> list[tuple[nn.Conv2d, nn.BatchNorm2d]]:
    """List a unit's convolutions and their norms; none, if it has more than those and ReLUs."""
    if {type(part) for part in unit.modules()} - _PLAIN:
        return []
    parts = dict(unit.named_children())
    return [(parts[f"conv{n}"], parts[f"bn{n}"]) for n in "123" if f"bn{n}" in parts]


def _merged(conv: TimmModel, norm: TimmModel) -> tuple[Tensor, Tensor]:
    statistics = norm.running_mean, norm.running_var, norm.eps
    weight, bias = fuse_conv_bn_weights(conv.weight, conv.bias, *statistics, norm.weight, norm.bias)
    return weight.detach(), bias.detach()


def _fused(
    conv: TimmModel, norm: TimmModel, dtype: torch.dtype, more: Tensor | int = 0
) -> nn.Module:
    weight, bias = _merged(conv, norm)
    return FusedConvolution(conv, weight.to(dtype), (bias + more).to(dtype))
