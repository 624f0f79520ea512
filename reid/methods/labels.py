"""What labelling is given, and what it finds."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cluster.base import Floats, Ints
from cluster.scale import Clustering
from cluster.ties import Ties
from cluster.tracks import Hints


class Side(NamedTuple):
    """All that labelling is told of one modality's images, beside their embeddings.

    Attributes:
        facts: As in `CachedImages`.
        colours: Their colour histograms, if those are used.
        paired: Whether there is another modality.
    """

    modality: str
    facts: pa.Table
    colours: Floats | None = None
    paired: bool = False

    @property
    def camera(self) -> Ints:
        return self.facts["camera"].to_numpy()

    @property
    def hints(self) -> Hints:
        known = {name: self.facts[name].to_numpy() for name in self.facts.column_names}
        if "person" in known:
            known["name"] = known.pop("person")
        return Hints.of(self.camera, **{k: v for k, v in known.items() if k in Hints._fields})

    @property
    def is_named(self) -> bool:
        """Whether every image's person is known."""
        return bool(self.hints.name.min() >= 0)


class Stage(NamedTuple):
    """How far a run has come. The defaults suit labelling that is done only once.

    Attributes:
        last_k1: What this modality's last labelling chose.
        progress: The share of the epochs that are done, once these labels have been trained on.
    """

    last_k1: int | None = None
    progress: float = 1.0


class Matchable(NamedTuple):
    """One modality as matching sees it, centred.

    Attributes:
        nodes: (K, dim).
        members: Some images, and `centroids` their clusters': how a person varies.
    """

    nodes: Floats
    members: Floats
    centroids: Floats


class Proxies(NamedTuple):
    """One modality's clusters, split by camera into P parts.

    Attributes:
        labels: Each image's part; -1 for outliers.
        centroids: (P, dim).
        cluster: (P,), and likewise `camera`.
    """

    labels: Ints
    centroids: Floats
    cluster: Ints
    camera: Ints


@dataclass(frozen=True)
class Clusters:
    """One modality's K clusters.

    Attributes:
        found: Each image's label, and the settings that gave it.
        representatives: (K,), the images that centre search chose.
        centroids: (K, dim).
        nodes: (K, dim), as the losses see them.
        block: (K,). Until the modalities are matched, the cluster.
        ties: Between the clusters.
        matchable: None once the sides are joined, as every worker is then sent a copy.
        recurrence: From 0, if people are seen too seldom to cluster, to 1.
    """

    found: Clustering
    representatives: Ints
    centroids: Floats
    nodes: Floats
    proxies: Proxies
    block: Ints
    ties: Ties
    matchable: Matchable | None
    recurrence: float

    @property
    def sizes(self) -> Ints:
        return np.bincount(self.found.labels[self.found.labels >= 0])

    @property
    def image_blocks(self) -> Ints:
        """Each image's block; -1 for outliers."""
        return np.where(self.found.labels < 0, -1, self.block[self.found.labels])


@dataclass(frozen=True)
class Labelling:
    """The clusters by modality, their `quality`, and the seconds that matching them took."""

    sides: dict[str, Clusters]
    quality: float
    matching_seconds: float

    @property
    def recurrence(self) -> float:
        return min(side.recurrence for side in self.sides.values())

    @property
    def matched_share(self) -> float:
        """The share of the images whose block has both modalities."""
        first, second = self.sides.values()
        shared = np.intersect1d(first.block, second.block)
        return float(np.isin(np.append(first.image_blocks, second.image_blocks), shared).mean())
