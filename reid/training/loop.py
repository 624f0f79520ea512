"""The one training loop: train on the labels, embed, label again."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from cluster.base import Floats, InputError, as_tensor
from reid.config import TrainConfig
from reid.data.cache import CachedImages
from reid.methods.labels import Labelling, Stage
from reid.models.inference import batch_size, embed_batches
from reid.models.network import Network
from reid.models.precision import repeatable
from reid.progress import Progress, silent
from reid.training.checkpoint import Checkpoint, EpochRecord
from reid.training.history import describe, is_still_best, stored_labels
from reid.training.labelling import Labeller
from reid.training.process_group import ProcessGroup
from reid.training.sampler import PKSampler
from reid.training.step import EpochSetup, Step

type Reporter = Callable[[Checkpoint], None]
"""Called by every worker after each epoch."""

_ALONE = ProcessGroup()


class DivergedError(InputError):
    """The loss or the embeddings stopped being numbers. No checkpoint holds that state."""

    def __init__(self, epoch: int) -> None:
        kept = f"The checkpoint of epoch {epoch - 1} is kept" if epoch > 1 else "Nothing was saved"
        super().__init__(
            f"Training turned NaN in epoch {epoch}, and was stopped. {kept}. Lower optimiser.lr, "
            "and train into a new output folder."
        )

    def __reduce__(self) -> tuple[type[InputError], tuple[str]]:
        return InputError, (str(self),)


class Loop:
    """Trains `network` in place, on the device that it is on."""

    def __init__(
        self,
        config: TrainConfig,
        network: Network,
        images: Mapping[str, CachedImages],
        labeller: Labeller,
        *,
        workers: ProcessGroup = _ALONE,
        progress: Progress = silent,
    ) -> None:
        self.config = config
        self.network = network
        self.images = images
        self.labeller = labeller
        self.workers = workers
        self.progress = progress
        if len(images) == 1:
            network.keep_one_stem(*images)
        self.step = Step(config, network, images, workers)
        self.weights = {modality: side.weights for modality, side in images.items()}
        count = sum(weights.sum() for weights in self.weights.values())
        self.steps = config.steps or math.ceil(count / (len(images) * config.batch.size))

    def run(self, report: Reporter, resume: Checkpoint | None = None) -> Checkpoint:
        """Train to `config.epochs`, from the start or from a checkpoint. Returns the last one."""
        if resume is None:
            labelling, record = self.label([])
            state = self._checkpoint([record], labelling, None)
        else:
            state = resume
            self.network.load_state_dict(state.weights)
            self.step.optimiser.load(state.optimiser)
            labelling, _ = self.label(state.history[:-1])
        for epoch in range(state.epoch + 1, self.config.epochs + 1):
            losses = self.train_epoch(epoch, labelling)
            labelling, record = self.label(state.history)
            state = self._checkpoint([*state.history, record | losses], labelling, state)
            report(state)
        return state

    def train_epoch(self, epoch: int, labelling: Labelling) -> EpochRecord:
        """Take the steps of `epoch`, counted from 1. Returns the mean of each loss term.

        All that the steps need is put on the device first, so none of them waits for the host.
        """
        start = time.perf_counter()
        config, device = self.config, self.network.device
        setup = EpochSetup.of(config, labelling, device)
        sampler = PKSampler(labelling.sides, config.batch, self.weights)
        rngs = [np.random.default_rng([config.seed, epoch, step]) for step in range(self.steps)]
        draws = [sampler.draw(rng) for rng in rngs]
        batches = {
            modality: torch.tensor(np.stack([draw[modality] for draw in draws]), device=device)
            for modality in labelling.sides
        }
        totals = torch.zeros((), device=device)
        self.network.train()
        with repeatable(config.optimiser.mixed_precision):
            for step, rng in enumerate(rngs):
                rows = {modality: batch[step] for modality, batch in batches.items()}
                seed = int(rng.integers(2**62))
                terms = self.step(rows, setup, seed, epoch - 1 + step / self.steps)
                totals = totals + torch.stack(list(terms.values())).detach()
                done = (epoch - 1) * self.steps + step + 1
                self.progress("Training", done, config.epochs * self.steps)
        if not totals.isfinite().all():
            raise DivergedError(epoch)
        self.workers.average_statistics(self.network.trunk, config.batch.groups)
        means = dict(zip(terms, (totals / self.steps).tolist(), strict=True))
        return means | {"train_seconds": time.perf_counter() - start}

    def label(self, history: list[EpochRecord]) -> tuple[Labelling, EpochRecord]:
        """Embed and label every image, after the epochs in `history`."""
        start = time.perf_counter()
        network = self.network.eval()
        folded = network.folded(self.config.optimiser.mixed_precision)
        embeddings = {modality: self._embed(folded, modality) for modality in self.images}
        sums = [as_tensor(rows).sum(dim=0) / len(self.images[m]) for m, rows in embeddings.items()]
        # With one modality, its centre serves for both.
        network.centres[:] = self.workers.total(torch.stack(sums).to(network.device))
        if not network.centres.isfinite().all():
            raise DivergedError(len(history))
        embedded = time.perf_counter()
        last = history[-1] if history else {}
        progress = min(1, (len(history) + 1) / self.config.epochs)
        stages = {m: Stage(int(last.get(f"{m}_k1", 0)) or None, progress) for m in self.images}
        labelling = self.labeller(embeddings, stages)
        return labelling, {
            "epoch": len(history),
            **describe(labelling),
            "embed_seconds": embedded - start,
            "cluster_seconds": time.perf_counter() - embedded - labelling.matching_seconds,
            "match_seconds": labelling.matching_seconds,
        }

    def _embed(self, network: Network, modality: str) -> Floats:
        """Embed this worker's share of one modality."""
        count = len(self.images[modality])
        rows = torch.arange(count, device=network.device)[self.workers.share(count)]
        return embed_batches(
            network,
            lambda images: network({modality: images}),
            map(self.step.readers[modality], rows.split(batch_size(network)) if len(rows) else ()),
            len(rows),
            partial(self.progress, f"Embedding {modality} images"),
            self.config.optimiser.mixed_precision,
        )

    def _checkpoint(
        self, history: list[EpochRecord], labelling: Labelling, earlier: Checkpoint | None
    ) -> Checkpoint:
        weights = self.network.weights()
        moments = self.step.optimiser.state()
        by_quality = self.config.select == "quality"
        if earlier and by_quality and is_still_best(earlier, labelling.quality):
            return replace(earlier, history=history, weights=weights, optimiser=moments)
        labels = stored_labels(labelling)
        return Checkpoint(history, len(history) - 1, weights, moments, weights, labels)
