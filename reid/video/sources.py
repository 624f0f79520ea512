"""A video or a folder of frames, as numbered frames that become pictures only when asked."""

import hashlib
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import av
from av.container import InputContainer
from PIL import Image

from cluster.base import InputError, require
from reid.data.decode import MAX_PIXELS, opened
from reid.data.names import files_of, path_text
from reid.data.readers.listing import images
from reid.data.times import checked_time

FOLDER_FPS = 10.0
_HASHED_BYTES = 1 << 20


class Frame(NamedTuple):
    """Numbered from 1, as in MOTChallenge's files, and `seconds` after the first."""

    number: int
    seconds: float
    picture: Callable[[], Image.Image]


class Source:
    """A video or a folder of frames. `fps`, if given, replaces a video's own times.

    Attributes:
        count: Its frames; an estimate for some videos.
        began: When it says that it began; else as its file's time implies.
        digest: Tells it from other footage, wherever it is moved.
        damage: What was wrong with the frames that have been read, if anything.
    """

    def __init__(self, path: Path, fps: float | None = None) -> None:
        require(path.exists(), f"There is no video or folder of frames at {path}.")
        self.path = path.absolute()
        self.damage: str | None = None
        self._is_steady = fps is not None
        self._files = files_of(self.path, sorted(images(self.path, ""), key=_natural))
        recorded = None
        if path.is_dir():
            require(self._files, f"{path} holds no frames. To read videos, name each file.")
            folders = {file.parent for file in self._files}
            require(len(folders) == 1, f"{path} has pictures in several folders. Name each one.")
            self.fps, self.count = fps or FOLDER_FPS, len(self._files)
        else:
            with self._video() as video:
                stream = video.streams.video[0]
                rate = float(stream.average_rate or stream.guessed_rate or FOLDER_FPS)
                self.fps = fps or rate
                self.count = stream.frames or round(rate * (video.duration or 0) / av.time_base)
                with suppress(InputError):
                    recorded = checked_time(video.metadata.get("creation_time"), "Its time")
        files = self._files or [self.path]
        self.began = recorded or files[-1].stat().st_mtime - self.seconds
        sizes = repr([file.stat().st_size for file in files]).encode()
        samples = (_ends(files[at]) for at in sorted({0, len(files) // 2, len(files) - 1}))
        self.digest = hashlib.sha256(b"".join([sizes, *samples])).hexdigest()

    @property
    def seconds(self) -> float:
        return self.count / self.fps

    def frames(self) -> Iterator[Frame]:
        if not self._files:
            return self._decoded()
        numbered = enumerate(self._files)
        return (Frame(at + 1, at / self.fps, partial(opened, file, "RGB")) for at, file in numbered)

    def _decoded(self) -> Iterator[Frame]:
        number = 0
        first = None
        with self._video() as video:
            stream = video.streams.video[0]
            for image in self._images(video):
                first = image.time if first is None else first
                seconds = number / self.fps
                if not self._is_steady and image.time is not None and first is not None:
                    seconds = image.time - first
                number += 1
                yield Frame(number, seconds, partial(_upright, image))
            if stream.frames - number > self.fps or (
                number and number < 0.9 * self.count - self.fps
            ):
                self.damage = f"only {number} of its {self.count} frames could be read"

    def _images(self, video: InputContainer) -> Iterator[av.VideoFrame]:
        """A bad packet costs only its own frames."""
        stream = video.streams.video[0]
        stream.cctx.thread_type = "AUTO"
        try:
            for packet in video.demux(stream):
                try:
                    images = stream.decode(packet)
                except av.FFmpegError as error:
                    self.damage = f"some frames cannot be decoded ({error.strerror})"
                    continue
                if packet.is_corrupt or any(image.is_corrupt for image in images):
                    self.damage = "some frames are corrupt"
                yield from images
        except av.FFmpegError as error:
            self.damage = f"it breaks off ({error.strerror})"

    @contextmanager
    def _video(self) -> Iterator[InputContainer]:
        try:  # a playlist could otherwise name any address
            video = av.open(str(self.path), options={"protocol_whitelist": "file"})
        except av.FFmpegError as error:
            raise InputError(f"Cannot read {path_text(self.path)}: {error.strerror}.") from error
        with video:
            require(video.streams.video, f"{path_text(self.path)} holds no video.")
            codec = video.streams.video[0].cctx
            require(codec, f"{path_text(self.path)} is in a format that FFmpeg cannot decode.")
            require(
                codec.width * codec.height <= MAX_PIXELS,
                f"The frames of {path_text(self.path)} exceed {MAX_PIXELS} pixels.",
            )
            yield video


def _upright(image: av.VideoFrame) -> Image.Image:
    picture = Image.fromarray(image.to_ndarray(format="rgb24"))
    return picture.rotate(image.rotation, expand=True) if image.rotation else picture


def _natural(name: str) -> list[str | int]:
    """Sort frame_9 before frame_10."""
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if at % 2 else part for at, part in enumerate(parts)]


def _ends(file: Path) -> bytes:
    with file.open("rb") as content:
        start = content.read(_HASHED_BYTES)
        content.seek(max(0, file.stat().st_size - _HASHED_BYTES))
        return start + content.read()
