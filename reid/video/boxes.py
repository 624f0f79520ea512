"""People's boxes in numbered frames, and the MOTChallenge files that hold them."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from cluster.base import InputError, Ints, Mask, require

_COLUMNS = "frame, track, left, top, width, height, confidence"


class Boxes(NamedTuple):
    """A row for each box.

    Attributes:
        frame: From 1.
        track: The tracker's own number, or -1.
        corners: (n, 4): left, top, right and bottom, in pixels.
    """

    frame: Ints
    track: Ints
    corners: NDArray[np.float64]
    confidence: NDArray[np.float64]

    @classmethod
    def of(cls, rows: list[list[float]]) -> Self:
        """From rows of frame, track, the four corners and the confidence; sorted by frame."""
        table = np.array(rows, float).reshape(-1, 7)
        table = table[np.lexsort((table[:, 1], table[:, 0]))]
        return cls(table[:, 0].astype(int), table[:, 1].astype(int), table[:, 2:6], table[:, 6])

    def take(self, rows: Ints | Mask | slice) -> Self:
        return type(self)(
            self.frame[rows], self.track[rows], self.corners[rows], self.confidence[rows]
        )

    def in_frame(self, number: int) -> slice:
        return slice(*np.searchsorted(self.frame, (number, number + 1)))


def read_boxes(file: Path) -> Boxes:
    """Read a tracker's results, or ground truth, where a confidence of 0 marks a box to ignore."""
    try:
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{file} is not UTF-8 text. Save it as CSV UTF-8.") from error
    boxes = Boxes.of(list(_rows(file, text)))
    require(len(boxes.frame), f"{file} holds no boxes.")
    tracked = np.stack([boxes.frame, boxes.track], axis=1)[boxes.track >= 0]
    for frame, track in tracked[1:][(tracked[1:] == tracked[:-1]).all(axis=1)][:1]:
        raise InputError(f"{file} has two boxes for track {track} in frame {frame}.")
    boxes = boxes._replace(frame=boxes.frame + (boxes.frame[0] == 0))  # some count from 0
    if boxes.confidence.max() <= 0:  # the column is unused
        return boxes._replace(confidence=np.ones(len(boxes.frame)))
    boxes = boxes.take(boxes.confidence != 0)
    return boxes._replace(confidence=(boxes.confidence / boxes.confidence.max()).clip(0.01))


def _rows(file: Path, text: str) -> Iterator[list[float]]:
    """A title or a header may stand above the boxes."""
    require(
        not (
            re.search(r"[;\t]", text) and re.search(r"\d,\d", text) and re.search(r"\d\.\d", text)
        ),
        f"{file} has both points and commas in its numbers. Leave out thousands separators.",
    )
    width = 0
    for number, cells in enumerate(map(_cells, text.splitlines()), 1):
        if not width and any(cell.lower().startswith("frame") for cell in cells) and cells[5:]:
            _require_order(file, cells)
        elif cells and (width or cells[0][:1].isdigit()):
            width = width or len(cells)
            where = f"Line {number} of {file}"
            require(len(cells) == width, f"{where} has {len(cells)} cells, and others {width}.")
            yield _row(cells, where)


def _cells(line: str) -> list[str]:
    line = line.replace('"', "").strip()
    if re.search(r"[;\t]", line):  # a spreadsheet, which may write decimal commas
        cells = re.split(r"[;\t]", line.replace(",", "."))
    else:
        cells = line.split("," if "," in line else None)
    return [cell.strip() for cell in cells] if any(map(str.strip, cells)) else []


def _require_order(file: Path, header: list[str]) -> None:
    sizes = [re.sub(r"^(bb|bbox|box)[_ ]?", "", name.lower())[:1] for name in header[4:6]]
    require(
        sizes == ["w", "h"] and header[0].lower().startswith("frame"),
        f"{file} must have the columns {_COLUMNS}, in that order.",
    )


def _row(cells: list[str], where: str) -> list[float]:
    try:
        frame, track, left, top, width, height, confidence = map(float, [*cells, "1"][:7])
    except ValueError as error:
        raise InputError(f"{where} must hold numbers for {_COLUMNS}: {error}") from error
    row = [frame, track, left, top, left + width, top + height, confidence]
    require(
        all(math.isfinite(one) and abs(one) < 2**53 for one in row)
        and frame >= 0
        and frame.is_integer()
        and track.is_integer(),
        f"{where} must hold finite numbers, and a whole frame and track.",
    )
    return row
