"""The visible-only benchmarks, as their authors ship them."""

import re
from collections.abc import Iterator
from pathlib import Path

from reid.data.readers.listing import images, read_list
from reid.data.schema import VISIBLE
from reid.data.table import Row, image_row

_JUNK = -1


def parse(pattern: str, path: str) -> tuple[int, int]:
    """The person and the camera that a file's name starts with."""
    if not (match := re.match(pattern, path.rpartition("/")[2], re.IGNORECASE)):
        raise ValueError(f"the name of {path} gives no person and camera")
    return int(match[1]), int(match[2])


def market1501(root: Path, prefix: str = "") -> Iterator[Row]:
    """Market-1501. Junk is dropped; person 0, the distractors, stays in the gallery."""
    folders = {"train": "bounding_box_train", "query": "query", "gallery": "bounding_box_test"}
    for split, folder in folders.items():
        for path in images(root, prefix + folder):
            person, camera = parse(r"(-?\d+)_c(\d+)", path)
            if person != _JUNK:
                yield image_row(path, VISIBLE, person, camera, split)


def cuhk03(root: Path, boxes: str) -> Iterator[Row]:
    """CUHK03-NP, which its authors pack in Market-1501's layout, once for each kind of box."""
    return market1501(root, f"{boxes}/")


def msmt17(root: Path) -> Iterator[Row]:
    """MSMT17, V1 or V2. Training and test people are both numbered from 0, so they are renamed."""
    for name in ("train", "val", "query", "gallery"):
        part = "train" if name in ("train", "val") else "test"
        folder = part if (root / part).is_dir() else f"mask_{part}_v2"
        for path, label in read_list(root / f"list_{name}.txt"):
            camera = parse(r"(\d+)_\d+_(\d+)", path)[1]
            split = "train" if part == "train" else name
            yield image_row(f"{folder}/{path}", VISIBLE, f"{part}-{label}", camera, split)
