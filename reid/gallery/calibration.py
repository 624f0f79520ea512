"""Saying "no match": how near strangers come, and what an answer may therefore assert."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from cluster.base import Floats, Ints, Mask, numbered, require
from reid.gallery.batch import Batch
from reid.gallery.index import Index
from reid.gallery.records import Answer, Hit
from reid.gallery.search import search

OWN = "gallery"  # the probes that are the gallery's own records
GROWTH = 1.25  # false matches grow with the gallery, so a calibration lapses beyond this
_OWN_BLOCKS, _OWN_ROWS = 400, 5000
_RESAMPLES, _CERTAINTY = 200, 0.95
_SHARES = np.linspace(0, 1, 201)


@dataclass(frozen=True)
class Calibration:
    """By the kind of probe, a modality or `OWN`: the threshold, and strangers' similarities."""

    rate: float
    records: int
    thresholds: dict[str, float]
    quantiles: dict[str, list[float]]

    def answer(self, hits: list[Hit], modality: str | None) -> Answer:
        """A query of unknown modality is held to the strictest threshold."""
        strictest = max(self.thresholds, key=self.thresholds.__getitem__)
        kind = modality if modality in self.thresholds else OWN
        kind = kind if modality and kind in self.thresholds else strictest
        if not hits or hits[0].similarity <= (threshold := self.thresholds[kind]):
            match = False
            names = set()
        else:
            near = (h for h in hits if h.block == hits[0].block and h.similarity > threshold)
            match = True
            names = {hit.person for hit in near} - {None}
        best = hits[0].similarity if hits else -1
        confidence = float(np.interp(best, self.quantiles[kind], _SHARES))
        return Answer(hits, names.pop() if len(names) == 1 else None, match, confidence)


class Probes:
    """Searches made as if each probe's own person were not in the gallery."""

    def __init__(self, index: Index) -> None:
        self._index = index
        self._found: dict[str, list[tuple[Floats, Ints]]] = {}

    def add(self, kind: str, embeddings: Floats, own: Mask) -> None:
        allowed = self._index.catalogue.live & ~own
        if allowed.any():
            found = search(self._index, embeddings, 1, allowed if own.any() else None, "cosine", {})
            rival = self._index.blocks_of(found.rows[:, 0])
            self._found.setdefault(kind, []).append((found.cosines[:, 0], rival))

    def add_given(self, images: Batch) -> None:
        """Those with no name are taken to be strangers."""
        places: dict[tuple[str, str | None], list[int]] = {}
        for at, key in enumerate(
            zip(images.columns["modality"], images.columns["person"], strict=True)
        ):
            places.setdefault(key, []).append(at)
        for (modality, person), own in places.items():
            self.add(modality, images.embeddings[own], self._index.catalogue.named(person))

    def add_own(self) -> None:
        """A sample of the records, each without its block and anyone named in that."""
        index = self._index
        catalogue = self._index.catalogue
        rng = np.random.default_rng(0)
        rows = catalogue.rows()
        block = index.blocks_of(rows)
        chosen = rng.permutation(np.unique(block))[:_OWN_BLOCKS]
        for members in (rows[block == one] for one in chosen):
            own = np.zeros_like(catalogue.live)
            own[members] = True
            for person in set(catalogue.values("person", members)) - {None}:
                own |= catalogue.named(person)
            probes = rng.permutation(members)[: _OWN_ROWS // len(chosen)]
            self.add(OWN, index.store.embeddings(probes), own)

    def calibration(self, rate: float) -> Calibration:
        thresholds = {}
        quantiles = {}
        needed = int(np.ceil(1 / rate))
        for kind, parts in self._found.items():
            similarity, rival = map(np.concatenate, zip(*parts, strict=True))
            if len(similarity) >= needed:
                thresholds[kind] = _threshold(similarity, rival, rate)
                quantiles[kind] = np.quantile(similarity, _SHARES).tolist()
            require(
                kind in thresholds or kind == OWN,
                f"A false-match rate of {rate:g} takes at least {needed} {kind} images to measure, "
                f"not {len(similarity)}.",
            )
        require(
            thresholds,
            f"The gallery is too small to measure a false-match rate of {rate:g} on itself. Give "
            f"at least {needed} images of other people, or choose a higher rate.",
        )
        return Calibration(rate, len(self._index.catalogue.row_of), thresholds, quantiles)


def _threshold(similarity: Floats, rival: Ints, rate: float) -> float:
    """An upper confidence bound on the quantile. A look-alike's images fail together, so the probes
    are resampled by the block that they come nearest to."""
    order = np.argsort(-similarity)
    rng = np.random.default_rng(0)
    block = numbered(rival)[order]
    tops = []
    for _ in range(_RESAMPLES):
        passed = rng.exponential(size=block.max() + 1)[block].cumsum()
        tops.append(similarity[order[np.searchsorted(passed, rate / GROWTH * passed[-1])]])
    # A few dozen people may include no look-alike at all, so the bulk's spread sets a floor.
    floor = similarity.mean() + NormalDist().inv_cdf(1 - rate / 4) * similarity.std()
    return float(max(np.quantile(tops, _CERTAINTY), min(floor, (1 + similarity.max()) / 2)))
