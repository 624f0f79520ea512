"""Turning down the directions in which the images of one person differ: pose, light and camera."""

from typing import NamedTuple

import numpy as np

from cluster.neighbours import nearest
from cluster.shards import blocks
from cluster.vectors import Floats, even_sample, normalised, times, unit_rows

SAMPLE = 512
_STRENGTH = 1000  # a direction is damped once it holds over 1/1000 of the variation within blocks
_ROUNDING = 1e-5  # copies of one image differ by less than this


class Damping(NamedTuple):
    """Within-class covariance normalisation (Hatch et al., 2006), with blocks as the classes."""

    axes: Floats
    scaled_axes: Floats

    @classmethod
    def of(cls, members: Floats, centroids: Floats, strength: float = _STRENGTH) -> "Damping":
        """From up to `SAMPLE` unit rows, and the centroid of each one's block."""
        apart = members - centroids * np.einsum("ij,ij->i", members, centroids)[:, None]
        apart = apart.astype(np.float64)
        variances, mixes = np.linalg.eigh(apart @ apart.T)
        ridge = variances.sum() / strength + _ROUNDING * len(apart)
        axes = (mixes.T @ apart)[len(apart) - min(apart.shape) :]  # each as long as its deviation
        kept = np.sqrt(ridge / (ridge + np.einsum("ij,ij->i", axes, axes)))
        scale = kept**2 / (ridge * (1 + kept))  # (1 - kept) / variance, and finite at none
        return cls(axes.astype(np.float32), (axes * scale[:, None]).astype(np.float32))

    @classmethod
    def of_neighbours(cls, rows: Floats) -> "Damping":
        """Before there are blocks: a row's nearest other stands for its person."""
        sample = rows[even_sample(rows, SAMPLE)]
        return cls.of(sample, rows[nearest(sample, rows, k=2).indices[:, -1]])

    def __call__(self, rows: Floats) -> Floats:
        """The damped rows, at unit length."""
        damped = np.array(rows)
        for part in blocks(slice(0, len(rows)), 4096):
            damped[part] -= times(times(damped[part], self.axes.T), self.scaled_axes)
        return unit_rows(normalised(damped))
