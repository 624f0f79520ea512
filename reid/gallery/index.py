"""What is derived from the store for searching: blocks here, and their members on the shards."""

from collections.abc import Iterable
from threading import RLock

import numpy as np

from cluster import axes
from cluster.base import Floats, Ints, Mask, chunks, directions, matmul, numbered, slices, stride
from cluster.wccn import SAMPLE, Wccn
from reid.gallery import binding
from reid.gallery.catalogue import Catalogue
from reid.gallery.cells import Cells
from reid.gallery.codebook import Sketch
from reid.gallery.descent import Claims
from reid.gallery.members import Members
from reid.gallery.shard import Layout, ShardSet, UnavailableError
from reid.gallery.store import Store
from reid.gallery.tables import BlockTable, BlockTables, Links
from reid.methods.default.blocks import Blocks, can_link, is_large
from reid.ranking.inputs import Candidates, Scorer
from reid.ranking.registry import RankerSettings

FLOAT16_ABOVE_BYTES = 1 << 29
PLACED_AT_ONCE = 512
_CANDIDATE_CELLS = 6
_DEVIATIONS = 3  # a cell is scanned if a member this far above its mean would be a hit


class Index:
    """Loaded from a catalogue's placed rows and each cell's `block`, with `room` for more rows.

    Attributes:
        changed_people: The codes of those whose rows have changed since someone cleared this.
        damaged: Whether a shard may have lost its rows; see `repair`.
        deriving: Readers hold this while they change anything that is derived on first use.
        prepared: By ranker, its last settings, and its candidates and scorer for all the rows.
            It is cleared when a row comes or goes.
    """

    def __init__(
        self,
        store: Store,
        catalogue: Catalogue,
        shards: ShardSet,
        block: Ints,
        dim: int,
        link_cosine: float,
        room: int,
    ) -> None:
        self.store, self.catalogue, self.dim = store, catalogue, dim
        self.cells = Cells(block, 2 * (len(block) + room), dim, link_cosine)
        self.prepared: dict[str, tuple[RankerSettings, Candidates, Scorer]] = {}
        self.members = Members(shards, self.cells, self._layout())
        self._tables = BlockTables(self.cells, self.members)
        self.deriving = RLock()
        self.damaged = False
        self.changed_people: set[int] = set()
        self._owners: tuple[object, Ints] = None, block
        counts = self.cells.counts
        counts += np.bincount(catalogue.cell[catalogue.placed()], minlength=len(counts))
        self._load(np.ones(len(shards), bool))
        for cells in chunks(np.arange(len(block))):
            self.cells.of_blocks.add(block[cells], self.members.sums(cells), counts[cells])

    def _layout(self) -> Layout:
        rows = self.catalogue.rows()
        sample = self.stored(rows[:: stride(len(rows), axes.SAMPLE)])
        reach = _DEVIATIONS * _chance_cosine(sample)
        return Layout(Sketch.of(sample), reach, 4 * self.dim * len(rows) > FLOAT16_ABOVE_BYTES)

    def repair(self) -> None:
        """Load again each shard that lacks some of its rows, and no other."""
        if (lacking := self.members.lacking()).any() or self.damaged:
            self.damaged = True
            self._load(lacking)
            self._tables.send_again()
        self.damaged = False

    def _load(self, shards: Mask) -> None:
        rows = self.catalogue.placed()
        self.members.load(shards, rows, self.catalogue.cell[rows], self.store.embeddings)

    @property
    def room(self) -> int:
        """How many more rows it can surely take. Each may open a cell, and move to another."""
        return (self.cells.capacity - len(self.cells.block)) // 2

    @property
    def is_filling_up(self) -> bool:
        return len(self.cells.block) > 0.75 * self.cells.capacity

    @property
    def links(self) -> list[Links]:
        """Those that searches have lately used."""
        return self._tables.links

    def warm(self, links: Iterable[Links]) -> None:
        """Derive now what the first search would."""
        for one in links:
            self.block_table(*one)

    @property
    def is_small(self) -> bool:
        return not is_large(len(self.catalogue.row_of))

    def blocks_of(self, rows: Ints) -> Ints:
        return self.cells.block[self.catalogue.cell[rows]]

    def rows_in(self, block: int) -> Ints:
        rows = self.catalogue.rows()
        return rows[self.blocks_of(rows) == block]

    def owners(self) -> Ints:
        """Return the code of each block's person, or 0."""
        key = id(self.catalogue), self.catalogue.version
        if self._owners[0] != key:
            self._owners = key, self.catalogue.owners(self.cells.block)
        return self._owners[1]

    def suggested(self, rows: Ints) -> Ints:
        """Return the code of the person whom each unconfirmed row is taken for, or 0."""
        catalogue = self.catalogue
        likely = catalogue.column("likely")[rows]
        if likely.any():
            likely = np.where(catalogue.census().counts[likely] > 0, likely, 0)
        person = np.where(likely > 0, likely, self.owners()[self.blocks_of(rows)])
        return np.where(catalogue.column("person_id")[rows] > 0, 0, person)

    def suggestions(self) -> tuple[Ints, Ints]:
        """Return the rows that are `suggested`, and as whom."""
        rows = np.flatnonzero(self.catalogue.live & (self.catalogue.column("person_id") == 0))
        person = self.suggested(rows)
        return rows[person > 0], person[person > 0]

    def largest_blocks(
        self, start: int, count: int | None, among: Mask | bool = True
    ) -> list[Ints]:
        """Return the rows of `count` blocks from the `start`-th."""
        sizes = self.cells.of_blocks.counts[: len(self.cells.block)] * among
        chosen = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)][start:][:count]
        place = np.full(len(sizes), -1)
        place[chosen] = np.arange(len(chosen))
        rows = self.catalogue.rows()
        rows = rows[place[self.blocks_of(rows)] >= 0]
        rows = rows[np.argsort(place[self.blocks_of(rows)], kind="stable")]
        return np.split(rows, sizes[chosen].cumsum())[:-1]

    def nearest_cells(self, embeddings: Floats) -> Claims:
        """A block that a row could join has a cell at least half as near as that takes."""
        floor = float(min(self.cells.link_cosine, self.cells.link_cosine / 2))
        return self.members.best("nearest_cells", embeddings, _CANDIDATE_CELLS, floor)

    def place(self, rows: Ints, embeddings: Floats, known: Ints | Claims | None = None) -> Ints:
        """Take in the catalogue's unplaced rows where they fit best, but always as `binding`
        demands. Returns the cells whose block is new or changed.

        Args:
            known: The cells that they had, and get again; or their `nearest_cells`.
        """
        if known is not None:
            return self._place(rows, embeddings, known)
        changed = []
        for part in slices(len(rows), PLACED_AT_ONCE):
            nearest = self.nearest_cells(embeddings[part])
            changed.append(self._place(rows[part], embeddings[part], nearest))
        return np.concatenate(changed)

    def _place(self, rows: Ints, embeddings: Floats, known: Ints | Claims) -> Ints:
        own, catalogue = self.cells, self.catalogue
        changed: list[Ints] = [np.empty(0, np.int64)]
        if isinstance(known, Claims):
            fixed = binding.fixed_blocks(catalogue, own.block, own.capacity)
            cells, moved = own.place(embeddings, known, fixed)
            changed.append(moved)
            block = binding.by_track(catalogue, own.block, rows, own.block[cells])
        else:
            cells = known
            own.update(cells, embeddings, 1)
            block = own.block[cells]
        block = binding.by_person(catalogue, own.block, rows, block)
        if (wrong := block != own.block[cells]).any():
            cells[wrong] = own.move(cells[wrong], embeddings[wrong], block[wrong])
            changed.append(cells[wrong])
        catalogue.cell[rows] = cells
        catalogue.version += 1
        self.add(rows, cells, embeddings)
        return np.concatenate(changed)

    def place_rest(self) -> None:
        """Take in all of the catalogue's unplaced rows. The store is not told."""
        for rows in chunks(self.catalogue.unplaced()):
            self.place(rows, np.array(self.stored(rows)))

    def add(self, rows: Ints, cells: Ints, embeddings: Floats) -> None:
        """Hand the shards rows that are in `cells`' sums. A lost shard gets them from `repair`."""
        self._forget_derived(rows)
        try:
            self.members.add(rows, cells, embeddings)
        except UnavailableError:
            self.damaged = True

    def remove(self, rows: Ints) -> None:
        self._forget_derived(rows)
        for part in chunks(rows[self.catalogue.cell[rows] >= 0]):
            self.cells.update(*self.members.remove(part, self.catalogue.cell[part]), -1)

    def renumber(self, former: Ints) -> None:
        """Follow `Catalogue.renumber`."""
        self.prepared.clear()
        self.members.renumber(former)

    def _forget_derived(self, rows: Ints) -> None:
        self.prepared.clear()
        self.changed_people.update(np.unique(self.catalogue.column("person_id")[rows]).tolist())

    def cosines(self, rows: Ints, query: Floats) -> Floats:
        return np.concatenate([self.stored(part) @ query for part in chunks(rows)])

    def candidates(self, rows: Ints) -> Candidates:
        """Read these rows from the store, as a ranker takes them."""
        camera, modality = (self.catalogue.codes(name, rows) for name in ("camera", "modality"))
        return Candidates(self.stored(rows), camera, modality, numbered(self.blocks_of(rows)))

    def block_table(self, theta: float | None, m: int) -> BlockTable:
        """Return the blocks' vectors. One that changes keeps no links until the next regrouping."""
        with self.deriving:
            return self._tables.get((theta, m), self._linked)

    def _linked(self, links: Links) -> tuple[Wccn, Floats | None]:
        """Return the WCCN, and the vectors of the blocks in use; None if they are too many."""
        sums = self.cells.of_blocks
        used = np.flatnonzero(sums.counts)
        if self.is_small:
            blocks = self.candidates(self.catalogue.rows()).blocks
        elif can_link(len(used)):
            blocks = Blocks(directions(sums.sums[used]), np.zeros_like(used), np.arange(len(used)))
            blocks.wccn = self._sampled_wccn()
        else:
            return self._sampled_wccn(), None
        return blocks.wccn, blocks.vectors(*links)

    def _sampled_wccn(self) -> Wccn:
        """Fit it to an even sample of the rows that are not alone."""
        sums, catalogue = self.cells.of_blocks, self.catalogue
        rows = np.flatnonzero(catalogue.live & (sums.counts[self.cells.block[catalogue.cell]] > 1))
        rows = rows[:: stride(len(rows), SAMPLE)]
        return Wccn.of(self._embeddings(rows), directions(sums.sums[self.blocks_of(rows)]))

    def stored(self, rows: Ints) -> Floats:
        """An index that is built in the background may read a row that was just erased."""
        return directions(self._embeddings(rows))

    def _embeddings(self, rows: Ints) -> Floats:
        return self.store.embeddings(rows) if len(rows) else np.empty((0, self.dim), np.float32)


def _chance_cosine(sample: Floats) -> float:
    """Estimate the deviation of a query's cosine with the way in which a row differs from others.

    A gallery may grow far beyond this sample, so one of few rows, or of copies, gives a high value.
    """
    if len(sample) < 2:
        return 1.0
    apart = directions(sample - sample.mean(axis=0))
    cosines = matmul(apart, apart.T)
    np.fill_diagonal(cosines, 0)
    return max(float(np.sqrt(np.mean(cosines**2))), len(sample) ** -0.5)
