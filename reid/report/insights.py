"""Charts that look inside the rankers, on an evaluation's first trial."""

import numpy as np

from cluster.base import numbered
from reid.evaluation.bench import Evaluation
from reid.evaluation.tables import ranker_label
from reid.ranking.anfi import Mixed, Mixer
from reid.ranking.inputs import Images
from reid.ranking.registry import RANKERS
from reid.report.page import Picture, chart

_KS = (2, 4, 8, 16, 32)
_PEOPLE, _POINTS = 10, 600


def insights(evaluation: Evaluation) -> list[Picture]:
    """mAP against k for each ranker that has one; and, if ANFI was run, what it did."""
    bench = evaluation.bench
    setting = evaluation.settings[0]
    charts = list[Picture]()
    trial = setting.trials[0]
    options = evaluation.options
    with chart(charts, "mAP against k", "k", "mAP, %") as axes:
        plain = bench.score(trial, setting.protocol, "cosine").map
        axes.axhline(100 * plain, color="grey", linestyle=":", label="cosine")
        for ranker in evaluation.results:
            if name := RANKERS[ranker].k:
                tries = ({**options[ranker], name: k} for k in _KS)
                maps = [100 * bench.score(trial, setting.protocol, ranker, **t).map for t in tries]
                axes.plot(_KS, maps, marker=".", label=f"{ranker_label(ranker)} ({name})")
    if "anfi" in evaluation.results:
        images = Images.checked(**bench.arguments(trial))
        mixer = Mixer(images.gallery.blocks, **options["anfi"])
        mixed = Mixed._make(
            map(np.concatenate, zip(mixer.gallery, mixer.mix(images.query), strict=True))
        )
        rows = np.concatenate([trial.gallery, trial.query])
        _weights(charts, mixed, bench.person[rows], len(trial.gallery))
        for title, features in (("before", bench.embeddings[rows]), ("after", mixed.features)):
            _map(charts, f"t-SNE {title} ANFI", features, bench.person[rows], len(trial.gallery))
    return charts


def _weights(charts: list[Picture], mixed: Mixed, person: np.ndarray, gallery: int) -> None:
    noise = (person[mixed.neighbours] != person[:, None]).mean(axis=1)
    with chart(charts, "Learned w against true noise", "share of wrong neighbours", "w") as axes:
        for name, rows in (("gallery", slice(gallery)), ("queries", slice(gallery, None))):
            levels, level = np.unique(noise[rows].round(1), return_inverse=True)
            axes.plot(
                levels, np.bincount(level, mixed.w[rows]) / np.bincount(level), ".-", label=name
            )
        axes.plot([0, 1], [0, 1], color="grey", linestyle=":")
        axes.set_xticks([0, 0.25, 0.5, 0.75, 1])


def _map(
    charts: list[Picture], title: str, features: np.ndarray, person: np.ndarray, gallery: int
) -> None:
    from sklearn.manifold import TSNE  # slow to load, and no other report needs it

    rng = np.random.default_rng(0)
    people = rng.permutation(np.unique(person[gallery:]))[:_PEOPLE]
    rows = rng.permutation(np.flatnonzero(np.isin(person, people)))[:_POINTS]
    if len(rows) < 4:
        return
    points = TSNE(perplexity=min(15, len(rows) - 1), random_state=0).fit_transform(features[rows])
    colours = np.array([f"C{code}" for code in numbered(person[rows])])
    with chart(charts, title, "a colour for each person; crosses are queries", "") as axes:
        for marker, shown in (("o", rows < gallery), ("x", rows >= gallery)):
            axes.scatter(
                points[shown, 0], points[shown, 1], s=14, c=list(colours[shown]), marker=marker
            )
        axes.set(xticks=[], yticks=[])
