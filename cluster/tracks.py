"""Tracks as free supervision: one track is one person, and two at one moment are two."""

from typing import NamedTuple, Self

import numpy as np

from cluster.base import (
    AnyRows,
    Ints,
    directions,
    even_sample,
    mapped,
    numbered,
    numbered_as_met,
    paired_codes,
    paired_dots,
)
from cluster.centres import cluster_sums
from cluster.labels import outliers_apart
from cluster.recurrence import strangers
from cluster.ties import Ties, sole_name
from cluster.wccn import SAMPLE, Wccn

_SPLICED_BELOW = 0.4  # of the way from strangers' cosine to that of a typical track's two halves
_MOST_IN_VIEW = 64


class Hints(NamedTuple):
    """What is known of each row, as numbers from 0; -1 where it is not.

    Attributes:
        sensor: A camera in one modality.
        moment: The place of its time among all the times.
        name: Its person.
        refusals: (2, pairs) of a row and a name that it is not.
    """

    sensor: Ints
    track: Ints
    moment: Ints
    name: Ints
    refusals: Ints = np.empty((2, 0), np.int64)

    @classmethod
    def of(cls, sensor: Ints, **known: Ints) -> Self:
        return cls(sensor, **dict.fromkeys(cls._fields[1:-1], np.full(len(sensor), -1)) | known)

    def take(self, rows: Ints) -> Self:
        """Keep these rows, in this order."""
        place = np.full(len(self.name), -1)
        place[rows] = np.arange(len(rows))
        refusals = np.stack([place[self.refusals[0]], self.refusals[1]])
        return type(self)(
            self.sensor[rows],
            self.track[rows],
            self.moment[rows],
            self.name[rows],
            refusals[:, refusals[0] >= 0],
        )

    @property
    def has_tracks(self) -> bool:
        return bool(self.track.max(initial=-1) >= 0)

    @property
    def ties(self) -> Ties:
        """Those that the names and refusals make. A row's own name overrules its refusals."""
        row, name = self.refusals
        bearer = np.full(max(self.name.max(initial=0), name.max(initial=0)) + 2, -1)
        bearer[self.name] = np.arange(len(self.name))
        kept = (bearer[name] >= 0) & (self.name[row] < 0)
        return Ties(self.name, np.stack([row, bearer[name]])[:, kept])


class Tracks(NamedTuple):
    """Rows pooled by track. A row with no track is one by itself.

    Attributes:
        of_row: Each row's track. One in which the tracker changed person counts as two.
        means: (tracks, dim), unit length; likewise `sensor`.
        wccn: Turns down how the rows of one track differ. None if too few tracks have several.
    """

    of_row: Ints
    means: AnyRows
    sensor: Ints
    ties: Ties
    wccn: Wccn | None

    @classmethod
    def of(cls, rows: AnyRows, hints: Hints) -> Self:
        """Pool unit rows, from which their sensors' means have been taken."""
        if not hints.has_tracks:
            return cls(np.arange(len(rows)), rows, hints.sensor, hints.ties, None)
        piece = _unspliced(rows, numbered(outliers_apart(hints.track)))
        name = np.where(hints.name < 0, sole_name(piece, hints.name), hints.name)
        # Numbered by their first rows, so that the tracks' own numbers decide nothing.
        piece, first = numbered_as_met(paired_codes(piece, name))
        sums, sizes = cluster_sums(rows, piece)
        means = mapped(sums, directions)
        shared = np.flatnonzero(sizes[piece] > 1)
        sample = even_sample(rows, SAMPLE, shared)
        wccn = Wccn.of(rows[sample], means[piece[sample]]) if len(shared) >= SAMPLE // 8 else None
        apart = np.hstack([_simultaneous(piece, first, hints), piece[hints.ties.apart]])
        ties = Ties(name[first], apart[:, apart[0] != apart[1]])
        return cls(piece, means, hints.sensor[first], ties, wccn)


def _unspliced(rows: AnyRows, track: Ints) -> Ints:
    """Cut each track in two by 2-means, and keep the cut if the halves are like strangers."""
    everyone = np.arange(len(rows))

    def farthest(centres: AnyRows, of_row: Ints) -> Ints:
        order = np.lexsort((paired_dots(rows, everyone, centres, of_row), track))
        return order[np.unique(track[order], return_index=True)[1]][track]

    odd = farthest(cluster_sums(rows, track)[0], track)
    to_odd = paired_dots(rows, everyone, rows, odd)
    is_odd = to_odd > paired_dots(rows, everyone, rows, farthest(rows, odd))
    halves, half = np.unique(2 * track + is_odd, return_inverse=True)
    sums, sizes = cluster_sums(rows, half)
    cut = np.flatnonzero(np.diff(halves // 2) == 0)  # first halves that have a second
    between = paired_dots(sums, cut, sums, cut + 1) / (sizes[cut] * sizes[cut + 1])
    middle, spread = strangers(rows)
    lead = np.median(between) - middle if len(cut) else 0
    if lead < spread / 2:  # these embeddings cannot tell
        return track
    spliced = halves[cut[between < middle + _SPLICED_BELOW * lead]] // 2
    return numbered(2 * track + (is_odd & np.isin(track, spliced)))


def _simultaneous(piece: Ints, first: Ints, hints: Hints) -> Ints:
    """Find (2, pairs) of pieces of different tracks that one sensor saw at once."""
    timed = (hints.moment >= 0) & (hints.track >= 0)
    # Each sensor gets an age of its own, so that two sensors' times never meet.
    moment = (hints.moment + (hints.moment.max() + 1) * hints.sensor.astype(np.int64))[timed]
    start, end = np.full(len(first), np.iinfo(np.int64).max), np.full(len(first), -1)
    np.minimum.at(start, piece[timed], moment)
    np.maximum.at(end, piece[timed], moment)
    order = np.argsort(start, kind="stable")[: np.count_nonzero(end >= 0)]
    track = hints.track[first]
    pairs = []
    for step in range(1, _MOST_IN_VIEW):
        early, late = order[:-step], order[step:]
        overlap = (start[late] < end[early]) & (start[early] < end[late])
        pairs.append(np.stack([early, late])[:, overlap & (track[early] != track[late])])
    return np.hstack(pairs)
