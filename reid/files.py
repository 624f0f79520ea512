"""Writing files so that a reader sees all of one or none, and no other writer interferes."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from cluster.base import InputError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path for a file or a new folder, which becomes `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        yield draft
        for file in draft.iterdir() if draft.is_dir() else [draft]:
            with file.open("rb+") as written:  # or a power cut could leave the name with no content
                os.fsync(written.fileno())
        draft.replace(path)
    finally:
        shutil.rmtree(draft) if draft.is_dir() else draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Create a folder, and hold it against other processes."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout as error:
        raise InputError(f"Another process is working in {folder}.") from error
    except OSError as error:
        raise InputError(f"Cannot write to the output folder: {error}") from error
    with lock:
        yield
