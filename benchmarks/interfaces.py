"""Every verb, Python call and route, at a small size, a usual one, and ten times that."""

import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import typer

import cluster
import reid
from benchmarks.measure import REID, header, measure, row
from benchmarks.service import TOKEN, latencies, request
from benchmarks.synthetic import synthetic_features
from distributed.serve.launch import serving
from reid.data.sample import render
from reid.ranking.registry import RANKERS

app = typer.Typer(help=__doc__)

Times = Iterator[tuple[str, float]]
_PEOPLE, _ROWS, _QUERIES = (4, 40, 400), (1000, 10_000, 100_000), 1000
_VERBS = (
    "--help",
    "check data",
    "train data.root=data output=run size=small epochs=1",
    "embed data --model model --output rows.parquet",
    "evaluate --data data --model model",
    "evaluate --data data --embeddings rows.parquet",
    "tune data.root=data output=study model=model size=small trials=20",
    "gallery add --gallery gallery --model model data",
    "gallery list --gallery gallery",
    "search --gallery gallery --modality infrared query.jpg",
    "gallery calibrate --gallery gallery --rate 0.05",
    "gallery export --gallery gallery --output all.parquet",
    "gallery reindex --gallery gallery",
    "gallery retain --gallery gallery --days 30",
    "gallery erase --gallery gallery --person 1",
    "export --model model --output model.onnx",
)


def table(title: str, sizes: Sequence[int], times: Callable[[int], Times]) -> None:
    columns = [dict(times(size)) for size in sizes]
    header(title, *(f"{size:,}" for size in sizes))
    for name in columns[0]:
        row(name, *(column[name] for column in columns))


@app.command()
def verbs(model: Path) -> None:
    """Whole commands. MODEL is a `size=small` one; each pair of people gives about 50 images."""

    def times(people: int) -> Times:
        with tempfile.TemporaryDirectory() as folder:
            data = render(Path(folder, "data"), seed=31, train=people, test=people)
            shutil.copytree(model, Path(folder, "model"))
            shutil.copy(next(data.glob("cam3/*/*.jpg")), Path(folder, "query.jpg"))
            yield "Images", len(list(data.rglob("*.jpg")))
            run = partial(subprocess.run, cwd=folder, check=True, stdout=subprocess.DEVNULL)
            for verb in _VERBS:
                yield f"`{verb}`", measure(partial(run, [REID, *verb.split()])).seconds

    table("Seconds, by people in each split", _PEOPLE, times)


