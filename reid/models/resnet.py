"""A timm ResNet as AGW (Ye et al., TPAMI 2021) changes it."""

from typing import Any

from timm.models.resnet import BasicBlock, Bottleneck
from torch import Tensor, nn

from reid.config import ModelConfig
from reid.models.layers import NonLocal
from reid.models.norm import GroupedNorm

_LAYERS = nn.Conv2d, nn.BatchNorm2d, nn.ReLU, nn.Identity
_PLAIN = {*_LAYERS, nn.Sequential, BasicBlock, Bottleneck, NonLocal}


def adapt(resnet: Any, config: ModelConfig) -> nn.Module:
    """Change `resnet` in place, and return the stem that is taken off it."""
    if config.non_local:
        for stage, count in ((resnet.layer2, 2), (resnet.layer3, 3)):
            for block in stage[-count:]:
                norms = [m for m in block.modules() if isinstance(m, nn.BatchNorm2d)]
                block.add_module("non_local", NonLocal(norms[-1].num_features))
    if config.stages == 3:
        resnet.layer4 = nn.Identity()
    for module in getattr(resnet, f"layer{config.stages}").modules():
        if isinstance(module, nn.Conv2d):
            module.stride = (1, 1)
        elif isinstance(module, nn.AvgPool2d):  # the shortcut of the "d" variants
            module.kernel_size = module.stride = 1
    stem = nn.Sequential(resnet.conv1, resnet.bn1)
    resnet.conv1 = resnet.bn1 = nn.Identity()
    if type(resnet.act1) is nn.ReLU and type(resnet.maxpool) is nn.MaxPool2d:
        stem.append(resnet.maxpool)  # they commute, and this leaves the ReLU a quarter of the work
        resnet.maxpool = nn.Identity()
    return stem


def stages(resnet: Any) -> list[nn.Module]:
    return [resnet.layer1, resnet.layer2, resnet.layer3, resnet.layer4]


def plain_layers(block: Any) -> list[tuple[Any, Any]]:
    """A block's convolutions and their norms; none, if it has more than those and ReLUs."""
    if {type(part) for part in block.modules()} - _PLAIN:
        return []
    parts = dict(block.named_children())
    return [(parts[f"conv{n}"], parts[f"bn{n}"]) for n in "123" if f"bn{n}" in parts]


def features(resnet: Any, maps: Tensor, grouped: GroupedNorm | None) -> Tensor:
    """All that follows the stem. `grouped` is in force while training."""
    maps = resnet.maxpool(resnet.act1(maps))
    for block in (block for stage in stages(resnet) for block in stage.children()):
        if grouped and (layers := plain_layers(block)):
            shortcut = maps if block.downsample is None else block.downsample(maps)  # type: ignore[operator]
            for conv, norm in layers:
                maps = grouped.with_relu(
                    norm, conv(maps), shortcut if conv is layers[-1][0] else None
                )
        else:
            maps = block(maps)
        if non_local := getattr(block, "non_local", None):
            maps = non_local(maps, grouped.groups if grouped else 1)
    return maps
