"""`reid.crops`: videos in; crops and an image table out."""

import hashlib
import json
import logging
import re
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cluster.base import InputError, require, require_counts
from reid.data.decode import decode
from reid.data.names import checked_name, path_text
from reid.data.schema import checked_modality
from reid.data.times import checked_time, iso
from reid.files import locked, write_text
from reid.progress import Progress, silent
from reid.video import detection, table
from reid.video.boxes import Boxes, read_boxes
from reid.video.choice import LEAST_SIDES, PER_TRACK, best_boxes
from reid.video.sources import FOLDER_FPS, Frame, Source
from reid.video.spectrum import modality_of
from reid.video.tracking import tracked

logger = logging.getLogger(__name__)

RECEIPT = "source.json"
_DETECTIONS = "detections.jsonl"
_LARGEST_CROP = 512, 512
_FRAMES_WAITING = 16

type Spread = Callable[[Sequence[tuple[Source, Path]], str, str, Progress], None]
"""Runs `detection.detect` ahead, elsewhere: for these sources and logs, a detector and a device."""


class Cropped(NamedTuple):
    """What one call added to `table`.

    Attributes:
        skipped: How many sources were there already.
        damaged: What is wrong with each source that could not be read whole.
    """

    table: Path
    crops: int
    tracks: int
    frames: int
    skipped: int
    damaged: dict[str, str]


def crops(
    sources: Iterable[str | Path] | str | Path,
    output: str | Path,
    camera: str,
    *,
    modality: str | None = None,
    start: object = None,
    fps: float | None = None,
    boxes: str | Path | None = None,
    detector: str = detection.DETECTOR,
    gpu: bool = False,
    per_track: int = PER_TRACK,
    progress: Progress = silent,
    spread: Spread | None = None,
) -> Cropped:
    """Crop the people in one camera's videos or folders of frames. The same call resumes.

    Args:
        modality: If None, each frame's colour decides.
        start: When the first source began. The others are taken to follow it with no gap.
        boxes: A MOTChallenge file for the one source. Without it, `detector` finds the people.

    >>> _ = (FOLDER / "boxes.txt").write_text("1,7,0,0,20,40,1")
    >>> frames = next(DATA.glob("cam1/*"))
    >>> crops(frames, FOLDER / "site", "gate", boxes=FOLDER / "boxes.txt", fps=5).tracks
    1
    """
    paths = [sources] if isinstance(sources, str | Path) else list(sources)
    name = checked_name(camera, "The camera") or "-"
    require(name[0] not in "=+-@", "Name the camera, and start with a letter or a digit.")
    require(fps is None or 0 < fps < np.inf, f"fps must be above 0, not {fps}.")
    require(not boxes or len(paths) == 1, "A file of boxes belongs to one source.")
    require_counts(per_track=per_track)
    site = _Site(
        Path(output).expanduser().absolute(),
        name,
        modality and checked_modality(modality),
        read_boxes(Path(boxes).expanduser()) if boxes else None,
        detector,
        "cuda" if gpu else "cpu",
        per_track,
        progress,
    )
    began = checked_time(start, "start")
    found, damaged = _opened([Path(path).expanduser() for path in paths], fps)
    starts = {} if began is None else _in_a_row(found, began)
    with locked(site.folder):
        waiting = [one for one in found if not site.has(one, starts.get(one.digest))]
        for source in waiting:
            site.folder_of(source).mkdir(exist_ok=True)
        if spread and not boxes:
            logs = [(source, site.folder_of(source) / _DETECTIONS) for source in waiting]
            spread(logs, detector, site.device, progress)
        receipts = [own for one in waiting if (own := site.add(one, starts.get(one.digest)))]
    require(receipts or len(found) > len(waiting), f"No frame of {found[0].path} can be read.")
    damaged |= {path_text(source.path): source.damage for source in waiting if source.damage}
    for path, damage in damaged.items():
        logger.warning("%s is damaged: %s. What could be read is kept.", path, damage.rstrip("."))
    count, tracks, frames = (
        sum(one[key] for one in receipts) for key in ("crops", "tracks", "frames")
    )
    skipped = len(found) - len(waiting)
    return Cropped(site.folder / table.FILE, count, tracks, frames, skipped, damaged)


def _opened(paths: list[Path], fps: float | None) -> tuple[list[Source], dict[str, str]]:
    """One file that cannot be opened does not hold up the others."""
    found: dict[str, Source] = {}
    damaged = {}
    for path in paths:
        try:
            source = Source(path, fps)
        except InputError as error:
            if not path.is_file():
                raise
            damaged[path_text(path.absolute())] = str(error)
            continue
        found.setdefault(source.digest, source)
        if path.is_dir() and not fps:
            logger.warning("%s is taken to have %g frames a second. Give --fps.", path, FOLDER_FPS)
    require(found, next(iter(damaged.values()), "Name a video or a folder of frames."))
    return list(found.values()), damaged


def _in_a_row(sources: list[Source], start: float) -> dict[str, float]:
    offsets = np.cumsum([0, *(source.seconds for source in sources)]).tolist()
    return {one.digest: start + offset for one, offset in zip(sources, offsets, strict=False)}


