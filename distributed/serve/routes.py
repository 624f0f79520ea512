"""The data routes. Each parses, makes one call of the library, and returns its result."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Request, Response

from cluster.base import require, unit_rows
from distributed.serve import bodies, schemas
from distributed.serve.bodies import as_json, at_most
from distributed.serve.schemas import Count, Start
from distributed.serve.service import Backend
from reid.client import MOST_HITS, MOST_QUERIES
from reid.data import decode
from reid.data.decode import Named, frames_warning
from reid.gallery.batch import by_plural
from reid.ranking.registry import SERVED

_SEARCHES = schemas.EmbeddingSearch, schemas.ImageSearch
_ADDITIONS = schemas.EmbeddingAddition, schemas.ImageAddition
_JPEG: Any = {200: {"content": {"image/jpeg": {}}}}
_PREVIEW_SIDE = 4096


def data_routes(service: Backend) -> APIRouter:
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
        options: dict[str, Any] = {
            "where": body.where and body.where.model_dump(),
            "modality": body.modality,
            "model": model,
            "by_track": body.by_track,
            **service.options.get(body.ranker, {}),
        }
        like = getattr(body, "like", None)
        count = 0 if queries is None else len(queries)
        at_most(count, MOST_QUERIES, "queries")
        if body.together or like is not None or not count:
            asked = queries, body.top, body.ranker
            answers = await call(gallery.search, *asked, like=like, together=True, **options)
        else:
            at_most(count * body.top, MOST_HITS, "hits in all")
            queries = unit_rows(queries, "query embeddings")
            answers = await service.search(queries, body.top, body.ranker, **options)
        return as_json({"results": answers, **_warnings(frames)})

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
    async def erase_several(body: schemas.Selection) -> dict[str, int]:
        """Erase several records. Ids that are not here are passed over."""
        return {"erased": await call(gallery.erase, body.ids)}

    @router.get("/thumbnail", response_class=Response, responses=_JPEG)
    async def thumbnail(id: str) -> Response:
        """A record's picture."""
        return Response(_found(await call(gallery.thumbnail, id)), media_type="image/jpeg")

    @router.post("/preview", response_class=Response, responses=_JPEG)
    async def preview(request: Request) -> Response:
        """The picture that is the body, as reid reads it, in a form that a browser can show."""
        picture = Named("the picture", await request.body())
        shown = await asyncio.to_thread(decode.thumbnail, picture, _PREVIEW_SIDE, _PREVIEW_SIDE)
        return Response(shown, media_type="image/jpeg")

    @router.get("/blocks", response_model=dict[str, list[list[schemas.Record]]])
    async def blocks(start: Start = 0, count: Count = 20) -> Response:
        """The records of some blocks, largest first."""
        return as_json({"blocks": await call(gallery.blocks, start, count)})

    @router.get("/block", response_model=dict[str, list[schemas.Record]])
    async def block(id: str) -> Response:
        """The records that share a block with this one."""
        return as_json({"records": await call(gallery.block_of, id)})

    @router.get("/unnamed", response_model=dict[str, list[schemas.Group]])
    async def unnamed(start: Start = 0, count: Count = 20) -> Response:
        """The blocks in which nobody is confirmed, largest first."""
        return as_json({"groups": await call(gallery.unnamed, start, count)})

    @router.get("/stats")
    async def stats() -> dict[str, object]:
        """Counts, the cameras, the model, and the rankers that are served."""
        counts, cameras = await call(gallery.stats), await call(gallery.cameras)
        return counts | {"cameras": cameras, "shards": service.shards, "rankers": SERVED}

    @router.post("/calibration")
    async def calibrate(body: schemas.Calibration) -> dict[str, object]:
        """Calibrate on the gallery's own records, for this false-match rate."""
        return await call(gallery.calibrate, rate=body.rate)

    @router.get("/retention")
    async def older(days: Annotated[float, Query(gt=0)]) -> dict[str, int]:
        """How many records this retention period would erase now."""
        return {"records": await call(gallery.count_older, days)}

    @router.post("/retention")
    async def retain(body: schemas.Retention) -> dict[str, float | None]:
        """From now on, erase each record this many days after it was added."""
        await call(gallery.retain, body.days)
        return {"days": body.days}

    return router


def _warnings(frames: list[str]) -> dict[str, list[str]]:
    return {"warnings": [frames_warning(frames)]} if frames else {}


def _found[T](value: T | None) -> T:
    if not value:
        raise HTTPException(404, "The gallery has no such record.")
    return value
