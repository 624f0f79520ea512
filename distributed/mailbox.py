"""An actor through which workers leave notes for each other and for the driver."""

from collections import defaultdict
from typing import Any

import ray


@ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)
class Mailbox:
    """Holds small messages by topic. Object references pass through it without their data."""

    def __init__(self) -> None:
        self._topics: dict[str, list[Any]] = defaultdict(list)

    def post(self, topic: str, message: Any) -> None:
        self._topics[topic].append(message)

    def collect(self, topic: str) -> list[Any]:
        return self._topics.pop(topic, [])
