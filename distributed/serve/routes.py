"""The data routes. Each parses, makes one call of the library, and returns its result."""

from typing import Annotated, Any

import orjson
from fastapi import APIRouter, HTTPException, Query, Request, Response

from cluster.base import require
from distributed.serve import bodies, schemas
from distributed.serve.bodies import at_most
from distributed.serve.service import Service
from reid.client import MOST_HITS, MOST_QUERIES
from reid.data.decode import frames_warning
from reid.gallery.batch import by_plural
from reid.ranking.registry import SERVED

_SEARCHES = schemas.EmbeddingSearch, schemas.ImageSearch
_ADDITIONS = schemas.EmbeddingAddition, schemas.ImageAddition


def data_routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/v1")
    gallery = service.gallery
    call = service.call

    @router.post(
        "/search", response_model=schemas.Results, openapi_extra=bodies.described(*_SEARCHES)
    )
    async def search(request: Request) -> Response:
        """Search the whole gallery, or what `where` leaves. `modality` is the queries'."""
        body = await bodies.read(request, *_SEARCHES)
        queries: Any
        if isinstance(body, schemas.ImageSearch):
            queries, _, frames, model = await service.embed(body.image, body.modality)
        else:
            queries = body.embeddings
            frames = []
            model = body.model
        at_most(len(queries), MOST_QUERIES, "queries")
        at_most(len(queries) * body.top, MOST_HITS, "hits in all")
        answers = await service.search(
            *(queries, body.top, body.ranker),
            where=body.where and body.where.model_dump(),
            modality=body.modality,
            model=model,
            **service.options.get(body.ranker, {}),
        )
        results = {"results": [answer.as_dict() for answer in answers], **_warnings(frames)}
        return Response(orjson.dumps(results), media_type="application/json")

    @router.post("/images", openapi_extra=bodies.described(*_ADDITIONS))
    async def add(request: Request) -> dict[str, list[str]]:
        """Add records, all or none. An id that is given replaces; a file's name never does."""
        body = await bodies.read(request, *_ADDITIONS)
        if isinstance(body, schemas.EmbeddingAddition):
            at_most(len(body.embeddings), schemas.MOST_RECORDS, "records")
            await call(gallery.add, **dict(body))
            return {"ids": list(map(str, body.ids))}
        require(len(body.id) in (0, len(body.image)), "Give an id for each image, or none.")
        embeddings, thumbnails, frames, model = await service.embed(body.image, body.modality, True)
        given = by_plural({name: values for name, values in body if values})
        facts = {name: values[0] if len(values) == 1 else values for name, values in given.items()}
        added = await call(
            gallery.add,
            body.id or [file.name for file in body.image],
            embeddings,
            **facts,
            thumbnails=thumbnails,
            model=model,
            replace=bool(body.id),
        )
        warnings = _warnings(frames)
        if added.disputed:
            warnings.setdefault("warnings", []).append(
                f"{added.disputed} pictures were there already, with another person, camera, time "
                "or modality, and are unchanged. Give their ids to replace them."
            )
        return {"ids": added.ids, **warnings}

    @router.get("/images/{id:path}", response_model=schemas.Record)
    async def read(id: str) -> object:
        """Read one record."""
        return _found(await call(gallery.records, [id]))[0]._asdict()

    @router.delete("/images/{id:path}")
    async def erase(id: str) -> dict[str, int]:
        """Erase one record."""
        return {"erased": _found(await call(gallery.erase, [id]))}

    @router.post("/erasures")
    async def erase_several(body: schemas.Erasure) -> dict[str, int]:
        """Erase several records. Ids that are not here are passed over."""
        return {"erased": await call(gallery.erase, body.ids)}

    @router.delete("/people/{name:path}")
    async def erase_person(name: str) -> dict[str, int]:
        """Erase every record that bears this name."""
        return {"erased": _found(await call(gallery.erase_person, name))}

    @router.post("/names")
    async def name(body: schemas.Naming) -> dict[str, int]:
        """Give records a name; null takes it away."""
        return {"named": await call(gallery.name, body.ids, body.person)}

    @router.get(
        "/thumbnail", response_class=Response, responses={200: {"content": {"image/jpeg": {}}}}
    )
    async def thumbnail(id: str) -> Response:
        """A record's picture."""
        return Response(_found(await call(gallery.thumbnail, id)), media_type="image/jpeg")

    @router.get("/blocks", response_model=dict[str, list[list[schemas.Record]]])
    async def blocks(
        start: Annotated[int, Query(ge=0, le=2**31)] = 0,
        count: Annotated[int, Query(ge=1, le=100)] = 20,
    ) -> object:
        """The records of some blocks, largest first."""
        found = await call(gallery.blocks, start, count)
        return {"blocks": [[record._asdict() for record in block] for block in found]}

    @router.get("/stats")
    async def stats() -> dict[str, object]:
        """Counts, the model, and the rankers that are served."""
        return await call(gallery.stats) | {"shards": service.shards, "rankers": SERVED}

    return router


def _warnings(frames: list[str]) -> dict[str, list[str]]:
    return {"warnings": [frames_warning(frames)]} if frames else {}


def _found[T](value: T | None) -> T:
    if not value:
        raise HTTPException(404, "The gallery has no such record.")
    return value
