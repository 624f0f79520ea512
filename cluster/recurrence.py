"""Whether people recur among some embeddings, judged without labels and without clustering."""

from statistics import NormalDist

import numpy as np

from cluster.damping import SAMPLE, Damping
from cluster.neighbours import nearest
from cluster.vectors import Floats, even_sample, times

# Real people seen once lead by 0.5 to 0.9 with ImageNet weights, and by up to 1.7 with a trained
# model. Seen several times, they lead by 2 or more with either.
_NO_LEAD, CLEAR_LEAD = 1.2, 1.9
_WHITENING = 100


def leads(rows: Floats, most: int | None = None) -> Floats:
    """How far each row's nearest other leads the nearest of as many strangers, in deviations of
    the strangers' cosines. With `most`, only a sample of that many is judged."""
    # The few directions that part a few people, or day from night, would widen that deviation.
    sample = rows[even_sample(rows, SAMPLE)]
    rows = Damping.of(sample, np.zeros_like(sample), _WHITENING)(rows)
    middle, spread = strangers(rows)
    found = nearest(rows[even_sample(rows, most)], rows, k=2) if most else nearest(rows, k=2)
    expected = NormalDist().inv_cdf(0.5 ** (1 / len(rows)))  # the median of their greatest
    return (found.cosines[:, -1] - middle) / spread - expected


def recurrence(rows: Floats) -> float:
    """From 0, where a typical row's nearest is a look-alike, to 1, where it is the same person."""
    lead = np.median(leads(rows, SAMPLE))
    return float(np.interp(lead, (_NO_LEAD, CLEAR_LEAD), (0, 1)))


def strangers(rows: Floats) -> tuple[float, float]:
    """The middle and the spread of two people's cosines. Nearly all pairs of rows are such."""
    sample = rows[even_sample(rows, 500)]
    cosines = times(sample, sample.T)
    middle = float(np.median(cosines))
    return middle, max(1.48 * float(np.median(np.abs(cosines - middle))), 1e-6)
