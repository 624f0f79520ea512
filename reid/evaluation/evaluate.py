"""`reid.evaluate`: from a data set and a model, or any embeddings, to scores."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from cluster.base import InputError, canonical_order, require
from reid.data.embeddings import comparable, read_embeddings, read_paths
from reid.data.readers import read_dataset
from reid.data.table import Dataset
from reid.evaluation import protocols
from reid.evaluation.bench import DEFAULT_RANKERS, Bench, Evaluation, compare
from reid.methods.anfi.head import Head
from reid.models.card import Provenance
from reid.progress import Progress, silent
from reid.ranking.registry import (
    RANKERS,
    SettingsByRanker,
    ranker_named,
    takes_head,
)
from reid.training.frozen import fit_anfi

MODES = ("standard", "1shot", "hard")


def evaluate(
    data: str | Path,
    *,
    model: str | Path | None = None,
    embeddings: str | Path | None = None,
    rankers: Sequence[str] = DEFAULT_RANKERS,
    modes: Sequence[str] = ("standard",),
    options: SettingsByRanker | None = None,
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

    >>> list(evaluate(DATA, model=MODEL, rankers=["cosine"]).metrics["cosine"]["all"])
    ['rank1', 'rank5', 'rank10', 'rank20', 'map', 'minp']
    """
    require((model is None) != (embeddings is None), "Give either a model or embeddings.")
    for name in set(rankers) - {"all"}:
        ranker_named(name)
    for mode in modes:
        require(mode in MODES, f"There is no mode {mode!r}; choose from {', '.join(MODES)}.")
    dataset = read_dataset(data, variant)
    embedder = None
    if model is not None:
        from reid.models.embedder import Embedder  # timm takes a second to import

        embedder = Embedder.load(model)
        dataset = _as_trained(dataset, variant, embedder.trained)
    test = dataset.for_testing()
    given = dict(options or {})
    settings = protocols.settings(test, Path(official_draw) if official_draw else None)
    if "all" in rankers:
        cameras = np.ptp(test.codes("camera")) > 0
        rankers = [name for name in RANKERS if cameras or not RANKERS[name].needs_cameras]
    for name in given:
        require(name in rankers, f"Settings were given for {name}, which is not among the rankers.")
    file = Path(embeddings or "").expanduser()
    rows = embedder.embed_dataset(test, progress) if embedder else read_embeddings(file, test)
    for name in rankers:
        if takes_head(name) and "head" not in given.get(name, {}):
            head = embedder.head if embedder else _head_from_training_rows(file, dataset)
            given[name] = {"head": head, **given.get(name, {})}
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


def _as_trained(dataset: Dataset, asked: str | None, trained: Provenance) -> Dataset:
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
