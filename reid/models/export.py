"""A model as ONNX, with its preprocessing inside."""

import copy
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from reid.data.augment import LUMA
from reid.data.schema import MODALITIES
from reid.files import replacing
from reid.models.network import Network
from reid.progress import quiet


class _Whole(nn.Module):
    """(n, height, width, 3) RGB bytes of any size, and which are infrared, to embeddings."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor, infrared: Tensor) -> Tensor:
        network = self.network
        which = infrared[:, None, None, None]
        values = images.permute(0, 3, 1, 2).float()
        size = network.config.size
        grey = (values * torch.tensor(LUMA).view(1, 3, 1, 1)).sum(dim=1, keepdim=True).round()
        resized = F.interpolate(
            torch.where(which, grey, values), size, mode="bicubic", antialias=True
        )
        pixels = resized.round().clamp(0, 255) / 255

        def embed(view: Tensor) -> Tensor:
            visible, other = network.trunk.streams(dict.fromkeys(MODALITIES, view))
            return network.finish(network.trunk.pool([torch.where(which, other, visible)]))

        return network.centred(embed, pixels, infrared.long())


def export_onnx(network: Network, file: Path) -> None:
    whole = _Whole(copy.deepcopy(network).cpu()).eval()
    example = torch.zeros((2, 70, 30, 3), dtype=torch.uint8), torch.tensor([False, True])
    shapes = {0: "batch", 1: "height", 2: "width"}, {0: "batch"}
    with warnings.catch_warnings(action="ignore"), quiet("torch.onnx"), replacing(file) as draft:
        program = torch.onnx.export(
            whole,
            example,
            input_names=["images", "infrared"],
            output_names=["embeddings"],
            dynamic_shapes=shapes,
            verbose=False,
        )
        assert program
        for node in program.model.graph:  # stack traces, with this machine's paths
            node.metadata_props.clear()
        draft.write_bytes(program.model_proto.SerializeToString())
