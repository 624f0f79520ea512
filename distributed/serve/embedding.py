"""The replicas that embed images, and the calls to them."""

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import ray
from ray import serve
from ray.exceptions import RayError
from ray.serve.exceptions import RayServeException

from cluster.base import Floats, InputError
from distributed.ray_compat import Handle
from distributed.serve.replicas import LOGGING, stay_on_loopback
from reid.data.decode import Named, thumbnail
from reid.gallery.shard import UnavailableError

if TYPE_CHECKING:
    from reid.models.embedder import Embedder

REQUESTS_AT_ONCE = 32


class _Job(NamedTuple):
    fingerprint: str
    model: Handle  # an object reference, which a replica fetches only once
    files: Sequence[Named]
    modality: str
    thumbnails: bool


@serve.deployment(max_ongoing_requests=2 * REQUESTS_AT_ONCE, logging_config=LOGGING)
class Embedding:
    """Decodes and embeds the images of all requests that arrived while it was busy."""

    def __init__(self) -> None:
        from reid.models.embedder import Embedder

        stay_on_loopback()
        self._load = Embedder
        self._models = dict[str, Embedder]()

    @serve.batch(max_batch_size=REQUESTS_AT_ONCE, batch_wait_timeout_s=0)
    async def __call__(self, jobs: list[_Job]) -> list[Any]:
        return await asyncio.to_thread(self._results, jobs)

    def _results(self, jobs: list[_Job]) -> list[Any]:
        """For each job, its embeddings, thumbnails and whole frames, or its error."""
        try:
            if len({job.fingerprint for job in jobs}) == 1:
                return self._together(jobs)
        except InputError as error:
            if len(jobs) == 1:
                return [error]
        return [self._results([job])[0] for job in jobs]  # one bad image fails only its request

    def _together(self, jobs: list[_Job]) -> list[Any]:
        if (name := jobs[0].fingerprint) not in self._models:
            network: Handle = ray.get(jobs[0].model)
            self._models = {name: self._load(network)}
        counts = [len(job.files) for job in jobs]
        files = [file for job in jobs for file in job.files]
        frames = list[str]()
        modalities = np.repeat([job.modality for job in jobs], counts)
        rows = self._models[name].embed_each(files, modalities, frames=frames)
        if frames and jobs[1:]:  # their names do not say whose they are
            return [self._together([job])[0] for job in jobs]
        small = [list(map(thumbnail, job.files)) if job.thumbnails else [] for job in jobs]
        parts = np.split(rows, np.cumsum(counts)[:-1])
        return [(*own, frames) for own in zip(parts, small, strict=True)]


class RemoteEmbed:
    """An `Embed` that has the replicas of `Embedding` do the work."""

    def __init__(self, embedding: Handle) -> None:
        self._embedding = embedding
        self._stored = dict[str, Handle]()

    async def __call__(
        self, model: "Embedder", files: Sequence[Named], modality: str, thumbnails: bool
    ) -> tuple[Floats, list[bytes], list[str]]:
        if (name := model.fingerprint) not in self._stored:
            self._stored = {name: ray.put(model.network)}
        try:
            job = _Job(name, self._stored[name], files, modality, thumbnails)
            result = await self._embedding.remote(job)
        except (RayError, RayServeException) as error:
            raise UnavailableError(f"Cannot embed just now ({type(error).__name__}).") from error
        if isinstance(result, InputError):
            raise result
        return result
