"""The precision in which a network computes."""

from contextlib import AbstractContextManager

import torch

from cluster.base import has_bfloat16


def precision(device: torch.device, mixed: bool = True) -> torch.dtype:
    """bfloat16, if `mixed` and the hardware has it."""
    return torch.bfloat16 if mixed and has_bfloat16(device) else torch.float32


def mixed_precision(device: torch.device, enabled: bool = True) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, precision(device, enabled) != torch.float32)


def repeatable(mixed: bool) -> AbstractContextManager[None]:
    """A GPU's convolutions give the same sums every time; and, unless `mixed`, in true float32."""
    return torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=mixed)
