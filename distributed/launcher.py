"""All that Ray Train's controller must unpickle. It stays light, as the workers wait for it."""

from typing import Any

import ray
import ray.train.torch
from ray.train.backend import Backend


class _NoRendezvous(Backend):
    share_cuda_visible_devices = True


class OwnRendezvous(ray.train.torch.TorchConfig):
    """Ray Train's would listen on every interface, even on one machine; the workers' does not."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _NoRendezvous


def launch(settings: dict[str, Any]) -> None:
    """`work` is an object reference to what each worker calls."""
    ray.get(settings["work"])()
