"""What a step must do to be quick on a GPU, and to be recorded as CUDA graphs; checked on a CPU."""

import re
from contextlib import contextmanager
from unittest.mock import MagicMock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from reid.models.norm import GroupedNorm

HOST_READ = re.compile("local_scalar|nonzero|unique|masked_select")
EVERY_PART = "anfi.end_to_end=true", "loss.lambda_ma=1", "model.non_local=true", "steps=3"


def tensors(*nested):
    return [leaf for leaf in tree_leaves(nested) if isinstance(leaf, torch.Tensor)]


class HostReads(TorchDispatchMode):
    """Notes the operations after which, on a GPU, the host would wait."""

    def __init__(self):
        super().__init__()
        self.watching, self.seen, self.others = False, set(), 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if self.watching:
            self.others += 1
            self.seen |= set(HOST_READ.findall(str(func)))
        return func(*args, **(kwargs or {}))


def test_a_step_never_reads_a_tensor_on_the_host(prepare, make_loop):
    loop, reads = make_loop(prepare(*EVERY_PART)), HostReads()
    loop.train_epoch(1, labelling := loop.label([])[0])  # on a GPU, this records the graphs
    loop.progress = lambda task, done, total: setattr(reads, "watching", done < 3)
    with reads:
        loop.train_epoch(1, labelling)
    assert (reads.seen, reads.others > 500) == (set(), True)


class Graph(TorchDispatchMode):
    """As a CUDA graph: recording computes nothing, and a replay runs none of the Python again,
    only the same operations on the same memory."""

    def __init__(self):
        super().__init__()
        self.calls, self.before, self.made, self.replays = [], {}, set(), 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        assert not HOST_READ.search(str(func))
        assert "lift_fresh" not in str(func), "a copy from the host"
        for given in tensors(args, kwargs):
            if (memory := given.untyped_storage()) not in self.made:
                self.before.setdefault(memory, memory.clone())
        results = tensors(result := func(*args, **(kwargs or {})))
        new = [one.untyped_storage() not in self.before.keys() | self.made for one in results]
        self.made |= {one.untyped_storage() for one, n in zip(results, new, strict=True) if n}
        self.calls.append((func, args, kwargs or {}, results, new))
        return result

    @contextmanager
    def recording(self, *options):
        with self:
            yield
        for memory, content in self.before.items():
            memory.copy_(content)
        for memory in self.made:
            memory.fill_(0)

    @torch.no_grad()
    def replay(self):
        self.replays += 1
        for func, args, kwargs, results, new in self.calls:
            for own, found, n in zip(results, tensors(func(*args, **kwargs)), new, strict=True):
                if n:
                    own.untyped_storage().copy_(found.untyped_storage())

    def pool(self):
        return None


@pytest.mark.skipif(torch.cuda.is_available(), reason="benchmarks.gpu checks the real graphs")
@pytest.mark.parametrize("mixed", ["false", "true"])
@pytest.mark.slow
def test_replayed_steps_reach_the_weights_of_plain_ones(prepare, make_loop, monkeypatch, mixed):
    monkeypatch.setattr(GroupedNorm, "_kernel", lambda *given: None)  # torch cannot see Numba's
    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    monkeypatch.setattr(torch.cuda, "graph", Graph.recording)
    for name in ("Stream", "stream", "current_stream"):
        monkeypatch.setattr(torch.cuda, name, MagicMock())
    settings = *EVERY_PART, f"optimiser.mixed_precision={mixed}"
    plain, replayed = (make_loop(prepare(*settings)) for _ in range(2))
    replayed._replayed = True
    found, expected = (loop.run(lambda state: None).weights for loop in (replayed, plain))
    torch.testing.assert_close(found, expected, rtol=0, atol=0)
    (replay,) = replayed._replays.values()
    assert replay._forward.replays == replay._backward.replays >= 3