@dataclass(frozen=True)
class _Site:
    """An output folder, and how one camera's footage goes into it. A subfolder for each source
    holds its crops and, once they are in the table, its `RECEIPT`."""

    folder: Path
    camera: str
    modality: str | None
    boxes: Boxes | None
    detector: str
    device: str
    per_track: int
    progress: Progress

    def folder_of(self, source: Source) -> Path:
        mark = hashlib.sha256((source.digest + self.camera).encode()).hexdigest()[:8]
        stem = re.sub(r"[\W_]+", "_", path_text(source.path.stem))[:40].strip("_") or "video"
        return next(self.folder.glob(f"*-{mark}"), self.folder / f"{stem}-{mark}")

    def has(self, source: Source, start: float | None) -> bool:
        file = self.folder_of(source) / RECEIPT
        if not (file.exists() and (self.folder / table.FILE).exists()):
            return False
        receipt = json.loads(file.read_bytes())
        wanted = self._settings(source) | ({} if start is None else {"start": start})
        changed = [name for name in wanted if receipt[name] != wanted[name]]
        require(
            not changed,
            f"{source.path} has been cropped with another {' and '.join(changed)}. To replace its "
            f"crops and their rows, delete {file.parent} first.",
        )
        return True

    def add(self, source: Source, start: float | None) -> dict[str, Any] | None:
        """Return its receipt; or None, if no frame can be read."""
        folder = self.folder_of(source)
        start = self._likely_start(source) if start is None else start
        boxes = self.boxes
        if boxes is None:
            log = folder / _DETECTIONS
            boxes = detection.detect(source, log, self.detector, self.device, self.progress)
            boxes = tracked(boxes, source.fps, detection.stride(source))
        elif boxes.track.max() < 0:
            boxes = tracked(boxes, source.fps)
        rows, last = self._crop(source, boxes, start)
        if not last:
            source.damage = "no frame can be read"
            return None
        if self.boxes and last.number < boxes.frame.max(initial=0):
            source.damage = source.damage or f"it ends at frame {last.number}, before its boxes do"
        require(
            rows or not self.boxes,
            f"No box holds a picture of at least {LEAST_SIDES[0]} x {LEAST_SIDES[1]} pixels in "
            f"{source.path}. Give left, top, width and height in pixels.",
        )
        table.put_rows(self.folder, folder.name, rows)
        receipt = self._settings(source) | {
            "start": start,
            "end": start + last.seconds + 1 / source.fps,
            "crops": len(rows),
            "tracks": len({row["track"] for row in rows}),
            "frames": last.number,
        }
        write_text(folder / RECEIPT, json.dumps(receipt, indent=2) + "\n")
        return receipt

    def _settings(self, source: Source) -> dict[str, Any]:
        boxes = self.boxes and hashlib.sha256(b"".join(map(np.ndarray.tobytes, self.boxes)))
        return {
            "camera": self.camera,
            "modality": self.modality,
            "fps": source.fps,
            "boxes": boxes.hexdigest() if boxes else self.detector,
            "per_track": self.per_track,
        }

    def _likely_start(self, source: Source) -> float:
        """Copying gives files one time, but one camera cannot have filmed two of them at once."""
        start = source.began
        receipts = (json.loads(file.read_bytes()) for file in self.folder.glob(f"*/{RECEIPT}"))
        spans = sorted(
            (one["start"], one["end"]) for one in receipts if one["camera"] == self.camera
        )
        for first, end in spans:
            start = end if first < start + source.seconds and start < end else start
        logger.info("%s is taken to start at %s. If not, give --start.", source.path, iso(start))
        return start

    def _crop(
        self, source: Source, boxes: Boxes, start: float
    ) -> tuple[list[dict[str, str]], Frame | None]:
        """Save the best crops, while later frames are decoded. Returns the last frame too."""
        chosen = frame = None
        saved: list[Future[list[dict[str, str]]]] = []
        folder = self.folder_of(source)
        with ThreadPoolExecutor() as pool:
            for frame in source.frames():
                if chosen is None:
                    with suppress(InputError):
                        chosen = best_boxes(boxes, frame.picture().size, source.fps, self.per_track)
                if chosen and (rows := chosen.in_frame(frame.number)).start < rows.stop:
                    own = chosen.take(rows)
                    saved.append(pool.submit(self._save, source, folder, frame, own, start))
                    if len(saved) > _FRAMES_WAITING:
                        saved[-_FRAMES_WAITING].result()
                self.progress(
                    f"Cropping {source.path.name}", min(frame.number, source.count), source.count
                )
        return [row for part in saved for row in part.result()], frame if chosen else None

    def _save(
        self, source: Source, folder: Path, frame: Frame, boxes: Boxes, start: float
    ) -> list[dict[str, str]]:
        try:
            picture = frame.picture()
        except InputError as error:
            source.damage = str(error)
            return []
        modality = self.modality or modality_of(picture)
        facts = {"modality": modality, "camera": self.camera, "time": iso(start + frame.seconds)}
        rows = []
        for track, corners in zip(boxes.track, boxes.corners.round().tolist(), strict=True):
            crop = picture.crop(corners)
            crop.thumbnail(_LARGEST_CROP)
            with suppress(InputError):  # blank, which a gallery would refuse
                decode(crop, modality, *LEAST_SIDES[::-1])
                crop.save(folder / (file := f"{track}-{frame.number}.jpg"), quality=95)
                own = {"path": f"{folder.name}/{file}", "track": f"{folder.name}-{track}"}
                rows.append(facts | own)
        return rows
