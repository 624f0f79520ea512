"""Setting up torch's process group on Ray's own interface; on one machine, through a file."""

import os
import tempfile
from datetime import timedelta

import psutil
import ray
import torch.distributed as dist
from ray.train.collective import broadcast_from_rank_zero

from distributed import runtime
from reid.training.process_group import ProcessGroup

_PATIENCE = timedelta(hours=2)  # the others wait in a collective while the first worker labels


def join(workers: ProcessGroup, backend: str) -> None:
    address = ray.util.get_node_ip_address()
    for name, entries in psutil.net_if_addrs().items():
        if any(entry.address == address for entry in entries):
            for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
                os.environ.setdefault(variable, name)
    store: dist.Store
    if runtime.on_loopback():  # a worker's own folder is within Ray's
        file = None if workers.rank else tempfile.mkstemp(dir=".")[1]
        store = dist.FileStore(broadcast_from_rank_zero(file), workers.size)
    elif workers.rank == 0:
        store = dist.TCPStore(address, 0, workers.size, is_master=True, wait_for_workers=False)
        broadcast_from_rank_zero((address, store.port))
    else:
        host, port = broadcast_from_rank_zero((address, 0))
        store = dist.TCPStore(host, port, workers.size)
    dist.init_process_group(backend, None, _PATIENCE, workers.size, workers.rank, store)
