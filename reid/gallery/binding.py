"""Keeping blocks true to tracks and to operators' corrections, between two regroupings."""

from collections import Counter, defaultdict
from itertools import count

import numpy as np

from cluster.base import Ints, Mask
from reid.gallery.catalogue import Catalogue


def fixed_blocks(catalogue: Catalogue, block: Ints, capacity: int) -> Mask:
    """Mark the blocks that an operator has spoken of. Two of those never merge by themselves."""
    fixed = np.zeros(capacity, bool)
    rows = np.concatenate([catalogue.having("person_id"), catalogue.having("detached")])
    cells = catalogue.cell[rows]
    fixed[block[cells[cells >= 0]]] = True
    return fixed


def by_track(catalogue: Catalogue, block: Ints, rows: Ints, found: Ints) -> Ints:
    """Send each new row to its track's block, which for a new track is where most were `found`.

    Args:
        block: Each cell's.
    """
    tracks = catalogue.tracks(rows)
    if tracks.max() < 0:
        return found
    earlier = catalogue.in_tracks(rows)
    earlier = earlier[catalogue.cell[earlier] >= 0]
    home = _commonest(tracks, found) | _commonest(
        catalogue.tracks(earlier), block[catalogue.cell[earlier]]
    )
    return np.where(tracks < 0, found, [home[track] for track in tracks.tolist()])


def by_person(catalogue: Catalogue, block: Ints, rows: Ints, found: Ints) -> Ints:
    """Move rows so that each person has one block, shared with no other, nor with a record that
    was detached from them. A negative number stands for a block that has yet to be opened."""
    person = catalogue.column("person_id")[rows]
    if not (person.any() or catalogue.column("detached")[rows].any()):
        return found
    owner = catalogue.owners(block)
    home = {int(owner[one]): int(one) for one in np.flatnonzero(owner)}
    barred = defaultdict(set)
    for row, refused in catalogue.refusals(catalogue.placed()).T.tolist():
        barred[refused].add(block[catalogue.cell[row]])
    fresh = count(-1, -1)
    for who, wanted in _commonest(person, found).items():
        if who and who not in home:
            is_free = not owner[wanted] and wanted not in barred[who]
            home[who] = wanted if is_free else next(fresh)
            owner[wanted] = who if is_free else owner[wanted]
    moved = np.where(person > 0, [home.get(who, 0) for who in person.tolist()], found)
    apart = defaultdict[int, int](fresh.__next__)  # those who leave one block stay together
    for row, refused in catalogue.refusals(rows).T.tolist():
        place = np.searchsorted(rows, row)
        if not person[place] and owner[found[place]] == refused:
            moved[place] = apart[found[place]]
    return moved


def _commonest(keys: Ints, values: Ints) -> dict[int, int]:
    pairs = Counter(zip(keys.tolist(), values.tolist(), strict=True))
    return dict(pair for pair, _ in reversed(pairs.most_common()))
