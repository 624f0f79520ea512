"""Choosing a few good, different frames of each track, from its boxes alone."""

import numpy as np
from numpy.typing import NDArray

from cluster.base import Ints
from reid.video.boxes import Boxes

PER_TRACK = 12
LEAST_SIDES = 8, 16  # width and height, in pixels
_SECONDS_APART = 0.3
_POOR = 0.5  # of the quality of a track's best box
_NEIGHBOURS = 200  # boxes of one frame that are compared


def best_boxes(boxes: Boxes, size: tuple[int, int], fps: float, most: int = PER_TRACK) -> Boxes:
    """Cut each track's time into equal parts, and take the best box of each, unless it is poor.

    The boxes are clipped to `size`, a frame's width and height.
    """
    inside = boxes.corners.clip(0, [*size, *size])
    whole = _area(inside) / _area(boxes.corners).clip(1)
    at_edge = ((inside[:, :2] <= 1) | (inside[:, 2:] >= np.subtract(size, 1))).any(axis=1)
    boxes = boxes._replace(corners=inside)
    quality = boxes.confidence * (whole * (1 - _hidden(boxes))) ** 2 * np.where(at_edge, 0.6, 1)
    large = (inside[:, 2:] - inside[:, :2] >= LEAST_SIDES).all(axis=1)
    rows = np.flatnonzero(large & (boxes.track >= 0))
    rows = rows[np.argsort(boxes.track[rows], kind="stable")]
    chosen: list[int] = []
    for own in np.split(rows, np.flatnonzero(np.diff(boxes.track[rows])) + 1) if len(rows) else ():
        good = own[quality[own] >= _POOR * quality[own].max()]
        merit = quality[good] * _area(inside[good]) ** 0.25
        chosen += good[_spread(boxes.frame[good] / fps, merit, most)].tolist()
    return boxes.take(np.sort(np.array(chosen, int)))


def _spread(seconds: NDArray[np.float64], merit: NDArray[np.float64], most: int) -> Ints:
    parts = min(most, len(seconds), 1 + int(np.ptp(seconds) / _SECONDS_APART))
    best = []
    for part in np.array_split(np.arange(len(seconds)), parts):
        middle = part[len(part) // 4 : len(part) - len(part) // 4]  # or two could be neighbours
        best.append(middle[merit[middle].argmax()])
    return np.array(best)


def _hidden(boxes: Boxes) -> NDArray[np.float64]:
    """The share of each box that another covers. Whoever's feet are lower is in front."""
    corners = boxes.corners
    covered = np.zeros(len(corners))
    for step in range(1, _NEIGHBOURS):
        first = np.flatnonzero(boxes.frame[step:] == boxes.frame[:-step])
        if not len(first):
            break
        pair = np.stack([corners[first], corners[first + step]])
        shared = _area(np.hstack([pair[..., :2].max(axis=0), pair[..., 2:].min(axis=0)]))
        is_behind = pair[0, :, 3] < pair[1, :, 3]
        for rows, behind in ((first, is_behind), (first + step, ~is_behind)):
            covered[rows] = np.maximum(covered[rows], shared * np.where(behind, 1, 0.5))
    return covered / _area(corners).clip(1)


def _area(corners: NDArray[np.float64]) -> NDArray[np.float64]:
    return (corners[:, 2:] - corners[:, :2]).clip(0).prod(axis=1)
