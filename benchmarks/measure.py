"""Timing, peak memory, and loading a peer's function from a checkout that the user names."""

import ctypes
import importlib
import re
import sys
import time
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

REID = Path(sys.executable).with_name("reid")


class Measured(NamedTuple):
    result: Any
    seconds: float
    gigabytes: float  # the process's peak during the call
    added_gigabytes: float  # the same, less what it held before


def resident(field: str, process: int | str = "self") -> float:
    status = Path(f"/proc/{process}/status").read_text()
    return int(re.findall(rf"{field}:\s+(\d+)", status)[0]) * 1024 / 1e9


def measure(call: Callable[[], Any], repeats: int = 1) -> Measured:
    """The median time of `repeats` calls. Memory is read from /proc, so this needs Linux."""
    ctypes.CDLL("libc.so.6").malloc_trim(0)  # else the call reuses freed pages, and seems free
    Path("/proc/self/clear_refs").write_text("5")
    before, times = resident("VmRSS"), []
    for _ in range(repeats):
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    peak = resident("VmHWM")
    return Measured(result, sorted(times)[repeats // 2], peak, peak - before)


def peer_module(file: Path) -> Any:
    """Import one file, and its siblings if it asks, without running its package's __init__."""
    package = types.ModuleType(f"peer{len(sys.modules)}")
    package.__path__ = [str(file.parent)]
    sys.modules[package.__name__] = package
    return importlib.import_module(f"{package.__name__}.{file.stem}")


def _figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def row(*cells: object) -> None:
    """Print one row of a Markdown table."""
    texts = (_figure(cell) if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(texts), "|", flush=True)


def header(*names: str) -> None:
    print()
    row(*names)
    print("|" + "---|" * len(names))
