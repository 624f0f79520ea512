"""A model on disk: a folder with JSON and safetensors, and no pickle."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from cluster.base import InputError, require
from reid.config import TrainConfig
from reid.files import replacing, write_text
from reid.methods.anfi.head import Head
from reid.migration import FORMAT as SETTINGS_FORMAT
from reid.migration import FORMAT_KEY, upgraded
from reid.models.card import Provenance, card
from reid.models.network import Network
from reid.models.weights import RANDOM, blank_network
from reid.storage import local

FORMAT = 2  # format 1 is the same, but never has a projection
_DESCRIPTION, _WEIGHTS = "model.json", "weights.safetensors"


def save_model(folder: Path, network: Network, trained: Provenance) -> None:
    """Write a model. `trained` says on what and how, and comes back from `load_model`."""
    architecture = asdict(network.config)
    del architecture["weights"]  # where training started from, which may be a private path
    with replacing(folder / _WEIGHTS) as draft:
        save_file(network.weights(), draft)
    description = {
        "format": FORMAT,
        FORMAT_KEY: SETTINGS_FORMAT,
        "architecture": architecture,
        "anfi": network.head and asdict(network.head.config),
        "trained": dict(trained),
    }
    write_text(folder / "README.md", card(network.config, network.dim, trained))
    write_text(folder / _DESCRIPTION, json.dumps(description, indent=2) + "\n")


def load_model(folder: str | Path) -> tuple[Network, Provenance]:
    """Read a model's folder, or the folder of the run that made it."""
    folder = local(folder)
    if (folder / "model" / _DESCRIPTION).is_file():
        folder /= "model"
    for name in (_DESCRIPTION, _WEIGHTS):
        require(
            (folder / name).is_file(),
            f"{folder} is not a whole model: it has no {name}. Name the model/ folder of a "
            "finished run.",
        )
    try:
        description = description_of(folder)
        require(
            description["format"] in (1, FORMAT),
            f"it has format {description['format']}, and this release reads 1 to {FORMAT}",
        )
        config = _settings(description)
        network = blank_network(config.model)
        weights = load_file(folder / _WEIGHTS)
        if "projection" in weights:
            network.projection = torch.empty(network.width, config.model.dim or 0)
        if description.get("anfi"):
            network.head = Head(config.anfi, network.dim)
        network.load_state_dict(weights)
        require(all(value.isfinite().all() for value in weights.values()), "a weight is not finite")
        return network, dict(description["trained"])
    except (ValueError, KeyError, TypeError, SafetensorError) as error:
        raise InputError(f"Cannot load the model in {folder}: {error}") from error
    except RuntimeError as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(f"The weights in {folder} do not fit its model.json: {cause}") from error


def description_of(folder: Path) -> dict[str, Any]:
    return json.loads((folder / _DESCRIPTION).read_bytes())


def _settings(description: Mapping[str, Any]) -> TrainConfig:
    stored = {
        FORMAT_KEY: description.get(FORMAT_KEY, 1),
        "model": description["architecture"] | {"weights": RANDOM},
        "anfi": description.get("anfi") or {},
    }
    return TrainConfig().with_values(upgraded(stored))
