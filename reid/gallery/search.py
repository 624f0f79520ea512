"""Searching an index: nodes or blocks first, then their members, scored exactly."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from cluster.errors import require
from cluster.shards import blocks, chunks
from cluster.vectors import Floats, Ints, times
from reid.gallery.catalogue import Mask
from reid.gallery.codebook import Scores
from reid.gallery.index import Index
from reid.models.anfi import Head
from reid.ranking import check_settings
from reid.ranking.anfi import Mixer
from reid.ranking.block import BLOCK_SHARE, EXPANSION_HITS, LINKS, check_links, expanded
from reid.ranking.common import smallest

SETTINGS = {"block": ("theta", "m"), "anfi": ("head", "k", "tau"), "cosine": ()}
_DEVIATIONS = 3.1  # a node is scanned if a member this far above its mean would be a hit
_FIRST_NODES, _FIRST_BLOCKS, _DEEPER = 8, 2, 6
_SCORES_AT_ONCE = 1 << 24
_ANFI_SHORTLIST = 256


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
        return Found._make(np.take_along_axis(column, order, 1) for column in self)

    def put(self, queries: Ints | slice, part: "Found") -> None:
        for column, values in zip(self, part, strict=True):
            column[queries, : values.shape[1]] = values


def check(ranker: str, settings: dict[str, Any]) -> None:
    require(ranker in SETTINGS, f"A gallery ranks by {', '.join(SETTINGS)}, not by {ranker!r}.")
    check_settings(ranker, settings)
    for name in settings:
        require(name in SETTINGS[ranker], f"A gallery's {ranker} search has no setting {name}.")


def search(
    index: Index, queries: Floats, top: int, allowed: Mask | None, ranker: str, **settings: Any
) -> Found:
    """Small galleries are searched exactly."""
    top, nodes = min(top, len(index.catalogue.row_of)), index.nodes
    counts = nodes.of_nodes.counts[: len(nodes.block)]
    if allowed is not None:
        counts = np.bincount(index.catalogue.node[allowed], minlength=len(counts))
    found, query = Found.empty(len(queries), top), _Query(index, top, allowed, counts > 0)
    each = max(len(counts), 16 * top, index.is_small * len(index.catalogue.row_of))
    for part in blocks(slice(0, len(queries)), max(1, _SCORES_AT_ONCE // each)):
        found.put(part, getattr(query, ranker)(queries[part], **settings))
        if index.halved and ranker != "anfi":
            weight = 1 if ranker == "cosine" else 1 - BLOCK_SHARE
            found.put(
                part, _rescored(index, queries[part], Found._make(c[part] for c in found), weight)
            )
    return found


def _rescored(index: Index, queries: Floats, found: Found, weight: float) -> Found:
    """With the cosines of the stored float32 rows, which make up `weight` of a score."""
    for part in blocks(slice(0, len(hits := np.argwhere(found.rows >= 0))), 256):
        query, place = hits[part].T
        exact = np.einsum(
            "ij,ij->i", queries[query], index.store.embeddings(found.rows[query, place])
        )
        found.scores[query, place] += weight * (exact - found.cosines[query, place])
        found.cosines[query, place] = exact
    return found.best(found.rows.shape[1])


class _Query(NamedTuple):
    """The rankers. `wanted` are the nodes that hold an `allowed` row."""

    over: Index
    top: int
    allowed: Mask | None
    wanted: Mask

    def cosine(self, queries: Floats) -> Found:
        index = self.over

        def scan(some: Floats, probes: Ints | None) -> Found:
            rows, cosines = index.scan(some, probes, self.top, self.allowed)
            return Found(rows, cosines, cosines).best(self.top)

        if self.allowed is None and (index.is_small or index.on_gpus):
            return scan(queries, None)
        if index.is_small:
            return scan(
                queries, np.tile(np.append(np.flatnonzero(self.wanted), -1), (len(queries), 1))
            )
        scores = index.nodes.codebook.score(queries, self.wanted)
        reach = (
            _DEVIATIONS * np.linalg.norm(times(queries, index.deviations.T), axis=1)
            + scores.error / 8
        )
        return self._descend(
            scores,
            _FIRST_NODES,
            lambda some, owner, node: scan(queries[some], _by_owner(len(some), owner, node, -1)),
            lambda some, last: last - reach[some],
        )

    def block(self, queries: Floats, theta: float | None = None, m: int = LINKS) -> Found:
        check_links(theta, m)
        index, top = self.over, self.top
        table, nodes = index.block_table(theta, m), index.nodes
        # A filter chooses among the answers, and has no part in the query.
        in_use = nodes.of_nodes.counts[: len(nodes.block)] > 0
        unfiltered = _Query(index, min(EXPANSION_HITS, len(index.catalogue.row_of)), None, in_use)
        nearest = unfiltered.cosine(queries)
        damped = expanded(table.damping(queries), table.vectors, index.blocks_of(nearest.rows))
        wanted = nodes.of_blocks.counts[: len(nodes.block)] > 0
        if self.allowed is not None:
            nearest = self._replace(top=1).cosine(queries)
            wanted = np.bincount(nodes.block[self.wanted], minlength=len(wanted)) > 0
        scores = table.codebook.score(damped, wanted)
        most_own = (1 - BLOCK_SHARE) * nearest.cosines[:, 0].clip(-1)

        def scan(some: Ints, owner: Ints, block: Ints) -> Found:
            # Within a block the order is the cosine's, so each is searched on its own.
            own = np.einsum("ij,ij->i", damped[some[owner]], table.vectors[block])
            hits, most = [], min(top, int(nodes.of_blocks.counts[block].max()))
            for part in chunks(np.arange(len(block)), 1 + _SCORES_AT_ONCE // 16 // max(most, 256)):
                probes = _by_owner(len(part), *nodes.members(block[part]), -1)
                rows, cosines = index.scan(queries[some[owner[part]]], probes, most, self.allowed)
                hits.append((part[np.nonzero(rows >= 0)[0]], rows[rows >= 0], cosines[rows >= 0]))
            pair, rows, cosines = map(np.concatenate, zip(*hits, strict=True))
            columns = rows, BLOCK_SHARE * own[pair] + (1 - BLOCK_SHARE) * cosines, cosines
            filled = zip(columns, (-1, -np.inf, -np.inf), strict=True)
            return Found(*(_by_owner(len(some), owner[pair], *column) for column in filled))

        return self._descend(
            scores,
            _FIRST_BLOCKS,
            scan,
            lambda some, last: (last - most_own[some]) / BLOCK_SHARE - scores.error[some],
        )

    def anfi(
        self,
        queries: Floats,
        head: Head | None = None,
        k: int | None = None,
        tau: float | None = None,
    ) -> Found:
        """In a large gallery, each query is mixed with the best rows by `block`."""
        index = self.over
        if index.is_small:
            if index.derived.get("anfi settings") != (head, k, tau):
                whole = index.as_blocks(index.catalogue.rows())
                index.derived["anfi"] = Mixer(whole, head, k, tau), whole.rows
                index.derived["anfi settings"] = head, k, tau
            return self._mixed(queries, index.catalogue.rows(), *index.derived["anfi"])
        found = Found.empty(len(queries), self.top)
        shortlists = self._replace(top=max(self.top, _ANFI_SHORTLIST)).block(queries).rows
        for at, listed in enumerate(shortlists):
            if len(rows := np.sort(listed[listed >= 0])):
                near, one = index.as_blocks(rows), slice(at, at + 1)
                near.damping = index.block_table(None, LINKS).damping
                found.put(
                    one, self._mixed(queries[one], rows, Mixer(near, head, k, tau), near.rows)
                )
        return found

    def _mixed(self, queries: Floats, rows: Ints, mixer: Mixer, plain: Floats) -> Found:
        distances = 1 - mixer.mix(queries).features @ mixer.gallery.features.T
        if self.allowed is not None:
            distances[:, ~self.allowed[rows]] = np.inf
        places, distances = smallest(distances, self.top)
        cosines = np.stack([plain[own] @ query for own, query in zip(places, queries, strict=True)])
        return Found(np.where(np.isinf(distances), -1, rows[places]), 1 - distances, cosines)

    def _descend(
        self,
        scores: Scores,
        depth: int,
        scan: Callable[[Ints, Ints, Ints], Found],
        floor: Callable[[Ints, Floats], Floats],
    ) -> Found:
        """Scan ever more of the best candidates, until `floor` says that no other could beat the
        last hit. Each round raises that hit, and so spares the next some work."""
        some, found = np.arange(len(scores.scores)), Found.empty(len(scores.scores), self.top)
        low, high = scores.level(some, depth), np.full(len(some), np.inf, np.float32)
        while len(some):
            owner, column = scores.between(some, low, high)
            if len(owner):
                places, owner = np.unique(owner, return_inverse=True)
                more, queries = scan(some[places], owner, column), some[places]
                both = (np.hstack([a[queries], b]) for a, b in zip(found, more, strict=True))
                found.put(queries, Found(*both).best(self.top))
            needed, depth = floor(some, found.scores[some, -1]), _DEEPER * depth
            unsure = needed < low
            some, high = some[unsure], low[unsure]
            low = np.maximum(needed[unsure], scores.level(some, depth))
        return found


def _by_owner(count: int, owner: Ints, values: Any, filler: float) -> Any:
    """Lay out values, whose owners ascend, in a padded row for each owner."""
    place = np.arange(len(owner)) - np.searchsorted(owner, owner)
    table = np.full((count, place.max(initial=0) + 1, *values.shape[1:]), filler, values.dtype)
    table[owner, place] = values
    return table
