"""Searches over HTTP while the gallery changes, and the service's memory by shards."""

import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from itertools import cycle, takewhile
from pathlib import Path
from threading import Event

import httpx
import numpy as np
import psutil
import typer

import reid
from benchmarks.measure import Measured, header, measure, resident, row
from benchmarks.service import TOKEN
from benchmarks.synthetic import gallery_rows
from distributed.serve.launch import serving
from reid.gallery.store import FILE, Store

app = typer.Typer(help=__doc__)

SEARCHERS, SPARE = 4, 1000


def loaded(url: str, queries: np.ndarray, stop: Event, rest: float) -> list[np.ndarray]:
    """The milliseconds that searches took until `stop`, and those of /healthz. A failure raises."""

    def timed(call: object, given: np.ndarray, pause: float) -> list[float]:
        times = []
        for one in takewhile(lambda _: not stop.wait(pause), cycle(given)):
            start = time.perf_counter()
            call(one[None])
            times.append(1000 * (time.perf_counter() - start))
        return times

    with (
        reid.Client(url, TOKEN) as client,
        httpx.Client(base_url=url, trust_env=False) as plain,
        ThreadPoolExecutor(SEARCHERS) as pool,
    ):
        searches = [
            pool.submit(timed, client.search, q, rest) for q in np.split(queries, SEARCHERS)
        ]
        health = timed(lambda _: plain.get("/healthz").raise_for_status(), queries, 0.2)
        return [np.concatenate([one.result() for one in searches]), np.array(health)]


def during(
    work: Callable[[], object], url: str, queries: np.ndarray, rest: float
) -> tuple[Measured, np.ndarray, np.ndarray]:
    """Measure some work, and what `loaded` does meanwhile."""
    stop = Event()
    with ThreadPoolExecutor(1) as pool:
        load = pool.submit(loaded, url, queries, stop, rest)
        try:
            done = measure(work)
        finally:
            stop.set()
        times, health = load.result()
    return done, times, health


def write(url: str, folder: Path, rows: np.ndarray, seconds: float, rate: float) -> int:
    """Add a record at a time, for `seconds` and until a regrouping has ended. Counts them."""
    start, count = time.monotonic(), 0
    with reid.Client(url, TOKEN) as client, closing(Store(folder)) as store:
        seen = store.position()
        while time.monotonic() < start + seconds or store.erased_since(seen) is not None:
            client.add([f"new {count}"], rows[count % len(rows), None])
            count += 1
            time.sleep(1 / rate)
    return count


@contextmanager
def filled(size: int, embeddings: Path | None) -> Iterator[tuple[Path, np.ndarray, np.ndarray]]:
    """A gallery whose next record makes regrouping due; some queries; and some more records."""
    os.environ["REID_TOKEN"] = TOKEN
    rows = gallery_rows(size + 2 * SPARE, embeddings, seed=6)
    queries, arriving = np.split(rows[: 2 * SPARE].copy(), 2)
    with tempfile.TemporaryDirectory() as name:
        with reid.Gallery.open(name) as gallery:
            gallery.add(range(size), rows[2 * SPARE :])
            del rows
            gallery.check()
            with gallery._state.writing():
                gallery._state.settings.changes = size
        yield Path(name), queries, arriving


@app.command()
def writes(
    sizes: list[int],
    embeddings: Path | None = None,
    seconds: float = 30,
    rate: float = 10,
    rest: float = 0,
) -> None:
    """On synthetic rows of 512 numbers, or on those of `reid embed`'s file.

    A client waits for `rest` seconds between two searches.
    """
    figures = "p50, ms", "p99", "Worst", "/healthz p99"
    header("Records", "Writes", "Seconds", "Searches", *figures, "Ratio of p99", "Peak GB")
    for size in sizes:
        with (
            filled(size, embeddings) as (folder, queries, arriving),
            serving(folder, port=0) as url,
        ):
            tails = []
            for work in (
                lambda: time.sleep(seconds) or 0,
                lambda: write(url, folder, arriving, seconds, rate),
            ):
                written, times, health = during(work, url, queries, rest)
                tails.append(np.percentile(times, 99))
                spread = *np.percentile(times, [50, 99, 100]), np.percentile(health, 99)
                counts = f"{size:,}", written.result, written.seconds, len(times)
                row(*counts, *spread, tails[-1] / tails[0], max(peaks()))


@app.command()
def upkeep(size: int, rest: float = 0.2) -> None:
    """Searches through a compaction, with 55% of the records erased; and through a large add."""
    header("While", "Seconds", "Searches", "p50, ms", "p99", "Worst", "File, GB")
    with filled(size, None) as (folder, queries, arriving):
        with reid.Gallery.open(folder, in_background=True) as gallery:
            with gallery._state.writing():
                gallery._state.settings.changes = 0
            gallery.erase(range(size * 55 // 100))
        with (
            serving(folder, port=0) as url,
            reid.Client(url, TOKEN) as client,
            closing(Store(folder)) as store,
        ):

            def compacted() -> None:
                while store.next_row() == size or store.is_being_compacted():
                    time.sleep(1)

            many = range(size, size + 10 * SPARE), arriving.repeat(10, axis=0)
            for name, work in (
                ("Compacting", compacted),
                ("Idle", partial(time.sleep, 30)),
                (f"Adding {10 * SPARE:,} in one request", partial(client.add, *many)),
            ):
                done, times, _ = during(work, url, queries, rest)
                stored = (folder / FILE).stat().st_size / 1e9
                row(name, done.seconds, len(times), *np.percentile(times, [50, 99, 100]), stored)


def peaks() -> list[float]:
    """The most GB that the ingress, any shard, and the grouper have held so far."""
    found = dict.fromkeys(("Ingress", "ShardPair", "Grouper"), 0.0)
    for process in psutil.Process().children(recursive=True):
        title = " ".join(process.cmdline())
        for name in (name for name in found if name in title and title.startswith("ray::")):
            found[name] = max(found[name], resident("VmHWM", process.pid))
    return list(found.values())


@app.command()
def shards(size: int, counts: str = "1,4", embeddings: Path | None = None) -> None:
    """Each process's peak memory, and the share of the hits that are the first count's too."""
    header("Shards", "After", "Ingress, GB", "A shard", "The grouper", "Same hits")
    first = None
    with filled(size, embeddings) as (original, queries, arriving):
        for count in map(int, counts.split(",")):
            with tempfile.TemporaryDirectory() as name:
                folder = Path(shutil.copytree(original, name, dirs_exist_ok=True))
                with (
                    serving(folder, port=0, shards=count) as url,
                    reid.Client(url, TOKEN) as client,
                ):
                    answers = [one for some in np.split(queries, 20) for one in client.search(some)]
                    hits = np.array([[hit.id for hit in answer.hits] for answer in answers])
                    first = hits if first is None else first
                    row(count, "Searching", *peaks(), f"{(hits == first).mean():.2%}")
                    write(url, folder, arriving, 0, 0.1)
                    row(count, "Regrouping", *peaks(), "")


if __name__ == "__main__":
    app()
