"""What each of several ingresses has in place of the gallery: a line to the one that keeps it."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from ray.exceptions import RayError
from ray.serve.exceptions import RayServeException

from cluster.base import Floats, InputError
from distributed.ray_compat import Handle
from distributed.serve.service import Embedded, Service
from reid.data.decode import Named
from reid.gallery.gallery import Gallery
from reid.gallery.records import Answer
from reid.gallery.shard import UnavailableError
from reid.ranking.registry import SettingsByRanker

_HEALTH_SECONDS = 0.04
_SILENT_SECONDS = 5  # after which the keeper counts as down


async def answer(service: Service, name: str, arguments: Sequence[Any], options: Any) -> object:
    """Do what a `Relay` asks. A refusal is returned, since Ray would wrap it, and log its text."""
    if name == "call":
        arguments = getattr(service.gallery, arguments[0]), *arguments[1:]
    try:
        return await getattr(service, name)(*arguments, **options)
    except (InputError, OSError) as error:
        return error


class Relay:
    """A `Backend` that passes every call on to the `keeper`'s service."""

    def __init__(
        self, keeper: Handle, folder: Path, shards: int, options: SettingsByRanker
    ) -> None:
        self.gallery = cast(Gallery, Gallery)  # its methods are only named here
        self.folder, self.shards, self.options = folder, shards, options
        self.ready, self.records = True, 0
        self._keeper, self._health = keeper, "ready"

    async def call[T](self, method: Callable[..., T], *arguments: object, **options: object) -> T:
        return await self._ask("call", method.__name__, *arguments, **options)

    async def search(self, queries: Floats, *arguments: Any, **options: Any) -> list[Answer]:
        return await self._ask("search", queries, *arguments, **options)

    async def embed(
        self, files: Sequence[Named], modality: str, thumbnails: bool = False
    ) -> Embedded:
        return await self._ask("embed", files, modality, thumbnails)

    async def health(self) -> str:
        """If the keeper is slow to reply, say what `watch` last heard."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_HEALTH_SECONDS):
                self._health = await self._ask("health")
                return self._health
        if not self.ready:
            raise UnavailableError("The gallery is not ready, or does not answer.")
        return self._health

    async def watch(self, seconds: float = 1.0) -> None:
        """For ever: keep `ready` and `records` up to date."""
        while True:
            ready = False
            with suppress(RayError, RayServeException, TimeoutError):
                async with asyncio.timeout(_SILENT_SECONDS):
                    ready, _, self.records = await self._keeper.status.remote()
            self.ready = ready
            await asyncio.sleep(seconds)

    async def _ask(self, name: str, /, *arguments: object, **options: object) -> Any:
        try:
            result = await self._keeper.relayed.remote(name, arguments, options)
        except (RayError, RayServeException) as error:
            raise UnavailableError(f"The gallery is down ({type(error).__name__}).") from error
        if isinstance(result, Exception):
            raise result
        return result
