"""The gallery beside flat Faiss, Faiss's best indexes, and LanceDB (`pip install lancedb`)."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from unittest.mock import patch

import faiss
import numpy as np
import psutil
import pyarrow as pa
import typer

import cluster
import reid
from benchmarks.measure import header, measure, row
from benchmarks.synthetic import gallery_rows
from reid.data.readers import read_dataset
from reid.gallery import regrouping
from reid.methods.qgm_br.settings import BlockConfig
from reid.ranking.block import EXPANSION_HITS, blend, expand

app = typer.Typer(help=__doc__)

DIM, QUERIES, TOP, RECALL = 512, 2000, 10, 0.99
Search = Callable[[np.ndarray], np.ndarray]


def recall(found: np.ndarray, truth: np.ndarray) -> float:
    return float(np.mean([len(set(a) & set(b)) for a, b in zip(found, truth, strict=False)]) / TOP)


def rates(search: Callable, queries: np.ndarray, whole: bool = False) -> tuple[float, float]:
    """Queries a second in one batch, and one at a time.

    Unless the batch is to be `whole`, a slow search gets a smaller one.
    """
    search(queries[:1])
    start, times = time.perf_counter(), []
    while len(times) < len(queries) and time.perf_counter() - start < 4:
        began = time.perf_counter()
        search(queries[len(times), None])
        times.append(time.perf_counter() - began)
    singly = 1 / float(np.mean(times))
    batch = queries if whole else queries[: max(200, 2 * len(times))]
    return len(batch) / measure(partial(search, batch), 3 if singly > 100 else 1).seconds, singly


def faiss_index(kind: str, rows: np.ndarray, folder: Path) -> Iterator[tuple[str, Search]]:
    """Built and written to a file; then searches of growing effort."""
    few, many = int(2 * len(rows) ** 0.5), len(rows) // 32
    recipe, lists = {
        "HNSW": ("HNSW16", 0),
        "IVF": (f"IVF{few},Flat", few),
        "IVF_HNSW": (f"IVF{many}_HNSW32,Flat", many),
        "fast-scan": (f"PQ{DIM // 2}x4fs,RFlat", 0),
        "IVF_fast-scan": (f"IVF{few},PQ{DIM // 2}x4fs,RFlat", few),
    }[kind]
    index = faiss.index_factory(DIM, recipe, faiss.METRIC_INNER_PRODUCT)
    if lists:
        faiss.extract_index_ivf(index).cp.min_points_per_centroid = 1
    index.train(rows[: max(10_000, 40 * lists)])
    index.add(rows)
    faiss.write_index(index, str(folder / "index"))
    for effort in (8, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048):
        setting = {
            "HNSW": f"efSearch={effort}",
            "IVF": f"nprobe={effort}",
            "IVF_HNSW": f"nprobe={effort},quantizer_efSearch={max(128, 2 * effort)}",
            "fast-scan": f"k_factor_rf={effort // 8}",
            "IVF_fast-scan": f"nprobe={effort},k_factor_rf=4",
        }[kind]
        faiss.ParameterSpace().set_index_parameters(index, setting)
        yield f"Faiss {recipe}, {setting}", lambda queries: index.search(queries, TOP)[1]


def lance(kind: str, rows: np.ndarray, folder: Path) -> Iterator[tuple[str, Search]]:
    import lancedb
    from lancedb.index import HnswSq, IvfSq

    vectors = pa.FixedSizeListArray.from_arrays(rows.ravel(), DIM)
    data = pa.table({"id": np.arange(len(rows)), "vector": vectors})
    table = lancedb.connect(folder).create_table("gallery", data)
    config = HnswSq("dot", ef_construction=64) if "HNSW" in kind else IvfSq("dot")
    table.create_index("vector", config=config)

    def search(effort: int, queries: np.ndarray) -> np.ndarray:
        query = table.search(list(queries)).distance_type("dot").limit(TOP).refine_factor(2)
        query = query.ef(effort) if "HNSW" in kind else query.nprobes(effort)
        found = query.select(["id", "_distance"]).to_arrow()
        return np.asarray(
            (found.sort_by("query_index") if len(queries) > 1 else found)["id"]
        ).reshape(-1, TOP)

    for effort in (20, 32, 48, 64, 96, 128, 192, 256, 512):
        setting = f"{'ef' if 'HNSW' in kind else 'nprobes'}={effort}"
        yield f"LanceDB {kind}, {setting}", partial(search, effort)


PEERS = {
    **dict.fromkeys(("HNSW", "IVF", "IVF_HNSW", "fast-scan", "IVF_fast-scan"), faiss_index),
    "IVF_SQ": lance,
    "IVF_HNSW_SQ": lance,
}


def exhaustive_block(gallery: reid.Gallery, rows: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Block reasoning's best, with every row scored."""
    with gallery._state.reading(indexed=True):
        index = gallery._state.index
        table, block = index.block_table(None, BlockConfig.m), index.blocks_of(np.arange(len(rows)))
    hits = cluster.nearest(queries, rows, k=EXPANSION_HITS).indices
    asking = expand(queries, table.wccn, table.vectors, block[hits])
    scores = (asking @ table.vectors[: block.max() + 1].T)[:, block]
    scores = blend(scores, queries @ rows.T)
    return np.argpartition(-scores, TOP, axis=1)[:, :TOP]


