"""Pseudo-labelling: against cluster-contrast, at scale, through the actors, and matching."""

import logging
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import torch
import typer
from sklearn.cluster import DBSCAN
from sklearn.metrics import adjusted_rand_score

import cluster
from benchmarks.measure import header, measure, peer_module, row
from benchmarks.synthetic import synthetic_features
from cluster.shards import one_shard

app = typer.Typer(help=__doc__)


def _warm_up() -> None:
    logging.basicConfig(level=logging.WARNING, format="%(message)s")
    logging.getLogger("cluster").setLevel(logging.INFO)
    cluster.pseudo_labels(synthetic_features(1500, 64).features)


@app.command()
def peer(checkout: Path, embeddings: Path | None = None) -> None:
    """Beside a checkout of alibaba/cluster-contrast-reid; also on `reid embed`'s file, if given."""
    theirs = peer_module(checkout / "clustercontrast/utils/faiss_rerank.py")

    def dense(rows: np.ndarray) -> np.ndarray:
        distances = theirs.compute_jaccard_distance(torch.from_numpy(rows), 30, 6, False, 3)
        return DBSCAN(0.6, min_samples=4, metric="precomputed", n_jobs=-1).fit_predict(distances)

    def compare(name: str, rows: np.ndarray) -> None:
        ours = measure(partial(cluster.pseudo_labels, rows), repeats=3)
        other = measure(partial(dense, rows))
        row(
            f"{len(rows):,} x {rows.shape[1]}, {name}",
            *(ours.seconds, ours.added_gigabytes, other.seconds, other.added_gigabytes),
            *(other.seconds / ours.seconds, np.count_nonzero(ours.result != other.result)),
        )

    _warm_up()
    dense(synthetic_features(300, 64).features)
    header("Rows", "reid, s", "GB", "cluster-contrast, s", "GB", "Ratio", "Labels that differ")
    for count, dim in ((22_258, 2048), (22_258, 512), (11_909, 2048), (2000, 2048), (2000, 512)):
        compare("synthetic", synthetic_features(count, dim, seed=1).features)
    if embeddings:
        compare("trained", np.stack(pq.read_table(embeddings)["embedding"].to_numpy()))


@app.command()
def scale(rows: list[int]) -> None:
    """At 256 dimensions. Sizes up to 100,000 compare the approximate labels with the exact."""
    _warm_up()
    header("Rows", "Seconds", "Peak GB, with the input", "ARI against exact")
    for count in rows:
        features = synthetic_features(count, 256, seed=1).features
        found = measure(partial(cluster.pseudo_labels, features, exact=False))
        exact = cluster.pseudo_labels(features, exact=True) if count <= 100_000 else None
        agreement = "" if exact is None else f"{adjusted_rand_score(exact, found.result):.4f}"
        row(f"{count:,}", found.seconds, found.gigabytes, agreement)


@app.command()
def matching(dim: int = 2048) -> None:
    """20,000 visible nodes against 15,000 infrared ones, from clear pairs to weak ones."""
    _warm_up()
    rng = np.random.default_rng(1)
    people = synthetic_features(15_000, dim, per_person=1, seed=1).features
    owner = np.concatenate([np.arange(15_000), rng.integers(15_000, size=5000)])
    header("Noise", "Anchors", "Seconds", "GB beyond the input", "Nodes rightly matched")
    for noise in (0.3, 0.6, 2.0):
        visible, infrared = (
            side + noise / dim**0.5 * rng.standard_normal(side.shape, np.float32)
            for side in (people[owner], people)
        )
        found = measure(partial(cluster.match_graphs, visible, infrared))
        right = found.result.visible_block == found.result.infrared_block[owner]
        row(
            noise, found.result.anchors, found.seconds, found.added_gigabytes, f"{right.mean():.1%}"
        )


@app.command()
def actors() -> None:
    """SYSU-MM01's two modalities, called directly and through Ray; and what each stage moves."""
    import pickle

    import ray

    from distributed import runtime
    from distributed.machines import this_machine
    from distributed.pool import Place, Pool, result_of

    _warm_up()
    sides = [synthetic_features(count, 2048, seed=1).features for count in (22_258, 11_909)]
    with runtime.connected():
        place = Place.of(this_machine(), torch.device("cpu"))
        pools = [Pool.start([place], len(rows)) for rows in sides]

        def remote(sides: list[np.ndarray]) -> list[np.ndarray]:
            pairs = zip(pools, sides, strict=True)
            pending = [pool.submit(cluster.pseudo_labels, ray.put(rows)) for pool, rows in pairs]
            return list(map(result_of, pending))

        header("Rows", "Direct, s", "Through actors, s", "Ratio")
        for parts in (sides, [rows[:2000] for rows in sides]):
            remote(parts)
            calls = (
                partial(lambda p: list(map(cluster.pseudo_labels, p)), parts),
                partial(remote, parts),
            )
            turns = [[measure(call).seconds for call in calls] for _ in range(5)]
            direct, through = np.median(turns, axis=0)
            row(" + ".join(f"{len(rows):,}" for rows in parts), direct, through, through / direct)

    def traced(work, count, *shared):  # type: ignore[no-untyped-def]
        done = measure(partial(one_shard, work, count, *shared))
        sizes = (len(pickle.dumps(value, protocol=5)) / 1e6 for value in (shared, done.result))
        row(work.__name__, done.seconds, *sizes)
        return done.result

    header("Stage, at 22,258 rows", "Seconds", "MB in, to every shard", "MB out, from all")
    row("whole call", measure(partial(cluster.pseudo_labels, sides[0], shards=traced)).seconds)


@app.command()
def nodes(rows: int = 1_000_000, dim: int = 256, noise: float = 1.0) -> None:
    """One core of one node, beside a core on each of two. It joins your running Ray cluster."""
    import ray

    from distributed import runtime
    from distributed.machines import compute_machines
    from distributed.pool import Place, Pool, result_of

    features = synthetic_features(rows, dim, noise=noise, seed=1).features
    with runtime.connected():
        places = [Place(machine.id, threads=1) for machine in compute_machines()]
        if len(places) < 2:
            raise typer.BadParameter("Start a Ray cluster of two nodes first.")

        def label(pool: Pool, some: np.ndarray) -> np.ndarray:
            return result_of(
                pool.submit(partial(cluster.pseudo_labels, exact=False), ray.put(some))
            )

        runs = []
        for count in (1, 2):
            pool = Pool.start(places[:count], rows)
            label(pool, features[:20_000])
            runs.append(measure(partial(label, pool, features)))
    one, two = runs
    header("Rows", "One node, s", "Two, s", "Ratio", "Labels that differ")
    differing = np.count_nonzero(one.result != two.result)
    row(f"{rows:,} x {dim}", one.seconds, two.seconds, one.seconds / two.seconds, differing)


if __name__ == "__main__":
    app()
