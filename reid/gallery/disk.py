"""Keeping a gallery erasable on a full disk. SQLite needs room for its journal even to erase."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from reid.gallery.store import StoreError

RESERVE = "reserve"
RESERVE_BYTES = 32 << 20
_JOURNAL_BYTES = 1 << 20


def has_room(folder: Path, size: int = 0) -> bool:
    return shutil.disk_usage(folder).free >= size + _JOURNAL_BYTES


def require_room(folder: Path, size: int = 0) -> None:
    """Refuse a write before it starts: one that fails halfway costs a reload."""
    if not has_room(folder, size):
        raise StoreError(f"The disk that holds {folder} is full. Nothing was changed.")


def fill_reserve(folder: Path) -> None:
    """Set room aside, as far as there is any."""
    with suppress(OSError), (folder / RESERVE).open("ab", buffering=0) as file:
        file.write(bytes(max(0, RESERVE_BYTES - file.tell())))


@contextmanager
def reserve_lent(folder: Path) -> Iterator[None]:
    """If the disk is nearly full, free the reserve for the length of the block."""
    lent = (folder / RESERVE).exists() and not has_room(folder, RESERVE_BYTES)
    if lent:
        (folder / RESERVE).write_bytes(b"")
    try:
        yield
    finally:
        if lent:
            fill_reserve(folder)
