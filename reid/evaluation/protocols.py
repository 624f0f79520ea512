"""Who queries whom: each layout's settings, as trials over the rows of its test table."""

import random
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cluster.base import InputError, Ints, paired_codes, require
from cluster.labels import outliers_apart
from reid.data.names import STRANGER
from reid.data.schema import INFRARED, MODALITIES, VISIBLE
from reid.data.table import Dataset
from reid.evaluation.metrics import Identities

TRIALS = 10
POOLED = "pooled"
"""The `track` protocol, on each track's mean embedding."""
_SYSU_CAMERAS = {"all": (1, 2, 4, 5), "indoor": (1, 2)}
_DIRECTIONS = ((INFRARED, VISIBLE), (VISIBLE, INFRARED))


class Trial(NamedTuple):
    query: Ints
    gallery: Ints


class Setting(NamedTuple):
    """Trials whose scores are averaged, under one of `metrics.PROTOCOLS`."""

    name: str
    protocol: str
    trials: list[Trial]


def settings(test: Dataset, official_draw: Path | None = None) -> list[Setting]:
    """The settings for a test table.

    Args:
        official_draw: SYSU-MM01's `rand_perm_cam.mat`, to use in place of the community's draw.
    """
    require(len(test), f"{test.root} has no test images: no split is test, query or gallery.")
    _require_all(test, "person", f"Write {STRANGER} for a stranger, who is in no other image.")
    require(
        test.has("person"),
        f"Scoring needs a person for every test image, and {test.root} does not give them. List "
        "the images in a table with a person column.",
    )
    require(
        official_draw is None or test.layout == "sysu",
        f"The official draw is SYSU-MM01's, but {test.root} is laid out as {test.layout}.",
    )
    if test.layout == "sysu":
        found = list(_sysu(test, official_draw))
    else:
        found = list({"llcm": _llcm, "rgbnt201": _rgbnt201}.get(test.layout, _fixed)(test))
    if test.has_any("track"):
        first = np.unique(passes(test), return_index=True)[1]
        if np.bincount(test.codes("person")[first]).max() > 1:
            found.append(Setting("tracks", POOLED, [Trial(first, first)]))
    found = [one for one in found if all(len(part) for trial in one.trials for part in trial)]
    require(found, f"The test images in {test.root} leave the queries or the gallery empty.")
    return found


def cameras(test: Dataset) -> Ints | None:
    """SYSU-MM01's rule names cameras by number; elsewhere they only need to differ."""
    if not test.has_any("camera"):
        return None
    return test.column("camera") if test.layout == "sysu" else test.codes("camera")


def passes(test: Dataset) -> Ints:
    """Number the tracks. An image with none is its own, and one with two people counts as two."""
    return paired_codes(outliers_apart(test.tracks()), test.codes("person"))


class Facts:
    """A test table's people, cameras and passes, as numbers."""

    def __init__(self, test: Dataset) -> None:
        self.person, self.camera, self.track = test.codes("person"), cameras(test), passes(test)

    def identities(self, trial: Trial, protocol: str) -> Identities:
        by_track = protocol in ("track", POOLED)
        seen = self.track if by_track else self.camera
        return Identities.of(
            tuple(map(len, trial)),
            (self.person[trial.query], self.person[trial.gallery]),
            (None, None) if seen is None else (seen[trial.query], seen[trial.gallery]),
            "track" if by_track else protocol,
        )


def _require_all(test: Dataset, column: str, advice: str) -> None:
    if places := test.lacking(column):
        raise InputError(
            f"Scoring needs the {column} of every test image, and {len(places)} have none, such as "
            f"{places[0]}. {advice}"
        )


def _rows(test: Dataset, column: str, *values: object) -> Ints:
    return np.flatnonzero(np.isin(test.column(column), np.array(values)))


def _rows_by(test: Dataset, rows: Ints, *columns: str) -> dict[tuple[int, ...], list[int]]:
    """`rows` grouped by the columns' values, ascending, each group in order of file name."""
    values = {name: test.column(name) for name in (*columns, "path")}
    if test.layout == "table":  # where there may be strangers
        values["person"] = test.codes("person")
    keys = zip(*(column[rows].tolist() for column in values.values()), strict=True)
    rows_by = defaultdict(list)
    for (*key, _), row in sorted(zip(keys, rows.tolist(), strict=True)):
        rows_by[tuple(key)].append(row)
    return rows_by


def _draws(rows_by: dict[tuple[int, ...], list[int]], shots: int) -> list[Ints]:
    """The community's draw: one generator per trial, and one choice per group."""
    draws: list[Ints] = []
    for rng in map(random.Random, range(TRIALS)):
        chosen = [
            [rng.choice(rows)] if shots == 1 else rng.sample(rows, min(shots, len(rows)))
            for rows in rows_by.values()
        ]
        draws.append(np.array([row for rows in chosen for row in rows], np.int64))
    return draws


