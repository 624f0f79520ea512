"""How great a lead strangers reach, and how often."""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import stdtrit

from cluster.base import Floats

FEWEST_PEOPLE = 5
_SHARES = np.geomspace(1, 1e-8, 65)
_TAIL = 0.1
# One look-alike fails many times over, so a sample's rate is more often too low than too high; and
# the fewer its people, the more so.
_CAUTION, _FEW = 0.7, 50


class Curve(NamedTuple):
    """The lead that each of `_SHARES` of strangers exceed; and the mean of their greatest tenth."""

    leads: list[float]
    level: float

    @classmethod
    def of(cls, leads: Floats, people: int) -> Self:
        """Take the highest of three estimates: the sample's own, an exponential tail's, and
        Student's bound, which guards against a few `people` who include no look-alike."""
        shares = min(_CAUTION, people / (people + _FEW)) * _SHARES
        start = np.quantile(leads, 1 - _TAIL)
        level = float(leads[leads >= start].mean())
        tail = np.where(shares < _TAIL, start + (level - start) * np.log(_TAIL / shares), -np.inf)
        spread = leads.std() * (1 + 1 / people) ** 0.5
        bound = leads.mean() - stdtrit(people - 1, _SHARES.clip(max=0.999)) * spread
        highest = np.max([np.quantile(leads, 1 - shares), tail, bound], axis=0)
        return cls((np.maximum.accumulate(highest) + 1e-6 * np.arange(len(shares))).tolist(), level)

    def share(self, leads: Floats) -> np.ndarray:
        """Estimate the share of strangers who exceed each lead."""
        return np.exp(np.interp(leads, self.leads, np.log(_SHARES)))

    def threshold(self, rate: float) -> float:
        return float(np.interp(-np.log(rate), -np.log(_SHARES), self.leads))

    def raised(self, amount: float) -> Self:
        return self._replace(leads=[lead + amount for lead in self.leads])
