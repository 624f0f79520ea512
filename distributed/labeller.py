"""The `Labeller` of a Ray Train worker: a pool of actors for each modality, both at once."""

from collections.abc import Mapping

import numpy as np
import ray
import torch
import torch.distributed as dist
from ray.util.queue import Queue

from cluster.base import Floats, InputError
from distributed.machines import this_machine
from distributed.pool import Place, Pool, result_of
from reid.config import TrainConfig
from reid.data.cache import CachedImages
from reid.methods.labels import Labelling, Stage
from reid.training.labelling import cluster_side, join_sides, sides_of
from reid.training.process_group import ProcessGroup


class PoolLabeller:
    """The first worker starts the pools, with a shard beside each worker, on its GPU or cores."""

    def __init__(
        self,
        config: TrainConfig,
        images: Mapping[str, CachedImages],
        workers: ProcessGroup,
        device: torch.device,
        events: Queue,
    ) -> None:
        self._config = config
        self._workers = workers
        places = self._on_first_worker(Place.of(this_machine(), device))
        if workers.rank == 0:
            self._pools = {m: Pool.start(places, len(own), events) for m, own in images.items()}
            self._sides = sides_of(images, config)

    def __call__(self, embeddings: Mapping[str, Floats], stages: Mapping[str, Stage]) -> Labelling:
        shares = self._on_first_worker(embeddings)
        answer: list[Labelling | InputError | None] = [None]
        if self._workers.rank == 0:
            try:
                answer[0] = self._label(shares, stages)
            except InputError as error:
                answer[0] = InputError(str(error))
        if self._workers.size > 1:
            dist.broadcast_object_list(answer)
        if not isinstance(answer[0], Labelling):
            raise InputError(str(answer[0]))
        return answer[0]

    def _label(self, shares: list[Mapping[str, Floats]], stages: Mapping[str, Stage]) -> Labelling:
        pending = {}
        for modality, side in self._sides.items():
            parts = [share[modality] for share in shares]
            rows = ray.put(np.concatenate(parts) if len(parts) > 1 else parts[0])
            arguments = rows, side, self._config, stages[modality]
            pending[modality] = self._pools[modality].submit(cluster_side, *arguments)
        sides = {modality: result_of(one) for modality, one in pending.items()}
        largest = max(self._pools.values(), key=lambda pool: len(pool.actors))
        return result_of(largest.submit(join_sides, sides, self._config))

    def _on_first_worker[T](self, value: T) -> list[T]:
        """Gather every worker's value there, in order of rank."""
        values = [value] * self._workers.size
        if self._workers.size > 1:
            dist.gather_object(value, None if self._workers.rank else values)
        return values
