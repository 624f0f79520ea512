"""From a checkpoint to a model: the chosen weights, a narrow embedding, and ANFI's head."""

import numpy as np
import torch

from cluster.base import Floats, Ints, stride, unit_rows
from reid.data.schema import MODALITIES
from reid.methods.anfi.fitting import fit_head
from reid.models.embedder import Embedder
from reid.models.inference import batch_size
from reid.models.projection import principal_axes
from reid.run.prepare import Prepared
from reid.training.checkpoint import Checkpoint

_SAMPLED_IMAGES = 8192


def finish_model(run: Prepared, state: Checkpoint) -> Embedder:
    network, dim = run.network, run.config.model.dim
    network.load_state_dict(state.chosen_weights)
    embeddings, block, side = _sample(run, state)
    if dim is not None and dim < network.width:
        axes = principal_axes(torch.tensor(embeddings, device=network.device), dim)
        network.projection = axes
        embeddings = unit_rows(embeddings @ axes.cpu().numpy())
        if network.head:
            network.head.narrow(axes)
    if not network.head:
        network.head = fit_head(embeddings, block, side, run.config.anfi, run.config.seed)
    trained = {
        "recipe": run.config.recipe,
        "epoch": state.chosen_epoch,
        "layout": run.dataset.layout,
        "variant": run.dataset.variant,
        "images": {modality: len(images) for modality, images in run.images.items()},
    }
    return Embedder(network, trained)


def _sample(run: Prepared, state: Checkpoint) -> tuple[Floats, Ints, Ints]:
    """The images of some whole blocks: their embeddings, blocks, and modalities' numbers."""
    embedder = Embedder(run.network)
    network = run.network
    parts = []
    step = stride(sum(map(len, run.images.values())), _SAMPLED_IMAGES)
    for modality, images in run.images.items():
        block = state.chosen_labels[f"{modality}.block"].numpy()
        rows = np.flatnonzero((block >= 0) & (block % step == 0))
        batches = images.batches(rows, batch_size(network), network.device)
        embeddings = embedder.embed_tensors(batches, len(rows), modality)
        parts.append((embeddings, block[rows], np.full(len(rows), MODALITIES.index(modality))))
    embeddings, block, sides = map(np.concatenate, zip(*parts, strict=True))
    return embeddings, block, sides
