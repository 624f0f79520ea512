"""Asking a gallery: who is this, and when and where were they seen?"""

from itertools import islice

import numpy as np
from numpy.typing import ArrayLike

from cluster.base import Floats, Ints, Mask, directions, require, require_counts, unit_rows
from cluster.labels import outliers_apart
from reid.data.schema import checked_modality
from reid.gallery import search as searching
from reid.gallery.batch import Batch, Ids, checked_ids
from reid.gallery.calibration import DEFAULT_RATE, Finding, answer, verdict_of
from reid.gallery.catalogue import Where
from reid.gallery.core import Who
from reid.gallery.evidence import PEOPLE, SCOPES
from reid.gallery.own_model import Maker
from reid.gallery.people import People
from reid.gallery.records import HIT_FIELDS, Answer, Hit, Sighting
from reid.ranking.registry import takes_head
from reid.settings import Values


class Asking(People):
    """The calls of `Gallery` that search it."""

    def search(
        self,
        embeddings: ArrayLike | None = None,
        top: int = 10,
        ranker: str = "block",
        *,
        like: Ids | None = None,
        together: bool = False,
        by_track: bool = False,
        where: Where | None = None,
        modality: str | None = None,
        model: Maker = None,
        **settings: object,
    ) -> list[Answer]:
        """An answer for each row of `embeddings`, which never depends on the other rows.

        Args:
            ranker: Any that answers each query alone, with its `settings`.
            like: Stored records' ids, in place of `embeddings`. Their tracks are one query, and
                are no part of its hits.
            together: All the rows show one person, and get one answer.
            by_track: Only the best hit of each track counts.
            modality: The queries'. It chooses the threshold of a calibrated gallery.
            model: As in `add`.
        """
        require((embeddings is None) != (like is None), "Give either embeddings or stored ids.")
        require_counts(top=top)
        searching.check(ranker, settings)
        modality = None if modality is None else checked_modality(modality)
        if takes_head(ranker) and "head" not in settings and self._model.folder():
            settings["head"] = self._model.embedder().head
        state = self._state
        with state.reading(indexed=True):
            allowed = state.catalogue.matching(where)
            if like is None:
                rows = self._checked(embeddings, model)
            else:
                rows, allowed = self._stored_query(like, allowed)
            queries, query = rows, np.arange(len(rows))
            if len(rows) and (together or like is not None):
                queries, query = _mean(rows), np.zeros_like(query)
            state.audit("search", queries=len(queries), top=int(top), ranker=ranker)
            if state.index is None or not len(rows):
                return [Answer([]) for _ in queries]
            find = searching.best_of_each_track if by_track else searching.search
            found = find(state.index, queries, top, allowed, ranker, settings)
            real = found.rows >= 0
            figures = {"distance": 1 - found.scores[real], "similarity": found.cosines[real]}
            columns = self._columns(found.rows[real], HIT_FIELDS, **figures)
            hits = map(Hit._make, zip(*columns, strict=True))
            lists = [list(islice(hits, count)) for count in real.sum(axis=1).tolist()]
            # A stored record would match its own block.
            finding = self._finding(rows, query, modality, SCOPES if like is None else (PEOPLE,))
            return self._answers(lists, finding, allowed if where else None)

    def sightings(
        self,
        embeddings: ArrayLike | None = None,
        person: Who | None = None,
        where: Where | None = None,
        *,
        modality: str | None = None,
        model: Maker = None,
    ) -> list[Sighting]:
        """List the passes of a person, or of whoever some pictures all show, in time order.

        Pictures find those of their best block. In a calibrated gallery, "no match" finds none.
        """
        require((embeddings is None) != (person is None), "Give either embeddings or a person.")
        modality = None if modality is None else checked_modality(modality)
        state = self._state
        with state.reading(indexed=True):
            allowed = state.catalogue.matching(where)
            if person is not None:
                rows = self._rows_of(code := self._existing(person))
                query = _mean(
                    self._evidence.index.stored(self._evidence.samples(np.array([code]))[0])
                )
            else:
                pictures = self._checked(embeddings, model)
                require(len(pictures), "Give at least one picture.")
                code, rows = self._shown_by(pictures, modality)
                query = _mean(pictures)
            rows = rows if allowed is None else rows[allowed[rows]]
            state.audit("sightings", records=len(rows))
            return self._passes(rows, query[0], code) if len(rows) else []

    def calibrate(
        self,
        embeddings: ArrayLike | None = None,
        modality: object = "infrared",
        people: object = None,
        *,
        rate: float = DEFAULT_RATE,
        **facts: object,
    ) -> Values:
        """From now on, let a share `rate` of strangers' images get a match.

        Args:
            embeddings: Of images like those that will be searched for. They must be of strangers,
                or have `people`. The gallery's own records serve for any other modality.
            facts: As in `add`. With `tracks`, the frames of one pass count as one person.

        Returns:
            The `rate` and `thresholds`; and among the probes, the number of `strangers` and of
            `strangers_matched`, and of `known` people's images and of `known_missed`.
        """
        require(0 < rate < 1, f"The false-match rate must be above 0 and below 1, not {rate}.")
        state = self._state
        with state.writing(indexed=True):
            require(
                state.index and state.catalogue.row_of, "An empty gallery cannot be calibrated."
            )
            images = None
            if embeddings is not None:
                rows = self._checked(embeddings, None)
                given = {"modality": modality, "people": people, **facts}
                images = Batch.checked(range(len(rows)), rows, given)
            state.settings.calibration, report = self._judge.calibrate(self._evidence, rate, images)
        return report

    def _checked(self, embeddings: ArrayLike | None, model: Maker) -> Floats:
        rows = unit_rows([] if embeddings is None else embeddings, "query embeddings")
        self._model.check(rows, model)
        return rows

    def _stored_query(self, like: Ids, allowed: Mask | None) -> tuple[Floats, Mask]:
        catalogue = self._state.catalogue
        rows = np.array([self._row(name) for name in checked_ids(like)], np.int64)
        require(len(rows), "Give at least one id.")
        rows = np.union1d(rows, catalogue.in_tracks(rows))
        allowed = catalogue.live.copy() if allowed is None else allowed
        allowed[rows] = False
        return unit_rows(self._state.store.embeddings(rows)), allowed

    def _finding(
        self, rows: Floats, query: Ints, modality: str | None, scopes: tuple[str, ...] = SCOPES
    ) -> Finding | None:
        if not (calibration := self._state.settings.calibration):
            return None
        evidence = self._evidence
        return self._judge.find(
            evidence, calibration, evidence.pooled(rows, query), modality, scopes
        )

    def _answers(
        self, lists: list[list[Hit]], finding: Finding | None, allowed: Mask | None
    ) -> list[Answer]:
        """Someone of whom a filter leaves no record is no match."""
        state = self._state
        if not (finding and state.index and state.settings.calibration):
            return list(map(Answer, lists))
        share = finding.share
        if allowed is not None:
            blocks = np.unique(state.index.blocks_of(np.flatnonzero(allowed)))
            is_left = np.isin(finding.block, blocks)
            is_left |= (finding.person > 0) & np.isin(finding.person, state.index.owners()[blocks])
            share = np.where(is_left, share, 1)
        rate, who = state.settings.calibration["rate"], state.catalogue.census().who
        each = zip(lists, share.tolist(), finding.person.tolist(), strict=True)
        return [answer(hits, own, rate, who(code)) for hits, own, code in each]

    def _shown_by(self, pictures: Floats, modality: str | None) -> tuple[int, Ints]:
        """Return the code of the person whom pictures show, or 0; and the rows that are theirs."""
        state = self._state
        nothing = 0, np.empty(0, np.int64)
        if not (state.index and state.catalogue.row_of):
            return nothing
        finding = self._finding(pictures, np.zeros(len(pictures), int), modality)
        if finding and state.settings.calibration:
            if verdict_of(finding.share[0], state.settings.calibration["rate"]) == "no match":
                return nothing
            code, block = int(finding.person[0]), finding.block[0]
        else:
            first = searching.search(state.index, _mean(pictures), 1, None, "block", {}).rows[0]
            block = state.index.blocks_of(first)[0]
            code = int(state.index.owners()[block])
        return code, self._rows_of(code) if code else state.index.rows_in(block)

    def _passes(self, rows: Ints, query: Floats, code: int) -> list[Sighting]:
        catalogue = self._state.catalogue
        scores = self._evidence.index.cosines(rows, query)
        track = outliers_apart(catalogue.tracks(rows))
        order = np.lexsort((-scores, track))
        starts = np.unique(track[order], return_index=True)[1]
        best, times = order[starts], catalogue.column("time")[rows[order]]
        first, last = np.fmin.reduceat(times, starts), np.fmax.reduceat(times, starts)
        confirmed = np.maximum.reduceat(catalogue.column("person_id")[rows[order]], starts) > 0
        columns = (
            *(catalogue.values(name, rows[best]) for name in ("camera", "track")),
            *(np.where(np.isnan(one), None, one).tolist() for one in (first, last)),  # type: ignore[call-overload]
            catalogue.values("id", rows[best]),
            *(one.tolist() for one in (scores[best], confirmed, np.diff([*starts, len(rows)]))),
        )
        person_id, name = catalogue.census().who(code)
        found = [Sighting._make((*own, name, person_id)) for own in zip(*columns, strict=True)]
        return [found[at] for at in np.argsort(first, kind="stable")]  # NaN sorts last


def _mean(rows: Floats) -> Floats:
    return directions(rows.sum(axis=0, keepdims=True))
