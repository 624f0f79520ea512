"""All that Ray Train's controller must unpickle. It stays light, as the workers wait for it."""

from collections.abc import Mapping, Sequence
from enum import Enum, auto

import ray
import ray.train.torch
from ray.train import UserCallback
from ray.train.backend import Backend
from ray.util.queue import Queue

from distributed.ray_compat import Handle


class Event(Enum):
    """What the driver is told. Each goes on its queue with one value."""

    PROGRESS = auto()  # the arguments of a `Progress`
    LOG = auto()  # a line
    EPOCH = auto()  # its record, once Ray Train has its checkpoint
    LOST = auto()  # why workers failed; Ray Train starts new ones
    FATAL = auto()  # an error that new workers would only repeat


class TellDriver(UserCallback):
    """If the driver has shut the queue down, these calls fail, and Ray Train ends the run."""

    def __init__(self, events: Queue) -> None:
        self._events = events

    def after_report(
        self, run_context: object, metrics: Sequence[object], checkpoint: object
    ) -> None:
        self._events.put((Event.EPOCH, metrics[0]))

    def after_exception(
        self, run_context: object, worker_exceptions: Mapping[int, Exception]
    ) -> None:
        self._events.put((Event.LOST, "\n".join(map(str, worker_exceptions.values()))))


class _NoRendezvous(Backend):
    share_cuda_visible_devices = True


class OwnRendezvous(ray.train.torch.TorchConfig):
    """Ray Train's would listen on every interface, even on one machine; the workers' does not."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _NoRendezvous


def launch(settings: Mapping[str, Handle]) -> None:
    """`work` is an object reference to what each worker calls."""
    work: Handle = ray.get(settings["work"])
    work()
