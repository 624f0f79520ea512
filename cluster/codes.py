"""Low-precision copies of embeddings, with a bound on how far each strays from its original."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cluster.base import Floats, Ints, has_bfloat16, slices
from cluster.base.torch_compat import int8_products

SCALE, NORM, ERROR = range(3)
_CPU_ELEMENTS = 1 << 18  # encoded at once: few enough to stay in cache through the passes
_GPU_ELEMENTS = 1 << 26


@dataclass(frozen=True)
class Codes:
    """Rows stored as `centre + scale * values`.

    Attributes:
        values: (n, dim), in the low precision.
        stats: (3, n). SCALE; NORM, the squared length of `scale * values`; and ERROR, an upper
            bound on its distance from the original row.
    """

    values: Tensor
    stats: Floats

    def __getitem__(self, rows: slice | Ints) -> "Codes":
        if isinstance(rows, slice):
            return Codes(self.values[rows], np.ascontiguousarray(self.stats[:, rows]))
        return Codes(self.values.index_select(0, torch.tensor(rows)), self.stats.take(rows, axis=1))

    def negated(self) -> "Codes":
        """Return the codes of the opposite rows, if the centre is zero. Only the scales change."""
        stats = self.stats.copy()
        stats[SCALE] *= -1
        return Codes(self.values, stats)

    @property
    def slack(self) -> float:
        """Bounds the rounding of a squared distance, as a share of the sum of the two NORMs."""
        # Integer products are exact. A float one may be computed, or returned, in bfloat16.
        return 1e-5 if self.values.dtype == torch.int8 else 2.0**-7


def encode(rows: Floats | Tensor, centre: Floats | Tensor, precision: torch.dtype) -> Codes:
    """Encode `rows`. Centring changes no distance, and spends the bits on what differs."""
    values = torch.empty(rows.shape, dtype=precision, device=rows.device)
    stats = torch.empty((3, len(rows)), device=rows.device)
    elements = _GPU_ELEMENTS if values.is_cuda else _CPU_ELEMENTS
    for part in slices(len(rows), max(1, elements // rows.shape[1])):
        centred = torch.as_tensor(rows[part] - centre)
        scale = centred.abs().amax(dim=1).clamp_min(1e-15)
        if precision == torch.int8:
            scale /= 127
        centred /= scale[:, None]
        rounded = centred.round() if precision == torch.int8 else centred.to(precision).float()
        values[part] = rounded
        length = scale * rounded.norm(dim=1)
        error = scale * centred.sub_(rounded).norm(dim=1)
        stats[:, part] = torch.stack([scale, length**2, 1.001 * error + 1e-6 * length])
    return Codes(values, stats.cpu().numpy())


def products(left: Tensor, right: Tensor, out: Tensor | None = None) -> Tensor:
    """All dot products between two sets of code values, as int32 or float32.

    Integer products are written into `out`, if that is given.
    """
    if left.is_floating_point():
        with torch.autocast(left.device.type, enabled=False):
            return (left @ right.T).float()
    return int8_products(left, right, out)


def quickest_precision() -> torch.dtype:
    """The precision in which this processor multiplies fastest."""
    if torch.cpu.get_capabilities().get("avx512_vnni"):
        return torch.int8
    return torch.bfloat16 if has_bfloat16(torch.device("cpu")) else torch.float32
