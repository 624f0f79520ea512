"""How a process on the gallery's machine finds its running service: the token, and the address."""

import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from cluster.base import require
from reid.files import write_text

LOOPBACK = "127.0.0.1"
TOKEN_FILE = "token"
_ADDRESS_FILE = "service.json"


def token_of(folder: Path) -> str:
    """`REID_TOKEN`, or the gallery's own, which is made when first wanted."""
    if not (token := os.environ.get("REID_TOKEN")):
        (file := folder / TOKEN_FILE).touch(mode=0o600)
        if not (token := file.read_text().strip()):
            file.write_text((token := secrets.token_urlsafe(32)) + "\n")
    require(token.isascii() and token.split() == [token], "The token must be one ASCII word.")
    return token


@contextmanager
def announced(folder: Path, port: int) -> Iterator[None]:
    """Let `address_of` find this process's service on `LOOPBACK`, if the disk has room."""
    process = psutil.Process()
    with suppress(OSError):
        write_text(folder / _ADDRESS_FILE, json.dumps([port, process.pid, process.create_time()]))
    try:
        yield
    finally:
        (folder / _ADDRESS_FILE).unlink(missing_ok=True)


def address_of(folder: Path) -> str | None:
    """Return the URL only while its process lives: after a kill, the port may be a stranger's."""
    with suppress(FileNotFoundError, psutil.Error):
        port, pid, started = json.loads((folder / _ADDRESS_FILE).read_bytes())
        process = psutil.Process(pid)
        if process.create_time() == started and process.status() != psutil.STATUS_ZOMBIE:
            return f"http://{LOOPBACK}:{int(port)}"
    return None
