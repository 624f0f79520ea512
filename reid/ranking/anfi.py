"""Ranking by ANFI's mixed features. Queries draw on the gallery, and never on each other."""

from typing import NamedTuple

import numpy as np
import torch

from cluster.base import Floats, Ints, as_tensor, require, require_counts, slices, unit_rows
from cluster.neighbours import Searchable, nearest
from cluster.shortlist import Neighbours
from reid.methods.anfi.head import Head, Lists, relate
from reid.methods.anfi.settings import AnfiConfig
from reid.methods.default.blocks import Blocks
from reid.ranking.cosine import cosine_distances
from reid.ranking.inputs import Candidates, Scorer

_LARGEST_K = 64  # the overlaps cost k squared for each image


class Mixed(NamedTuple):
    """Some rows' features and w, and their neighbours: the row itself, then gallery rows."""

    features: Floats
    w: Floats
    neighbours: Ints


def anfi(
    gallery: Candidates,
    *,
    head: Head | None = None,
    k: int | None = None,
    tau: float | None = None,
    discrepancy: bool = True,
    damping: bool = False,
) -> Scorer:
    """Rank by adaptive neighbour feature interaction (arXiv 2607.25407), as reconstructed.

    Args:
        head: A model's `Embedder.head`, or `reid.fit_anfi`'s result. If None, w is a constant.
        k: Neighbours, the image itself included. By default, the head's, or the gallery's images
            per block: 1, which is plain cosine, if it has no blocks.
        tau: By default, the one that the head was trained with.
        discrepancy: If False, affinity alone.
        damping: Whether to apply the blocks' WCCN first. The paper does not, and on real people
            it costs accuracy.
    """
    mixer = Mixer(gallery.blocks, head, k, tau, discrepancy, damping)
    return lambda queries: cosine_distances(mixer.mix(queries).features, mixer.gallery.features)


class Mixer:
    """A mixed `gallery`, against which queries can be mixed. The settings are `anfi`'s."""

    def __init__(
        self,
        gallery: Blocks,
        head: Head | None = None,
        k: int | None = None,
        tau: float | None = None,
        discrepancy: bool = True,
        damping: bool = False,
    ) -> None:
        require_counts(k=k)
        require(k is None or k <= 4 * _LARGEST_K, f"k must be at most {4 * _LARGEST_K}, not {k}.")
        require(tau is None or tau > 0, f"tau must be above 0, not {tau}.")
        count, dim = gallery.rows.shape
        require(
            head is None or head.config.inputs != "features" or head.dim == dim,
            f"This head was trained on embeddings of another width than {dim}.",
        )
        self._head = head or Head(AnfiConfig(), dim)
        self._discrepancy = discrepancy
        self._tau = tau or self._head.config.tau
        k = k or self._head.config.k
        self._k = min(k or min(round(count / len(gallery.sizes)), _LARGEST_K), count)
        self._whiten = gallery.wccn if damping else unit_rows
        self._rows = gallery.whitened_rows if damping else gallery.rows
        found = gallery.neighbours(self._k) if damping else nearest(self._rows, k=self._k)
        self._lists = self._itself_first(found, 0)
        self._tensor = as_tensor(self._rows)
        self._searchable = Searchable(self._rows)
        self.gallery = self._mix(self._tensor, self._lists)

    def mix(self, queries: Floats) -> Mixed:
        rows = self._whiten(queries)
        lists = self._itself_first(self._searchable.nearest(rows, self._k), len(self._rows))
        return self._mix(as_tensor(rows), lists)

    @torch.no_grad()
    def _mix(self, rows: torch.Tensor, lists: Lists) -> Mixed:
        features = torch.empty_like(rows)
        w = torch.empty(len(rows), 1)
        for part in slices(len(rows), 4096):
            own = Lists(lists.indices[part], lists.cosines[part])
            relations = relate(own, self._lists, self._tau, self._head.config.sign)
            both = relations.features(rows[part], self._tensor)
            features[part], w[part] = self._head(*both, relations, self._discrepancy)
        return Mixed(features.numpy(), w.numpy()[:, 0], lists.indices.numpy())

    def _itself_first(self, found: Neighbours, start: int) -> Lists:
        """Each row itself, numbered from `start`, then its `k - 1` nearest other gallery rows."""
        own = start + np.arange(len(found.indices))[:, None]
        others = found.reordered(np.argsort(found.indices == own, axis=1, kind="stable"))
        indices = np.hstack([own, others.indices[:, : self._k - 1]])
        cosines = np.pad(others.cosines[:, : self._k - 1], ((0, 0), (1, 0)), constant_values=1)
        return Lists(torch.from_numpy(indices), torch.from_numpy(cosines))
