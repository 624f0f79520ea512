"""A pool of long-lived actors that share out the row-wise work of `cluster`."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import ray
from ray.exceptions import RayTaskError

from cluster.errors import InputError
from cluster.shards import split
from distributed.mailbox import Forwarder
from distributed.runtime import compute_nodes, preferring, process_settings

ROWS_PER_SHARD = 8192  # below this, a second shard costs more in messages than it saves
GPU_SHARE = 0.001  # what an actor reserves; it works while the training workers wait


# Retrying is safe: an actor keeps nothing between calls.
@ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=3)
class _Shard:
    def call[T](self, work: Callable[..., T], *arguments: Any) -> T:
        return work(*arguments)

    def lead[T](
        self,
        step: Callable[..., T],
        peers: list[Any],
        mailbox: Any,
        parts: list[Any],
        *arguments: Any,
    ) -> T:
        if mailbox is not None:
            logging.getLogger("cluster").handlers = [Forwarder(mailbox)]
            logging.getLogger("cluster").setLevel(logging.INFO)
        if parts:
            fetched = ray.get(parts)
            arguments = (np.concatenate(fetched) if parts[1:] else fetched[0], *arguments)
        return step(*arguments, shards=_Spread(peers))


class _Spread:
    """The `Shards` of the leading actor, which takes the first slice itself."""

    def __init__(self, peers: Sequence[Any]) -> None:
        self._peers = peers
        self._stored: dict[object, tuple[np.ndarray, Any]] = {}

    def __call__[T](self, work: Callable[..., T], count: int, *shared: Any) -> list[T]:
        own, *rest = split(slice(0, count), 1 + len(self._peers))
        references = [self._store(value) for value in shared] if rest else []
        pending = [
            peer.call.remote(work, rows, *references)
            for peer, rows in zip(self._peers, rest, strict=False)
        ]
        return [work(own, *shared), *ray.get(pending)]

    def _store(self, value: Any) -> Any:
        """Embeddings, which are read-only and wanted at several stages, are sent only once."""
        if not isinstance(value, np.ndarray) or value.flags.writeable:
            return ray.put(value)
        key = value.ctypes.data, value.shape, value.strides, value.dtype
        if key not in self._stored:
            self._stored[key] = value, ray.put(value)  # holding it keeps its address its own
        return self._stored[key][1]


@dataclass(frozen=True)
class Pool:
    """Handles to the actors, which live as long as any copy of this does."""

    actors: list[Any]
    rows_per_shard: int = ROWS_PER_SHARD
    mailbox: Any = None

    @classmethod
    def start(cls, rows: int, mailbox: Any = None, *, size: int | None = None) -> "Pool":
        """One actor on each node (each GPU node, if there are any), as far as `rows` needs them.

        Args:
            mailbox: Where the actors' logs go.
            size: Start this many instead, dealt out over those nodes.
        """
        nodes = compute_nodes()
        size = size or max(1, min(len(nodes), rows // ROWS_PER_SHARD))
        neighbours, actors = -(-size // len(nodes)), []
        for place in range(size):
            node = nodes[place % len(nodes)]
            placed = _Shard.options(  # type: ignore[attr-defined]
                num_gpus=GPU_SHARE if node.gpus else 0,
                **preferring(node),
                runtime_env={"env_vars": process_settings(node.cpus // neighbours)},
            )
            actors.append(placed.remote())
        return cls(actors, mailbox=mailbox)

    def prepare(self, rehearsal: Callable[[], object]) -> None:
        """Have every actor load its code now, while the workers start."""
        for actor in self.actors:
            actor.call.remote(rehearsal)

    def run[T](self, step: Callable[..., T], rows: int, parts: list[Any], *arguments: Any) -> T:
        """Call `step(embeddings, *arguments, shards=...)` on the first actor.

        Args:
            rows: The size of the work, which sets how many actors share it.
            parts: Object references to consecutive rows of the embeddings. With none, `step` gets
                only `arguments`.
        """
        leader, *peers = self.actors[: max(1, rows // self.rows_per_shard)]
        try:
            return ray.get(leader.lead.remote(step, peers, self.mailbox, parts, *arguments))
        except RayTaskError as error:
            raise (error.cause if isinstance(error.cause, InputError) else error) from None
