"""Finding the best rows by `cosine` or by `block`. Each shard finds its own, which are merged."""

from typing import NamedTuple

import numpy as np

from cluster.base import Floats, Ints, Mask, paired_dots
from reid.gallery.descent import Claims, Reasoning
from reid.gallery.index import Index
from reid.gallery.shard import Filter
from reid.methods.qgm_br.settings import BlockConfig
from reid.ranking.block import EXPANSION_HITS, blend, check_links, expand

_FEWEST_CLAIMS = 10  # so that a hit whose ceiling is too low is still among them
_ROUNDING = 1e-5  # a row that the cosine search missed can tie with the last hit


class Found(NamedTuple):
    """Each is (queries, top), best first. Short lists end in row -1, with no score."""

    rows: Ints
    scores: Floats  # one minus the distance
    cosines: Floats

    @classmethod
    def empty(cls, queries: int, top: int) -> "Found":
        nothing = np.full((queries, top), -np.inf, np.float32)
        return cls(np.full((queries, top), -1), nothing, nothing.copy())

    @classmethod
    def of(cls, claims: Claims) -> "Found":
        return cls(claims.rows, claims.scores, claims.cosines)

    def best(self, top: int) -> "Found":
        order = np.lexsort((self.rows, -self.scores))[:, :top]
        places = np.arange(len(order))[:, None], order
        return Found(self.rows[places], self.scores[places], self.cosines[places])

    def beside(self, other: "Found") -> "Found":
        return Found._make(np.concatenate(pair, axis=1) for pair in zip(self, other, strict=True))

    def put(self, queries: Ints | slice, part: "Found") -> None:
        for column, values in zip(self, part, strict=True):
            column[queries, : values.shape[1]] = values


class PrunedSearch:
    """Searches for the `top` rows among those that are `allowed`; among all, if that is None."""

    def __init__(self, index: Index, top: int, allowed: Mask | None) -> None:
        self._index = index
        self.top = min(top, len(index.catalogue.row_of))
        self._depth = max(self.top, _FEWEST_CLAIMS)
        self._filter = None
        if allowed is not None:
            cells = np.bincount(index.catalogue.cell[allowed], minlength=index.cells.capacity)
            self._filter = Filter(np.packbits(allowed, bitorder="little"), cells > 0)

    def cosine(self, queries: Floats) -> Found:
        return self._nearest(queries, self._depth, self._filter).best(self.top)

    def block(self, queries: Floats, theta: float | None = None, m: int = BlockConfig.m) -> Found:
        check_links(theta, m)
        index, depth = self._index, self._depth
        table = index.block_table(theta, m)
        nearest = anywhere = self._nearest(queries, depth, self._filter).best(depth)
        if self._filter:  # it chooses among the answers, and has no part in the query
            anywhere = self._nearest(queries, _FEWEST_CLAIMS, None).best(EXPANSION_HITS)
        hits = anywhere.rows[:, : min(EXPANSION_HITS, len(index.catalogue.row_of))]
        expanded = expand(queries, table.wccn, table.vectors, index.blocks_of(hits))

        real = nearest.rows >= 0
        blocks = index.blocks_of(nearest.rows[real])
        by_block = paired_dots(expanded, np.nonzero(real)[0], table.vectors, blocks)
        nearest.scores[real] = blend(by_block, nearest.cosines[real])
        others = nearest.cosines[:, -1].clip(-1)
        floor = nearest.scores.min(axis=1) - _ROUNDING
        reasoning = Reasoning(expanded, np.sort(nearest.rows), others, floor)
        asked = queries, depth, self._filter, index.is_small, table.number, reasoning
        return nearest.beside(Found.of(index.members.best("by_block", *asked))).best(self.top)

    def _nearest(self, queries: Floats, top: int, allowed: Filter | None) -> Found:
        index = self._index
        if not allowed and (index.is_small or index.members.on_gpus):
            return Found.of(index.members.best("scan_whole", queries, top))
        return Found.of(index.members.best("by_cosine", queries, top, allowed, index.is_small))
