"""Rankers: their speed beside the peers, their memory at MSMT17's size, and their accuracy."""

from functools import partial
from pathlib import Path

import numpy as np
import typer

import reid
from benchmarks.measure import header, measure, peer_module, row
from benchmarks.synthetic import synthetic_features
from reid.data.readers import read_dataset
from reid.evaluation.bench import Bench
from reid.evaluation.metrics import Identities, score_slices
from reid.evaluation.protocols import Setting, settings
from reid.evaluation.tables import ranker_label
from reid.ranking.api import distance_slices
from reid.ranking.inputs import Images
from reid.ranking.registry import RANKERS

app = typer.Typer(help=__doc__)

_KS = (1, 2, 3, 4, 6, 12, 16)
_ABLATION = {
    "+ discrepancy": {"lambda_rr": 0, "alpha_max": 0},
    "+ noise": {"lambda_rr": 0},
    "+ L_rr": {},
}
_GUESSES = ({"sign": 1}, {"inputs": "features"}, {"lambda_rr": 1})


@app.command()
def peers(torchreid: Path, agw: Path) -> None:
    """Beside checkouts of KaiyangZhou/deep-person-reid and mangye16/Cross-Modal-Re-ID-baseline."""
    rerank = peer_module(torchreid / "torchreid/utils/rerank.py").re_ranking
    rows, person, camera = synthetic_features(3368 + 15_913, 2048, per_person=25, seed=1)
    query, gallery = np.split(rows, [3368])

    def theirs() -> np.ndarray:
        pairs = (query, gallery), (query, query), (gallery, gallery)
        return rerank(*(2 - 2 * left @ right.T for left, right in pairs))

    reid.distances(query[:50], gallery[:1500], "k_reciprocal")
    ours = measure(partial(reid.distances, query, gallery, "k_reciprocal"), repeats=3)
    other = measure(theirs)
    header("Work", "reid, s", "GB", "Peer, s", "GB", "Ratio", "Mean difference")
    figures = ours.seconds, ours.added_gigabytes, other.seconds, other.added_gigabytes
    gap = float(np.abs(ours.result - other.result).mean())
    row("k-reciprocal, 3,368 x 15,913 x 2048", *figures, other.seconds / ours.seconds, gap)

    eval_sysu = peer_module(agw / "eval_metrics.py").eval_sysu
    rows, person, camera = synthetic_features(3803 + 3010, 64, per_person=71, noise=1.5, seed=1)
    for size in (301, 3010):
        part = slice(3803, 3803 + size)
        labels = person[:3803], person[part], np.resize([3, 6], 3803), camera[part]
        distances = reid.distances(rows[:3803], rows[part])
        ours = measure(partial(reid.score, distances, *labels), repeats=5)
        other = measure(partial(eval_sysu, distances, *labels))
        figures = ours.seconds, ours.added_gigabytes, other.seconds, other.added_gigabytes
        gap = abs(ours.result.map - float(other.result[1]))
        row(f"A SYSU trial, 3,803 x {size:,}", *figures, other.seconds / ours.seconds, gap)


@app.command()
def large(rankers: list[str]) -> None:
    """Rank and score 11,659 queries against 82,161 images of 2048 dimensions."""
    rows, person, camera = synthetic_features(11_659 + 82_161, 2048, per_person=31, seed=1)
    (query, gallery), people, cameras = (np.split(a, [11_659]) for a in (rows, person, camera))
    who = Identities.of((len(query), len(gallery)), people, cameras, "market")
    header("Ranker", "Seconds", "Peak GB, with the input")
    for name in rankers:
        parts = distance_slices(Images.checked(query, gallery, *cameras), name, {})
        done = measure(partial(score_slices, parts, who))
        row(name, done.seconds, done.gigabytes)


class _Trials:
    """One model on one data set: the settings to score, and its unlabelled training rows."""

    def __init__(self, embedder: reid.Embedder, folder: Path, trials: int) -> None:
        self.data = read_dataset(folder)
        test = self.data.for_testing()
        self.bench = Bench(test, embedder.embed_dataset(test))
        single, _, multi, _ = settings(test)
        modes = (self.bench.in_mode(single, mode) for mode in ("1shot", "hard"))
        # A multi-shot gallery of walkers holds every image, so its trials are all alike.
        self.settings = [
            Setting(one.name, one.protocol, one.trials[: 1 if one is multi else trials])
            for one in (single, multi, *modes)
        ]


@app.command()
def accuracy(model: Path, data: Path, tuning: Path) -> None:
    """Each ranker's gain over cosine on DATA; "best k" is chosen on TUNING, another seed."""
    embedder = reid.Embedder.load(model)
    test, tune = _Trials(embedder, data, 10), _Trials(embedder, tuning, 2)
    training = test.data.for_training()
    rows, facts = (
        embedder.embed_dataset(training),
        {n: training.codes(n) for n in ("modality", "camera")},
    )
    fit = partial(reid.fit_anfi, rows, **facts)
    plain = [test.bench.run(setting, "cosine") for setting in test.settings]

    def show(label: str, ranker: str, best_k: bool = False, **options: object) -> None:
        cells, seconds = [], 0.0
        for setting, other, base in zip(test.settings, tune.settings, plain, strict=True):
            tries = [options | {RANKERS[ranker].k: k} for k in _KS] if best_k else []
            best = max(tries, key=lambda t: tune.bench.run(other, ranker, **t).map, default=options)
            found = test.bench.run(setting, ranker, **best)
            gains = 100 * (found.cmc[0] - base.cmc[0]), 100 * (found.map - base.map)
            cells.append("{:+.1f} / {:+.1f}".format(*gains))
            seconds = seconds or found.seconds
        row(label, *cells, f"{1000 * seconds:.0f}")

    header("Rank-1 / mAP", *(setting.name for setting in test.settings), "ms a trial")
    row(
        "cosine",
        *(f"{100 * r.cmc[0]:.1f} / {100 * r.map:.1f}" for r in plain),
        f"{1000 * plain[0].seconds:.0f}",
    )
    show("block", "block")
    for expansion in ("values", "rows"):
        show(
            f"block, the paper's, {expansion}",
            "block",
            form="paper",
            clustering=False,
            expansion=expansion,
        )
    show("anfi", "anfi", head=(head := fit()))
    show("anfi, best k", "anfi", True, head=head)
    show("affinity, best k", "anfi", True, discrepancy=False)
    show("affinity + damping, best k", "anfi", True, discrepancy=False, damping=True)
    show("affinity", "anfi", discrepancy=False)
    for name, form in _ABLATION.items():
        show(name, "anfi", head=fit(**form))
    for form in _GUESSES:
        show(f"anfi, {form}", "anfi", head=fit(**form))
    show("aim, best k", "aim", True, k2=1)
    show("aim, k2=2, best k", "aim", True)
    for name in ("k_reciprocal", "ca_jaccard", "gcr", "cheb_gr"):
        show(ranker_label(name), name)


if __name__ == "__main__":
    app()
