"""Clears up after embedded Ray once its driver has ended, even by a kill that no code can catch."""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil


@contextmanager
def private_home() -> Iterator[str]:
    """A folder that is deleted in the end, with every process of the Ray that lives in it."""
    # Not under TMPDIR, which may be too long for the names of Ray's sockets.
    home = tempfile.mkdtemp(prefix="reid-", dir="/tmp")
    command = [sys.executable, "-P", __file__, home]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True):
        yield home


def processes_of(home: str) -> list[psutil.Process]:
    """Find the processes of the Ray in `home`: by their options or, once renamed, their logs."""
    found = []
    for process in psutil.process_iter(["cmdline"]):
        with suppress(psutil.Error):
            words = process.info["cmdline"] or [""]
            if any(word.startswith("--") and f"={home}" in word for word in words) or (
                words[0].startswith("ray::")
                and any(file.path.startswith(f"{home}/") for file in process.open_files())
            ):
                found += [process, *process.children(recursive=True)]
    return found


def end(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(processes, timeout=2)


if __name__ == "__main__":
    sys.stdin.read()  # returns when the driver closes its end, or dies
    end(processes_of(sys.argv[1]))
    shutil.rmtree(sys.argv[1], ignore_errors=True)
