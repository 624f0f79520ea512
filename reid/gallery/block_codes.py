"""A shard's part of a table of blocks: their vectors, their codes, and the cells of each."""

import numpy as np

from cluster.base import Floats, Ints, Mask, matmul
from reid.gallery.codebook import Codebook, Levels, Sketch
from reid.gallery.descent import Blocks


class BlockCodes:
    """The blocks that have cells on this shard. Both go by their slots here."""

    def __init__(self, sketch: Sketch, capacity: int) -> None:
        self.level = sketch.level
        self._codes = Codebook(sketch, capacity)
        self._vectors = np.zeros((len(self._codes.names), sketch.axes.shape[1]), np.float32)
        self._block_of = np.full(capacity, -1)
        self._blocks: Blocks | None = None

    def set(self, blocks: Ints, vectors: Floats, cells: Ints, block: Ints) -> None:
        """Replace the vectors of the named `blocks`, and give each of `cells` its named `block`."""
        self._codes.set(blocks, vectors, np.ones(len(blocks), bool))
        self._vectors[self._codes.slots(blocks)] = vectors
        if (self._block_of[cells] != (slots := self._codes.slots(block))).any():
            self._block_of[cells], self._blocks = slots, None

    def blocks(self) -> Blocks:
        if self._blocks is None:
            cells = np.flatnonzero(self._block_of >= 0)
            cells = cells[np.argsort(self._block_of[cells])]
            starts = np.searchsorted(self._block_of[cells], np.arange(self._codes.span + 1))
            self._blocks = Blocks(self._vectors, starts, cells)
        return self._blocks

    def without(self, cells: Mask) -> Mask:
        """Mark the blocks that have none of these cells."""
        having = self._block_of[cells[: len(self._block_of)]]
        return np.bincount(having[having >= 0], minlength=self._codes.span) == 0

    def ceilings(self, queries: Floats, exact: bool) -> Levels:
        if not exact:
            return self._codes.ceilings(queries)
        scores = matmul(queries, self._vectors[: self._codes.span].T)
        return (scores / np.float32(self.level) + 2).astype(np.int16)  # above it, however rounded
