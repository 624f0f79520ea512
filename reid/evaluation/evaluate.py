"""Comparing rankers on one set of embeddings, under a data set's own protocol."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from cluster.errors import InputError, require
from cluster.vectors import Floats, Ints, canonical_order, unit_rows
from reid.data.embeddings import comparable, read_embeddings, read_paths
from reid.data.readers import read_dataset
from reid.data.table import Dataset
from reid.evaluation import protocols
from reid.evaluation.metrics import RANKS, Identities, Scores, score_blocks
from reid.evaluation.protocols import Setting, Trial
from reid.models.anfi import Head
from reid.progress import Progress, silent
from reid.ranking import RANKERS, check_settings, checked_images, ranker_named, row_blocks
from reid.training.anfi import fit_anfi

MODES = ("standard", "1shot", "hard")
DEFAULT_RANKERS = ("cosine", "block")
_HARD_SHARE = 0.2

Options = Mapping[str, Mapping[str, Any]]
"""Settings by ranker."""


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
        self.test, self.embeddings = test, unit_rows(embeddings)
        self.person, self._modality = test.codes("person"), test.codes("modality")
        self._camera = protocols.cameras(test)
        self._blocks: dict[bytes, Ints] = {}

    def identities(self, trial: Trial, protocol: str) -> Identities:
        people = self.person[trial.query], self.person[trial.gallery]
        return Identities.of(tuple(map(len, trial)), people, self._cameras(trial), protocol)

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

    def score(self, trial: Trial, protocol: str, ranker: str, **settings: Any) -> Scores:
        """A gallery's blocks are found only once, for whichever ranker wants them first."""
        check_settings(ranker, settings)
        order = np.argsort(trial.gallery)
        images, key = checked_images(**self.arguments(trial)), trial.gallery[order].tobytes()
        if key in self._blocks:
            images = replace(images, gallery_block=self._blocks[key][np.argsort(order)])
        scores = score_blocks(
            row_blocks(images, ranker, settings), self.identities(trial, protocol)
        )
        if "blocks" in vars(images):
            self._blocks[key] = images.blocks.label[order]
        return scores

    def run(self, setting: Setting, ranker: str, **settings: Any) -> Result:
        start = time.perf_counter()
        scores = [self.score(t, setting.protocol, ranker, **settings) for t in setting.trials]
        means = np.mean([(one.map, one.minp, one.skipped) for one in scores], axis=0).tolist()
        cmc = np.mean([one.cmc[: RANKS[-1]] for one in scores], axis=0)
        return Result(cmc, *means, (time.perf_counter() - start) / len(scores))  # type: ignore[call-arg]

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
    options: Options
    results: dict[str, dict[str, Result]]

    @property
    def metrics(self) -> dict[str, dict[str, dict[str, float]]]:
        """What metrics.json holds, in percent."""
        return {
            ranker: {setting: result.percent() for setting, result in results.items()}
            for ranker, results in self.results.items()
        }


def evaluate(
    data: str | Path,
    *,
    model: str | Path | None = None,
    embeddings: str | Path | None = None,
    rankers: Sequence[str] = DEFAULT_RANKERS,
    modes: Sequence[str] = ("standard",),
    options: Options | None = None,
    variant: str | None = None,
    official_draw: str | Path | None = None,
    progress: Progress = silent,
) -> Evaluation:
    """Score a model's folder, or a Parquet file of embeddings, on the test split of `data`.

    Args:
        rankers: Their names; or "all", for every one that the data allows.
        modes: Any of "standard", "1shot" and "hard".
        options: Settings by ranker, such as `{"aim": {"k1": 4}}`.
        variant: As `data.variant`; by default, the one that the model was trained on.
        official_draw: SYSU-MM01's `rand_perm_cam.mat`, in place of the community's draw.
    """
    require((model is None) != (embeddings is None), "Give either a model or embeddings.")
    for name in set(rankers) - {"all"}:
        ranker_named(name)
    for mode in modes:
        require(mode in MODES, f"There is no mode {mode!r}; choose from {', '.join(MODES)}.")
    dataset, embedder = read_dataset(data, variant), None
    if model is not None:
        from reid.models.embedder import Embedder  # timm takes a second to import

        embedder = Embedder.load(model)
        dataset = _as_trained(dataset, variant, embedder.trained)
    test, given = dataset.for_testing(), dict(options or {})
    settings = protocols.settings(test, Path(official_draw) if official_draw else None)
    if "all" in rankers:
        cameras = np.ptp(test.codes("camera")) > 0
        rankers = [name for name in RANKERS if cameras or name not in ("ca_jaccard", "gcr")]
    for name in given:
        require(name in rankers, f"Settings were given for {name}, which is not among the rankers.")
    file = Path(embeddings or "").expanduser()
    rows = embedder.embed_dataset(test, progress) if embedder else read_embeddings(file, test)
    if "anfi" in rankers and "head" not in given.get("anfi", {}):
        head = embedder.head if embedder else _head_from_training_rows(file, dataset)
        given["anfi"] = {"head": head, **given.get("anfi", {})}
    return compare(Bench(test, rows), settings, rankers, modes, given, progress)


def _head_from_training_rows(file: Path, dataset: Dataset) -> Head | None:
    """Trained without their people. With no such rows, w is a constant."""
    if not dataset.has("split"):
        return None
    training = dataset.for_training()
    listed = pc.is_in(comparable(training.table["path"]), read_paths(file))
    training = training.take(np.asarray(listed))
    if not len(training):
        return None
    facts = {name: training.codes(name) for name in ("modality", "camera")}
    rows = read_embeddings(file, training)
    order = canonical_order(rows)  # the table's own order gives the people away
    return fit_anfi(rows[order], modality=facts["modality"][order], camera=facts["camera"][order])


def _as_trained(dataset: Dataset, asked: str | None, trained: Mapping[str, Any]) -> Dataset:
    if trained.get("layout") != dataset.layout or trained.get("variant") == dataset.variant:
        return dataset
    if asked is None:
        return read_dataset(dataset.root, trained["variant"])
    if dataset.layout == "regdb":
        raise InputError(
            f"This model was trained on RegDB's trial {trained['variant']}, so it has seen test "
            f"people of trial {asked}. Train one model for each trial."
        )
    return dataset


def compare(
    bench: Bench,
    settings: Sequence[Setting],
    rankers: Sequence[str] = DEFAULT_RANKERS,
    modes: Sequence[str] = ("standard",),
    options: Options | None = None,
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
