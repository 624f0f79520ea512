"""What every request passes first: the token, the limits, and the metrics."""

import hashlib
import hmac
import time
from collections.abc import Mapping
from pathlib import Path

from prometheus_client import CollectorRegistry, Counter, Histogram
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from distributed.serve.schemas import MOST_BYTES, MOST_STREAMS, MOST_WAITING
from distributed.serve.uploads import RETRY, TOO_LARGE, Uploads

_FILES = Path(__file__).with_name("page")
PAGE = {"/": _FILES / "index.html", "/docs": _FILES / "docs.html"}
PAGE |= {f"/{file.name}": file for file in _FILES.iterdir() if file.suffix in (".js", ".css")}
_STREAM = "/v1/events"
_PUBLIC = {*PAGE, "/healthz"}
_MOST_OPEN = {"requests": MOST_WAITING, "streams": MOST_STREAMS}
_CLIENT_LEFT = 499
_HEADERS = [
    (b"cache-control", b"no-store"),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
    (
        b"content-security-policy",
        b"default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
        b"img-src blob: data:; frame-ancestors 'none'; form-action 'none'; base-uri 'none'",
    ),
]


def digest(token: str) -> str:
    """What the service holds in place of the token."""
    return hashlib.sha256(token.encode()).hexdigest()


class Guard:
    """ASGI middleware. It checks the token before reading any of a body."""

    def __init__(self, app: ASGIApp, token_digest: str, registry: CollectorRegistry) -> None:
        self._app, self._digest = app, token_digest
        self._open = dict.fromkeys(_MOST_OPEN, 0)
        self._uploads = Uploads()
        self._requests = Counter(
            "reid_requests", "Requests", ["route", "status"], registry=registry
        )
        self._seconds = Histogram("reid_request_seconds", "Latency", ["route"], registry=registry)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start = time.perf_counter()
        status = _CLIENT_LEFT

        async def marked(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status, message["headers"] = message["status"], [*message["headers"], *_HEADERS]
            await send(message)

        try:
            if scope["path"] in _PUBLIC:  # strangers take no place in the queue
                await self._app(scope, receive, marked)
            else:
                await self._guarded(scope, receive, marked)
        except HTTPException as refusal:
            await problem(refusal.status_code, refusal.detail, refusal.headers)(
                scope, receive, marked
            )
        except ClientDisconnect:
            pass
        except Exception:
            status = 500
            raise
        finally:
            # The route's pattern, never its path, which may hold an id or a name.
            route = getattr(scope.get("route"), "path", "none")
            self._requests.labels(route, status).inc()
            self._seconds.labels(route).observe(time.perf_counter() - start)

    async def _guarded(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if not (scheme.lower() == "bearer" and hmac.compare_digest(digest(token), self._digest)):
            message = "Send the header Authorization: Bearer <token>."
            raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
        size = int(headers.get("content-length", 0))
        if size > MOST_BYTES:
            raise HTTPException(413, TOO_LARGE)
        kind = "streams" if scope["path"] == _STREAM else "requests"
        self._require_place(scope, kind)
        has_body = size or "transfer-encoding" in headers
        unread = [await self._uploads.whole(receive) if has_body else b""]
        self._require_place(scope, kind)

        async def replayed() -> Message:
            return {"type": "http.request", "body": unread.pop()} if unread else await receive()

        self._open[kind] += 1
        try:
            await self._app(scope, replayed, send)
        finally:
            self._open[kind] -= 1

    def _require_place(self, scope: Scope, kind: str) -> None:
        if self._open[kind] >= _MOST_OPEN[kind] and scope["path"] != "/metrics":
            raise HTTPException(429, f"{_MOST_OPEN[kind]} {kind} are open.", RETRY)


def problem(status: int, detail: str, headers: Mapping[str, str] | None = None) -> JSONResponse:
    return JSONResponse({"detail": detail.encode(errors="replace").decode()}, status, headers)
