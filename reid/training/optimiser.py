"""The optimiser and its schedule."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from reid.config import OptimiserConfig
from reid.models.network import Network, snapshot
from reid.models.precision import mixed_precision

_WARM_UP = 0.15
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)  # Muon's quintic (Jordan et al., 2024)


class Optimiser:
    """AdamW or SGD; and, if asked, Muon for the backbone's matrices."""

    def __init__(self, network: Network, config: OptimiserConfig, epochs: int) -> None:
        self._config, self._epochs, self._network = config, epochs, network
        self._momenta: dict[nn.Parameter, Tensor] = {}
        adapter = network.trunk.adapter
        groups: dict[tuple[float, float], list[nn.Parameter]] = {}
        for name, weight in network.named_parameters():
            pretrained = name.startswith("trunk.") and "non_local" not in name
            if config.muon_lr and pretrained and adapter.is_hidden_matrix(name, weight):
                self._momenta[weight] = torch.zeros_like(weight)
            elif weight.requires_grad:
                peak = config.lr * (config.pretrained_share if pretrained else 1)
                decay = config.weight_decay if adapter.decays(name, weight) else 0
                groups.setdefault((peak, decay), []).append(weight)
        listed = [{"params": p, "peak": peak, "weight_decay": d} for (peak, d), p in groups.items()]
        self._plain: torch.optim.Optimizer = (
            torch.optim.AdamW(listed, fused=True)
            if config.name == "adamw"
            else torch.optim.SGD(listed, momentum=0.9, nesterov=True)
        )

    def rate(self, epochs_done: float) -> float:
        """The share of the peak rates in force."""
        if self._config.drops is not None:
            return 0.1 ** sum(epochs_done >= drop for drop in self._config.drops)
        done = epochs_done / self._epochs
        return min(0.02 + done / _WARM_UP, 0.01 + (1 - done) / (1 - _WARM_UP), 1.0)

    @torch.no_grad()
    def step(self, epochs_done: float, pace: float) -> None:
        """Apply the gradients at `pace` times the scheduled rates, and clear them."""
        rate = pace * self.rate(epochs_done)
        for group in self._plain.param_groups:
            group["lr"] = group["peak"] * rate
        self._plain.step()
        mixed = mixed_precision(self._network.device, self._config.mixed_precision)
        for weight, momentum in self._momenta.items():
            if weight.grad is not None:
                direction = weight.grad.lerp(momentum.lerp_(weight.grad, 0.1), 0.9)
                direction = direction.movedim(1, -1)  # as channels-last lays it out
                with mixed:
                    update = orthogonalise(direction.flatten(1)).float()
                size = weight.norm() / update.norm().clamp_min(1e-12)
                update = update.reshape(direction.shape).movedim(-1, 1)
                weight.addcmul_(update, size, value=-self._config.muon_lr * rate)
        self._network.zero_grad()

    def state(self) -> dict[str, Tensor]:
        """Moments and step counts, by weight, as safetensors can hold them."""
        saved = {}
        for name, weight in self._network.named_parameters():
            muon = {"muon": self._momenta[weight]} if weight in self._momenta else {}
            for kind, value in (muon or self._plain.state.get(weight, {})).items():
                saved[f"{name}/{kind}"] = snapshot(value)
        return saved

    def load(self, saved: Mapping[str, Tensor]) -> None:
        weights = dict(self._network.named_parameters())
        for key, value in saved.items():
            name, kind = key.split("/")
            weight = weights[name]
            # The fused update needs each moment laid out exactly as its weight is.
            like = torch.empty_like(weight) if value.ndim else weight.new_empty(())
            if kind == "muon":
                self._momenta[weight] = like.copy_(value)
            else:
                self._plain.state[weight][kind] = like.copy_(value)


def orthogonalise(matrix: Tensor) -> Tensor:
    """Even out the singular values of `matrix`, by three Newton-Schulz rounds.

    The rounds run on the small Gram matrix, so the wide one is multiplied only twice.
    """
    if len(matrix) > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    first, second, third = _NEWTON_SCHULZ
    gram = (matrix @ matrix.T).float()
    gram /= gram.norm().clamp_min(1e-30)
    gram.diagonal().add_(1e-4)  # keeps it positive through rounding
    factor = None
    for rounds_left in (2, 1, 0):
        polynomial = torch.addmm(gram, gram, gram, beta=second, alpha=third)
        polynomial.diagonal().add_(first)
        factor = polynomial if factor is None else polynomial @ factor
        if rounds_left:
            gram = polynomial @ gram @ polynomial
    return factor @ matrix  # type: ignore[operator]