@app.command()
def calls(model: Path) -> None:
    """Python calls on synthetic embeddings of 512 dimensions, with kernels already loaded."""

    def times(size: int) -> Times:
        everything = synthetic_features(size + _QUERIES, 512, per_person=25, seed=32)
        (query, rows), people, cameras = (np.split(part, [_QUERIES]) for part in everything)
        facts = {"query_camera": cameras[0], "gallery_camera": cameras[1]}
        labels, matrix = people[1], reid.distances(query, rows)
        halves = (np.arange(size) % 2 == half for half in (0, 1))
        nodes = [cluster.centroids(rows[half], labels[half]) for half in halves]
        work = {
            "cluster.pseudo_labels": partial(cluster.pseudo_labels, rows),
            "cluster.representatives": partial(cluster.representatives, rows, labels),
            "cluster.match_graphs": partial(cluster.match_graphs, *nodes),
            "reid.fit_anfi": partial(reid.fit_anfi, rows, labels),
            "reid.distances": partial(reid.distances, query, rows),
            "reid.score": partial(reid.score, matrix, *people, *cameras, protocol="market"),
            **{f"reid.rank, {n}": partial(reid.rank, query, rows, n, **facts) for n in RANKERS},
            "Embedder.load": partial(reid.Embedder.load, model),
            "Embedder.embed": partial(embedder.embed, np.resize(files, size // 10), "visible"),
        }
        for name, call in work.items():
            yield f"`{name}`", 1000 * measure(call).seconds
        with tempfile.TemporaryDirectory() as folder, reid.Gallery.open(folder) as gallery:
            work = {
                "add": partial(gallery.add, range(size), rows, people=labels),
                "search, the first": partial(gallery.search, query[:1]),
                "search, one": partial(gallery.search, query[1:2]),
                "search, 1,000": partial(gallery.search, query),
                "stats": gallery.stats,
                "records": gallery.records,
                "blocks": partial(gallery.blocks, 0, 20),
                "calibrate": partial(gallery.calibrate, rate=0.05),
                "add, one": partial(gallery.add, ["new"], query[:1]),
                "name": partial(gallery.name, ["new"], "Ada"),
                "erase": partial(gallery.erase, ["0"]),
                "erase_person": partial(gallery.erase_person, "Ada"),
                "reindex": gallery.reindex,
            }
            for name, call in work.items():
                yield f"`Gallery.{name}`", 1000 * measure(call).seconds

    with tempfile.TemporaryDirectory() as data:
        files = sorted(render(Path(data), seed=32, train=8, test=0).rglob("*.jpg"))
        embedder = reid.Embedder.load(model)
        for size in (_ROWS[0], 21_000):  # loads the kernels of small and of large galleries
            list(times(size))
        table("Milliseconds, by rows", _ROWS, times)


@app.command()
def routes(model: Path) -> None:
    """The median of 21 requests, to a gallery of synthetic embeddings as wide as MODEL's."""
    os.environ["REID_TOKEN"] = TOKEN
    embedder, each = reid.Embedder.load(model), range(21)

    def times(size: int) -> Times:
        rows = synthetic_features(size + len(each), embedder.network.dim, per_person=25, seed=33)[0]
        vectors = [{"embeddings": [one.tolist()]} for one in rows[size:]]
        forms = [{"data": {"modality": "visible", "id": f"i{n}"}, "files": images[n]} for n in each]
        queries = [{"data": {"modality": "visible"}, "files": images[n]} for n in each]
        add, search = partial(request, "POST", "/v1/images"), partial(request, "POST", "/v1/search")
        names = partial(request, "POST", "/v1/names")
        work = {
            "POST /v1/search, an embedding": [search(json=one) for one in vectors],
            "POST /v1/search, an image": [search(**one) for one in queries],
            "POST /v1/images, an embedding": [add(json=vectors[n] | {"ids": [-n]}) for n in each],
            "POST /v1/images, an image": [add(**one) for one in forms],
            "POST /v1/names": [names(json={"ids": [100 + n], "person": n}) for n in each],
            "GET /v1/images/{id}": [request("GET", f"/v1/images/i{n}") for n in each],
            "GET /v1/thumbnail": [request("GET", f"/v1/thumbnail?id=i{n}") for n in each],
            **{
                f"GET {path}": [request("GET", path)] * len(each)
                for path in ("/v1/blocks", "/v1/stats", "/metrics", "/healthz", "/docs", "/")
            },
            "DELETE /v1/images/{id}": [request("DELETE", f"/v1/images/i{n}") for n in each],
            "DELETE /v1/people/{name}": [request("DELETE", f"/v1/people/{n}") for n in each],
            "POST /v1/erasures": [request("POST", "/v1/erasures", json={"ids": [n]}) for n in each],
        }
        with tempfile.TemporaryDirectory() as folder:
            with reid.Gallery.open(folder) as gallery:
                gallery.add(range(size), rows[:size], model=embedder)
                gallery.reindex()
            start = time.perf_counter()
            with serving(Path(folder), port=0) as url:
                yield "Starting, once", 1000 * (time.perf_counter() - start)
                for name, requests in work.items():
                    yield f"`{name}`", float(np.median(latencies(url, requests)))

    with tempfile.TemporaryDirectory() as data:
        files = sorted(render(Path(data), seed=33, train=2, test=0).rglob("*.jpg"))
        images = [{"image": file.read_bytes()} for file in files]
    table("Milliseconds, by records", _ROWS, times)


if __name__ == "__main__":
    app()
