"""The one training loop: train on the labels, embed, label again."""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from cluster.errors import InputError
from cluster.shards import blocks
from cluster.vectors import Floats
from reid.config import TrainConfig
from reid.data.augment import augment
from reid.data.cache import CachedImages
from reid.losses.objective import Objective, Targets
from reid.models.embedder import batch_size, embed_batch
from reid.models.network import Network, mixed_precision
from reid.progress import Progress, silent
from reid.training.checkpoint import Checkpoint, Record
from reid.training.labelling import Labeller, Labelling
from reid.training.optimiser import Optimiser
from reid.training.sampler import BatchSampler
from reid.training.team import Team

Reporter = Callable[[Checkpoint], None]
"""Called by every worker after each epoch."""

_ALONE = Team()
_SPARSE_PACE = 0.3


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
        team: Team = _ALONE,
        progress: Progress = silent,
    ) -> None:
        self.config, self.network, self.images, self.labeller = config, network, images, labeller
        self.team, self.progress = team, progress
        if len(images) == 1:
            network.keep_one_stem(*images)
        self.optimiser = Optimiser(network, config.optimiser, config.epochs)
        self._trunk = team.parallel(network.trunk)
        batch = len(images) * config.batch.clusters * config.batch.images
        self.steps = config.steps or -(-sum(map(len, images.values())) // batch)

    def run(self, report: Reporter, resume: Checkpoint | None = None) -> Checkpoint:
        """Train to `config.epochs`, from the start or from a checkpoint. Returns the last one."""
        if resume is None:
            labelling, record = self.label([])
            state = self._checkpoint([record], labelling, None)
        else:
            state = resume
            self.network.load_state_dict(state.weights)
            self.optimiser.load(state.optimiser)
            labelling, _ = self.label(state.history[:-1])
        for epoch in range(state.epoch + 1, self.config.epochs + 1):
            losses = self.train_epoch(epoch, labelling)
            labelling, record = self.label(state.history)
            state = self._checkpoint([*state.history, record | losses], labelling, state)
            report(state)
        return state

    def train_epoch(self, epoch: int, labelling: Labelling) -> Record:
        """Take the steps of `epoch`, counted from 1. Returns the mean of each loss term."""
        start, config, device = time.perf_counter(), self.config, self.network.device
        sampler = BatchSampler(labelling.sides, config.batch, self.team.size)
        targets = {
            m: Targets(*(torch.tensor(a, device=device) for a in (s.centroids, s.nodes, s.block)))
            for m, s in labelling.sides.items()
        }
        loss, pace = config.loss, 1.0
        if any(side.sparse for side in labelling.sides.values()):
            # Single images teach little, so less of what the network knows is given up for them;
            # and distillation, like matching, would pair them by chance.
            loss, pace = replace(loss, lambda_distil=0), _SPARSE_PACE
        objective = Objective(loss, targets, self.network.head)
        generator, totals = torch.Generator(device), torch.zeros((), device=device)
        self.network.train()
        for step in range(self.steps):
            rng = np.random.default_rng([config.seed, epoch, step])
            chosen = sampler.draw(rng)
            generator.manual_seed(int(rng.integers(2**62)) + self.team.rank)
            labels = {
                m: torch.from_numpy(labelling.sides[m].found.labels[rows]).to(device)
                for m, rows in chosen.items()
            }
            embeddings = self._forward(chosen, generator)
            terms = objective(embeddings, labels, generator.manual_seed(int(rng.integers(2**62))))
            terms["loss"].backward()
            self.optimiser.step(epoch - 1 + step / self.steps, pace)
            objective.remember(embeddings, labels)
            totals = totals + torch.stack(list(terms.values())).detach()
            # Looking at the loss makes the host wait for a GPU, so it is not done at every step.
            if (step % 16 == 0 or step + 1 == self.steps) and not totals.isfinite().all():
                raise DivergedError(epoch)
            self.progress(
                "Training", (epoch - 1) * self.steps + step + 1, config.epochs * self.steps
            )
        names = [name if name == "loss" else f"loss_{name}" for name in terms]
        means = dict(zip(names, (totals / self.steps).tolist(), strict=True))
        return means | {"train_seconds": time.perf_counter() - start}

    def _forward(
        self, chosen: Mapping[str, np.ndarray], dice: torch.Generator
    ) -> dict[str, Tensor]:
        """Embed this worker's share of the batch, and return the embeddings of all of it."""
        batch, device = {}, self.network.device
        for modality, rows in chosen.items():
            images = self.images[modality].read(rows[self.team.share(len(rows))], device)
            batch[modality] = augment(images, modality, self.config.augment, dice)
        with mixed_precision(device, self.config.optimiser.mixed_precision):
            shares = self._trunk(batch).split([len(images) for images in batch.values()])
        counts = [len(rows) for rows in chosen.values()]
        pooled = torch.cat(list(map(self.team.gather, shares, counts)))
        return dict(zip(chosen, self.network.finish(pooled).split(counts), strict=True))

    def label(self, history: list[Record]) -> tuple[Labelling, Record]:
        """Embed and label every image, after the epochs in `history`."""
        start, epoch = time.perf_counter(), len(history)
        self.team.agree_on_buffers(self.network.eval())
        embeddings = {modality: self._embed(side) for modality, side in self.images.items()}
        broken = not all(np.isfinite(rows).all() for rows in embeddings.values())
        flag = torch.tensor([float(broken)], device=self.network.device)
        if self.team.gather(flag, self.team.size).any():
            raise DivergedError(epoch)
        embedded = time.perf_counter()
        hints = {m: int(history[-1].get(f"{m}_k1", 0)) if history else None for m in self.images}
        labelling = self.labeller(embeddings, hints)
        return labelling, {
            "epoch": epoch,
            **self._describe(labelling),
            "embed_seconds": embedded - start,
            "cluster_seconds": time.perf_counter() - embedded - labelling.matching_seconds,
            "match_seconds": labelling.matching_seconds,
        }

    def _embed(self, images: CachedImages) -> Floats:
        network, share = self.network, self.team.share(len(images))
        embeddings = np.empty((share.stop - share.start, network.dim), np.float32)
        for rows in blocks(share, batch_size(network)):
            done = rows.stop - share.start
            embeddings[rows.start - share.start : done] = embed_batch(
                network,
                images.read(rows, network.device),
                images.modality,
                mirror=False,
                mixed=self.config.optimiser.mixed_precision,
            )
            self.progress(f"Embedding {images.modality} images", done, len(embeddings))
        return embeddings

    def _describe(self, labelling: Labelling) -> Record:
        record = {"quality": labelling.quality}
        for modality, side in labelling.sides.items():
            record[f"{modality}_clusters"] = len(side.block)
            record[f"{modality}_outliers"] = int((side.found.labels < 0).sum())
            if not self.config.supervised:
                record |= {f"{modality}_k1": side.found.k1, f"{modality}_eps": side.found.eps}
        blocks = np.concatenate([side.block for side in labelling.sides.values()])
        return record | {"blocks": len(np.unique(blocks))}

    def _checkpoint(
        self, history: list[Record], labelling: Labelling, last: Checkpoint | None
    ) -> Checkpoint:
        weights, moments = self.network.weights(), self.optimiser.state()
        if (
            last is not None
            and last.chosen_epoch > 0  # the untrained network is never the result
            and self.config.select == "quality"
            and history[last.chosen_epoch]["quality"] > labelling.quality
        ):
            chosen = last.chosen_weights, last.chosen_labels
            return Checkpoint(history, last.chosen_epoch, weights, moments, *chosen)
        labels = {
            f"{modality}.{name}": torch.tensor(values)
            for modality, side in labelling.sides.items()
            for name, values in (
                ("cluster", side.found.labels),
                ("block", side.image_blocks),
                ("representative", side.representatives),
            )
        }
        return Checkpoint(history, len(history) - 1, weights, moments, weights, labels)
