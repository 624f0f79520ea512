"""Linking boxes from frame to frame with ByteTrack. It needs the `detect` extra."""

import numpy as np

from cluster.base import InputError
from reid.video.boxes import Boxes
from reid.video.detection import NO_EXTRA

_SECONDS_LOST = 1.5  # a longer wait lets the next passer-by inherit the track
_SAME_BOX = 0.6  # IoU
_BUFFER = 0.3  # boxes are widened by this share, as people move far between two looks
_FEWEST_BOXES = 3


def tracked(boxes: Boxes, fps: float, stride: int = 1) -> Boxes:
    """Give boxes their tracks, and leave out those that get none.

    Args:
        stride: The detector looked at every so many frames, from the first.
    """
    try:
        import supervision
        import trackers
    except ImportError as error:
        raise InputError(f"{NO_EXTRA} ({error})") from error
    tracker = trackers.ByteTrackTracker(
        lost_track_buffer=round(30 * _SECONDS_LOST),
        frame_rate=fps / stride,
        minimum_consecutive_frames=1,
        iou=trackers.BIoU(_BUFFER),
    )
    track = np.full(len(boxes.frame), -1)
    for number in range(1, boxes.frame.max(initial=0) + 1, stride):
        rows = boxes.in_frame(number)
        own = boxes.take(rows)
        data = {"row": np.arange(rows.start, rows.stop)}
        seen = supervision.Detections(own.corners, confidence=own.confidence, data=data)
        linked = tracker.update(seen.with_nms(_SAME_BOX, class_agnostic=True))
        if len(linked):
            track[linked.data["row"]] = linked.tracker_id
    lasting = (track >= 0) & (np.bincount(track + 1)[track + 1] >= _FEWEST_BOXES)
    return boxes._replace(track=track + 1).take(lasting)
