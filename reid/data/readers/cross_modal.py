"""The visible-infrared benchmarks, as their authors ship them."""

import re
from collections.abc import Iterator
from pathlib import Path

from reid.data.readers.listing import images, read_ids, read_list
from reid.data.readers.single_modal import parse
from reid.data.schema import INFRARED, VISIBLE
from reid.data.table import Row, image_row


def sysu(root: Path) -> Iterator[Row]:
    """SYSU-MM01. Its validation people are trained on, as in every paper."""
    split = {
        person: "test" if name == "test" else "train"
        for name in ("train", "val", "test")
        for person in read_ids(root / "exp" / f"{name}_id.txt")
    }
    for camera in range(1, 7):
        modality = INFRARED if camera in (3, 6) else VISIBLE
        for person in sorted(split):
            for path in images(root, f"cam{camera}/{person:04d}"):
                yield image_row(path, modality, person, camera, split[person])


def regdb(root: Path, trial: str) -> Iterator[Row]:
    """One of RegDB's ten splits. Each modality is one camera."""
    for split in ("train", "test"):
        for camera, (name, modality) in enumerate((("visible", VISIBLE), ("thermal", INFRARED)), 1):
            for path, label in read_list(root / "idx" / f"{split}_{name}_{trial}.txt"):
                yield image_row(path, modality, f"{split}-{label}", camera, split)


def llcm(root: Path) -> Iterator[Row]:
    """LLCM. Training cameras are known only where the file names give them."""
    test_people = read_ids(root / "idx" / "test_id.txt")
    for name, modality in (("vis", VISIBLE), ("nir", INFRARED)):
        for path, label in read_list(root / "idx" / f"train_{name}.txt"):
            named = re.search(r"_c(\d+)_", path)
            yield image_row(
                path, modality, f"train-{label}", int(named[1]) if named else None, "train"
            )
        for camera in range(1, 10):
            for person in test_people:
                for path in images(root, f"test_{name}/cam{camera}/{person:04d}"):
                    yield image_row(path, modality, f"test-{person:04d}", camera, "test")


def rgbnt201(root: Path, spectrum: str) -> Iterator[Row]:
    """RGBNT201, with QGM-BR's 141 training people where that split is present."""
    training = "train_141" if (root / "train_141").is_dir() else "train_171"
    for folder, split in ((training, "train"), ("test", "test")):
        for name, modality in (("RGB", VISIBLE), (spectrum, INFRARED)):
            for path in images(root, f"{folder}/{name}"):
                person, camera = parse(r"(\d{6})[^_]*_cam(\d)", path)
                yield image_row(path, modality, person, camera, split)
