"""What the terminal shows. Results go to stdout; progress, logs and errors to stderr."""

import json
import logging
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import rich.progress
import rich.table
from rich.console import Console

from cluster.base import CrashError, InputError
from reid.progress import Progress

if TYPE_CHECKING:
    from reid.evaluation.tables import Table

# With markup off, a path such as "[red]/x" prints as it is.
out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
log = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)

_SECONDS_BETWEEN_LINES = 30


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        log.print(self.format(record), style="yellow" if record.levelno > logging.INFO else None)


@contextmanager
def command() -> Iterator[Progress]:
    """Run a command's body with progress and logs. A user's mistake is one message and status 2."""
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    for name in ("reid", "cluster", "distributed", "tune"):
        logger = logging.getLogger(name)
        logger.handlers = [_Handler()]
        logger.propagate = False
        logger.setLevel(logging.INFO)
    try:
        with _bars() if log.is_terminal else _lines() as progress:
            yield progress
    except (InputError, OSError) as error:
        log.print(f"Error: {error}", style="red")
        sys.exit(2)
    except CrashError as error:
        log.print(f"Error: {error}", style="red")
        sys.exit(1)
    except KeyboardInterrupt:
        log.print("Stopped.")
        sys.exit(130)


@contextmanager
def _bars() -> Iterator[Progress]:
    tasks: dict[str, rich.progress.TaskID] = {}
    # The long window lets the time left allow for the pauses between epochs.
    with rich.progress.Progress(
        console=log, transient=True, redirect_stdout=out.is_terminal, speed_estimate_period=3600
    ) as bars:

        def progress(task: str, done: int, total: int) -> None:
            if task not in tasks:
                tasks[task] = bars.add_task(task, total=total, completed=done)
            bars.update(tasks[task], completed=done)
            if done == total:
                bars.remove_task(tasks.pop(task))

        yield progress


@contextmanager
def _lines() -> Iterator[Progress]:
    """For a log file or a job's output, where a bar cannot be redrawn."""
    begun: dict[str, tuple[float, int]] = {}
    last = time.monotonic()

    def progress(task: str, done: int, total: int) -> None:
        nonlocal last
        now = time.monotonic()
        start, first = begun.setdefault(task, (now, done))
        if done == total:
            del begun[task]
        elif done > first and now - max(last, start) > _SECONDS_BETWEEN_LINES:
            left = round((now - start) * (total - done) / (done - first))
            last = now
            bar = ("#" * (20 * done // total)).ljust(20, "-")
            log.print(f"{task} [{bar}] {done}/{total}, {left // 60}:{left % 60:02d} left")

    yield progress


def print_table(table: "Table") -> None:
    shown = rich.table.Table(box=None, pad_edge=False)
    for place, name in enumerate(table.header):
        shown.add_column(name, justify="left" if place < 2 else "right", no_wrap=True)
    for row in table.rows:
        shown.add_row(*row)
    Console(markup=False, highlight=False, width=240).print(shown)  # too wide to cut a figure short
    for note in table.notes:
        out.print(note)


def print_result(result: Mapping[str, Any], summary: str, as_json: bool) -> None:
    print(json.dumps(result) if as_json else summary.format(**result))


def print_rows(rows: Sequence[Any]) -> None:
    """Named tuples under their field names, separated by tabs."""
    from reid.data.times import iso

    def shown(field: str, cell: Any) -> str:
        if isinstance(cell, float):
            return iso(cell) if field in ("time", "start", "end") else f"{cell:.4f}"
        cell = " ".join(cell) if isinstance(cell, list) else cell
        return "-" if cell is None else printable(str(cell))

    for row in [rows[0]._fields, *rows] if rows else ():
        print("\t".join(map(shown, rows[0]._fields, row)))


def printable(text: str) -> str:
    """Users' text, with what a terminal would obey written out instead."""
    return text if text.isprintable() else repr(text)[1:-1]
