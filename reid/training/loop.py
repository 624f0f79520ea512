"""The one training loop: train on the labels, embed, label again."""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from cluster.errors import InputError
from cluster.vectors import Floats, as_tensor
from reid.config import Chances, TrainConfig
from reid.data.augment import Dice, augment
from reid.data.cache import CachedImages
from reid.losses.objective import Objective, Targets
from reid.models.embedder import batch_size, embed_batches
from reid.models.folded import fold
from reid.models.network import Network, mixed_precision, repeatable
from reid.progress import Progress, silent
from reid.training.checkpoint import Checkpoint, Record
from reid.training.labelling import Labeller, Labelling
from reid.training.optimiser import Optimiser
from reid.training.replay import Replay
from reid.training.sampler import BatchSampler
from reid.training.team import Team

Reporter = Callable[[Checkpoint], None]
"""Called by every worker after each epoch."""

_ALONE = Team()
_SINGLES_PACE = 0.3  # the share of the learning rate that is left where nobody recurs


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
        self._readers = {m: side.reader(network.device) for m, side in images.items()}
        self._fused = config.optimiser.compiles_on(network.device.type)
        self._replayed = self._fused and network.device.type == "cuda"
        self._replays: dict[float, Replay] = {}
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
        """Take the steps of `epoch`, counted from 1. Returns the mean of each loss term.

        All that the steps need is put on the device first, so none of them waits for the host.
        """
        start, config = time.perf_counter(), self.config
        on_device = partial(torch.tensor, device=self.network.device)
        sides, recurrence = labelling.sides, labelling.recurrence
        sampler = BatchSampler(sides, config.batch)
        rngs = [np.random.default_rng([config.seed, epoch, step]) for step in range(self.steps)]
        draws = [sampler.draw(rng) for rng in rngs]
        batches = {m: on_device(np.stack([draw[m] for draw in draws])) for m in sides}
        proxies = {m: on_device(side.proxies.labels) for m, side in sides.items()}
        targets = {
            m: Targets(*map(on_device, (*side.proxies[1:], side.nodes, side.block)))
            for m, side in sides.items()
        }
        # Single images teach little, so less of what the network knows is given up for them; and
        # distillation, like matching, would pair them by chance.
        pace = _SINGLES_PACE + (1 - _SINGLES_PACE) * recurrence
        loss = replace(config.loss, lambda_distil=recurrence * config.loss.lambda_distil)
        changes = config.augment.suited(len(sides), recurrence)
        objective = Objective(loss, targets, self.network.head, config.batch.images)
        generator, totals = torch.Generator(self.network.device), on_device(0.0)
        self.network.train()
        with repeatable(config.optimiser.mixed_precision):
            for step, rng in enumerate(rngs):
                chosen = {m: rows[step] for m, rows in batches.items()}
                labels = {m: proxies[m][rows] for m, rows in chosen.items()}
                generator.manual_seed(int(rng.integers(2**62)))
                embeddings = self._forward(chosen, changes, generator)
                terms = objective(embeddings, labels, generator)
                terms["loss"].backward()
                self.team.sum_gradients(self.network.trunk)
                self.optimiser.step(epoch - 1 + step / self.steps, pace)
                if recurrence < 1:
                    self.network.tie_stems(1 - recurrence)
                objective.remember(embeddings, labels)
                totals = totals + torch.stack(list(terms.values())).detach()
                done = (epoch - 1) * self.steps + step + 1
                self.progress("Training", done, config.epochs * self.steps)
        if not totals.isfinite().all():
            raise DivergedError(epoch)
        self.team.average_statistics(self.network.trunk, config.batch.groups)
        names = [name if name == "loss" else f"loss_{name}" for name in terms]
        means = dict(zip(names, (totals / self.steps).tolist(), strict=True))
        return means | {"train_seconds": time.perf_counter() - start}

    def _forward(
        self, chosen: Mapping[str, Tensor], changes: Chances, generator: torch.Generator
    ) -> dict[str, Tensor]:
        """Embed this worker's share of the batch, and return the embeddings of all of it."""
        count, groups = len(next(iter(chosen.values()))), self.config.batch.groups
        share, inputs = self.team.share(count, groups), []
        for modality, rows in chosen.items():
            images = self._readers[modality](rows[share])
            inputs += [images, *Dice.throw(count, share, images.shape[2:], generator)]

        def pool(*given: Tensor) -> Tensor:
            batch = {
                modality: augment(given[3 * at], modality, changes, *given[3 * at + 1 : 3 * at + 3])
                for at, modality in enumerate(chosen)
            }
            with mixed_precision(self.network.device, self.config.optimiser.mixed_precision):
                own = (share.stop - share.start) * groups // count
                return self.network.trunk(batch, own, self._fused)

        if self._replayed and changes.polarity not in self._replays:  # nothing else changes
            self._replays.clear()
            self._replays[changes.polarity] = Replay(pool, self.network.trunk, inputs)
        pooled = self._replays.get(changes.polarity, pool)(*inputs)
        pooled = torch.cat([self.team.gather(p, count, groups) for p in pooled.chunk(len(chosen))])
        return dict(zip(chosen, self.network.finish(pooled).chunk(len(chosen)), strict=True))

    def label(self, history: list[Record]) -> tuple[Labelling, Record]:
        """Embed and label every image, after the epochs in `history`."""
        start, network = time.perf_counter(), self.network.eval()
        folded = fold(network, self.config.optimiser.mixed_precision)
        embeddings = {modality: self._embed(folded, modality) for modality in self.images}
        sums = [as_tensor(rows).sum(dim=0) / len(self.images[m]) for m, rows in embeddings.items()]
        # With one modality, its centre serves for both.
        network.centres[:] = self.team.total(torch.stack(sums).to(network.device))
        if not network.centres.isfinite().all():
            raise DivergedError(len(history))
        embedded = time.perf_counter()
        hints = {m: int(history[-1].get(f"{m}_k1", 0)) if history else None for m in self.images}
        labelling = self.labeller(embeddings, hints)
        return labelling, {
            "epoch": len(history),
            **self._describe(labelling),
            "embed_seconds": embedded - start,
            "cluster_seconds": time.perf_counter() - embedded - labelling.matching_seconds,
            "match_seconds": labelling.matching_seconds,
        }

    def _embed(self, network: Network, modality: str) -> Floats:
        count = len(self.images[modality])
        rows = torch.arange(count, device=network.device)[self.team.share(count)]
        return embed_batches(
            network,
            lambda images: network({modality: images}),
            map(self._readers[modality], rows.split(batch_size(network)) if len(rows) else ()),
            len(rows),
            partial(self.progress, f"Embedding {modality} images"),
            self.config.optimiser.mixed_precision,
        )

    def _describe(self, labelling: Labelling) -> Record:
        record = {"quality": labelling.quality}
        for modality, side in labelling.sides.items():
            record[f"{modality}_clusters"] = len(side.block)
            record[f"{modality}_outliers"] = len(side.found.labels) - int(
                side.sizes[side.sizes > 1].sum()
            )
            if not self.config.supervised:
                record |= {f"{modality}_k1": side.found.k1, f"{modality}_eps": side.found.eps}
                record[f"{modality}_recurrence"] = side.recurrence
        if len(labelling.sides) == 2:
            record["matched_share"] = labelling.matched_share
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
