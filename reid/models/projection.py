"""Narrowing a trained network's embedding, by principal component analysis."""

import torch
from torch import Tensor

_ROUNDS = 4
_RIDGE = 1e-4  # of the rows' total variance, shared out over the axes


def principal_axes(rows: Tensor, count: int) -> Tensor:
    """(width, count) orthonormal columns that keep the most of these (n, width) rows.

    They are found by subspace iteration. If there are fewer rows than axes, the ridge leaves the
    other axes random, so a small training set still gives a whole embedding.
    """
    generator = torch.Generator().manual_seed(0)
    axes = torch.randn((rows.shape[1], count), generator=generator).to(rows.device)
    ridge = _RIDGE * rows.square().sum() / count + 1e-12
    for _ in range(_ROUNDS):
        axes = torch.linalg.qr(rows.T @ (rows @ axes) + ridge * axes).Q
    return axes.contiguous()
