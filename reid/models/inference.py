"""Running a network over many batches of images."""

import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from cluster.base import Floats
from reid.models.network import Network
from reid.models.precision import mixed_precision


def batch_size(network: Network) -> int:
    """Enough images to fill a GPU; on a CPU, few enough to stay near its caches."""
    pixels = 1 << 23 if network.device.type == "cuda" else 1 << 17
    return max(1, pixels // math.prod(network.config.size))


@torch.inference_mode()
def embed_batches(
    network: Network,
    embed: Callable[[Tensor], Tensor],
    batches: Iterable[Tensor],
    count: int,
    progress: Callable[[int, int], None] = lambda done, total: None,
    mixed: bool = True,
) -> Floats:
    """Apply `embed`, a call of `network` in eval mode, to `count` images in all."""
    embeddings = np.empty((count, network.dim), np.float32)
    done = 0
    with mixed_precision(network.device, mixed):
        for rows in _on_host(map(embed, batches)):
            torch.from_numpy(embeddings[done : done + len(rows)]).copy_(rows)
            done += len(rows)
            progress(done, count)
    return embeddings


def _on_host(results: Iterable[Tensor]) -> Iterator[Tensor]:
    """Copy each result to the CPU. It is handed over once a GPU has been given the next batch."""
    waiting: list[tuple[Tensor, torch.cuda.Event | None]] = []

    def oldest() -> Tensor:
        rows, arrival = waiting.pop(0)
        if arrival:
            arrival.synchronize()
        return rows

    for rows in results:
        copy = rows.to("cpu", non_blocking=True)
        arrival = torch.cuda.current_stream(rows.device).record_event() if rows.is_cuda else None
        waiting.append((copy, arrival))
        if len(waiting) > 1:
            yield oldest()
    if waiting:
        yield oldest()
