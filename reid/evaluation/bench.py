"""Trying rankers on one set of embeddings, under a data set's own protocol."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cluster.base import Floats, Ints, directions, unit_rows
from cluster.centres import cluster_sums
from reid.data.table import Dataset
from reid.evaluation import protocols
from reid.evaluation.metrics import RANKS, Identities, Scores, score_slices
from reid.evaluation.protocols import POOLED, Setting, Trial
from reid.progress import Progress, silent
from reid.ranking.api import distance_slices
from reid.ranking.inputs import Images
from reid.ranking.registry import SettingsByRanker, check_settings

DEFAULT_RANKERS = ("cosine", "block")
_HARD_SHARE = 0.2


class Result(NamedTuple):
    """One ranker in one setting: means over the trials, as fractions."""

    cmc: NDArray[np.float64]
    map: float
    minp: float
    skipped: float
    seconds: float

    def percent(self) -> dict[str, float]:
        figures = {f"rank{rank}": self.cmc[rank - 1] for rank in RANKS}
        figures |= {"map": self.map, "minp": self.minp}
        return {name: round(100 * float(value), 2) for name, value in figures.items()}


class Bench:
    """Test images and their embeddings, on which rankers can be tried."""

    def __init__(self, test: Dataset, embeddings: Floats) -> None:
        self.test = test
        self.embeddings = unit_rows(embeddings)
        self._facts = protocols.Facts(test)
        self.person, self._camera = self._facts.person, self._facts.camera
        self._modality = test.codes("modality")
        self._blocks: dict[bytes, Ints] = {}

    def identities(self, trial: Trial, protocol: str) -> Identities:
        return self._facts.identities(trial, protocol)

    def arguments(self, trial: Trial) -> dict[str, Any]:
        """What a ranker may know of a trial: never its people."""
        query_camera, gallery_camera = self._cameras(trial)
        return {
            "query": self._rows(trial.query),
            "gallery": self._rows(trial.gallery),
            "query_camera": query_camera,
            "gallery_camera": gallery_camera,
            "gallery_modality": self._modality[trial.gallery],
        }

    def score(self, trial: Trial, protocol: str, ranker: str, **settings: object) -> Scores:
        """Score one trial. A gallery's blocks are found once, by whichever ranker wants them."""
        check_settings(ranker, settings)
        arguments = self.arguments(trial)
        if protocol == POOLED:
            track = self._facts.track
            means = directions(cluster_sums(self.embeddings, track)[0])
            arguments["query"], arguments["gallery"] = (means[track[own]] for own in trial)
        images = Images.checked(**arguments)
        order = np.argsort(trial.gallery)
        key = trial.gallery[order].tobytes() + bytes(protocol == POOLED)
        if key in self._blocks:
            images.gallery.block = self._blocks[key][np.argsort(order)]
        matrix = distance_slices(images, ranker, settings)
        scores = score_slices(matrix, self.identities(trial, protocol))
        if images.gallery.block is not None:
            self._blocks[key] = images.gallery.block[order]
        return scores

    def run(self, setting: Setting, ranker: str, **settings: object) -> Result:
        start = time.perf_counter()
        scores = [self.score(t, setting.protocol, ranker, **settings) for t in setting.trials]
        figures = [(one.map, one.minp, one.skipped) for one in scores]
        mean_ap, minp, skipped = np.mean(figures, axis=0).tolist()
        cmc = np.mean([one.cmc[: RANKS[-1]] for one in scores], axis=0)
        return Result(cmc, mean_ap, minp, skipped, (time.perf_counter() - start) / len(scores))

    def in_mode(self, setting: Setting, mode: str) -> Setting:
        """A setting in one of ANFI's test modes."""
        if mode != "hard":
            return protocols.one_shot(self.test, setting) if mode == "1shot" else setting
        trials = []
        for trial in setting.trials:
            plain = self.score(trial, setting.protocol, "cosine")
            count = max(1, round(_HARD_SHARE * (len(trial.query) - plain.skipped)))
            hardest = np.argsort(plain.precisions, kind="stable")[:count]  # NaN sorts last
            trials.append(Trial(trial.query[np.sort(hardest)], trial.gallery))
        return Setting(f"{setting.name}-hard", setting.protocol, trials)

    def _cameras(self, trial: Trial) -> tuple[Ints | None, Ints | None]:
        if self._camera is None:
            return None, None
        return self._camera[trial.query], self._camera[trial.gallery]

    def _rows(self, rows: Ints) -> Floats:
        """A run of consecutive rows, as a large gallery usually is, needs no copy."""
        consecutive = len(rows) and (np.diff(rows) == 1).all()
        return self.embeddings[slice(rows[0], rows[-1] + 1) if consecutive else rows]


@dataclass(frozen=True)
class Evaluation:
    """`results` are by ranker, then by setting. `options` are the settings that rankers got."""

    bench: Bench
    settings: list[Setting]
    options: SettingsByRanker
    results: dict[str, dict[str, Result]]

    @property
    def metrics(self) -> dict[str, dict[str, dict[str, float]]]:
        """What metrics.json holds, in percent."""
        return {
            ranker: {setting: result.percent() for setting, result in results.items()}
            for ranker, results in self.results.items()
        }


def compare(
    bench: Bench,
    settings: Sequence[Setting],
    rankers: Sequence[str] = DEFAULT_RANKERS,
    modes: Sequence[str] = ("standard",),
    options: SettingsByRanker | None = None,
    progress: Progress = silent,
) -> Evaluation:
    """Run each ranker in each setting and mode."""
    chosen = [bench.in_mode(setting, mode) for mode in modes for setting in settings]
    given = {ranker: dict((options or {}).get(ranker, {})) for ranker in rankers}
    results: dict[str, dict[str, Result]] = {ranker: {} for ranker in given}
    for done, (setting, ranker) in enumerate(product(chosen, given), 1):
        results[ranker][setting.name] = bench.run(setting, ranker, **given[ranker])
        progress("Ranking", done, len(chosen) * len(given))
    return Evaluation(bench, chosen, given, results)
