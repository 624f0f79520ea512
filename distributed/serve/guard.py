"""What every request passes first: the token, the limits, and the metrics."""

import hashlib
import hmac
import time

from prometheus_client import CollectorRegistry, Counter, Histogram
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from distributed.serve.schemas import MOST_BYTES, MOST_WAITING

PAGE = {"/": "index.html", "/page.js": "page.js", "/page.css": "page.css"}
_PUBLIC = {*PAGE, "/healthz"}
_TOO_LARGE = f"A request's body may have at most {MOST_BYTES >> 20} MiB."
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
    """ASGI middleware. It refuses a request before reading any of its body."""

    def __init__(self, app: ASGIApp, token_digest: str, registry: CollectorRegistry) -> None:
        self._app, self._digest, self._waiting = app, token_digest, 0
        self._requests = Counter(
            "reid_requests", "Requests", ["route", "status"], registry=registry
        )
        self._seconds = Histogram("reid_request_seconds", "Latency", ["route"], registry=registry)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start = time.perf_counter()
        size = 0
        status = 500

        async def limited() -> Message:
            nonlocal size
            message = await receive()
            if (size := size + len(message.get("body", b""))) > MOST_BYTES:
                raise HTTPException(413, _TOO_LARGE)
            return message

        async def marked(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status, message["headers"] = message["status"], [*message["headers"], *_HEADERS]
            await send(message)

        handler = self._refusal(scope) or self._app
        counted = scope["path"] not in _PUBLIC  # so that strangers cannot fill the queue
        self._waiting += counted
        try:
            await handler(scope, limited, marked)
        finally:
            self._waiting -= counted
            # The route's pattern, never its path, which may hold an id or a name.
            route = getattr(scope.get("route"), "path", "none")
            self._requests.labels(route, status).inc()
            self._seconds.labels(route).observe(time.perf_counter() - start)

    def _refusal(self, scope: Scope) -> JSONResponse | None:
        if scope["path"] in _PUBLIC:
            return None
        headers = Headers(scope=scope)
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if not (scheme.lower() == "bearer" and hmac.compare_digest(digest(token), self._digest)):
            message = "Send the header Authorization: Bearer <token>."
            return problem(401, message, {"WWW-Authenticate": "Bearer"})
        if int(headers.get("content-length", 0)) > MOST_BYTES:
            return problem(413, _TOO_LARGE)
        if self._waiting >= MOST_WAITING and scope["path"] != "/metrics":
            return problem(429, f"{MOST_WAITING} requests are waiting.", {"Retry-After": "1"})
        return None


def problem(status: int, detail: str, headers: dict[str, str] | None = None) -> JSONResponse:
    return JSONResponse({"detail": detail.encode(errors="replace").decode()}, status, headers)
