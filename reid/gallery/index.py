"""What is derived from the store for searching: nodes here, and their members on the shards."""

from functools import cached_property
from typing import Any

import numpy as np

from cluster.damping import SAMPLE, Damping
from cluster.shards import chunks
from cluster.vectors import Floats, Ints, directions, numbered, unit_rows
from reid.gallery import grouping
from reid.gallery.catalogue import Catalogue, Mask
from reid.gallery.codebook import Codebook
from reid.gallery.nodes import Nodes
from reid.gallery.shard import Shards
from reid.gallery.store import Store
from reid.ranking.structure import Blocks

HALVED_ABOVE_BYTES = 1 << 29
_LINKED_UP_TO = 50_000  # blocks; finding their links takes time that grows with the square


class BlockTable:
    """The vector by which block reasoning scores each block, exact and as codes."""

    def __init__(self, nodes: Nodes, damping: Damping) -> None:
        self.damping, self.vectors = damping, np.zeros(nodes.of_blocks.sums.shape, np.float32)
        self.codebook = Codebook(*self.vectors.shape)

    def set(self, blocks: Ints, vectors: Floats) -> None:
        self.vectors[blocks] = vectors
        self.codebook.set(blocks, vectors)


class Index:
    """Loaded from a grouped gallery that is not empty, with `room` for more nodes.

    Attributes:
        halved: Whether the shards hold float16, so that hits must be rescored from the store.
        derived: What searches keep for the next one. It is cleared when a row comes or goes.
    """

    def __init__(
        self, store: Store, catalogue: Catalogue, shards: Shards, dim: int, least: float, room: int
    ) -> None:
        self.store, self.catalogue, self._shards = store, catalogue, shards
        block, rows = store.blocks(), catalogue.rows()
        self.nodes = Nodes(block, 2 * len(block) + room, dim, least)
        self.derived: dict[Any, Any] = {}
        self._table: tuple[Any, BlockTable] | None = None
        self.halved = 4 * dim * len(rows) > HALVED_ABOVE_BYTES
        sizes = [
            (dim, np.bincount(nodes, minlength=self.nodes.capacity), self.halved)
            for _, nodes in self._dealt(rows, catalogue.node[rows])
        ]
        self.on_gpus = all(shards("reset", sizes))
        for part in chunks(rows, 1 + (1 << 21) // dim):
            nodes, embeddings = catalogue.node[part], store.embeddings(part)
            self.nodes.of_nodes.add(nodes, embeddings, 1)
            shards("add", self._dealt(part, nodes, embeddings))
        self.nodes.loaded()

    @property
    def is_small(self) -> bool:
        return len(self.catalogue.row_of) <= grouping.EXACT_UP_TO

    def blocks_of(self, rows: Ints) -> Ints:
        return self.nodes.block[self.catalogue.node[rows]]

    def add(self, rows: Ints, nodes: Ints, embeddings: Floats) -> None:
        """Hand the shards rows that `nodes.place` has placed."""
        self.derived.clear()
        self._shards("add", self._dealt(rows, nodes, embeddings))

    def remove(self, rows: Ints) -> None:
        """Call this while the store still has the rows."""
        self.derived.clear()
        for part in chunks(rows):
            nodes = self.catalogue.node[part]
            self.nodes.update(nodes, self.store.embeddings(part), -1)
            self._shards("remove", self._dealt(part, nodes))

    def scan(
        self, queries: Floats, probes: Ints | None, top: int, allowed: Mask | None
    ) -> tuple[Ints, Floats]:
        """`Shard.scan`, side by side for all shards. Row -1 has a cosine of minus infinity."""
        bits = None if allowed is None else np.packbits(allowed, bitorder="little")
        found = self._shards("scan", [(queries, probes, top, bits)] * len(self._shards))
        rows, cosines = map(np.hstack, zip(*found, strict=True))
        cosines[rows < 0] = -np.inf
        return rows, cosines

    def as_blocks(self, rows: Ints) -> Blocks:
        embeddings = unit_rows(self.store.embeddings(rows))
        return Blocks(embeddings, self.catalogue.groups(rows), numbered(self.blocks_of(rows)))

    def block_table(self, theta: float | None, m: int) -> BlockTable:
        """A block that changes later keeps no links, until the table is next made."""
        nodes, sums = self.nodes, self.nodes.of_blocks
        if self._table is None or self._table[0] != (theta, m):
            used = np.flatnonzero(sums.counts)
            whole = self.as_blocks(self.catalogue.rows()) if self.is_small else None
            table = BlockTable(nodes, whole.damping if whole else self._sampled_damping())
            nodes.changed = set(used.tolist())
            if whole or len(used) <= _LINKED_UP_TO:
                places = np.arange(len(used))
                blocks = whole or Blocks(directions(sums.sums[used]), 0 * places, places)
                blocks.damping = table.damping
                table.set(used, blocks.nodes(theta, m))
                nodes.changed.clear()
            self._table = (theta, m), table
        table = self._table[1]
        for part in chunks(np.fromiter(nodes.changed, np.int64)):
            table.set(part, table.damping(directions(sums.sums[part])))
        nodes.changed.clear()
        return table

    @cached_property
    def deviations(self) -> Floats:
        """How a sample of rows differ from their nodes' means, scaled to estimate a variance."""
        rows = self._sample(self.nodes.of_nodes.counts[self.catalogue.node.clip(0)], SAMPLE // 2)
        nodes = self.catalogue.node[rows]
        apart = self._embeddings(rows) - self.nodes.of_nodes.means(nodes)
        return apart / np.float32(max(1, len(rows)) ** 0.5)

    def _sampled_damping(self) -> Damping:
        sums = self.nodes.of_blocks
        rows = self._sample(sums.counts[self.nodes.block[self.catalogue.node]], SAMPLE)
        return Damping.of(self._embeddings(rows), directions(sums.sums[self.blocks_of(rows)]))

    def _sample(self, company: Ints, count: int) -> Ints:
        """An even sample of the rows that are not alone."""
        rows = np.flatnonzero(self.catalogue.live & (company > 1))
        return rows[:: -(-len(rows) // count) or 1].copy()

    def _embeddings(self, rows: Ints) -> Floats:
        return self.store.embeddings(rows) if len(rows) else self.nodes.of_nodes.sums[:0]

    def _dealt(self, rows: Ints, *columns: Any) -> list[tuple[Any, ...]]:
        if len(self._shards) == 1:
            return [(rows, *columns)]
        masks = (rows % len(self._shards) == shard for shard in range(len(self._shards)))
        return [tuple(column[own] for column in (rows, *columns)) for own in masks]
