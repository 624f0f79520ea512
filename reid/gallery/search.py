"""Searching an index with any ranker of the registry that answers each query alone."""

import numpy as np

from cluster.base import Floats, Ints, Mask, require, slices
from cluster.labels import outliers_apart
from reid.gallery.index import Index
from reid.gallery.pruning import Found, PrunedSearch
from reid.methods.qgm_br.settings import BlockConfig
from reid.ranking.api import smallest
from reid.ranking.block import BLOCK_SHARE
from reid.ranking.inputs import Candidates, Scorer
from reid.ranking.registry import RANKERS, SERVED, RankerSettings, check_settings

_SCORES_AT_ONCE = 1 << 24
_SHORTLIST = 256
_HITS_FOR_A_TRACK = 12


def check(ranker: str, settings: RankerSettings) -> None:
    require(ranker in SERVED, f"A gallery ranks by {', '.join(SERVED)}, not by {ranker!r}.")
    check_settings(ranker, settings)


def search(
    index: Index,
    queries: Floats,
    top: int,
    allowed: Mask | None,
    ranker: str,
    settings: RankerSettings,
) -> Found:
    """Find each query's `top` among the `allowed` rows. A small gallery is searched exactly."""
    pruned = PrunedSearch(index, top, allowed)
    found = Found.empty(len(queries), pruned.top)
    if not pruned.top:  # every record has been erased
        return found
    scanned = len(index.catalogue.row_of) if index.is_small else 0
    for part in slices(len(queries), max(1, _SCORES_AT_ONCE // max(scanned, 16 * pruned.top, 512))):
        asking = queries[part]
        if ranker == "cosine":
            best = _rescored(index, asking, pruned.cosine(asking), 1)
        elif ranker == "block" and settings.keys() <= {"theta", "m"}:
            best = _rescored(index, asking, pruned.block(asking, **settings), 1 - BLOCK_SHARE)
        elif index.is_small:
            best = _among_all(index, asking, top, allowed, ranker, settings)
        else:
            best = _among_shortlists(index, asking, pruned.top, allowed, ranker, settings)
        found.put(part, best)
    return found


def best_of_each_track(
    index: Index,
    queries: Floats,
    top: int,
    allowed: Mask | None,
    ranker: str,
    settings: RankerSettings,
) -> Found:
    """As `search`. A query whose hits are of too few tracks is asked again without those."""
    catalogue = index.catalogue
    depth = _HITS_FOR_A_TRACK * top
    first = search(index, queries, depth, allowed, ranker, settings)
    found = Found.empty(len(queries), min(top, first.rows.shape[1]))
    for one in slices(len(queries), 1):
        listed, left = Found._make(column[one] for column in first), None
        kept = Found.empty(1, 0)
        while True:
            rows = listed.rows[listed.rows >= 0]
            best = np.sort(np.unique(outliers_apart(catalogue.tracks(rows)), return_index=True)[1])
            kept = kept.beside(Found._make(column[:, best] for column in listed))
            if kept.rows.size >= top or len(rows) < depth:
                break
            left = (catalogue.live if allowed is None else allowed).copy() if left is None else left
            left[rows] = left[catalogue.in_tracks(rows)] = False
            listed = search(index, queries[one], depth, left, ranker, settings)
        found.put(one, kept.best(top))
    return found


def _among_all(
    index: Index,
    queries: Floats,
    top: int,
    allowed: Mask | None,
    ranker: str,
    settings: RankerSettings,
) -> Found:
    rows = index.catalogue.rows()
    with index.deriving:
        if ranker not in index.prepared or index.prepared[ranker][0] != settings:
            candidates = index.candidates(rows)
            scorer = RANKERS[ranker].prepare(candidates, **settings)
            index.prepared[ranker] = settings, candidates, scorer
        _, candidates, scorer = index.prepared[ranker]
    return _best(queries, top, rows, candidates, scorer, allowed)


def _among_shortlists(
    index: Index,
    queries: Floats,
    top: int,
    allowed: Mask | None,
    ranker: str,
    settings: RankerSettings,
) -> Found:
    """Prepare the ranker anew for each query, on its best rows by `block`."""
    found = Found.empty(len(queries), top)
    shortlists = PrunedSearch(index, max(top, _SHORTLIST), allowed).block(queries).rows
    wccn = index.block_table(None, BlockConfig.m).wccn
    for one, listed in zip(slices(len(queries), 1), shortlists, strict=True):
        rows = np.sort(listed[listed >= 0])
        if len(rows):
            candidates = index.candidates(rows)
            candidates.blocks.wccn = wccn
            scorer = RANKERS[ranker].prepare(candidates, **settings)
            found.put(one, _best(queries[one], top, rows, candidates, scorer, None))
    return found


def _best(
    queries: Floats,
    top: int,
    rows: Ints,
    candidates: Candidates,
    scorer: Scorer,
    allowed: Mask | None,
) -> Found:
    distances = scorer(queries)
    if allowed is not None:
        distances[:, ~allowed[rows]] = np.inf
    places, distances = smallest(distances, top)
    cosines = [candidates.rows[own] @ query for own, query in zip(places, queries, strict=True)]
    return Found(np.where(np.isinf(distances), -1, rows[places]), 1 - distances, np.stack(cosines))


def _rescored(index: Index, queries: Floats, found: Found, weight: float) -> Found:
    """Correct float16 cosines, which make up `weight` of a score, from the stored float32 rows."""
    if not index.members.layout.float16:
        return found
    found = Found._make(column.copy() for column in found)
    hits = np.argwhere(found.rows >= 0)
    for part in slices(len(hits), 256):
        query, place = hits[part].T
        stored = index.store.embeddings(found.rows[query, place])
        exact = np.einsum("ij,ij->i", queries[query], stored)
        found.scores[query, place] += weight * (exact - found.cosines[query, place])
        found.cosines[query, place] = exact
    return found.best(found.rows.shape[1])
