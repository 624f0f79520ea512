"""The routes for people: their sightings, operators' corrections, and the watch list."""

import asyncio
import json
import time
from collections.abc import AsyncIterator
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Header, Query, Request, Response
from starlette.responses import StreamingResponse

from distributed.serve import bodies, schemas
from distributed.serve.bodies import as_json, at_most
from distributed.serve.schemas import Count, Start
from distributed.serve.service import Backend
from reid.client import MOST_QUERIES
from reid.gallery.sheet import as_csv

_SIGHTINGS = schemas.Sightings, schemas.ImageSightings
_STREAM_SECONDS = 10  # then the client connects again, so no stream holds up a shutdown for long
_POLL_SECONDS = 0.25
_EVENTS_AT_ONCE = 256


def people_routes(service: Backend) -> APIRouter:
    router = APIRouter(prefix="/v1")
    gallery, call = service.gallery, service.call

    @router.get("/people", response_model=dict[str, list[schemas.Person]])
    async def people(find: str = "", start: Start = 0, count: Count = 20) -> Response:
        """People in order of name; only those whose name holds `find`."""
        return as_json({"people": await call(gallery.people, find, start, count)})

    @router.get("/person", response_model=schemas.PersonAndRecords)
    async def person(person: str) -> Response:
        """One person, by id or name: their confirmed records, and then the suggested ones."""
        found = await call(gallery.person, person)
        return as_json({"person": found, "records": await call(gallery.records_of, found.id)})

    @router.delete("/people/{name:path}")
    async def erase_person(name: str) -> dict[str, int | list[str]]:
        """Erase a person's confirmed records, by id or name. The `suggested` ones stay."""
        records = await call(gallery.records_of, name)
        suggested = [record.id for record in records if record.suggested]
        erased = await call(gallery.erase_person, name)
        return {"erased": erased, **({"suggested": suggested} if suggested else {})}

    @router.post("/names")
    async def name(body: schemas.Naming) -> dict[str, int]:
        """Confirm records as a person's, by id or name. A new name is a new person; null, none."""
        return {"named": await call(gallery.name, body.ids, body.person)}

    @router.post("/people/split", response_model=schemas.Person)
    async def split(body: schemas.Split) -> Response:
        """Make a new person of some records."""
        return as_json(await call(gallery.split, body.ids, body.name))

    @router.post("/people/merge", response_model=schemas.Person)
    async def merge(body: schemas.Merge) -> Response:
        """Say that two people are one. `into`'s id stays."""
        return as_json(await call(gallery.merge, body.person, body.into))

    @router.post("/people/rename", response_model=schemas.Person)
    async def rename(body: schemas.Renaming) -> Response:
        """Give a person another name, or none."""
        return as_json(await call(gallery.rename, body.person, body.name))

    @router.post("/people/detach")
    async def detach(body: schemas.Selection) -> dict[str, int]:
        """Say that records are not the person whom they are confirmed or suggested as."""
        return {"detached": await call(gallery.detach, body.ids)}

    @router.post(
        "/sightings",
        response_model=dict[str, list[schemas.Sighting]],
        openapi_extra=bodies.described(*_SIGHTINGS),
    )
    async def sightings(request: Request, format: Literal["json", "csv"] = "json") -> Response:
        """Each pass of a person, or of whoever some pictures all show, in time order."""
        body = await bodies.read(request, *_SIGHTINGS)
        asked: dict[str, Any] = dict(body) | {"where": body.where and body.where.model_dump()}
        if isinstance(body, schemas.ImageSightings):
            embedded = await service.embed(asked.pop("image"), body.modality)
            asked |= {"embeddings": embedded.embeddings, "model": embedded.model}
        else:
            at_most(len(body.embeddings or ()), MOST_QUERIES, "queries")
        found = await call(gallery.sightings, **asked)
        if format == "csv":
            return Response(as_csv(found).encode("utf-8-sig"), media_type="text/csv")
        return as_json({"sightings": found})

    @router.get("/watch", response_model=dict[str, list[schemas.Person]])
    async def watched() -> Response:
        """The watch list."""
        return as_json({"people": await call(gallery.watched)})

    @router.post("/watch", response_model=schemas.Person)
    async def watch(body: schemas.Watch) -> Response:
        """Put a person on the watch list, or take them off."""
        await call(gallery.watch, body.person, body.watched)
        return as_json(await call(gallery.person, body.person))

    @router.get("/events", responses={200: {"content": {"text/event-stream": {}}}})
    async def events(
        after: Annotated[int, Query(ge=0, lt=2**53)] = 0,
        last_event_id: Annotated[int | None, Header(ge=0, lt=2**53)] = None,
    ) -> Response:
        """Server-sent events: one for each new track that matches a watched person.

        The stream ends after ten seconds. Connect again with the last `id`, and none is missed.
        """
        last = after if last_event_id is None else last_event_id
        found = await call(gallery.events, last, _EVENTS_AT_ONCE)

        async def stream() -> AsyncIterator[bytes]:
            nonlocal found, last
            yield b"retry: 100\n\n"
            end = time.monotonic() + _STREAM_SECONDS
            while True:
                for event in found:
                    last = event.number
                    yield b"id: %d\ndata: %s\n\n" % (last, json.dumps(event._asdict()).encode())
                await asyncio.sleep(0 if found else _POLL_SECONDS)
                if time.monotonic() > end or not service.ready:
                    return
                found = await call(gallery.events, last, _EVENTS_AT_ONCE)

        return StreamingResponse(stream(), media_type="text/event-stream")

    return router
