"""The watch list, and the events that new tracks raise. Nothing is sent anywhere."""

import logging
from typing import NamedTuple

import numpy as np

from cluster.base import Ints
from reid.data.schema import MODALITIES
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


class _Track(NamedTuple):
    """An arriving track: its `places` in the batch, and its `earlier` rows in the gallery."""

    places: list[int]
    earlier: Ints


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
        if not (state.settings.watched and (calibration := state.settings.calibration)):
            return batch
        state.need_index()
        evidence, records = self._evidence, batch.table.to_pylist()
        tracks = self._arriving(batch, replaced)
        for modality in MODALITIES:
            own = [one for one in tracks if records[one.places[0]]["modality"] == modality]
            if not own:
                continue
            earlier = [one.earlier[-_EARLIER_FRAMES:] for one in own]
            places = [one.places for one in own]
            frames = (
                batch.embeddings[np.concatenate(places)],
                evidence.index.stored(np.concatenate(earlier)),
            )
            track = [np.arange(len(own)).repeat(list(map(len, part))) for part in (places, earlier)]
            queries = evidence.pooled(np.vstack(frames), np.concatenate(track))
            if found := self._judge.find(evidence, calibration, queries, modality, (PEOPLE,)):
                for at in np.flatnonzero(found.share <= calibration["rate"]):
                    self._mark(batch, records, own[at], int(found.person[at]), 1 - found.share[at])
        return batch.with_records(records)

    def _arriving(self, batch: Batch, replaced: Ints) -> list[_Track]:
        """Leave out the tracks that an operator has confirmed."""
        catalogue, columns = self._state.catalogue, batch.columns
        places: dict[object, list[int]] = {}
        for at, track in enumerate(columns["track"]):
            places.setdefault((columns["camera"][at], track) if track else at, []).append(at)
        stored = catalogue.by_track([key for key in places if isinstance(key, tuple)])
        going = set(replaced.tolist())
        tracks = (
            _Track(
                own, np.array([row for row in stored.get(key, ()) if row not in going], np.int64)
            )
            for key, own in places.items()
        )
        return [
            track
            for track in tracks
            if not any(columns["person_id"][at] for at in track.places)
            and not catalogue.column("person_id")[track.earlier].any()
        ]

    def _mark(
        self, batch: Batch, records: list[dict], track: _Track, code: int, confidence: float
    ) -> None:
        settings, catalogue, evidence = self._state.settings, self._state.catalogue, self._evidence
        person, (places, earlier) = catalogue.census().ids[code], track
        refused = " ".join(records[at]["detached"] or "" for at in places).split()
        if (
            person not in settings.watched
            or person in refused
            or code in catalogue.refusals(earlier)[1]
        ):
            return
        for at in places:
            records[at]["likely"] = person
        raised = earlier[catalogue.column("event")[earlier] > 0]
        if code not in catalogue.column("likely")[raised]:
            likeness = evidence.wccn(batch.embeddings[places]) @ evidence.table(PEOPLE)[0][code]
            settings.events += 1
            records[places[likeness.argmax()]] |= {
                "event": settings.events,
                "confidence": confidence,
            }
