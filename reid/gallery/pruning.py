"""Finding the best rows by `cosine` or by `block` without scoring them all.

Cells or blocks are scored first. The best ones' members are then scored exactly, until no other
could beat the last hit.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cluster.base import Floats, Ints, Mask, chunks, matmul, paired_dots
from reid.gallery.codebook import Best
from reid.gallery.index import Index
from reid.gallery.shard import CELLS
from reid.methods.qgm_br.settings import BlockConfig
from reid.ranking.block import BLOCK_SHARE, EXPANSION_HITS, blend, check_links, expand

SCORES_AT_ONCE = 1 << 24
_DEVIATIONS = 3.1  # a cell is scanned if a member this far above its mean would be a hit
_FIRST_CELLS, _FIRST_BLOCKS = 8, 2
_DEEPER = 6
_FIRST_LISTED = 49


class Found(NamedTuple):
    """Each is (queries, top), best first. Short lists end in row -1, with no score."""

    rows: Ints
    scores: Floats  # one minus the distance
    cosines: Floats

    @classmethod
    def empty(cls, queries: int, top: int) -> "Found":
        nothing = np.full((queries, top), -np.inf, np.float32)
        return cls(np.full((queries, top), -1), nothing, nothing.copy())

    def best(self, top: int) -> "Found":
        order = np.lexsort((self.rows, -self.scores))[:, :top]
        places = np.arange(len(order))[:, None], order
        return Found(self.rows[places], self.scores[places], self.cosines[places])

    def put(self, queries: Ints | slice, part: "Found") -> None:
        for column, values in zip(self, part, strict=True):
            column[queries, : values.shape[1]] = values


class PrunedSearch:
    """Searches for the `top` rows among those that are `allowed`; among all, if that is None."""

    def __init__(self, index: Index, top: int, allowed: Mask | None) -> None:
        self._index = index
        self.top = min(top, len(index.catalogue.row_of))
        self._allowed = allowed
        self._wanted = None  # by cell
        if allowed is not None:
            cells = index.catalogue.cell[allowed]
            self._wanted = np.bincount(cells, minlength=len(index.cells.block)) > 0

    def cosine(self, queries: Floats) -> Found:
        index, best = self._index, self._index.members.best

        def scan(asking: Floats, probes: Ints | None) -> Found:
            rows, cosines = index.members.scan(asking, probes, self.top, self._allowed)
            return Found(rows, cosines, cosines)

        if self._allowed is None and (index.is_small or index.members.on_gpus):
            return scan(queries, None).best(self.top)
        if self._wanted is not None and index.is_small:
            probes = np.append(np.flatnonzero(self._wanted), -1)
            return scan(queries, np.tile(probes, (len(queries), 1))).best(self.top)
        spread = matmul(queries, index.deviations.T)
        reach = _DEVIATIONS * np.sqrt(np.vecdot(spread, spread))
        return self._descend(
            Found.empty(len(queries), self.top),
            lambda some, count, low: best(CELLS, queries[some], count, low, self._wanted),
            _FIRST_CELLS,
            lambda some, owner, cell: scan(queries[some], _by_owner(len(some), owner, cell, -1)),
            lambda some, last, error: last - reach[some] - error / np.float32(8),
        )

    def block(self, queries: Floats, theta: float | None = None, m: int = BlockConfig.m) -> Found:
        check_links(theta, m)
        index, cells = self._index, self._index.cells
        best = index.members.best
        table = index.block_table(theta, m)
        # A filter chooses among the answers, and has no part in the query.
        depth = max(self.top if self._allowed is None else 0, EXPANSION_HITS)
        nearest = PrunedSearch(index, depth, None).cosine(queries)
        hit_blocks = index.blocks_of(nearest.rows[:, :EXPANSION_HITS])
        expanded = expand(queries, table.wccn, table.vectors, hit_blocks)
        wanted = None
        if self._wanted is not None:
            nearest = self.cosine(queries)
            wanted = np.bincount(cells.block[self._wanted], minlength=len(cells.block)) > 0

        def scored(count: int, owner: Ints, query: Ints, rows: Ints, cosines: Floats) -> Found:
            by_block = paired_dots(expanded, query, table.vectors, index.blocks_of(rows))
            return Found(
                _by_owner(count, owner, rows, -1),
                _by_owner(count, owner, blend(by_block, cosines), -np.inf),
                _by_owner(count, owner, cosines, -np.inf),
            )

        def scan(some: Ints, owner: Ints, block: Ints) -> Found:
            pair, rows, cosines = self._best_members(queries, some[owner], block)
            owner = owner[pair]
            new = ~np.isin(rows * len(queries) + some[owner], known)
            return scored(len(some), owner[new], some[owner[new]], rows[new], cosines[new])

        # The nearest images are scored first. No other has a higher cosine than the last of them.
        real = nearest.rows >= 0
        query = np.nonzero(real)[0]
        known = nearest.rows[real] * len(queries) + query
        first = scored(len(queries), query, query, nearest.rows[real], nearest.cosines[real])
        found = Found.empty(len(queries), self.top)
        found.put(slice(None), first.best(self.top))
        most_own = (1 - BLOCK_SHARE) * nearest.cosines[:, -1].clip(-1)
        return self._descend(
            found,
            lambda some, count, low: best(table.number, expanded[some], count, low, wanted),
            _FIRST_BLOCKS,
            scan,
            lambda some, last, error: (last - most_own[some]) / BLOCK_SHARE - error,
        )

    def _best_members(self, queries: Floats, query: Ints, block: Ints) -> list[np.ndarray]:
        """Search each pair of a query and a block. Returns each hit's pair, row and cosine."""
        cells = self._index.cells
        most = min(self.top, int(cells.of_blocks.counts[block].max()))
        hits = []
        for pairs in chunks(np.arange(len(block)), 1 + SCORES_AT_ONCE // 16 // max(most, 256)):
            probes = _by_owner(len(pairs), *cells.members(block[pairs]), -1)
            rows, cosines = self._index.members.scan(
                queries[query[pairs]], probes, most, self._allowed
            )
            real = rows >= 0
            hits.append((pairs[np.nonzero(real)[0]], rows[real], cosines[real]))
        return [np.concatenate(column) for column in zip(*hits, strict=True)]

    def _descend(
        self,
        found: Found,
        list_best: Callable[[Ints, int, Floats], Best],
        depth: int,
        scan: Callable[[Ints, Ints, Ints], Found],
        floor: Callable[[Ints, Floats, Floats], Floats],
    ) -> Found:
        """Scan ever more of the best candidates, until `floor` says that no other could beat the
        last hit. Each round raises that hit, and so spares the next some work.

        Args:
            list_best: Takes some queries' numbers, a count, and the least score for each.
            floor: Takes some queries' numbers, their last hits' scores, and `Best.error`.
        """
        some = np.arange(len(found.rows))
        needed = np.full(len(some), -np.inf, np.float32)
        done, count = 0, _FIRST_LISTED
        best = list_best(some, count, needed)
        while True:
            names = best.names[:, done:depth]
            chosen = (names >= 0) & (best.scores[:, done:depth] >= needed[:, None])
            if chosen.any():
                asking = chosen.any(axis=1)
                queries = some[asking]
                more = scan(queries, np.nonzero(chosen[asking])[0], names[chosen])
                both = (
                    np.concatenate([a[queries], b], axis=1)
                    for a, b in zip(found, more, strict=True)
                )
                found.put(queries, Found._make(both).best(self.top))
            needed = floor(some, found.scores[some, -1], best.error)
            following = best.scores[:, depth : depth + 1]
            unsure = ((following >= needed[:, None]) & (following > -np.inf)).any(axis=1)
            if not unsure.any():
                return found
            some, needed, best = some[unsure], needed[unsure], best.of(unsure)
            done, depth = depth, _DEEPER * depth
            if depth >= count:
                count = _DEEPER * depth + 1
                best = list_best(some, count, needed)


def _by_owner(count: int, owner: Ints, values: np.ndarray, filler: float) -> np.ndarray:
    """Lay out values, whose owners ascend, in a padded row for each owner."""
    place = np.arange(len(owner)) - np.searchsorted(owner, owner)
    table = np.full((count, place.max(initial=0) + 1, *values.shape[1:]), filler, values.dtype)
    table[owner, place] = values
    return table