def compare(
    efforts: Iterator[tuple[str, Search]], queries: np.ndarray, truth: np.ndarray, ours: float
) -> None:
    """Print a peer's rows; and its greatest effort's, if it falls short."""
    start, load, wanted = time.perf_counter(), 0.0, [RECALL, min(ours, 0.999)]
    for name, ask in efforts:
        ask(queries[:1])
        load = load or time.perf_counter() - start
        reached = recall(ask(queries[: len(truth)]), truth)
        if reached >= min(wanted):
            row(name, f"{reached:.3f}", load, *(f"{rate:.0f}" for rate in rates(ask, queries)))
            if not (wanted := [one for one in wanted if one > reached]):
                return
    row(name, f"{reached:.3f}", load, *(f"{rate:.0f}" for rate in rates(ask, queries)))


@app.command()
def search(
    sizes: list[int], peers: str = ",".join(PEERS), seed: int = 11, embeddings: Path | None = None
) -> None:
    """Loading is from an array to the first answer.

    Peers take the least effort for a recall of 0.99, and then for our `cosine`'s, up to 0.999.
    """
    for size in sizes:
        rows, queries = np.split(gallery_rows(size + QUERIES, embeddings, seed), [size])
        header(f"{size:,} x {DIM}", "Recall@10", "Load, s", "Batch, q/s", "Singly, q/s")
        flat = faiss.IndexFlatIP(DIM)
        flat.add(rows)
        truth = reid.rank(queries[:500], rows, top=TOP)[0]
        row(
            "Faiss flat",
            "1",
            "",
            *(f"{r:.0f}" for r in rates(partial(flat.search, k=TOP), queries, whole=True)),
        )
        del flat
        with tempfile.TemporaryDirectory() as folder, reid.Gallery.open(folder) as gallery:
            gallery.add(range(len(some := rows[:21_000])), some)  # Numba compiles on first use
            gallery.search(queries[:9])
        with tempfile.TemporaryDirectory() as folder, reid.Gallery.open(folder) as gallery:
            start = time.perf_counter()
            gallery.add(range(size), rows)
            gallery.search(queries[:1], ranker="cosine")
            load = time.perf_counter() - start
            recalls = {}
            for ranker in ("cosine", "block"):
                ask = partial(gallery.search, top=TOP, ranker=ranker)
                found = [[int(hit.id) for hit in answer.hits] for answer in ask(queries)]
                best = (
                    truth if ranker == "cosine" else exhaustive_block(gallery, rows, queries[:100])
                )
                speeds = (f"{rate:.0f}" for rate in rates(ask, queries, whole=True))
                recalls[ranker] = recall(found, best)
                row(f"reid {ranker}", f"{recalls[ranker]:.3f}", load, *speeds)
            times = [
                measure(partial(gallery.add, [f"q{n}"], [q])) for n, q in enumerate(queries[:30])
            ]
            gallery.close()
            command = [sys.executable, "-m", "benchmarks.gallery", "reopen", folder]
            reopened = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        for kind in filter(None, peers.split(",")):
            with tempfile.TemporaryDirectory() as folder:
                compare(PEERS[kind](kind, rows, Path(folder)), queries, truth, recalls["cosine"])
        print(
            f"\nAdding one image: {1000 * np.median([t.seconds for t in times]):.1f} ms. {reopened}"
        )


