"""Searches over HTTP while a client adds records: python -m benchmarks.load SIZE..."""

import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import cycle, takewhile
from pathlib import Path
from threading import Event

import httpx
import numpy as np
import pyarrow.parquet as pq
import typer

import reid
from benchmarks.measure import header, measure, row
from benchmarks.service import TOKEN
from benchmarks.synthetic import synthetic_features
from distributed import runtime
from distributed.serve.launch import serving
from reid.gallery.store import Store

SEARCHERS, SPARE = 4, 1000


def loaded(url: str, queries: np.ndarray, stop: Event) -> list[np.ndarray]:
    """The milliseconds that searches took until `stop`, and those of /healthz. A failure raises."""

    def timed(call: object, given: np.ndarray, pause: float = 0) -> list[float]:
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
        searches = [pool.submit(timed, client.search, q) for q in np.split(queries, SEARCHERS)]
        health = timed(lambda _: plain.get("/healthz").raise_for_status(), queries, 0.2)
        return [np.concatenate([one.result() for one in searches]), np.array(health)]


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


def main(
    sizes: list[int], embeddings: Path | None = None, seconds: float = 30, rate: float = 10
) -> None:
    """On synthetic rows of 512 numbers, or on those of `reid embed`'s file."""
    os.environ["REID_TOKEN"] = TOKEN
    figures = "p50, ms", "p99", "Worst", "/healthz p99"
    header("Records", "Writes", "Seconds", "Searches", *figures, "p99 over that with no writes")
    for size in sizes:
        if embeddings:
            rows = np.stack(pq.read_table(embeddings)["embedding"].to_numpy())
            rows = np.random.default_rng(0).permutation(rows)[: size + 2 * SPARE]
        else:
            rows = synthetic_features(size + 2 * SPARE, 512, seed=6).features
        queries, arriving, stored = np.split(rows, [SPARE, 2 * SPARE])
        with tempfile.TemporaryDirectory() as name, runtime.connected():
            folder = Path(name)
            with reid.Gallery.open(folder) as gallery:
                gallery.add(range(len(stored)), stored)
                gallery.check()
                with gallery._state.writing():  # so that the next record makes regrouping due
                    gallery._state.settings.changes = size
            with serving(folder, port=0) as url, ThreadPoolExecutor(1) as pool:
                tails = []
                for work in (
                    lambda: time.sleep(seconds) or 0,
                    lambda: write(url, folder, arriving, seconds, rate),  # noqa: B023
                ):
                    load = pool.submit(loaded, url, queries, stop := Event())
                    try:
                        writes = measure(work)
                    finally:
                        stop.set()
                    times, health = load.result()
                    tails.append(np.percentile(times, 99))
                    spread = *np.percentile(times, [50, 99, 100]), np.percentile(health, 99)
                    counts = f"{len(stored):,}", writes.result, writes.seconds, len(times)
                    row(*counts, *spread, tails[-1] / tails[0])


if __name__ == "__main__":
    typer.run(main)
