"""Finding people in frames, with a pretrained detector. It needs the `detect` extra."""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from PIL import Image

from cluster.base import InputError, require
from reid.progress import Progress, silent
from reid.video.boxes import Boxes
from reid.video.sources import Source

DETECTOR = "facebook/detr-resnet-50"
NO_EXTRA = 'Finding people needs the detect extra: pip install ".[detect]". Or give --boxes.'
LOOKS_A_SECOND = 4
_LEAST_CONFIDENCE = 0.5
_SHORT_SIDES = 400, 800


class Detector:
    """Any of Transformers' object detectors that knows a `person`: a hub's name, or a folder."""

    def __init__(self, name: str, device: str) -> None:
        try:
            import transformers
        except ImportError as error:
            raise InputError(NO_EXTRA) from error
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            load = transformers.AutoModelForObjectDetection.from_pretrained
            self._model = load(name, use_safetensors=True, trust_remote_code=False).to(device)
            self._processor = transformers.AutoImageProcessor.from_pretrained(
                name, trust_remote_code=False
            )
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot load the detector {name}: {error}") from error
        labels = self._model.config.id2label
        self._people = [number for number in labels if labels[number].lower() == "person"]
        require(self._people, f"The detector {name} has no class named person.")

    def __call__(self, picture: Image.Image) -> list[list[float]]:
        """Return each person's four corners and confidence."""
        import torch

        options = {}
        if self._processor.size.get("shortest_edge"):  # it takes any size, so enlarge little
            side = min(max(min(picture.size), _SHORT_SIDES[0]), _SHORT_SIDES[1])
            options["size"] = {"shortest_edge": side, "longest_edge": 2 * side}
        inputs = self._processor(picture, return_tensors="pt", **options)
        with torch.inference_mode():
            outputs = self._model(**inputs.to(self._model.device))
        (found,) = self._processor.post_process_object_detection(
            outputs, _LEAST_CONFIDENCE, [picture.size[::-1]]
        )
        listed = zip(*(found[key].tolist() for key in ("labels", "boxes", "scores")), strict=True)
        return [[*box, score] for label, box, score in listed if label in self._people]


_loaded = cache(Detector)


def stride(source: Source) -> int:
    """The detector looks at every so many frames."""
    return max(1, round(source.fps / LOOKS_A_SECOND))


def detect(
    source: Source, log: Path, detector: str, device: str, progress: Progress = silent
) -> Boxes:
    """Find the people in a source. `log` keeps each frame's, so that a second call goes on."""
    found: dict[int, list[list[float]]] = {}
    for line in log.read_bytes().splitlines() if log.exists() else ():
        with suppress(ValueError):  # a kill may have cut one short
            found.update([json.loads(line)])
    report: Callable[[int, int], None] = partial(progress, f"Finding people in {source.path.name}")
    with log.open("a", buffering=1) as lines:
        lines.write("\n")
        for frame in source.frames():
            if frame.number not in found and (frame.number - 1) % stride(source) == 0:
                try:
                    picture = frame.picture()
                except InputError as error:
                    source.damage = str(error)
                    continue
                found[frame.number] = _loaded(detector, device)(picture)
                lines.write(json.dumps([frame.number, found[frame.number]]) + "\n")
            report(min(frame.number, source.count), source.count)
    return Boxes.of([[number, -1, *box] for number, boxes in found.items() for box in boxes])
