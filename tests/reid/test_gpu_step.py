"""What a step must do to be quick on a GPU; checked on a CPU."""

import re
from functools import partial

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

HOST_READ = re.compile("local_scalar|nonzero|unique|masked_select")
EVERY_PART = "anfi.end_to_end=true", "loss.lambda_ma=1", "model.non_local=true", "steps=3"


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
    loop.train_epoch(1, labelling := loop.label([])[0])
    loop.progress = lambda task, done, total: setattr(reads, "watching", done < 3)
    with reads:
        loop.train_epoch(1, labelling)
    assert (reads.seen, reads.others > 500) == (set(), True)


@pytest.mark.slow
def test_a_compiled_backbone_is_one_graph_and_trains_as_the_plain_one(
    prepare, make_loop, monkeypatch
):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph.forward

    # Generating the code itself would take minutes.
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    # Both get torch's convolution. Winograd's rounds otherwise, and has its own test.
    monkeypatch.setattr("reid.models.backbones.resnet.convolve", lambda conv, maps: conv(maps))
    settings = "model.backbone=test_resnet", "epochs=1", "optimiser.mixed_precision=false"
    compiled, plain = (
        make_loop(prepare(*settings, f"optimiser.compile={asked}")).run(lambda state: None).weights
        for asked in (True, False)
    )
    torch.testing.assert_close(compiled, plain)
    assert len(graphs) == 1
