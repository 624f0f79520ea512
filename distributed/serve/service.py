"""The hold on a served gallery: calls off the event loop, recovery, and regrouping."""

import asyncio
import logging
import os
import time
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from cluster.base import Floats
from reid.data.decode import Named
from reid.gallery.background import Grouper
from reid.gallery.disk import fill_reserve, has_room
from reid.gallery.gallery import Gallery
from reid.gallery.records import Answer
from reid.gallery.shard import UnavailableError
from reid.ranking.registry import SettingsByRanker

logger = logging.getLogger(__name__)

_FIRST_TURN_QUERIES, _TURN_SECONDS = 16, 0.2
_PING_SECONDS = 0.025
THREADS = min(16, max(2, os.process_cpu_count() or 1))
_SECONDS_AFTER_FAILING = 30


class Embedded(NamedTuple):
    embeddings: Floats
    thumbnails: list[bytes]
    frames: list[str]
    model: str | None


Embed = Callable[
    [Any, Sequence[Named], str, bool], Awaitable[tuple[Floats, list[bytes], list[str]]]
]
"""Takes an `Embedder`, images' files, their modality, and whether thumbnails are wanted."""


class Backend(Protocol):
    """What the routes use: a `Service`, or a relay to one. Only `call` may call the `gallery`."""

    gallery: Gallery
    folder: Path
    shards: int
    options: SettingsByRanker
    ready: bool
    records: int

    async def call[T](
        self, method: Callable[..., T], *arguments: object, **options: object
    ) -> T: ...

    async def search(self, queries: Floats, *arguments: Any, **options: Any) -> list[Answer]: ...

    async def embed(
        self, files: Sequence[Named], modality: str, thumbnails: bool = False
    ) -> Embedded: ...

    async def health(self) -> str: ...


class Service:
    """`options` are settings by ranker. Nothing is `ready` until `watch` has loaded the shards."""

    def __init__(
        self, gallery: Gallery, shards: int, embed: Embed, options: SettingsByRanker
    ) -> None:
        self.gallery, self.shards, self.options, self._embed = gallery, shards, options, embed
        self.folder = gallery.folder
        self.ready, self.records = False, 0
        self.failures: list[str] = []  # the last few causes, since it was last ready
        self._threads = ThreadPoolExecutor(THREADS)
        self._ping: asyncio.Future[None] | None = None

    async def call[T](self, method: Callable[..., T], *arguments: object, **options: object) -> T:
        def when_ready() -> T:
            self._require_ready()  # what was queued behind a failure does not wait for the reload
            try:
                return method(*arguments, **options)
            except UnavailableError:
                self.ready = False
                raise

        self._require_ready()
        return await self._in_thread(when_ready)

    async def search(self, queries: Floats, *arguments: Any, **options: Any) -> list[Answer]:
        """Search in turns. Other calls come in between, and a cancelled one takes no more."""
        answers: list[Answer] = []
        size = _FIRST_TURN_QUERIES

        def turn() -> list[Answer]:
            nonlocal size
            start, done = time.perf_counter(), len(answers)
            found = self.gallery.search(queries[done : done + size], *arguments, **options)
            size = max(
                _FIRST_TURN_QUERIES, int(size * _TURN_SECONDS / (time.perf_counter() - start))
            )
            return found

        while len(answers) < len(queries):
            answers += await self.call(turn)
        return answers

    async def embed(
        self, files: Sequence[Named], modality: str, thumbnails: bool = False
    ) -> Embedded:
        model = await self.call(self.gallery.embedder)
        return Embedded(*await self._embed(model, files, modality, thumbnails), model.fingerprint)

    async def health(self) -> str:
        """Raise unless searches are being answered, and say whether additions are too."""
        self._require_ready()
        if self.shards > 1:
            await self._ping_shards()
        return "ready" if has_room(self.folder) else "disk full"

    async def _ping_shards(self) -> None:
        """One that is too busy to reply counts as alive."""
        if self._ping is None or self._ping.done():
            self._ping = asyncio.get_running_loop().run_in_executor(None, self.gallery.ping)
        ping = self._ping
        await asyncio.wait([ping], timeout=_PING_SECONDS)
        if ping.done():
            ping.result()

    async def regroup(self, grouper: Grouper, seconds: float = 1.0) -> None:
        """For ever: regroup when that is due, and then rest for as long as it took."""
        while True:
            start = time.monotonic()
            try:
                if self.ready:
                    await asyncio.to_thread(self.gallery.regroup_if_due, grouper)
            except Exception as error:
                logger.warning("The blocks stay as they are for now: %s", error)
                await asyncio.sleep(_SECONDS_AFTER_FAILING)
            await asyncio.sleep(max(seconds, time.monotonic() - start))

    async def watch(self, seconds: float = 1.0) -> None:
        """For ever: load what is missing, follow other writers, and apply the retention period."""
        while True:
            try:
                await self._in_thread(self._load)
                self.records = await self._in_thread(partial(len, self.gallery))
                self.ready = True
                self.failures = []
            except Exception as error:
                self.ready = False
                self.failures = [*self.failures[-9:], str(error) or repr(error)]
                logger.warning("Not ready: %s", error)
            await asyncio.sleep(seconds)

    def _load(self) -> None:
        self.gallery.check()
        if not self.ready:
            self.gallery.warm(**self.options.get("block", {}))
        fill_reserve(self.folder)
        if self.gallery.model_folder():
            self.gallery.embedder()

    def _require_ready(self) -> None:
        if not self.ready:
            cause = self.failures[-1] if self.failures else "Its shards are being loaded."
            raise UnavailableError(f"The gallery is not ready. {cause}")

    async def _in_thread[T](self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, work)
