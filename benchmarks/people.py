"""The calls behind the operator's page, on a large gallery: python -m benchmarks.people SIZE"""

import tempfile
from itertools import count

import numpy as np
import typer

import reid
from benchmarks.measure import header, measure, row
from benchmarks.synthetic import synthetic_features

FRAMES, NAMED = 12, 3000


def main(size: int, dim: int = 128) -> None:
    """Synthetic tracks of twelve frames, about five to a person. 3,000 people have one named."""
    rng = np.random.default_rng(0)
    passes, person, camera = synthetic_features(size // FRAMES, dim, per_person=5, noise=0.3)
    track = np.arange(len(passes)).repeat(FRAMES)
    rows = passes[track] + rng.standard_normal((len(track), dim), np.float32) * 0.5 / dim**0.5
    firsts = np.unique(person, return_index=True)[1][:NAMED]
    names = np.where(np.isin(track, firsts), person[track].astype(str), "").tolist()
    who, ids = names[firsts[0] * FRAMES], count()
    with tempfile.TemporaryDirectory() as folder, reid.Gallery.open(folder) as gallery:
        facts = {"cameras": camera[track], "tracks": track, "times": 1.8e9 + np.arange(len(track))}
        gallery.add(range(len(rows)), rows, people=names, **facts)
        gallery.watch(who)

        def add_track() -> None:
            own = next(ids)
            gallery.add([f"{own}/{n}" for n in range(FRAMES)], rows[:FRAMES], tracks=f"new {own}")

        header(f"{len(rows):,} records", "ms")
        for name, call in {
            "Find a person by name": lambda: gallery.people("123", 0, 25),
            "A page of unnamed blocks": lambda: gallery.unnamed(240, 25),
            "A person's records": lambda: (gallery.person(who), gallery.records_of(who)),
            "Their sightings": lambda: gallery.sightings(person=who),
            "Counts and cameras": lambda: (gallery.stats(), gallery.cameras()),
            "A search by track, with a verdict": lambda: gallery.search(
                rows[:1], 30, by_track=True
            ),
            "The same, from a stored picture": lambda: gallery.search(
                None, 30, like="7", by_track=True
            ),
            "Name a track": lambda: gallery.name(range(FRAMES), f"New {next(ids)}"),
            "Add a track, with a watch list": add_track,
        }.items():
            row(name, 1000 * measure(call, 5).seconds)


if __name__ == "__main__":
    typer.run(main)
