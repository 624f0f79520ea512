"""A gallery's audit log."""

import json
from datetime import UTC, datetime
from pathlib import Path

FILE = "audit.jsonl"


def audit(folder: Path, action: str, **counts: int | str) -> None:
    """Append a line. Give counts only: an id, a name or a vector here would outlive its erasure."""
    entry = {"time": datetime.now(UTC).isoformat(), "action": action, **counts}
    with (folder / FILE).open("a") as log:
        log.write(json.dumps(entry) + "\n")
