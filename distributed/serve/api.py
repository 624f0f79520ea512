"""The HTTP application: the data routes, errors as statuses, health, metrics and the page."""

from functools import partial
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, generate_latest
from pydantic import ValidationError
from starlette.responses import FileResponse

from cluster.base import InputError
from distributed.serve.guard import PAGE, Guard, problem
from distributed.serve.people import people_routes
from distributed.serve.routes import data_routes
from distributed.serve.schemas import Problem
from distributed.serve.service import Backend
from distributed.serve.uploads import RETRY
from reid.data.decode import TooLargeError
from reid.gallery.core import NoSuchError

_STATUSES: dict[type, int] = {TooLargeError: 413, NoSuchError: 404}


def create_app(service: Backend, token_digest: str) -> FastAPI:
    # FastAPI's own /docs would load its scripts from another host.
    app = FastAPI(title="reid", version="1", docs_url=None, redoc_url=None, redirect_slashes=False)
    registry = CollectorRegistry()
    Gauge("reid_ready", "Whether every shard is", registry=registry).set_function(
        lambda: service.ready
    )
    Gauge("reid_records", "Records", registry=registry).set_function(lambda: service.records)
    app.add_middleware(Guard, token_digest=token_digest, registry=registry)
    for kind in (InputError, ValidationError, RequestValidationError, OSError):
        app.add_exception_handler(kind, partial(_as_status, service.folder))
    problems: Any = {
        status: {"model": Problem} for status in (400, 401, 404, 408, 413, 422, 429, 503)
    }
    for routes in (data_routes, people_routes):
        app.include_router(routes(service), responses=problems)

    @app.get("/healthz", responses={503: {"model": Problem}})
    async def health() -> dict[str, str]:
        """200 while searches are answered. If additions are not, the status is "disk full"."""
        return {"status": await service.health()}

    @app.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """For Prometheus."""
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    async def page(request: Request) -> Response:
        return FileResponse(PAGE[request.scope["path"]])

    for path in PAGE:
        app.add_route(path, page, include_in_schema=False)
    described = app.openapi()
    described["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    described["security"], described["paths"]["/healthz"]["get"]["security"] = [{"token": []}], []
    return app


async def _as_status(folder: Path, request: Request, error: Exception) -> Response:
    if isinstance(error, ValidationError | RequestValidationError):
        first = error.errors()[0]
        return problem(422, f"{'.'.join(map(str, first['loc'])) or 'body'}: {first['msg']}")
    detail = str(error).replace(str(folder), "<gallery>")  # where it lies is not a caller's affair
    if isinstance(error, OSError):  # a shard, the disk, or another writer
        public = request.scope["path"] == "/healthz"
        return problem(503, "Not ready." if public else detail, RETRY)
    return problem(_STATUSES.get(type(error), 422), detail)