@app.command()
def walkers(model: Path, data: Path, rate: float = 0.01, splits: int = 10) -> None:
    """False matches, and growing in place. A third of DATA's test people are in the gallery, a
    third calibrate it, and a third are strangers to both."""
    embedder, test = reid.Embedder.load(model), read_dataset(data).for_testing()
    rows, person = embedder.embed_dataset(test), test.codes("person")
    visible, results = test.column("modality") == "visible", []
    for seed in range(splits):
        third = (np.random.default_rng(seed).permutation(person.max() + 1) % 3)[person]
        stored, known, others, strangers = (
            visible & (third == 0),
            *(~visible & (third == part) for part in range(3)),
        )
        with tempfile.TemporaryDirectory() as folder, reid.Gallery.open(folder) as gallery:
            gallery.add(np.flatnonzero(stored), rows[stored], people=person[stored])
            gallery.calibrate(rows[others], "infrared", rate=rate)
            for modality in ("infrared", None):
                ask = partial(gallery.search, modality=modality)
                named = np.array([answer.person for answer in ask(rows[known])])
                wrong = np.mean([answer.match for answer in ask(rows[strangers])])
                results.append((wrong, (named == person[known].astype(str)).mean()))
    header("Queries' modality", "False matches, mean", "Worst split", "True matches kept")
    for name, part in (("given", results[::2]), ("not given", results[1::2])):
        wrong, right = np.transpose(part)
        row(name, *(f"{share:.1%}" for share in (wrong.mean(), wrong.max(), right.mean())))

    order = np.random.default_rng(0).permutation(np.flatnonzero(visible))
    with (
        tempfile.TemporaryDirectory() as folder,
        reid.Gallery.open(folder) as gallery,
        patch.object(regrouping, "ALWAYS_FRESH_UP_TO", 0),  # or it would never be updated in place
    ):
        for at in order:
            gallery.add([at], rows[at : at + 1])
            gallery.check()
        header("Gallery", "mAP by block")
        for name in ("grown one image at a time", "built at once"):
            hits = [[int(h.id) for h in a.hits] for a in gallery.search(rows[~visible], len(order))]
            found = reid.score(
                np.argsort(hits), person[~visible], person[visible], protocol="plain"
            )
            row(name, f"{100 * found.map:.1f}")
            gallery.reindex()


@app.command(hidden=True)
def reopen(folder: Path) -> None:
    queries = np.random.default_rng(0).standard_normal((1, DIM))
    with reid.Gallery.open(folder) as gallery:
        first = measure(partial(gallery.search, queries))
        own = next(gallery.batches()).embeddings[:QUERIES]
        peak = measure(lambda: [gallery.search(own, ranker=name) for name in ("block", "cosine")])
        size, seconds = 4 * DIM * len(gallery) / 1e9, time.time() - psutil.Process().create_time()
    peak_size = max(first.gigabytes, peak.gigabytes)
    print(
        f"A new process answers after {seconds - peak.seconds:.1f} s, and peaks at {peak_size:.2f} "
        f"GB: {peak_size / size:.2f} times the float32 size."
    )


if __name__ == "__main__":
    app()
