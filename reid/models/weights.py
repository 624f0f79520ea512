"""Building a network with the weights that its config names."""

import inspect
from pathlib import Path
from typing import Any

import timm
import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from cluster.base import InputError, require
from reid.config import ModelConfig
from reid.models.backbones.adapter import TimmModel
from reid.models.network import Network

IMAGENET, RANDOM = "imagenet", "random"
_HUB_FILE = "model.safetensors"
_HOW_TO_SUPPLY = (
    "Pass model.weights=FILE, a .safetensors file with this backbone's timm or torchvision "
    "weights, or model.weights=random to train from scratch."
)


def blank_network(config: ModelConfig) -> Network:
    """The architecture alone, for weights to be loaded into."""
    return Network(_backbone(config), config)


def pretrained_network(config: ModelConfig, seed: int) -> Network:
    """A network to start training from: ImageNet's weights, a file's, or random ones if asked."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)  # the CPU's alone
        if config.weights == RANDOM:
            return blank_network(config)
        file = _download(config.backbone) if config.weights == IMAGENET else Path(config.weights)
        require(file.is_file(), f"There are no weights at {file}. {_HOW_TO_SUPPLY}")
        require(
            file.suffix == ".safetensors",
            f"{file} is not a .safetensors file, and a pickle can run code, so it is not opened. "
            "If you trust it: safetensors.torch.save_file(torch.load(FILE), 'w.safetensors').",
        )
        backbone = _backbone(config)
        try:
            _fill(backbone, load_file(file))
        except (RuntimeError, KeyError, ValueError, SafetensorError) as error:
            cause = " ".join(str(error).split())[:200]
            raise InputError(
                f"The weights in {file} do not fit {config.backbone} ({cause}). {_HOW_TO_SUPPLY}"
            ) from error
        return Network(backbone, config)


def _fill(backbone: TimmModel, state: dict[str, Tensor]) -> None:
    """Load every weight or fail. timm's own loader lets missing ones stay random."""
    if convert := getattr(inspect.getmodule(backbone), "checkpoint_filter_fn", None):
        state = convert(state, backbone)  # resamples a transformer's positions, for one
    head = backbone.pretrained_cfg["classifier"]
    missing, extra = backbone.load_state_dict(state, strict=False)
    if wrong := missing + [name for name in extra if not name.startswith(head)]:
        raise ValueError(f"{len(wrong)} weights are missing or left over, such as {wrong[0]}")


def _check_name(backbone: str) -> None:
    # timm would also take "hf-hub:..." here, and download whatever that names.
    require(
        ":" not in backbone and timm.is_model(backbone),
        f"timm has no backbone named {backbone!r}; timm.list_models(pretrained=True) lists them.",
    )


def _backbone(config: ModelConfig) -> nn.Module:
    _check_name(config.backbone)
    with torch.device("meta"):
        kind = type(timm.create_model(config.backbone))
    options: dict[str, Any] = {}
    if "img_size" in inspect.signature(kind.__init__).parameters:  # it has a fixed token grid
        options["img_size"] = (config.height, config.width)
    return timm.create_model(config.backbone, num_classes=0, **options)


def _download(backbone: str) -> Path:
    """The hub's weights. Once they are cached, nothing is contacted."""
    _check_name(backbone)
    try:
        repository = timm.models.get_pretrained_cfg(backbone).hf_hub_id  # type: ignore[union-attr]
    except (RuntimeError, AttributeError):
        repository = None
    if not repository:
        raise InputError(f"timm has no pretrained weights named {backbone}. {_HOW_TO_SUPPLY}")
    if isinstance(cached := try_to_load_from_cache(repository, _HUB_FILE), str):
        return Path(cached)
    try:
        return Path(hf_hub_download(repository, _HUB_FILE))
    except Exception as error:  # the hub client passes on whatever its HTTP library raises
        raise InputError(
            f"Cannot download {_HUB_FILE} from huggingface.co/{repository} "
            f"({type(error).__name__}). Copy it from a machine that can. {_HOW_TO_SUPPLY}"
        ) from error
