"""The watch list, and the events that new tracks raise. Nothing is sent anywhere."""

import logging

import numpy as np

from cluster.base import Ints
from reid.gallery.batch import Batch
from reid.gallery.calibration import DEFAULT_RATE
from reid.gallery.core import Who
from reid.gallery.curve import FEWEST_PEOPLE
from reid.gallery.evidence import PEOPLE
from reid.gallery.people import People
from reid.gallery.records import Event, Person

logger = logging.getLogger(__name__)

NOT_READY = (
    f"The watch list raises no events until the gallery holds about {FEWEST_PEOPLE} people, named "
    "or not, or is calibrated on images of strangers."
)
_EARLIER_FRAMES = 64


class Watching(People):
    """The calls of `Gallery` for its watch list. An event is kept on its track's best record."""

    def watch(self, who: Who, watched: bool = True) -> None:
        """Put a person on the watch list, or take them off. It calibrates if need be."""
        state = self._state
        with state.writing(indexed=True):
            settings = state.settings
            person = {str(state.catalogue.census().ids[self._existing(who)])}
            before = set(settings.watched)
            settings.watched = sorted(before | person if watched else before - person)
            state.audit(
                "watch" if watched else "unwatch", person=min(person), watched=len(settings.watched)
            )
            if watched:
                settings.calibration = settings.calibration or {"rate": DEFAULT_RATE}
                if not self._judge.is_ready(self._evidence, settings.calibration, PEOPLE):
                    logger.warning(NOT_READY)

    def watched(self) -> list[Person]:
        with self._state.reading(indexed=True):
            return self._described(
                [code for code in map(self._code, self._state.settings.watched) if code]
            )

    def events(self, after: int = 0, most: int | None = None) -> list[Event]:
        """Return the events whose numbers are above `after`, oldest first."""
        state = self._state
        with state.reading():
            catalogue = state.catalogue
            if after >= state.settings.events:
                return []
            census, number = catalogue.census(), catalogue.column("event")
            rows = np.flatnonzero(catalogue.live & (number > after))
            rows = rows[census.counts[catalogue.column("likely")[rows]] > 0]
            rows = rows[np.argsort(number[rows])][:most]
            names = "event", "likely", "confidence", "id", "camera", "track", "time"
            return [
                Event(int(event), likely, census.names[census.by_id[likely]], *rest)
                for event, likely, *rest in zip(
                    *(catalogue.values(n, rows) for n in names), strict=True
                )
            ]

    def _with_events(self, batch: Batch, replaced: Ints) -> Batch:
        """Mark the arriving tracks that match a watched person, and have raised no event yet."""
        state = self._state
        settings, catalogue, columns = state.settings, state.catalogue, batch.columns
        if not settings.watched:
            return batch
        state.need_index()
        tracks: dict[object, list[int]] = {}
        for at, track in enumerate(columns["track"]):
            if not columns["person_id"][at]:
                tracks.setdefault((columns["camera"][at], track) if track else at, []).append(at)
        earlier = catalogue.by_track([key for key in tracks if isinstance(key, tuple)])
        records = batch.table.to_pylist()
        for key, places in tracks.items():
            rows = np.setdiff1d(earlier.get(key, replaced[:0]), replaced)
            if not catalogue.column("person_id")[rows].any():  # or an operator knows already
                self._mark(batch, records, places, rows)
        return batch.with_records(records)

    def _mark(self, batch: Batch, records: list[dict], places: list[int], earlier: Ints) -> None:
        state, evidence = self._state, self._evidence
        settings, catalogue = state.settings, state.catalogue
        assert settings.calibration
        frames = np.vstack(
            [batch.embeddings[places], evidence.index.stored(earlier[-_EARLIER_FRAMES:])]
        )
        query = evidence.pooled(frames, np.zeros(len(frames), int))
        modality = records[places[0]]["modality"]
        found = self._judge.find(evidence, settings.calibration, query, modality, (PEOPLE,))
        if not found or found.share[0] > settings.calibration["rate"]:
            return
        code = int(found.person[0])
        person = catalogue.census().ids[code]
        refused = " ".join(records[at]["detached"] or "" for at in places).split()
        if (
            person not in settings.watched
            or person in refused
            or code in catalogue.refusals(earlier)[1]
        ):
            return
        for at in places:
            records[at]["likely"] = person
        raised = catalogue.column("event")[earlier] > 0
        if code not in catalogue.column("likely")[earlier[raised]]:
            likeness = evidence.wccn(frames[: len(places)]) @ evidence.table(PEOPLE)[0][code]
            settings.events += 1
            event = {"event": settings.events, "confidence": 1 - float(found.share[0])}
            records[places[likeness.argmax()]] |= event
