"""A shared machine: the same work alone, and beside a process that keeps one core busy.

Run it with OPENBLAS_THREAD_TIMEOUT=4 and GOMP_SPINCOUNT=2000, as the `reid` command sets them.
"""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq
import typer

import cluster
from benchmarks.measure import REID, header, measure, row
from benchmarks.synthetic import synthetic_features
from reid.data.sample import render


@contextmanager
def busy_neighbour() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as neighbour:
        try:
            yield
        finally:
            neighbour.kill()


def compare(name: str, seconds: Callable[[], float]) -> None:
    alone = seconds()
    with busy_neighbour():
        beside = seconds()
    row(name, alone, beside, beside / alone)


def epoch_seconds(data: Path) -> float:
    """Of `reid train`, less the time to start Ray."""
    with tempfile.TemporaryDirectory() as output:
        settings = f"data.root={data}", f"output={output}", "size=small", "epochs=1"
        subprocess.run([REID, "train", *settings], check=True, capture_output=True)
        last = pq.read_table(Path(output, "history.parquet")).to_pylist()[-1]
    return sum(value for name, value in last.items() if name.endswith("_seconds"))


def main(rows: int = 400_000, people: int = 24) -> None:
    """Label ROWS synthetic embeddings, and train for an epoch on PEOPLE drawn people."""
    header("Work", "Alone, s", "Beside a busy process, s", "Ratio")
    features = synthetic_features(rows, 256, seed=1).features
    cluster.pseudo_labels(features[:5000], exact=False)
    label = partial(cluster.pseudo_labels, features, exact=False)
    compare(f"Labelling {rows:,} rows", lambda: measure(label).seconds)
    if people:
        with tempfile.TemporaryDirectory() as folder:
            data = render(Path(folder), seed=1, train=people, test=2)
            compare("An epoch", partial(epoch_seconds, data))


if __name__ == "__main__":
    typer.run(main)
