"""Recognising what a user points at. Nothing past these readers knows a layout."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from cluster.base import InputError, require
from reid.data.names import path_text
from reid.data.readers import cross_modal, single_modal
from reid.data.readers.folders import read_folders
from reid.data.readers.listing import subfolders
from reid.data.readers.tables import read_table
from reid.data.table import Dataset, Row
from reid.storage import local


class _Benchmark(NamedTuple):
    name: str
    marks: tuple[str, ...]  # a folder that holds any of these has this layout
    rows: Callable[..., Iterator[Row]]
    variants: tuple[str, ...] = ()  # the first is the default


_BENCHMARKS = (
    _Benchmark("sysu", ("exp/test_id.txt", "exp/train_id.txt"), cross_modal.sysu),
    _Benchmark("llcm", ("idx/train_nir.txt",), cross_modal.llcm),
    _Benchmark(
        "regdb", ("idx/train_thermal_1.txt",), cross_modal.regdb, tuple(map(str, range(1, 11)))
    ),
    _Benchmark("rgbnt201", ("test/TI", "test/NI"), cross_modal.rgbnt201, ("TI", "NI")),
    _Benchmark("msmt17", ("list_query.txt",), single_modal.msmt17),
    _Benchmark(
        "cuhk03",
        ("detected/bounding_box_test", "labeled/bounding_box_test"),
        single_modal.cuhk03,
        ("detected", "labeled"),
    ),
    _Benchmark("market1501", ("bounding_box_test",), single_modal.market1501),
)
SINGLE_MODALITY_LAYOUTS = ("msmt17", "cuhk03", "market1501")


def read_dataset(path: str | Path, variant: str | None = None) -> Dataset:
    """Read a benchmark's folder, a folder with `visible/` and `infrared/`, or a table.

    Args:
        variant: RegDB's trial (1 to 10), RGBNT201's spectrum (TI or NI), or CUHK03-NP's boxes
            (detected or labeled). The first of each is the default.
    """
    path = local(path)
    require(path.exists(), f"There is no folder or table at {path}.")
    found = None if path.is_file() else _recognise(path)
    choices = found[1].variants if found else ()
    require(
        variant is None or variant in choices,
        f"{path} has no variant {variant!r}; it has {', '.join(choices) or 'none'}.",
    )
    if found is None:
        return read_table(path) if path.is_file() else read_folders(path)
    folder, benchmark = found
    chosen = [variant or choices[0]] if choices else []
    prefix = "" if folder == path else f"{path_text(folder.relative_to(path).as_posix())}/"
    try:
        rows = [
            {**row, "path": f"{prefix}{row['path']}"} for row in benchmark.rows(folder, *chosen)
        ]
    except (OSError, ValueError) as error:
        raise InputError(f"{folder} looks like {benchmark.name}, but: {error}") from error
    return Dataset.of(path, rows, benchmark.name, *chosen)


def _recognise(path: Path) -> tuple[Path, _Benchmark] | None:
    """Look in `path`, then in the folders that archives wrap around their contents."""
    folders = [path]
    for _ in range(3):
        found = [
            (folder, benchmark)
            for folder in folders
            for benchmark in _BENCHMARKS
            if any((folder / mark).exists() for mark in benchmark.marks)
        ]
        if found:
            names = ", ".join(str(folder) for folder, _ in found)
            require(len(found) == 1, f"{path} holds several data sets; name one of: {names}.")
            return found[0]
        folders = [child for folder in folders for child in subfolders(folder)]
    return None
