"""Whether people recur among some embeddings, or only look-alikes do. It needs no labels."""

from statistics import NormalDist

import numpy as np

from cluster.base import AnyRows, Floats, Ints, even_sample, matmul
from cluster.centres import mean_cosines
from cluster.neighbours import nearest
from cluster.wccn import SAMPLE, Wccn

# Leads that are no evidence, and full evidence. Real people seen once give a neighbour's lead of
# 0.7 with ImageNet weights and 1.6 with a trained model, and a cluster's of 0 and 0.6.
_NEIGHBOUR_LEADS, _CLUSTER_LEADS = (1.2, 1.9), (0.6, 0.9)
_WHITENING = 100


class Recurrence:
    """Two kinds of evidence for each row, from 0 to 1. Either is enough.

    Both grow with a *lead*: how far a cosine exceeds what chance gives among as many strangers, in
    deviations of the strangers' cosines.
    """

    def __init__(self, rows: Floats) -> None:
        # The few directions that part a few people, or day from night, would widen that deviation.
        sample = rows[even_sample(rows, SAMPLE)]
        self._rows = Wccn.of(sample, np.zeros_like(sample), _WHITENING)(rows)
        self._middle, self._spread = strangers(self._rows)

    def by_neighbour(self, most: int | None = None) -> Floats:
        """The row's nearest other is very near. With `most`, for a sample of that many rows."""
        rows = self._rows
        found = nearest(rows[even_sample(rows, most)], rows, k=2) if most else nearest(rows, k=2)
        chance = NormalDist().inv_cdf(0.5 ** (1 / len(rows)))  # the median of their greatest
        return self._evidence(found.cosines[:, -1], chance, _NEIGHBOUR_LEADS)

    def by_cluster(self, labels: Ints) -> Floats:
        """All pairs in the row's cluster are fairly near, which a weak model may still show."""
        cosines, sizes = mean_cosines(self._rows, labels)
        # The greatest mean among all the sets of that size.
        chance = np.sqrt(4 * np.log(np.e * len(labels) / sizes) / (sizes - 1).clip(1))
        return self._evidence(cosines, chance, _CLUSTER_LEADS)[labels]

    def overall(self, labels: Ints) -> float:
        """The evidence for a typical row."""
        return float(max(np.median(self.by_neighbour(SAMPLE)), np.median(self.by_cluster(labels))))

    def _evidence(
        self, cosines: Floats, chance: Floats | float, leads: tuple[float, float]
    ) -> Floats:
        lead = (cosines - self._middle) / self._spread - chance
        return np.interp(lead, leads, (0, 1)).astype(np.float32)


def strangers(rows: AnyRows) -> tuple[float, float]:
    """The middle and the spread of two people's cosines. Nearly all pairs of rows are such."""
    sample = rows[even_sample(rows, 500)]
    cosines = matmul(sample, sample.T)
    middle = float(np.median(cosines))
    return middle, max(1.48 * float(np.median(np.abs(cosines - middle))), 1e-6)
