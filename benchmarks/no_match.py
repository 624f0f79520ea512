"""Matches among people who were never trained on: python -m benchmarks.no_match EMBEDDINGS

EMBEDDINGS is `reid embed`'s file, with people and cameras. A third of the people are enrolled, but
for one camera each, whose images ask. Another third calibrate, and the rest are strangers.
"""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import typer

import reid
from benchmarks.measure import header, row
from cluster.base import numbered, unit_rows


def one_split(
    rows: np.ndarray, person: np.ndarray, camera: np.ndarray, seed: int, rate: float, own: bool
):
    """Yield the false-match rate, and the known who are named, by reid and by the best cosine
    threshold in hindsight: first with half of the known enrolled, and then with all."""
    rng = np.random.default_rng(seed)
    place = rng.permutation(person.max() + 1)[person] / (person.max() + 1)
    asking = [rng.choice(np.unique(camera[person == one])) for one in range(person.max() + 1)]
    asks = camera == np.array(asking)[person]
    strangers = rows[place >= 2 / 3]
    with tempfile.TemporaryDirectory() as folder, reid.Gallery.open(folder) as gallery:
        for share in (1 / 6, 1 / 3):
            stored, known = (np.flatnonzero((place < share) & side) for side in (~asks, asks))
            gallery.add(stored, rows[stored], "visible", person[stored], cameras=camera[stored])
            if share < 1 / 3:
                probes = (place >= 1 / 3) & (place < 2 / 3)
                given = [] if own else [rows[probes], "visible", person[probes]]
                gallery.calibrate(*given, rate=rate)
            false, true = (
                gallery.search(some, 1, "cosine", modality="visible")
                for some in (strangers, rows[known])
            )
            bar = np.quantile([answer.hits[0].similarity for answer in false], 1 - rate)
            names = list(zip(true, map(str, person[known]), strict=True))
            yield (
                np.mean([answer.match for answer in false]),
                np.mean([answer.person == name for answer, name in names]),
                np.mean([a.hits[0].person == n and a.hits[0].similarity > bar for a, n in names]),
            )


def main(
    embeddings: Path,
    split: list[str] = ["query", "gallery"],  # noqa: B006
    splits: int = 10,
    rate: float = 0.01,
) -> None:
    table = pq.read_table(embeddings)
    columns = {name: table[name].to_numpy() for name in ("person", "camera", "split", "embedding")}
    kept = np.isin(columns["split"], split) & (columns["person"] != "0000")  # Market's distractors
    rows = unit_rows(np.stack(columns["embedding"][kept]))
    facts = numbered(columns["person"][kept]), numbered(columns["camera"][kept])
    figures = "Strangers matched, %", "Known named, %", "By cosine in hindsight, %", "Ratio"
    header("Calibrated on", "Gallery", *figures)
    for own in (False, True):
        means = np.mean([list(one_split(rows, *facts, n, rate, own)) for n in range(splits)], 0)
        for name, (false, named, best) in zip(("As calibrated", "Doubled"), means, strict=True):
            shown = (float(100 * figure) for figure in (false, named, best))
            row("Its own records" if own else "Other people", name, *shown, float(named / best))


if __name__ == "__main__":
    typer.run(main)
