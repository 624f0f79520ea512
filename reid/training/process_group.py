"""The workers of one run, as each of them sees the others."""

from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel


@dataclass(frozen=True)
class ProcessGroup:
    """This worker's place. With more than one, torch's own process group must be set up."""

    rank: int = 0
    size: int = 1

    def share(self, count: int, groups: int | None = None) -> slice:
        """This worker's part of `count` rows, in whole `groups`; the parts follow by rank."""
        groups = groups or max(count, 1)
        start, stop = (groups * rank // self.size for rank in (self.rank, self.rank + 1))
        return slice(start * count // groups, stop * count // groups)

    def gather(self, share: Tensor, count: int, groups: int | None = None) -> Tensor:
        """Return all `count` rows, from each worker's share.

        Every worker then computes the same loss, but gradients reach only its own share. They are
        scaled so that their mean over the workers, which DDP takes, is the gradient of that loss.
        """
        if self.size == 1:
            return share
        rows = share.new_zeros((count, *share.shape[1:]))
        rows[self.share(count, groups)] = share.detach()
        dist.all_reduce(rows)
        rows[self.share(count, groups)] += self.size * (share - share.detach())
        return rows

    def total(self, value: Tensor) -> Tensor:
        """The sum of every worker's `value`."""
        return self.gather(value[None], self.size).sum(dim=0)

    def data_parallel(self, module: nn.Module) -> nn.Module:
        """Wrap a module so that its gradients are averaged while the backward pass runs."""
        if self.size == 1:
            return module
        # Looking for unused weights also keeps the buckets fixed, so a resumed run sums alike.
        return DistributedDataParallel(module, broadcast_buffers=False, find_unused_parameters=True)

    @torch.no_grad()
    def average_statistics(self, module: nn.Module, groups: int) -> None:
        """Make batch norm's running statistics those of a worker that had seen every group."""
        own = self.share(groups)
        for name, buffer in module.named_buffers() if self.size > 1 else ():
            if "running_" in name:
                dist.all_reduce(buffer.mul_((own.stop - own.start) / groups))
