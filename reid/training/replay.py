"""A function and its gradient, recorded as CUDA graphs: a step then costs the host two calls."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn


class Replay:
    """Stands for `work`, which runs `module` on tensors shaped like `example`.

    Each result lasts until the next call, and its backward pass sets the gradients of `module`.
    """

    def __init__(
        self, work: Callable[..., Tensor], module: nn.Module, example: Sequence[Tensor]
    ) -> None:
        self._inputs = [one.clone() for one in example]
        self._forward, self._backward = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        statistics, stream = [one.clone() for one in module.buffers()], torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):  # kernels compile on first use, which cannot be recorded
            work(*self._inputs).sum().backward()
        torch.cuda.current_stream().wait_stream(stream)
        module.zero_grad()
        for buffer, before in zip(module.buffers(), statistics, strict=True):
            buffer.copy_(before)
        # NCCL's watchdog thread may call CUDA meanwhile.
        with torch.cuda.graph(self._forward, None, stream, "thread_local"):
            output = work(*self._inputs)
        self._output, self._gradient = output.detach(), torch.empty_like(output)
        with torch.cuda.graph(self._backward, self._forward.pool(), stream, "thread_local"):
            output.backward(self._gradient)
        self._gradients = [(weight, weight.grad) for weight in module.parameters()]
        module.zero_grad()

    def __call__(self, *inputs: Tensor) -> Tensor:
        for own, given in zip(self._inputs, inputs, strict=True):
            own.copy_(given)
        self._forward.replay()
        output = self._output.detach().requires_grad_()
        output.register_hook(self._pass_back)
        return output

    def _pass_back(self, gradient: Tensor) -> None:
        self._gradient.copy_(gradient)
        self._backward.replay()
        for weight, own in self._gradients:
            weight.grad = own
