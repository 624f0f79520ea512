"""Turning down the directions in which the images of one block differ: pose, light and camera."""

from typing import NamedTuple

import numpy as np

from cluster.shards import blocks
from cluster.vectors import Floats, normalised, times, unit_rows

SAMPLE = 512
_STRENGTH = 300  # a direction is damped once it holds over 1/300 of the variation within blocks
_ROUNDING = 1e-5  # copies of one image differ by less than this


class Damping(NamedTuple):
    """Within-class covariance normalisation (Hatch et al., 2006), with blocks as the classes."""

    axes: Floats
    scaled_axes: Floats

    @classmethod
    def of(cls, members: Floats, centroids: Floats) -> "Damping":
        """From up to `SAMPLE` unit rows, and the centroid of each one's block."""
        apart = members - centroids * np.einsum("ij,ij->i", members, centroids)[:, None]
        apart = apart.astype(np.float64)
        variances, mixes = np.linalg.eigh(apart @ apart.T)
        ridge = variances.sum() / _STRENGTH + _ROUNDING * len(apart)
        axes = (mixes.T @ apart)[len(apart) - min(apart.shape) :]  # each as long as its deviation
        kept = np.sqrt(ridge / (ridge + np.einsum("ij,ij->i", axes, axes)))
        scale = kept**2 / (ridge * (1 + kept))  # (1 - kept) / variance, and finite at none
        return cls(axes.astype(np.float32), (axes * scale[:, None]).astype(np.float32))

    def __call__(self, rows: Floats) -> Floats:
        """The damped rows, at unit length."""
        damped = np.array(rows)
        for part in blocks(slice(0, len(rows)), 4096):
            damped[part] -= times(times(damped[part], self.axes.T), self.scaled_axes)
        return unit_rows(normalised(damped))
