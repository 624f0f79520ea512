"""The vectors by which block reasoning scores a gallery's blocks, for each setting of it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from weakref import WeakValueDictionary

import numpy as np

from cluster import axes
from cluster.base import Floats, Ints, chunks, directions, stride
from cluster.wccn import Wccn
from reid.gallery.cells import Cells
from reid.gallery.codebook import Sketch
from reid.gallery.members import Members

type Links = tuple[float | None, int]
"""Block reasoning's theta and m."""

_TABLES_KEPT = 2  # the defaults', which shortlists use, and a tuned one


@dataclass
class BlockTable:
    """Each block's vector. The shards know the table by its `number`.

    Attributes:
        outdated: The blocks that have changed since their vectors were set.
    """

    number: int
    wccn: Wccn
    sketch: Sketch
    vectors: Floats
    outdated: set[int] = field(default_factory=set)


class BlockTables:
    """The tables that were used last. One thread may call it at a time."""

    def __init__(self, cells: Cells, members: Members) -> None:
        self._cells, self._members = cells, members
        self._kept: dict[Links, BlockTable] = {}
        self._in_use = WeakValueDictionary[int, BlockTable]()  # a search may outlast `_kept`
        self._numbers = count()

    @property
    def links(self) -> list[Links]:
        return list(self._kept)

    def get(self, links: Links, make: Callable[[Links], tuple[Wccn, Floats | None]]) -> BlockTable:
        """Return a table that is up to date.

        Args:
            make: Gives a new table's WCCN, and the vectors of the blocks that have rows. Where it
                gives none, and wherever a block changes, the vector is the whitened centroid.
        """
        for table in self._kept.values():
            table.outdated |= self._cells.changed
        self._cells.changed.clear()
        table = self._kept.pop(links) if links in self._kept else self._new(*make(links))
        self._kept = dict([*self._kept.items(), (links, table)][-_TABLES_KEPT:])
        if table.outdated:
            for part in chunks(np.fromiter(table.outdated, np.int64)):
                table.vectors[part] = table.wccn(directions(self._cells.of_blocks.sums[part]))
                self._send(table, part)
            table.outdated.clear()
        return table

    def send_again(self) -> None:
        """Give the shards all the codes, as one has been loaded anew."""
        for table in self._kept.values():
            self._send(table, np.flatnonzero(self._cells.of_blocks.counts))

    def _new(self, wccn: Wccn, vectors: Floats | None) -> BlockTable:
        sums = self._cells.of_blocks
        used = np.flatnonzero(sums.counts)
        sample = wccn(directions(sums.sums[used[:: stride(len(used), axes.SAMPLE)]]))
        longest = 1 if vectors is None else np.linalg.norm(vectors, axis=1).max(initial=1)
        sketch, empty = Sketch.of(sample, float(longest)), np.zeros(sums.sums.shape, np.float32)
        table = BlockTable(next(self._numbers), wccn, sketch, empty)
        self._in_use[table.number] = table
        self._members.keep(list(self._in_use))
        if vectors is None:
            table.outdated.update(used.tolist())
        else:
            table.vectors[used] = vectors
            self._send(table, used)
        return table

    def _send(self, table: BlockTable, blocks: Ints) -> None:
        for part in chunks(blocks):
            self._members.put(table.number, table.sketch, part, table.vectors[part])
