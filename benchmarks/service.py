"""The service over HTTP, beside an empty Serve route and the library that it calls."""

import os
import tempfile
import time
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import numpy as np
import orjson
import typer
from ray import serve
from starlette.requests import Request

import reid
from benchmarks.measure import header, measure, row
from benchmarks.synthetic import synthetic_features
from distributed import runtime
from distributed.serve.launch import serving
from distributed.serve.replicas import LOGGING
from reid.data.readers import read_dataset

TOKEN = "benchmark"


@serve.deployment(num_replicas=1, logging_config=LOGGING, ray_actor_options={"num_cpus": 0})
class Empty:
    async def __call__(self, request: Request) -> str:
        if request.url.path.endswith("body"):
            await request.body()
        return ""


def latencies(url: str, requests: list[httpx.Request], clients: int = 1) -> np.ndarray:
    """In milliseconds. The bodies are encoded beforehand, as the clients share these cores."""

    def client(own: list[httpx.Request]) -> list[float]:
        connection, times = HTTPConnection(urlsplit(url).netloc), []
        for one in own:
            start = time.perf_counter()
            connection.request(
                one.method, one.url.raw_path.decode(), one.content, dict(one.headers)
            )
            response = connection.getresponse()
            body = response.read()
            times.append(1000 * (time.perf_counter() - start))
            if response.status != 200:
                raise RuntimeError(body)
        return times

    with ThreadPoolExecutor(clients) as pool:
        return np.concatenate(
            list(pool.map(client, (requests[n::clients] for n in range(clients))))
        )


def request(method: str, path: str, **body: object) -> httpx.Request:
    headers = {"Authorization": f"Bearer {TOKEN}"}
    (made := httpx.Request(method, f"http://x{path}", headers=headers, **body)).read()
    return made


post = partial(request, "POST")


def main(model: Path, data: Path, size: int = 100_000, shards: int = 1) -> None:
    """A gallery of synthetic embeddings as wide as MODEL's, searched with DATA's images too."""
    os.environ["REID_TOKEN"] = TOKEN
    embedder = reid.Embedder.load(model)
    rows, queries = np.split(
        synthetic_features(size + 1000, embedder.network.dim, seed=6)[0], [size]
    )
    files = read_dataset(data).where("modality", "infrared").files()[:320]

    def by_embedding(some: np.ndarray) -> httpx.Request:
        return post(
            "/v1/search",
            content=orjson.dumps({"embeddings": some}, None, orjson.OPT_SERIALIZE_NUMPY),
        )

    def by_image(*some: Path) -> httpx.Request:
        images = [("image", file.read_bytes()) for file in some]
        return post("/v1/search", data={"modality": "infrared"}, files=images)

    with tempfile.TemporaryDirectory() as folder:
        with reid.Gallery.open(folder) as gallery:
            gallery.add(range(size), rows, model=embedder)
            gallery.search(queries)
            library = [
                measure(partial(gallery.search, queries), 5).seconds,
                measure(lambda: gallery.search(embedder.embed(files[:64], "infrared")), 5).seconds,
            ]
        with runtime.connected(), serving(Path(folder), port=0, shards=shards) as url:
            serve.run(Empty.bind(), name="empty", route_prefix="/empty")
            header(f"{size:,} x {rows.shape[1]}", "Clients", "p50, ms", "p99, ms")
            for name, requests, clients in (
                ("An empty route", [post("/empty")] * 500, 1),
                ("The same, reading a body", [post("/empty/body", content=bytes(10_000))] * 500, 1),
                ("One embedding", [by_embedding(query[None]) for query in queries[:500]], 1),
                ("One image", list(map(by_image, files[:200])), 1),
                ("One image", list(map(by_image, files)) * 2, 32),
            ):
                latencies(url, requests[:64], clients)
                times = np.percentile(latencies(url, requests, clients), [50, 99])
                row(name, clients, *(f"{value:.1f}" for value in times))
            header("A batch of", "Library, q/s", "HTTP, q/s", "Share", "With two clients")
            packed = post(
                "/v1/search", json={"embeddings": [b64encode(q).decode() for q in queries]}
            )
            batches = (
                (1000, "embeddings in base64", packed),
                (1000, "embeddings", by_embedding(queries)),
                (64, "images", by_image(*files[:64])),
            )
            for (count, name, batch), direct in zip(batches, [library[0], *library], strict=True):
                seconds = np.median(latencies(url, [batch] * 7)) / 1000
                both = measure(partial(latencies, url, [batch] * 8, 2)).seconds / 8
                shares = (f"{direct / taken:.0%}" for taken in (seconds, both))
                row(f"{count} {name}", round(count / direct), round(count / seconds), *shares)


if __name__ == "__main__":
    typer.run(main)
