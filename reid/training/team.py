"""The workers of one run, as each of them sees the others."""

from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel


@dataclass(frozen=True)
class Team:
    """This worker's place. With more than one, torch's process group must be set up."""

    rank: int = 0
    size: int = 1

    def share(self, count: int) -> slice:
        """This worker's part of `count` rows; the parts follow each other by rank."""
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def parallel(self, module: nn.Module) -> nn.Module:
        """`module`, with its gradients averaged over the workers."""
        return module if self.size == 1 else DistributedDataParallel(module)

    def gather(self, share: Tensor, count: int) -> Tensor:
        """All `count` rows, from each worker's share.

        Every worker then computes the same loss. Gradients reach only its own share, and are
        scaled so that their average over the workers is the gradient of that loss.
        """
        if self.size == 1:
            return share
        rows = share.new_zeros((count, *share.shape[1:]))
        rows[self.share(count)] = share.detach()
        dist.all_reduce(rows)
        rows[self.share(count)] += (share - share.detach()) * self.size
        return rows

    @torch.no_grad()
    def agree_on_buffers(self, module: nn.Module) -> None:
        """Take the first worker's batch-norm statistics, so that all embed alike."""
        for buffer in module.buffers() if self.size > 1 else ():
            dist.broadcast(buffer, 0)
