"""One training step: augment a batch, embed it, compute the loss, and change the weights."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from reid.config import TrainConfig
from reid.data.augment import Chances, RandomDraws, augment
from reid.data.cache import CachedImages
from reid.methods.labels import Labelling
from reid.models.network import Network
from reid.models.precision import mixed_precision
from reid.training.memory import Memory
from reid.training.objective import LossInputs, losses
from reid.training.optimiser import Optimiser
from reid.training.process_group import ProcessGroup

_SINGLES_PACE = 0.3  # the share of the learning rate that is left where nobody recurs


class EpochSetup(NamedTuple):
    """What an epoch's labels decide for all of its steps."""

    config: TrainConfig
    memory: Memory
    chances: Chances
    recurrence: float

    @classmethod
    def of(cls, config: TrainConfig, labelling: Labelling, device: torch.device) -> "EpochSetup":
        recurrence = labelling.recurrence
        # Distillation, like matching, would pair single images by chance.
        config = config.with_values({"loss.lambda_distil": recurrence * config.loss.lambda_distil})
        chances = Chances.of(config.augment, len(labelling.sides), recurrence)
        return cls(config, Memory(labelling.sides, device), chances, recurrence)


class Step:
    """Call it to train `network` on one batch. It never waits for a GPU."""

    def __init__(
        self,
        config: TrainConfig,
        network: Network,
        images: Mapping[str, CachedImages],
        workers: ProcessGroup,
    ) -> None:
        self.optimiser = Optimiser(network, config.optimiser, config.epochs)
        self.readers = {modality: own.reader(network.device) for modality, own in images.items()}
        self._network = network
        self._workers = workers
        self._generator = torch.Generator(network.device)
        trunk = workers.data_parallel(network.trunk)
        self._trunk = torch.compile(trunk) if config.optimiser.compile else trunk

    def __call__(
        self, rows: Mapping[str, Tensor], setup: EpochSetup, seed: int, epochs_done: float
    ) -> dict[str, Tensor]:
        """Take a step on these image numbers, by modality. Returns the loss and its terms."""
        config, memory, network = setup.config, setup.memory, self._network
        self._generator.manual_seed(seed)
        embeddings = self._embed(self._augmented(rows, setup), config)
        own = torch.cat([memory.proxy_of[modality][rows[modality]] for modality in rows])
        terms = losses(LossInputs(config, embeddings, own, memory, network.head, self._generator))
        terms["loss"].backward()
        # Single images teach little, so less of what the network knows is given up for them.
        pace = _SINGLES_PACE + (1 - _SINGLES_PACE) * setup.recurrence
        self.optimiser.step(epochs_done, pace)
        if setup.recurrence < 1:
            network.tie_stems(1 - setup.recurrence)
        memory.update(embeddings, own, config.loss.momentum)
        return terms

    def _augmented(self, rows: Mapping[str, Tensor], setup: EpochSetup) -> dict[str, Tensor]:
        """Read and augment this worker's share of the batch."""
        batch = setup.config.batch
        share = self._workers.share(batch.size, batch.groups)
        images = {}
        for modality in rows:
            plain = self.readers[modality](rows[modality][share])
            draws = RandomDraws(batch.size, share, plain.shape[2:], self._generator)
            images[modality] = augment(plain, modality, setup.chances, draws)
        return images

    def _embed(self, images: Mapping[str, Tensor], config: TrainConfig) -> Tensor:
        """Embed this worker's share, and return the embeddings of the whole batch."""
        batch, workers = config.batch, self._workers
        groups = workers.share(batch.groups)
        with mixed_precision(self._network.device, config.optimiser.mixed_precision):
            pooled = self._trunk(images, groups.stop - groups.start, not config.optimiser.compile)
        sides = [workers.gather(own, batch.size, batch.groups) for own in pooled.chunk(len(images))]
        return self._network.finish(torch.cat(sides))
