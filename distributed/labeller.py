"""The `Labeller` of a Ray Train worker: embeddings go to the pools through the object store."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import ray
import torch.distributed as dist

from cluster.errors import InputError
from cluster.vectors import Floats
from distributed.pool import Pool
from reid.config import TrainConfig
from reid.data.cache import CachedImages
from reid.training.labelling import Hints, Known, Labelling, cluster_side, join_sides
from reid.training.team import Team


@dataclass(frozen=True)
class PoolLabeller:
    """The first worker passes on everyone's object references, and shares the answer."""

    config: TrainConfig
    images: Mapping[str, CachedImages]
    pools: Mapping[str, Pool]
    mailbox: Any
    team: Team

    def __call__(self, embeddings: Mapping[str, Floats], hints: Hints) -> Labelling:
        own = {modality: ray.put(rows) for modality, rows in embeddings.items()}
        if self.team.size == 1:
            return self._label([own], hints)
        ray.get(self.mailbox.post.remote("embeddings", (self.team.rank, own)))
        dist.barrier()
        answer: list[Any] = [None]
        if self.team.rank == 0:
            shares = dict(ray.get(self.mailbox.collect.remote("embeddings")))
            try:
                answer[0] = self._label([shares[rank] for rank in range(self.team.size)], hints)
            except InputError as error:
                answer[0] = InputError(str(error))
        dist.broadcast_object_list(answer)
        if isinstance(answer[0], InputError):
            raise answer[0]
        return answer[0]

    def _label(self, shares: list[dict[str, Any]], hints: Hints) -> Labelling:
        # Each pool spans every node, so the modalities take turns instead of contending for cores.
        sides = {
            modality: self.pools[modality].run(
                cluster_side,
                len(images),
                [share[modality] for share in shares],
                Known.of(images, self.config, len(self.images)),
                self.config,
                hints[modality],
            )
            for modality, images in self.images.items()
        }
        nodes = sum(len(side.block) for side in sides.values())
        return next(iter(self.pools.values())).run(join_sides, nodes, [], sides, self.config)
