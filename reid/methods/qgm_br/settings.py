"""QGM-BR's settings. Its losses are off here; conf/recipe/qgm_br.yaml turns them on."""

from dataclasses import dataclass

from reid.settings import Settings, number, share


@dataclass
class Clustering(Settings):
    k1: int | None = number(None, 1)
    """Neighbours in the Jaccard distance. If None, it is set from the data each epoch."""
    k2: int | None = number(None, 1)
    """Neighbours whose weights are averaged. If None, a quarter of k1."""
    eps: float | None = number(None, 0.01, 0.99)
    """DBSCAN's radius; its outliers sit the epoch out. If None, average linkage clusters."""
    min_samples: int = number(4, 1)


@dataclass
class Matching(Settings):
    """See `cluster.match_graphs`."""

    enabled: bool = True
    threshold: float = number(0.75, -1, 1)
    alpha: float = number(0.95, 0.001)
    beta: float = number(0.05)


@dataclass
class Loss(Settings):
    temperature: float = number(0.08, 0.001)
    """Of the softmax over the memory."""
    momentum: float = share(0.5)
    """How much of a proxy survives an update."""
    mu: float = share(1.0)
    """L_ra is this much InfoNCE, and for the rest Eq. 1 with `margin`."""
    margin: float = number(1.0)
    lambda_ma: float = number(0.0)
    """Weight of L_ma, which pulls matched nodes to a cosine of `gamma`."""
    gamma: float = share(0.75)
    lambda_ns: float = number(0.0)
    """Weight of L_ns, which pushes cosines below `epsilon` to zero."""
    epsilon: float = share(0.3)


@dataclass
class Augment(Settings):
    grey: float = share(0.0)
    """A visible image loses its colour."""
    temperature: float = share(0.0)
    """An infrared image passes through a random intensity curve."""
    erase: float | None = share(None)
    """A random box is painted over."""


@dataclass
class BlockConfig(Settings):
    """Block reasoning: a block draws on its `m` nearest, as far as their cosine exceeds `theta`."""

    prefix = "block."
    theta: float | None = number(None, 0.001, 1)
    """If None, it is set from the gallery."""
    m: int = number(2, 1, 256)
