"""Which device computes, and what it is quick at."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch

from cluster.base.errors import InputError

_chosen: ContextVar[torch.device | None] = ContextVar("device", default=None)


@contextmanager
def using_device(device: str | torch.device) -> Iterator[None]:
    """Search, cluster and load models on this device, in the calling thread, until the end.

    Without it, reid takes the current GPU if there is one.

    >>> with using_device("cpu"):
    ...     default_device()
    device(type='cpu')
    """
    try:
        token = _chosen.set(torch.empty(0, device=device).device)
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"Cannot use the device {device!r}: {error}") from error
    try:
        yield
    finally:
        _chosen.reset(token)


def default_device() -> torch.device:
    """Return the device of `using_device`; or else a GPU, if there is one."""
    return _chosen.get() or torch.device("cuda" if torch.cuda.is_available() else "cpu")


def has_bfloat16(device: torch.device) -> bool:
    """Say whether a device multiplies bfloat16 in hardware. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16", "sve_bf16"))
