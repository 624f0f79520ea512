"""What a data set holds, and what in it would spoil training or a score."""

import hashlib
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from cluster.base import InputError
from reid.config import TrainConfig
from reid.data.decode import decode
from reid.data.names import STRANGER
from reid.data.schema import INFRARED, VISIBLE
from reid.data.selection import training_rows
from reid.data.table import Dataset
from reid.evaluation import protocols
from reid.parallel import in_parallel
from reid.progress import Progress, silent

_SIZE = 96, 48
# Images by split and modality, as each benchmark's authors give them.
_PUBLISHED: dict[tuple[str, str | None], dict[tuple[str, str], int]] = {
    ("sysu", None): {
        ("train", VISIBLE): 22_258,
        ("train", INFRARED): 11_909,
        ("test", INFRARED): 3803,
    },
    ("regdb", None): {(split, m): 2060 for split in ("train", "test") for m in (VISIBLE, INFRARED)},
    ("llcm", None): {("train", VISIBLE): 16_946, ("train", INFRARED): 13_975},
    ("rgbnt201", None): {
        (split, m): count
        for split, count in (("train", 3280), ("test", 836))
        for m in (VISIBLE, INFRARED)
    },
    **{
        name: {
            (split, VISIBLE): n
            for split, n in zip(("train", "query", "gallery"), counts, strict=True)
        }
        for name, counts in {
            ("market1501", None): (12_936, 3368, 15_913),
            ("msmt17", None): (32_621, 11_659, 82_161),
            ("cuhk03", "detected"): (7365, 1400, 5332),
            ("cuhk03", "labeled"): (7368, 1400, 5328),
        }.items()
    },
}


def check(dataset: Dataset, progress: Progress = silent) -> dict[str, Any]:
    """Every file is decoded. Duplicates are files with the same bytes."""
    columns = dataset.table.to_pydict()
    unknown = [None] * len(dataset)
    split, modality, camera = (
        columns.get(name, unknown) for name in ("split", "modality", "camera")
    )
    unreadable = []
    copies = defaultdict(list)
    frames = list[str]()
    files = list(zip(dataset.files(), modality, strict=True))
    for done, found in enumerate(in_parallel(partial(_inspect, frames), files)):
        if isinstance(found, InputError):
            number = dataset.row_numbers.get(columns["path"][done])
            unreadable.append(f"Row {number}: {found}" if number else str(found))
        else:
            copies[found].append(columns["path"][done])
        progress("Reading images", done + 1, len(dataset))
    sizes = Counter(zip(split, modality, strict=True))
    layout = dataset.layout
    published = _PUBLISHED.get((layout, dataset.variant)) or _PUBLISHED.get((layout, None), {})
    counts = Counter(zip(split, modality, camera, strict=True))
    unmatched, refused_in_scoring = _scoring(dataset.for_testing())
    return {
        "layout": layout,
        "images": len(dataset),
        "people": len(set(columns.get("person", ())) - {None, STRANGER}),
        "counts": [
            dict(zip(("split", "modality", "camera", "images"), (*key, counts[key]), strict=True))
            for key in sorted(counts, key=str)
        ],
        "published": [
            {"split": key[0], "modality": key[1], "images": sizes[key], "published": count}
            for key, count in published.items()
        ],
        "unreadable": unreadable,
        "duplicates": [paths for paths in copies.values() if len(paths) > 1],
        "people_in_training_and_test": _people_in_both(dataset),
        "whole_frames": sorted(frames),
        "left_out": list(dataset.left_out),
        "queries_with_no_match": unmatched,
        "refused": {
            "train": _refused_in_training(dataset),
            "evaluate": refused_in_scoring,
            "gallery add": dataset.bad_cells(),
        },
    }


def _inspect(frames: list[str], image: tuple[Path, str]) -> bytes | InputError:
    file, modality = image
    try:
        decode(file, modality, *_SIZE, frames)
    except InputError as error:
        return error
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").digest()


def _people_in_both(dataset: Dataset) -> list[str]:
    if not (dataset.has("split") and "person" in dataset.table.column_names):
        return []
    sides = (
        set(part.table["person"].to_pylist())
        for part in (dataset.for_training(), dataset.for_testing())
    )
    return sorted(map(str, set.intersection(*sides) - {None, STRANGER}))


def _refused_in_training(dataset: Dataset) -> list[str]:
    try:
        training_rows(dataset, TrainConfig())
    except InputError as error:
        return [str(error)]
    return []


def _scoring(test: Dataset) -> tuple[dict[str, list[str]], list[str]]:
    """By setting, the queries of its first trial that scoring would skip; and why it would stop."""
    if not test.has_any("person"):
        return {}, []  # it is not meant to be scored
    try:
        settings = protocols.settings(test)
    except InputError as error:
        columns = "person", "camera"
        empty = [f"{place} has no {name}." for name in columns for place in test.lacking(name)]
        return {}, [str(error), *empty]
    paths = test.column("path")
    found = {}
    refused = []
    facts = protocols.Facts(test)
    for name, protocol, (trial, *_) in settings:
        who = facts.identities(trial, protocol)
        lonely = [
            not (who.gallery_person[who.counted(at)] == own).any()
            for at, own in enumerate(who.query_person)
        ]
        if any(lonely):
            found[name] = paths[trial.query[np.array(lonely)]].tolist()
        if all(lonely):
            refused.append(f"No query in {name} has a match that the {protocol} protocol counts.")
    return found, refused
