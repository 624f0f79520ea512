"""Freeing the room of erased rows, in steps between which others search and write."""

from time import monotonic, sleep

from reid.gallery.disk import RESERVE_BYTES, has_room
from reid.gallery.state import State
from reid.gallery.store import FILE

_NUMBERS_IN_A_STEP, _MOST_ROWS_IN_A_STEP = 1 << 18, 512


def compact_if_due(state: State) -> None:
    """Compact the store, or finish doing so. Where the disk lacks room, that waits for later."""
    while _is_due(state):
        with state.writing(indexed=True):
            start = monotonic()
            _step(state)
        sleep(monotonic() - start)


def _is_due(state: State) -> bool:
    with state.reading():
        if state.store.is_being_compacted():
            return has_room(state.folder, RESERVE_BYTES)
        if not state.is_mostly_erased:
            return False
        share = len(state.catalogue.row_of) / state.catalogue.size
        needed = round(share * (state.folder / FILE).stat().st_size)
        return has_room(state.folder, needed + 2 * RESERVE_BYTES)


def _step(state: State) -> None:
    copies = state.store.copies
    most = min(_MOST_ROWS_IN_A_STEP, 1 + _NUMBERS_IN_A_STEP // (state.settings.dim or 1))
    if copies.are_left_over:
        copies.clear(most)
    elif not copies.are_filling:
        copies.begin()
    elif copies.fill(state.catalogue.rows(), most):
        state.take_copies()
