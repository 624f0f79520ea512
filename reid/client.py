"""`reid.Client`: a running service, from Python. It loads no model, and so starts at once."""

import logging
from base64 import b64encode
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import batched
from pathlib import Path
from typing import Any, Self

import httpx
import numpy as np
import orjson
from numpy.typing import ArrayLike

from cluster.base import InputError, require
from reid.data.names import path_text
from reid.gallery.records import Answer, Event, Hit, Person, Sighting

logger = logging.getLogger(__name__)

MOST_IMAGES = 64
MOST_QUERIES = 1024
MOST_HITS = 100_000
_BAD_INPUT = 404, 413, 422


class ServiceError(OSError):
    """The service cannot be reached, refuses the token, or is busy or not ready."""


class Client:
    """Calls that mean what `Gallery`'s do. A search of any size is sent in as many parts as needed.

    Raises:
        InputError: From any call, if the service refuses what it was given.
        ServiceError: Likewise, for any other failure.
    """

    def __init__(self, url: str, token: str, timeout: float = 300) -> None:
        headers = {"Authorization": f"Bearer {token}"}
        # A proxy that the environment names would be shown every picture.
        self._http = httpx.Client(base_url=url, headers=headers, timeout=timeout, trust_env=False)

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def search(
        self,
        embeddings: ArrayLike | None = None,
        top: int = 10,
        ranker: str = "block",
        *,
        like: Iterable[str | int] | None = None,
        together: bool = False,
        by_track: bool = False,
        where: Mapping[str, object] | None = None,
        modality: str | None = None,
    ) -> list[Answer]:
        query = {"top": top, "ranker": ranker, "where": where, "modality": modality}
        query |= {"together": together, "by_track": by_track, "like": like and _listed(like)}
        rows = None if embeddings is None else _packed(embeddings)
        size = _at_once(MOST_QUERIES, top)
        parts = [rows] if together or rows is None else batched(rows, size, strict=False)
        replies = (self._post("search", query | {"embeddings": part}) for part in parts)
        return [answer for reply in replies for answer in _answers(reply)]

    def search_images(
        self,
        files: Iterable[str | Path],
        modality: str,
        top: int = 10,
        ranker: str = "block",
        *,
        together: bool = False,
        by_track: bool = False,
        where: Mapping[str, object] | None = None,
    ) -> list[Answer]:
        form = {"modality": modality, "top": top, "ranker": ranker}
        form |= {"together": together, "by_track": by_track}
        form |= {"where": _json(where).decode()} if where else {}
        answers = []
        for part in (
            [files] if together else batched(files, _at_once(MOST_IMAGES, top), strict=False)
        ):
            uploads = [_upload(file, path_text(file)) for file in part]
            answers += _answers(self._call("POST", "search", data=form, files=uploads))
        return answers

    def add(
        self,
        ids: Iterable[str | int],
        embeddings: ArrayLike,
        modality: str | Sequence[str] = "visible",
        people: object = None,
        **facts: object,
    ) -> list[str]:
        """Add up to 10,000 records, all or none. Returns their ids."""
        body = {"ids": _listed(ids), "embeddings": _packed(embeddings), "modality": modality}
        return list(self._post("images", body | {"people": people, **facts})["ids"])

    def add_images(
        self, files: Iterable[str | Path], modality: str, **facts: str | Sequence[str]
    ) -> list[str]:
        """Add up to 64 files, with any of `id`, `person`, `camera`, `time` and `track`."""
        uploads = [_upload(file, path_text(Path(file).name)) for file in files]
        form = {"modality": modality, **facts}
        return list(self._call("POST", "images", data=form, files=uploads)["ids"])

    def name(self, ids: Iterable[str | int], person: str | None) -> int:
        return int(self._post("names", {"ids": _listed(ids), "person": person})["named"])

    def people(self, find: str = "", start: int = 0, count: int = 100) -> list[Person]:
        page = {"find": find, "start": start, "count": count}
        return [Person(**one) for one in self._call("GET", "people", params=page)["people"]]

    def split(self, ids: Iterable[str | int], name: str | None = None) -> Person:
        return Person(**self._post("people/split", {"ids": _listed(ids), "name": name}))

    def merge(self, who: str, into: str) -> Person:
        return Person(**self._post("people/merge", {"person": who, "into": into}))

    def rename(self, who: str, name: str | None) -> Person:
        return Person(**self._post("people/rename", {"person": who, "name": name}))

    def detach(self, ids: Iterable[str | int]) -> int:
        return int(self._post("people/detach", {"ids": _listed(ids)})["detached"])

    def sightings(
        self,
        embeddings: ArrayLike | None = None,
        person: str | None = None,
        where: Mapping[str, object] | None = None,
    ) -> list[Sighting]:
        rows = None if embeddings is None else _packed(embeddings)
        reply = self._post("sightings", {"embeddings": rows, "person": person, "where": where})
        return [Sighting(**one) for one in reply["sightings"]]

    def watch(self, who: str, watched: bool = True) -> None:
        self._post("watch", {"person": who, "watched": watched})

    def events(self, after: int = 0) -> Iterator[Event]:
        """Yield each event as it comes, for ever. After an error, go on from the last `number`."""
        while True:
            try:
                with self._http.stream("GET", "v1/events", params={"after": after}) as response:
                    for line in response.raise_for_status().iter_lines():
                        if line.startswith("data:"):
                            yield (event := Event(**orjson.loads(line.removeprefix("data:"))))
                            after = event.number
            except httpx.HTTPError as error:
                raise ServiceError(f"No events from {self._http.base_url}: {error}") from error

    def erase(self, ids: Iterable[str | int]) -> int:
        return int(self._post("erasures", {"ids": _listed(ids)})["erased"])

    def stats(self) -> dict[str, Any]:
        return self._call("GET", "stats")

    def _post(self, route: str, body: Mapping[str, object]) -> dict[str, Any]:
        headers = {"Content-Type": "application/json"}
        return self._call("POST", route, content=_json(body), headers=headers)

    def _call(self, method: str, route: str, **request: Any) -> dict[str, Any]:
        try:
            response = self._http.request(method, f"v1/{route}", **request)
            reply: dict[str, Any] = orjson.loads(response.content)
        except (httpx.HTTPError, orjson.JSONDecodeError) as error:
            raise ServiceError(f"No answer from {self._http.base_url}: {error}") from error
        if not response.is_success:
            kind = InputError if response.status_code in _BAD_INPUT else ServiceError
            raise kind(reply.get("detail"))
        for warning in reply.get("warnings", ()):
            logger.warning("%s", warning)
        return reply


def _at_once(most: int, top: int) -> int:
    return max(1, min(most, MOST_HITS // max(1, top)))


def _listed(ids: Iterable[str | int]) -> list[str | int]:
    return [ids] if isinstance(ids, str) else list(ids)


def _json(value: object) -> bytes:
    return orjson.dumps(value, lambda array: array.tolist())


def _packed(embeddings: ArrayLike) -> list[str]:
    rows = np.ascontiguousarray(embeddings, "<f4")
    require(rows.ndim == 2, f"The embeddings must have shape (n, dim), not {rows.shape}.")
    return [b64encode(row).decode() for row in rows]


def _upload(file: str | Path, name: str) -> tuple[str, tuple[str, bytes]]:
    return "image", (name, Path(file).read_bytes())


def _answers(reply: Mapping[str, Any]) -> list[Answer]:
    return [
        Answer(**one | {"hits": [Hit(**hit) for hit in one["hits"]]}) for one in reply["results"]
    ]