def _official(test: Dataset, file: Path) -> Callable[..., list[Ints]]:
    """`_draws`, as the permutations in SYSU-MM01's own file dictate."""
    from scipy.io.matlab import MatReadError, loadmat  # slow to load

    try:
        cells = loadmat(str(file))["rand_perm_cam"]
    except (OSError, ValueError, KeyError, MatReadError) as error:
        raise InputError(f"{file} is not SYSU-MM01's rand_perm_cam.mat: {error!r}") from error
    paths = test.column("path")

    def draws(rows_by: dict[tuple[int, ...], list[int]], shots: int) -> list[Ints]:
        columns = [np.empty((TRIALS, 0), np.int64)]
        for (person, camera), rows in rows_by.items():
            people = cells[camera - 1, 0]
            order = people[person - 1, 0] if person <= len(people) else np.empty((TRIALS, 0))
            require(
                order.shape[1] == len(rows),
                f"{file} expects {order.shape[1]} images in {Path(paths[rows[0]]).parent}, which "
                f"has {len(rows)}. The official draw fits only the whole of SYSU-MM01.",
            )
            columns.append(np.array(rows)[order[:, :shots].astype(int) - 1])
        return list(np.hstack(columns))

    return draws


def _sysu(test: Dataset, official_draw: Path | None) -> Iterator[Setting]:
    query = _rows(test, "modality", INFRARED)
    draws = _draws if official_draw is None else _official(test, official_draw)
    for suffix, shots in (("", 1), ("-multi", 10)):
        for name, cameras in _SYSU_CAMERAS.items():
            rows_by = _rows_by(test, _rows(test, "camera", *cameras), "person", "camera")
            trials = [Trial(query, gallery) for gallery in draws(rows_by, shots)]
            yield Setting(name + suffix, "sysu", trials)


def _llcm(test: Dataset) -> Iterator[Setting]:
    for source, target in _DIRECTIONS:
        query = _rows(test, "modality", source)
        rows_by = _rows_by(test, _rows(test, "modality", target), "person", "camera")
        trials = [Trial(query, gallery) for gallery in _draws(rows_by, 1)]
        yield Setting(f"{source}-to-{target}", "llcm", trials)


def _rgbnt201(test: Dataset) -> Iterator[Setting]:
    for source, target in _DIRECTIONS:
        gallery = _rows(test, "modality", target)
        rows_by = _rows_by(test, _rows(test, "modality", source), "person")
        trials = [Trial(query, gallery) for query in _draws(rows_by, 10)]
        yield Setting(f"{source}-to-{target}", "plain", trials)


def _fixed(test: Dataset) -> Iterator[Setting]:
    """RegDB, the single-modality sets, and a user's own table."""
    if test.has("split") and len(query := _rows(test, "split", "query")):
        yield Setting(
            "all", _by_camera(test), [Trial(query, _rows(test, "split", "gallery", "test"))]
        )
    elif all(len(_rows(test, "modality", modality)) for modality in MODALITIES):
        # One camera name may cover both sensors, so nothing is excluded across modalities.
        for source, target in _DIRECTIONS:
            trial = Trial(_rows(test, "modality", source), _rows(test, "modality", target))
            yield Setting(f"{source}-to-{target}", _by_track(test), [trial])
    else:
        protocol = _by_camera(test)
        everything = np.arange(len(test))
        named = np.flatnonzero(test.column("person") != STRANGER)
        rows_by = _rows_by(test, named, "person", *(["camera"] if test.has("camera") else []))
        trials = [Trial(query, np.setdiff1d(everything, query)) for query in _draws(rows_by, 1)]
        yield Setting("all", protocol, trials)


def _by_camera(test: Dataset) -> str:
    """The protocol that leaves out a query's matches under its own camera, if there are cameras."""
    _require_all(test, "camera", "Fill it in: matches under a query's own camera do not count.")
    by_camera = test.has("camera") and (test.codes("camera").any() or not test.has_any("track"))
    return "market" if by_camera else _by_track(test)


def _by_track(test: Dataset) -> str:
    """The protocol that leaves out a query's own pass, if there are tracks."""
    return "track" if test.has_any("track") else "plain"


def one_shot(test: Dataset, setting: Setting) -> Setting:
    """ANFI's 1-shot mode: each gallery keeps one random image of each person."""
    trials = []
    for number in range(TRIALS):
        query, gallery = setting.trials[number % len(setting.trials)]
        if setting.protocol == "track":  # or the one image could be of the query's own pass
            track = passes(test)
            others = gallery[~np.isin(track[gallery], track[query])]
            gallery = others if len(others) else gallery
        trials.append(Trial(query, _draws(_rows_by(test, gallery, "person"), 1)[number]))
    return Setting(f"{setting.name}-1shot", setting.protocol, trials)
