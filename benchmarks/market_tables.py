"""Image tables of real people, from your own copy of Market-1501 (Zheng et al., ICCV 2015).

`night` turns cameras 3 and 6 into *simulated* near infrared. Market-1501 may not be passed on, so
keep the tables' folder out of any repository. For both `market` and `night` it gets:

    NAME.csv          the whole set
    NAME-tune.csv     250 training people to learn from, and 250 others to choose settings on
    NAME-quick.csv    the same 250 to learn from, and the test people

`hinted` makes the same tables with *simulated* tracks, or with most names taken away.
"""

import csv
import zlib
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageFilter

from cluster.base import require

SPLITS = {"bounding_box_train": "train", "query": "query", "bounding_box_test": "gallery"}
GAMMA = {3: 0.8, 6: 1.15}  # by infrared camera
IMAGES = 32_217
HINTS = "tracks", "spliced", "named"
_TRACK_GAP = 500  # frames
_SPLICED, _NAMED = 0.05, 0.1


class Row(NamedTuple):
    path: Path
    modality: str
    camera: int
    person: str
    split: str


def write_tables(market: Path, folder: Path) -> None:
    day = [
        Row(file, "visible", int(file.name[6]), file.name[:4], split)
        for name, split in SPLITS.items()
        for file in sorted((market.resolve() / name).glob("[0-9]*.jpg"))  # junk starts with -1
    ]
    require(len(day) == IMAGES, f"{market} has {len(day)} images, and Market-1501 has {IMAGES}.")
    night = [at_night(row, folder.resolve()) if row.camera in GAMMA else row for row in day]
    for name, rows in (("market", day), ("night", night)):
        for suffix, table in forms(rows, across=name == "night").items():
            with (folder / f"{name}{suffix}.csv").open("w", newline="") as file:
                csv.writer(file).writerows([Row._fields, *table])


def at_night(row: Row, folder: Path) -> Row:
    """Most dyes are clear in the near infrared, so colourful cloth turns pale whatever its hue."""
    blurred = Image.open(row.path).convert("RGB").filter(ImageFilter.GaussianBlur(0.7))
    rgb = np.asarray(blurred) / 255
    top, low = rgb.max(axis=2), rgb.min(axis=2)
    dyed = np.clip(2.2 * (top - low) / (top + 0.15) - 0.25, 0, 1)
    grey = (1 - dyed) * (rgb @ (0.6, 0.3, 0.1)) + dyed * (0.45 + 0.5 * top)
    rng = np.random.default_rng(zlib.crc32(row.path.name.encode()))
    grey = rng.uniform(0.8, 1.1) * (0.12 + 0.8 * grey) ** GAMMA[row.camera]
    grey += rng.normal(0, 0.015, grey.shape)
    file = folder / "infrared" / row.path.parent.name / row.path.name
    file.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((255 * grey.clip(0, 1)).astype(np.uint8)).save(file, quality=90)
    return row._replace(path=file, modality="infrared")


def forms(rows: list[Row], across: bool) -> dict[str, list[Row]]:
    """The three tables by suffix. If `across`, infrared images look for visible ones."""
    train = [row for row in rows if row.split == "train"]
    test = [row for row in rows if row.split != "train"]
    people = sorted({row.person for row in train})
    learnt, scored = set(people[0::3][:250]), set(people[1::3])
    few, held, seen = [row for row in train if row.person in learnt], [], set()
    for row in train:
        if row.person in scored:
            asks = row.modality == "infrared" if across else (row.person, row.camera) not in seen
            held.append(row._replace(split="query" if asks else "gallery"))
            seen.add((row.person, row.camera))
    if across:
        test = [row for row in test if (row.split == "query") == (row.modality == "infrared")]
    return {"": train + test, "-tune": few + held, "-quick": few + test}


def hinted(table: Path, hint: str) -> Path:
    """Copy a table, with one of `HINTS` for its training images. The test images stay as they are.

    `tracks` are one person's boxes in one recording. Of the `spliced` ones, a twentieth hold two
    people. `named` has no tracks, and keeps the names of a tenth of the people.
    """
    with table.open(newline="") as file:
        rows = list(csv.DictReader(file))
    train = [row for row in rows if row["split"] == "train"]
    rng = np.random.default_rng(0)
    if hint == "named":
        people = sorted({row["person"] for row in train})
        kept = set(rng.permutation(people)[: round(_NAMED * len(people))])
        for row in train:
            row["person"] = row["person"] if row["person"] in kept else ""
    else:
        tracks = tracks_of(train)
        rng.shuffle(tracks)
        for spliced in range(round(_SPLICED * len(tracks)) * (hint == "spliced")):
            first = tracks[spliced][0]
            tracks[spliced] += tracks.pop(
                max(
                    at
                    for at, (row, *_) in enumerate(tracks)
                    if row["camera"] == first["camera"] and row["person"] != first["person"]
                )
            )
        for number, track in enumerate(tracks):
            for row in track:
                row["track"] = number
    with (copy := table.with_stem(f"{table.stem}-{hint}")).open("w", newline="") as file:
        writer = csv.DictWriter(file, list(train[0]))
        writer.writeheader()
        writer.writerows(rows)
    return copy


def tracks_of(rows: list[dict]) -> list[list[dict]]:
    """Files are named PERSON_cCAMERAsRECORDING_FRAME_BOX."""
    recordings = defaultdict(list)
    for row in rows:
        person, recording, frame, _ = Path(row["path"]).name.split("_")
        recordings[person, recording].append((int(frame), row))
    tracks = []
    for boxes in recordings.values():
        last = -np.inf
        for frame, row in sorted(boxes, key=lambda box: box[0]):
            if frame - last > _TRACK_GAP:
                tracks.append([])
            tracks[-1].append(row)
            last = frame
    return tracks
