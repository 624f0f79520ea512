"""Searches made as if each probe's own person were not in the gallery, and as if they were."""

from typing import NamedTuple

import numpy as np

from cluster.base import Floats, Ints, directions, matmul, numbered, paired_codes, stride
from cluster.centres import cluster_sums
from cluster.labels import outliers_apart
from reid.gallery.batch import Batch
from reid.gallery.curve import FEWEST_PEOPLE, Curve
from reid.gallery.evidence import BLOCKS, PEOPLE, Evidence, lead

_OWN_PEOPLE, _OWN_ROWS = 200, 3000


class Probes(NamedTuple):
    """Some pictures of people.

    Attributes:
        queries: Whitened.
        who: A number for each one's person, as far as that is known; else for its track.
        own: By scope, the person's code or the block that each belongs to, or -1.
    """

    queries: Floats
    who: Ints
    own: dict[str, Ints]

    def curve(self, evidence: Evidence, scope: str) -> Curve | None:
        leads = evidence.leads(scope, self.queries, self.own[scope]).lead
        people = len(np.unique(self.who[real := np.isfinite(leads)]))
        return Curve.of(leads[real], people) if people >= FEWEST_PEOPLE else None


def given(evidence: Evidence, images: Batch) -> Probes:
    """Those whose name is not in the gallery are taken to be strangers."""
    catalogue, columns = evidence.index.catalogue, images.columns
    census = catalogue.census()
    person = np.array([census.by_name.get(name, -1) for name in columns["person"]])
    home = np.full(len(census.counts) + 1, -1)
    owners = evidence.index.owners()
    home[owners[owners > 0]] = np.flatnonzero(owners)
    keys = zip(columns["person"], columns["camera"], columns["track"], images.ids, strict=True)
    who = [repr(name or (track and (camera, track)) or [one]) for name, camera, track, one in keys]
    own = {PEOPLE: person, BLOCKS: home[person]}
    return Probes(evidence.wccn(images.embeddings), numbered(who), own)


def own(evidence: Evidence, scope: str) -> Probes:
    """Sample the gallery's records. Only confirmed people are surely strangers to each other, so
    where there are enough, they alone are used."""
    index = evidence.index
    catalogue = index.catalogue
    people = _some(catalogue.census().people)
    rows = evidence.samples(people)[0]
    if scope == BLOCKS or len(people) < FEWEST_PEOPLE:
        others = catalogue.placed()
        others = others[catalogue.column("person_id")[others] + index.suggested(others) == 0]
        block = index.blocks_of(others)
        others = others[np.isin(block, _some(np.unique(block)))]
        rows = np.concatenate([rows, others[:: stride(len(others), _OWN_ROWS)]])
    rows = rows[:: stride(len(rows), _OWN_ROWS)]
    person = catalogue.column("person_id")[rows]
    belongs = {PEOPLE: np.where(person > 0, person, -1), BLOCKS: index.blocks_of(rows)}
    return Probes(evidence.wccn(index.stored(rows)), belongs[BLOCKS], belongs)


def own_known(evidence: Evidence) -> Floats:
    """Return the leads of confirmed records to their own person, less their own track. A lead is
    minus infinity if somebody else comes first."""
    index = evidence.index
    rows, whose = evidence.samples(_some(index.catalogue.census().people))
    if not len(rows):
        return np.empty(0, np.float32)
    stored, person = index.stored(rows), numbered(whose)
    track = paired_codes(outliers_apart(index.catalogue.tracks(rows)), person)
    (sums, sizes), (passes, frames) = (cluster_sums(stored, by) for by in (person, track))
    elsewhere = np.flatnonzero(sizes[person] > frames[track])
    queries = evidence.wccn(stored[elsewhere])
    rest = evidence.wccn(directions((sums[person] - passes[track])[elsewhere]))
    vectors, present = evidence.table(PEOPLE)
    scores = np.where(present, matmul(queries, vectors.T), -np.inf)
    scores[np.arange(len(queries)), whose[elsewhere]] = -np.inf
    best, rival = np.vecdot(queries, rest), scores.max(axis=1)
    return np.where(best > rival, lead(best, rival), -np.inf)


def _some(values: Ints) -> Ints:
    return values[:: stride(len(values), _OWN_PEOPLE)]
