"""ANFI's settings."""

from dataclasses import dataclass

from reid.settings import Settings, choice, number, share


@dataclass
class AnfiConfig(Settings):
    """ANFI, whose head every model carries."""

    prefix = "anfi."
    end_to_end: bool = False
    """Train it with the network, adding L_id and L_rr to the loss."""
    tau: float = number(0.4, 0.001)
    """The temperature of both relations."""
    alpha_max: float = share(0.4)
    """The strongest simulated noise."""
    k: int | None = number(None, 1, 256)
    """Neighbours when ranking. If None, the gallery's images per block."""
    lambda_rr: float = number(0.2)
    sign: int = choice(-1, 1)
    """Discrepancy stresses neighbours of high overlap (1) or of low overlap (-1)."""
    inputs: str = choice("statistics", "features")
    """The head sees statistics of the neighbourhood, or the two features."""
    steps: int = number(120, 1)
    """On the finished network's embeddings, unless `end_to_end`."""
