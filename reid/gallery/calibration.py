"""Saying "no match": what an answer may assert, at the false-match rate that was asked for."""

import math
from typing import Any, NamedTuple

import numpy as np

from cluster.base import Floats, Ints, Mask, require
from reid.gallery import probes
from reid.gallery.batch import Batch
from reid.gallery.curve import FEWEST_PEOPLE, Curve
from reid.gallery.evidence import BLOCKS, PEOPLE, SCOPES, Evidence
from reid.gallery.records import Answer, Hit, Verdict
from reid.settings import Values

DEFAULT_RATE = 0.01
OWN = "gallery"  # the probes that are the gallery's own records
_POSSIBLE = 10  # times the rate
_CHANGE = 1.1  # in the number of records or people, after which strangers are measured again


class Finding(NamedTuple):
    """For each query: the `person`'s code, or 0; and the `share` of strangers who do as well."""

    person: Ints
    block: Ints
    share: np.ndarray


class Judge:
    """Decides on matches in one gallery, and measures its own records again as it changes.

    What is stored is the `rate`; and under `given`, by scope, the curves of the images that were
    given to calibrate with, beside the `level` that the gallery's own records had then.
    """

    def __init__(self) -> None:
        self._own: dict[str, Curve | None] = {}
        self._measured: object = None

    def calibrate(
        self, evidence: Evidence, rate: float, images: Batch | None
    ) -> tuple[Values, Values]:
        """Return what to store, and a report of both kinds of error."""
        self._measured = None
        stored: Values = {"rate": rate, "given": {scope: {} for scope in SCOPES}, "level": {}}
        kinds = {}
        for modality in sorted(set(images.columns["modality"]) if images else ()):
            assert images
            some = images.take(np.flatnonzero(images.table["modality"].to_numpy() == modality))
            require(
                len(some) >= (needed := math.ceil(1 / rate)),
                f"A false-match rate of {rate:g} takes at least {needed} {modality} images to "
                f"measure, not {len(some)}.",
            )
            kinds[modality] = probes.given(evidence, some)
            curves = {scope: kinds[modality].curve(evidence, scope) for scope in SCOPES}
            require(
                any(curves.values()), f"Give {modality} images of {FEWEST_PEOPLE} people or more."
            )
            for scope, curve in curves.items():
                stored["given"][scope] |= {modality: curve} if curve else {}
        stored["level"] = {scope: own.level for scope, own in self._owns(evidence).items() if own}
        require(
            kinds or stored["level"],
            f"The gallery is too small to measure a false-match rate on itself: that takes "
            f"{FEWEST_PEOPLE} people. Give images of other people.",
        )
        return stored, self._report(evidence, stored, kinds)

    def find(
        self,
        evidence: Evidence,
        stored: Values,
        queries: Floats,
        modality: str | None,
        scopes: tuple[str, ...] = SCOPES,
        own: dict[str, Ints] | None = None,
    ) -> Finding | None:
        """Find whom each whitened query is most like; None if strangers cannot be measured yet."""
        owners = evidence.index.owners()
        curves = self._curves(evidence, stored, modality)
        if not (curves := {scope: curves[scope] for scope in scopes if scope in curves}):
            return None
        nobody = np.zeros(len(queries), np.int64)
        found = Finding(nobody, nobody - 1, np.ones(len(queries)))
        for scope, curve in curves.items():
            best, lead = evidence.leads(scope, queries, own[scope] if own else None)
            # With two ways to match, each may take half of the rate.
            share = (len(curves) * curve.share(lead)).clip(max=1)
            if scope == PEOPLE:
                found = Finding(best.clip(0), found.block, share)
                continue
            is_named = (found.share <= stored["rate"]) | (owners[best] > 0)
            better = ~is_named & (share < found.share)
            person, block = np.where(better, 0, found.person), np.where(better, best, found.block)
            found = Finding(person, block, np.where(better, share, found.share))
        return found

    def is_ready(self, evidence: Evidence, stored: Values, scope: str | None = None) -> bool:
        curves = self._curves(evidence, stored, None)
        return scope in curves if scope else bool(curves)

    def _curves(self, evidence: Evidence, stored: Values, modality: str | None) -> dict[str, Curve]:
        """Choose a curve for each scope in which there is someone. Unknown modality is held to
        the strictest."""
        index = evidence.index
        unnamed = (index.owners() == 0) & (
            index.cells.of_blocks.counts[: len(index.cells.block)] > 0
        )
        wanted = {PEOPLE: len(index.catalogue.census().people), BLOCKS: unnamed.any()}
        chosen = {}
        for scope, own in self._owns(evidence).items():
            then = stored.get("level", {}).get(scope)
            rise = own.level - then if own and then is not None else 0
            saved = stored.get("given", {}).get(scope, {})
            curves: dict[Any, Curve] = {kind: Curve(*saved[kind]).raised(rise) for kind in saved}
            curves |= {OWN: own} if own else {}
            if curves and wanted[scope]:
                strictest = max(curves.values(), key=lambda one: one.threshold(stored["rate"]))
                chosen[scope] = curves.get(modality) or (own if modality else None) or strictest
        return chosen

    def _owns(self, evidence: Evidence) -> dict[str, Curve | None]:
        catalogue = evidence.index.catalogue
        counts = len(catalogue.row_of), len(catalogue.census().people)
        sizes = [evidence.model, *(round(math.log(1 + count, _CHANGE)) for count in counts)]
        with evidence.index.deriving:
            if sizes != self._measured:
                self._own = {
                    scope: probes.own(evidence, scope).curve(evidence, scope) for scope in SCOPES
                }
                self._measured = sizes
            return self._own

    def _report(
        self, evidence: Evidence, stored: Values, kinds: dict[str, probes.Probes]
    ) -> Values:
        rate = stored["rate"]
        has_people = self.is_ready(evidence, stored, PEOPLE)
        scope = PEOPLE if has_people else BLOCKS
        thresholds = {}
        matched: list[Mask] = []
        missed: list[Mask] = [np.empty(0, bool)]
        for kind, some in (kinds or {OWN: probes.own(evidence, scope)}).items():
            curves = self._curves(evidence, stored, kind)
            require(curves, f"There are too few people in the gallery to measure {kind} images on.")
            thresholds[kind] = curves[scope].threshold(rate / len(curves))
            absent = self.find(evidence, stored, some.queries, kind, own=some.own)
            assert absent
            matched.append(absent.share <= rate)
            if kind != OWN:
                present = self.find(evidence, stored, some.queries, kind)
                assert present
                is_named = (present.share <= rate) & (present.person == some.own[PEOPLE])
                missed.append(~is_named[some.own[PEOPLE] > 0])
        if has_people and not sum(map(len, missed)):
            curves = self._curves(evidence, stored, OWN)
            missed.append(len(curves) * curves[PEOPLE].share(probes.own_known(evidence)) > rate)
        strangers, known = np.concatenate(matched), np.concatenate(missed)
        return {
            "rate": rate,
            "thresholds": thresholds,
            "strangers": len(strangers),
            "strangers_matched": int(strangers.sum()),
            "known": len(known),
            "known_missed": int(known.sum()),
        }


def verdict_of(share: float, rate: float) -> Verdict:
    if share <= rate:
        return "match"
    return "possible" if share <= min(_POSSIBLE * rate, (1 + rate) / 2) else "no match"


def answer(
    hits: list[Hit], share: float, rate: float, who: tuple[str | None, str | None]
) -> Answer:
    """Put a finding into words. `who` is its person's id and name, if any."""
    verdict = verdict_of(share, rate)
    person_id, name = who if verdict == "match" else (None, None)
    candidate = None if verdict == "no match" else who[0]
    return Answer(hits, name, verdict == "match", 1 - share, verdict, person_id, candidate)
