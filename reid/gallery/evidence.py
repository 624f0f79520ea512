"""How strongly a query points at one person: its cosine to them, less part of the next one's.

A stranger who looks like one person mostly looks like others too, so this *lead* tells strangers
apart better than any one cosine does.
"""

import weakref
from typing import NamedTuple

import numpy as np

from cluster.base import Floats, Ints, Mask, chunks, directions, matmul, slices, stride
from cluster.centres import cluster_sums
from cluster.wccn import Wccn
from reid.gallery.index import Index
from reid.methods.qgm_br.settings import BlockConfig

PEOPLE, BLOCKS = SCOPES = "people", "blocks"
"""What a query is compared with: people by their confirmed records, or every block."""

_RIVAL_SHARE = 0.4
_ROWS_OF_A_PERSON = 32
_SCORES_AT_ONCE = 1 << 22


class Leads(NamedTuple):
    """For each query, the `best` person's code or block, and the lead; -1 and -inf if none."""

    best: Ints
    lead: Floats


class Evidence:
    """Compares queries with one index's people and blocks, and follows changes to them."""

    def __init__(self, index: Index, model: str | None) -> None:
        # An index that was swapped out must not be kept in memory by this.
        self._index, self.model = weakref.ref(index), model
        self._sums = np.zeros((0, index.dim), np.float32)  # by person's code, like the next
        self._vectors = self._sums
        self._whitened_by: Wccn | None = None
        index.changed_people.update(np.unique(index.catalogue.column("person_id")).tolist())

    @property
    def index(self) -> Index:
        index = self._index()
        assert index
        return index

    def is_of(self, index: Index) -> bool:
        return self._index() is index

    @property
    def wccn(self) -> Wccn:
        return self.index.block_table(None, BlockConfig.m).wccn

    def pooled(self, rows: Floats, query: Ints) -> Floats:
        """Whiten rows, and average those of each query. The mean is not lengthened again, so a
        stranger's pictures together come no nearer than they do one by one."""
        sums, sizes = cluster_sums(self.wccn(rows), query)
        return np.divide(sums, sizes[:, None], dtype=np.float32)

    def leads(self, scope: str, queries: Floats, without: Ints | None = None) -> Leads:
        """Compare whitened queries, each `without` one person or block; -1 is none."""
        found = Leads(np.full(len(queries), -1), np.full(len(queries), -np.inf, np.float32))
        vectors, present = self.table(scope)
        for part in slices(len(queries), 1 + _SCORES_AT_ONCE // max(1, len(vectors))):
            # Three more columns stand in for rivals that a small gallery lacks.
            scores = np.pad(matmul(queries[part], vectors.T), ((0, 0), (0, 3)))
            scores[:, :-3][:, ~present] = scores[:, -3:] = -np.inf
            everyone = np.arange(len(scores))
            if without is not None:
                scores[everyone, without[part]] = -np.inf
            best = scores.argmax(axis=1)
            # One person often has two blocks, so there the third is the first true rival.
            rank = -2 if scope == PEOPLE else -3
            rival = np.partition(scores, rank, axis=1)[:, rank]
            found.lead[part] = lead(scores[everyone, best], rival)
            found.best[part] = np.where(np.isfinite(found.lead[part]), best, -1)
        return found

    def table(self, scope: str) -> tuple[Floats, Mask]:
        """Return a whitened vector for each person's code or block, and which of them exist."""
        index = self.index
        if scope == BLOCKS:
            count = len(index.cells.block)
            vectors = index.block_table(None, BlockConfig.m).vectors
            return vectors[:count], index.cells.of_blocks.counts[:count] > 0
        with index.deriving:
            changed = self._update_sums()
            if self._whitened_by is not (wccn := self.wccn):
                self._whitened_by, changed = wccn, np.arange(len(self._sums))
            for part in chunks(changed):
                self._vectors[part] = wccn(directions(self._sums[part]))
        return self._vectors, index.catalogue.census().counts[: len(self._sums)] > 0

    def samples(self, people: Ints) -> tuple[Ints, Ints]:
        """Choose a few confirmed rows of each of these people. Returns them, and whose they are."""
        census = self.index.catalogue.census()
        rows = [census.rows_of(one) for one in people.tolist()]
        chosen = np.concatenate(
            [people[:0], *(r[:: stride(len(r), _ROWS_OF_A_PERSON)] for r in rows)]
        )
        return chosen, self.index.catalogue.column("person_id")[chosen]

    def _update_sums(self) -> Ints:
        changed = np.array(sorted(self.index.changed_people - {0}), np.int64)
        if (more := int(changed.max(initial=0)) + 1 - len(self._sums)) > 0:
            self._sums = np.pad(self._sums, ((0, more), (0, 0)))
            self._vectors = np.pad(self._vectors, ((0, more), (0, 0)))
        for part in chunks(changed, 256):
            rows, whose = self.samples(part)
            self._sums[part] = 0
            if len(rows):
                self._sums[np.unique(whose)] = cluster_sums(self.index.stored(rows), whose)[0]
        self.index.changed_people.clear()
        return changed


def lead(best: Floats, rival: Floats) -> Floats:
    return best - _RIVAL_SHARE * rival.clip(0)
