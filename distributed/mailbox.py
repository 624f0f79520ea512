"""An actor through which workers leave notes for each other and for the driver."""

import logging
from collections import defaultdict
from typing import Any

import ray

NEWS = "news"  # the topic that the driver reads: ("progress" | "epoch" | "log" | "error", ...)


@ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)
class Mailbox:
    """Holds small messages by topic. Object references pass through it without their data."""

    def __init__(self) -> None:
        self._topics: dict[str, list[Any]] = defaultdict(list)

    def post(self, topic: str, message: Any) -> None:
        self._topics[topic].append(message)

    def collect(self, topic: str) -> list[Any]:
        return self._topics.pop(topic, [])


class Forwarder(logging.Handler):
    """Sends an actor's log to the driver, which is not shown Ray's own stream of it."""

    def __init__(self, mailbox: Any) -> None:
        super().__init__()
        self._mailbox = mailbox

    def emit(self, record: logging.LogRecord) -> None:
        self._mailbox.post.remote(NEWS, ("log", record.getMessage()))
