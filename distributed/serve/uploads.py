"""Receiving requests' bodies, so that a slow or a large one costs other callers nothing."""

import asyncio

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Receive

from distributed.serve.schemas import MOST_BYTES, MOST_UPLOADS

TOO_LARGE = f"A request's body may have at most {MOST_BYTES >> 20} MiB."
RETRY = {"Retry-After": "1"}
GRACE_SECONDS = 10.0
_LEAST_BYTES_A_SECOND = 1 << 16
_MOST_BYTES_IN_ALL = 16 * MOST_BYTES


class Uploads:
    """The bodies that are on their way. None takes a place in the queue until it is whole."""

    def __init__(self) -> None:
        self._count = 0
        self._bytes = 0

    async def whole(self, receive: Receive) -> bytes:
        """Wait for a body. Its deadline moves on with every byte that comes."""
        if self._count >= MOST_UPLOADS:
            raise HTTPException(429, f"{MOST_UPLOADS} uploads are under way.", RETRY)
        deadline = asyncio.get_running_loop().time() + GRACE_SECONDS
        parts, size, more = [], 0, True
        self._count += 1
        try:
            while more:
                async with asyncio.timeout_at(deadline + size / _LEAST_BYTES_A_SECOND):
                    message = await asyncio.wait_for(receive(), GRACE_SECONDS)
                if message["type"] == "http.disconnect":
                    raise ClientDisconnect
                parts.append(part := message.get("body", b""))
                size += len(part)
                self._bytes += len(part)
                more = message.get("more_body", False)
                if size > MOST_BYTES:
                    raise HTTPException(413, TOO_LARGE)
                if more and self._bytes > _MOST_BYTES_IN_ALL:
                    raise HTTPException(429, "Too many large uploads are under way.", RETRY)
        except TimeoutError:
            closing = {"Connection": "close"}
            raise HTTPException(408, "The body came too slowly.", closing) from None
        finally:
            self._count -= 1
            self._bytes -= size
        return b"".join(parts)
