"""Within-class covariance normalisation (WCCN; Hatch et al., 2006).

It turns down the directions in which the images of one person differ: pose, light and camera.
"""

from typing import NamedTuple, Self

import numpy as np

from cluster.base import Floats, even_sample, matmul, normalised, slices, unit_rows
from cluster.neighbours import nearest

SAMPLE = 512
_STRENGTH = 1000  # a direction is turned down once it holds over 1/1000 of the variation
_ROUNDING = 1e-5  # copies of one image differ by less than this


class Wccn(NamedTuple):
    """The map `rows - rows @ axes.T @ scaled_axes`, followed by scaling to unit length."""

    axes: Floats
    scaled_axes: Floats

    @classmethod
    def of(cls, members: Floats, centroids: Floats, strength: float = _STRENGTH) -> Self:
        """Fit it to at most `SAMPLE` unit rows, given the centroid of each one's class."""
        along = np.einsum("ij,ij->i", members, centroids)[:, None]
        apart = (members - centroids * along).astype(np.float64)
        variances, mixes = np.linalg.eigh(apart @ apart.T)
        ridge = variances.sum() / strength + _ROUNDING * len(apart)
        axes = (mixes.T @ apart)[len(apart) - min(apart.shape) :]  # each as long as its deviation
        kept = np.sqrt(ridge / (ridge + np.einsum("ij,ij->i", axes, axes)))
        scale = kept**2 / (ridge * (1 + kept))  # (1 - kept) / variance, and finite at none
        return cls(axes.astype(np.float32), (axes * scale[:, None]).astype(np.float32))

    @classmethod
    def of_neighbours(cls, rows: Floats) -> Self:
        """Fit it before there are classes: a row's nearest other stands for its person."""
        sample = rows[even_sample(rows, SAMPLE)]
        return cls.of(sample, rows[nearest(sample, rows, k=2).indices[:, -1]])

    def __call__(self, rows: Floats) -> Floats:
        whitened = np.array(rows)
        for part in slices(len(rows), 4096):
            whitened[part] -= matmul(matmul(whitened[part], self.axes.T), self.scaled_axes)
        return unit_rows(normalised(whitened))
