"""What is known beforehand of which rows are one person, and which are two."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from cluster.base import Ints, numbered


class Ties(NamedTuple):
    """Constraints on a clustering.

    Attributes:
        name: Each row's person as a number, or -1. Rows are together if and only if these agree.
        apart: (2, pairs), rows that are two people.
    """

    name: Ints
    apart: Ints

    @classmethod
    def none(cls, count: int) -> Self:
        return cls(np.full(count, -1), np.empty((2, 0), np.int64))

    def of_clusters(self, labels: Ints) -> Self:
        """Return the ties between clusters that each hold at most one name."""
        inside = labels >= 0
        name = np.full(labels.max(initial=-1) + 1, -1)
        np.maximum.at(name, labels[inside], self.name[inside])
        apart = labels[self.apart[:, inside[self.apart].all(axis=0)]]
        return type(self)(name, np.unique(apart[:, apart[0] != apart[1]], axis=1))

    def enforced(self, labels: Ints) -> NDArray[np.int64]:
        """Change labels as little as it takes to hold. -1 is an outlier, and stays one if unnamed.

        A named row goes to its name. So do the others of its cluster, unless that has two names.
        Of two rows that are wrongly together, the later leaves, or the one with no name.

        >>> ties = Ties(np.array([5, -1, 5, 6, -1]), np.array([[3], [4]]))
        >>> ties.enforced(np.array([0, 0, 1, 2, 2]))
        array([0, 0, 0, 1, 2])
        """
        named = self.name >= 0
        name = np.where(named, self.name, sole_name(labels, self.name))
        labels = np.where(name >= 0, labels.max(initial=0) + 1 + name, labels)
        first, second = np.sort(self.apart[:, np.equal(*labels[self.apart])], axis=0)
        leaving = np.unique(np.where(named[second], first, second))
        leaving = leaving[~named[leaving] & (labels[leaving] >= 0)]
        labels[leaving] = labels.max(initial=0) + 1 + np.arange(len(leaving))
        labels[labels >= 0] = numbered(labels[labels >= 0])
        return labels.astype(np.int64)


def sole_name(labels: Ints, name: Ints) -> Ints:
    """Return, for each row, the one name in its cluster; -1 if that has none, or several."""
    known = (name >= 0) & (labels >= 0)
    least = np.full(labels.max(initial=-1) + 2, np.iinfo(np.int64).max)  # the last is outliers'
    most = np.full(len(least), -1)
    np.minimum.at(least, labels[known], name[known])
    np.maximum.at(most, labels[known], name[known])
    return np.where(least == most, most, -1)[labels]
