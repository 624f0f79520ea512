"""Which block each cell is in, and the blocks' sums, kept up to date as rows come and go."""

from collections.abc import Callable

import numpy as np

from cluster.agglomerate import agglomerate
from cluster.base import Floats, Ints, Mask, chunks, directions, numbered, paired_codes, spans
from reid.gallery.descent import Claims
from reid.gallery.sums import Sums


class Cells:
    """Up to `capacity` cells. A merged block's number falls out of use.

    Attributes:
        counts: Of each cell's rows.
        changed: The blocks that have changed since someone last cleared this.
    """

    def __init__(self, block: Ints, capacity: int, dim: int, link_cosine: float) -> None:
        self.block, self.capacity, self.link_cosine = block, capacity, link_cosine
        self.counts = np.zeros(capacity, np.int64)
        self.of_blocks = Sums(capacity, dim)
        self.changed: set[int] = set()
        self._by_block: tuple[Ints, Ints] | None = None

    def update(self, cells: Ints, embeddings: Floats, sign: int) -> None:
        """Add rows to their cells, or with a `sign` of -1 take them away."""
        np.add.at(self.counts, cells, sign)
        self.of_blocks.add(self.block[cells], sign * embeddings, sign)
        self.changed.update(np.unique(self.block[cells]).tolist())

    def follow(self, block: Ints, sums_of: Callable[[Ints], Floats]) -> None:
        """Take over the cells that another process has opened, and the blocks that it merged."""
        for moved in chunks(np.flatnonzero(block[: len(self.block)] != self.block)):
            sums = sums_of(moved)
            for blocks, sign in ((self.block[moved], -1), (block[moved], 1)):
                self.of_blocks.add(blocks, sign * sums, sign * self.counts[moved])
                self.changed.update(blocks.tolist())
        self.block, self._by_block = block, None

    def place(self, embeddings: Floats, nearest: Claims, fixed: Mask) -> tuple[Ints, Ints]:
        """Add rows to the nearest block, or open blocks for them, and merge blocks that they join.

        Args:
            nearest: A few cells for each row.
            fixed: By block. No two of these merge, and one that takes in another becomes one.

        Returns:
            Each row's cell, and the cells whose block is new or has changed.
        """
        real = nearest.rows >= 0
        row, near = np.nonzero(real)[0], nearest.rows[real]
        cosines = np.einsum("ij,ij->i", embeddings[row], self._directions(self.block[near]))
        best_last = np.lexsort((nearest.scores[real], cosines))
        best_last = best_last[cosines[best_last] >= self.link_cosine]
        cells = np.full(len(embeddings), -1)
        start = len(self.block)
        cells[row[best_last]] = near[best_last]
        if len(alone := np.flatnonzero(cells < 0)):
            fresh = block = np.zeros(1, int)
            if len(alone) > 1:
                fresh, block, _ = agglomerate(embeddings[alone], self.link_cosine)
            cells[alone] = start + fresh
            self.block = np.append(self.block, start + block)
            self._by_block = None
        self.update(cells, embeddings, 1)
        moved = self._merge(cells[row[best_last]], near[best_last], fixed)
        return cells, np.concatenate([np.arange(start, len(self.block)), *moved])

    def move(self, cells: Ints, embeddings: Floats, blocks: Ints) -> Ints:
        """Take rows out of their cells, and put them into new cells of these blocks, which are
        new where negative. Returns the rows' new cells."""
        self.update(cells, embeddings, -1)
        start, target = len(self.block), numbered(blocks)
        cell = paired_codes(target, cells)
        first_cell = cell[np.unique(target, return_index=True)[1]]
        block = np.where(blocks < 0, start + first_cell[target], blocks)
        self.block = np.append(self.block, block[np.unique(cell, return_index=True)[1]])
        self._by_block = None
        self.update(start + cell, embeddings, 1)
        return start + cell

    def members(self, blocks: Ints) -> tuple[Ints, Ints]:
        """Every cell of these blocks: places in `blocks`, ascending, and the cells."""
        if self._by_block is None:
            counts = np.bincount(self.block, minlength=len(self.block))
            self._by_block = np.argsort(self.block), np.concatenate([[0], counts.cumsum()])
        order, starts = self._by_block
        place, entry = spans(starts, blocks)
        return place, order[entry]

    def _merge(self, left: Ints, right: Ints, fixed: Mask) -> list[Ints]:
        """Merge pairs of cells' blocks, which a row would each have joined, if they are as near
        as two things that are both that near to a third."""
        moved: list[Ints] = []
        for pair in np.stack([left, right], axis=1)[self._mergeable(left, right)]:
            kept, gone = np.sort(self.block[pair])
            # An earlier merge may have changed whether these can.
            if self._mergeable(pair[:1], pair[1:])[0] and not (fixed[kept] and fixed[gone]):
                fixed[kept] |= fixed[gone]
                sums = self.of_blocks
                moved.append(np.flatnonzero(self.block == gone))
                self.block[moved[-1]], self._by_block = kept, None
                sums.sums[kept] += sums.sums[gone]
                sums.counts[kept] += sums.counts[gone]
                sums.sums[gone], sums.counts[gone] = 0, 0
                self.changed.update((int(kept), int(gone)))
        return moved

    def _mergeable(self, left: Ints, right: Ints) -> Ints:
        left, right = self.block[left], self.block[right]
        cosines = np.einsum("ij,ij->i", self._directions(left), self._directions(right))
        return (left != right) & (cosines >= self.link_cosine**2)

    def _directions(self, blocks: Ints) -> Floats:
        return directions(self.of_blocks.sums[blocks])
