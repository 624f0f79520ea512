"""Regrouping a gallery while others search it and write to it."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from cluster.base import Ints
from cluster.tracks import Hints
from reid.gallery.disk import require_room
from reid.gallery.index import Index
from reid.gallery.regrouping import Grouping, regroup
from reid.gallery.shard import free
from reid.gallery.state import SPARE_CELLS, State
from reid.gallery.store import Store

type Grouper = Callable[[Path, Ints, Hints, bool], Grouping | None]
"""Calls `group_stored`, perhaps in another process."""


def group_stored(folder: Path, rows: Ints, hints: Hints, frugal: bool) -> Grouping | None:
    with closing(Store(folder)) as store:
        return regroup(store, rows, hints, frugal)


def regroup_if_due(state: State, grouper: Grouper) -> bool:
    """Group a snapshot, build its index beside the one in use, and swap them.

    Only the snapshot and the swap hold the gallery. Returns whether the swap was made: it is not,
    if the rows were numbered or grouped anew meanwhile.
    """
    with state.reading(indexed=True):
        if not (state.settings.stale and state.catalogue.row_of):
            return False
        require_room(state.folder)
        rows = state.catalogue.rows()
        hints = state.catalogue.hints(rows)
        generation, changes = state.generation, state.settings.changes
    try:
        grouping = grouper(state.folder, rows, hints, len(state.shards) > 1)
        return grouping is not None and _swap_in(state, grouping, generation, changes)
    except Exception:
        with state.reading():
            if state.generation == generation:  # otherwise, the snapshot's rows are gone
                raise
        return False


def _swap_in(state: State, grouping: Grouping, generation: int, changes: int) -> bool:
    with state.reading(indexed=True):
        if state.generation != generation or not state.index:
            return False
        catalogue, outgoing = state.catalogue.copy(), state.index
        spare, links = state.shards.spare(), outgoing.links
    catalogue.set_cells(grouping.rows, grouping.cell)
    try:
        with closing(Store(state.folder)) as store:
            room = len(catalogue.unplaced()) + SPARE_CELLS
            shape = outgoing.dim, grouping.link_cosine, room
            index = Index(store, catalogue, spare, grouping.block, *shape)
            index.place_rest()
            index.warm(links)
        with state.writing():
            arrived = state.catalogue.size - catalogue.size
            if state.generation != generation or arrived > index.room:
                return False
            state.adopt(index, len(grouping.rows), changes)
        return True
    finally:
        free(outgoing.members.shards if state.shards is spare else spare)
