"""One adapter for each family of timm's backbones. Nothing else knows how they differ."""

from timm.models.resnet import ResNet

from reid.models.backbones.adapter import Adapter, TimmModel
from reid.models.backbones.resnet import ResNetAdapter


def adapter_for(model: TimmModel) -> Adapter:
    return ResNetAdapter() if isinstance(model, ResNet) else Adapter()
