"""A gallery's audit log."""

import errno
import json
import logging
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

logger = logging.getLogger(__name__)

FILE = "audit.jsonl"
_NO_ROOM = errno.ENOSPC, errno.EDQUOT


class AuditLog:
    """Call it to append a line. What a full disk keeps out is counted in the next line."""

    def __init__(self, folder: Path) -> None:
        self._file = folder / FILE
        self._unlogged = Counter[str]()

    def __call__(self, action: str, **counts: int | str) -> None:
        """Give counts only: an id, a name or a vector here would outlive its erasure."""
        entry: dict[str, object] = {"time": datetime.now(UTC).isoformat(), "action": action}
        entry |= counts | ({"unlogged": self._unlogged} if self._unlogged else {})
        try:
            self._append(json.dumps(entry).encode() + b"\n")
        except OSError as error:
            if error.errno not in _NO_ROOM:
                raise
            if not self._unlogged:
                logger.warning("The disk is full, so the audit log only counts, until it has room.")
            self._unlogged[action] += 1
        else:
            self._unlogged.clear()

    def _append(self, line: bytes) -> None:
        with self._file.open("ab", buffering=0) as log:
            if (written := log.write(line)) < len(line):
                log.truncate(log.tell() - written)
                raise OSError(errno.ENOSPC, "The line was cut short")
