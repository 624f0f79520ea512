"""An actor through which workers leave notes for each other and for the driver."""

import asyncio
import logging
from collections import defaultdict
from contextlib import suppress
from typing import Any

import ray

NEWS = "news"  # the topic that the driver reads: ("progress" | "epoch" | "log" | "error", ...)
GO_ON = "go on"  # the driver's answer to an epoch


# It is not restarted: a note lost with it would leave someone waiting, whereas an error does not.
@ray.remote(num_cpus=0)
class Mailbox:
    """Holds small messages by topic. Object references pass through it without their data."""

    def __init__(self) -> None:
        self._topics: dict[str, asyncio.Queue[Any]] = defaultdict(asyncio.Queue)

    async def post(self, topic: str, message: Any) -> None:
        self._topics[topic].put_nowait(message)

    async def collect(self, topic: str, patience: float | None = 0.2) -> list[Any]:
        """Every message, once there is one or `patience` seconds have passed."""
        queue, first = self._topics[topic], []
        with suppress(TimeoutError):
            async with asyncio.timeout(patience):
                first.append(await queue.get())
        return first + [queue.get_nowait() for _ in range(queue.qsize())]


class Forwarder(logging.Handler):
    """Sends an actor's log to the driver, which is not shown Ray's own stream of it."""

    def __init__(self, mailbox: Any) -> None:
        super().__init__()
        self._mailbox = mailbox

    def emit(self, record: logging.LogRecord) -> None:
        self._mailbox.post.remote(NEWS, ("log", record.getMessage()))
