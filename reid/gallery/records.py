"""What comes out of a gallery."""

from typing import Any, Literal, NamedTuple

from reid.data.schema import FACTS

# Fields are only ever appended, so the first release's keep their places.
_KNOWN: dict[str, object] = {fact.name: fact.kind.python for fact in FACTS}
_FIRST = {
    "id": str,
    **{n: _KNOWN[n] for n in ("person", "modality", "camera", "time")},
    "block": int,
}
_PEOPLE = dict.fromkeys(("person_id", "suggested"), str | None)
RECORD_FIELDS = _FIRST | _KNOWN | _PEOPLE
HIT_FIELDS = _FIRST | {"distance": float, "similarity": float} | _KNOWN | _PEOPLE

_named_tuple: Any = NamedTuple  # a type checker cannot follow fields that come from the schema
_RecordFields: Any = _named_tuple("Record", list(RECORD_FIELDS.items()))
_HitFields: Any = _named_tuple("Hit", list(HIT_FIELDS.items()))

Verdict = Literal["match", "possible", "no match"]


class Record(_RecordFields):
    """One image: its `id`, each of the schema's facts, and its `block`.

    `time` is in seconds since 1970. Block numbers may change with the gallery. `person` and
    `person_id` are what an operator confirmed. Otherwise `suggested` may hold a person's id.
    """

    __slots__ = ()


class Hit(_HitFields):
    """A `Record`, with the ranker's `distance` to the query and the plain cosine `similarity`."""

    __slots__ = ()


class Answer(NamedTuple):
    """One query's result. Unless the gallery is calibrated, only `hits` is not None.

    Attributes:
        person: The name of whoever it matches; likewise `person_id`.
        match: Whether the `verdict` is a match.
        confidence: The share of strangers who come less near to anyone than this.
        candidate: The id of the person whom it matches, or possibly is.
    """

    hits: list[Hit]
    person: str | None = None
    match: bool | None = None
    confidence: float | None = None
    verdict: Verdict | None = None
    person_id: str | None = None
    candidate: str | None = None

    def as_dict(self) -> dict[str, object]:
        return self._asdict() | {"hits": [hit._asdict() for hit in self.hits]}


class Person(NamedTuple):
    """Someone whom an operator confirmed. The `id` lasts for as long as any of their records.

    Attributes:
        records: How many are confirmed, and likewise how many are `suggested`.
        pictures: The ids of a few.
    """

    id: str
    name: str | None
    records: int
    suggested: int
    watched: bool
    pictures: list[str]


class Group(NamedTuple):
    """A block in which nobody is confirmed: its number of `records`, and the ids of a few."""

    records: int
    pictures: list[str]


class Sighting(NamedTuple):
    """One pass by one camera.

    Attributes:
        best: The id of its picture that is most like the person or the query; `score` is that
            cosine.
        confirmed: Whether an operator confirmed any of it as `person_id`'s, who is named `person`.
    """

    camera: str | None
    track: str | None
    start: float | None
    end: float | None
    best: str
    score: float
    confirmed: bool
    pictures: int
    person: str | None
    person_id: str | None


class Event(NamedTuple):
    """A new track matched someone on the watch list. `number` only rises; `best` is a record."""

    number: int
    person_id: str
    person: str | None
    confidence: float
    best: str
    camera: str | None
    track: str | None
    time: float | None
