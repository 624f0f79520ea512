"""What comes out of a gallery."""

from typing import Any, NamedTuple

from reid.data.schema import FACTS, PERSON

RECORD_FACTS = sorted(FACTS, key=lambda fact: fact.kind is not PERSON)  # the person comes first
RECORD_FIELDS = {"id": str, **{fact.name: fact.kind.python for fact in RECORD_FACTS}, "block": int}
HIT_FIELDS = RECORD_FIELDS | {"distance": float, "similarity": float}

_named_tuple: Any = NamedTuple  # a type checker cannot follow fields that come from the schema
_RecordFields: Any = _named_tuple("Record", list(RECORD_FIELDS.items()))
_HitFields: Any = _named_tuple("Hit", list(HIT_FIELDS.items()))


class Record(_RecordFields):
    """One image: its `id`, each of the schema's facts, and its `block`.

    `time` is in seconds since 1970. Block numbers may change with the gallery.
    """

    __slots__ = ()


class Hit(_HitFields):
    """A `Record`, with the ranker's `distance` to the query and the plain cosine `similarity`."""

    __slots__ = ()


class Answer(NamedTuple):
    """One query's result. Unless the gallery is calibrated, only `hits` is not None.

    Attributes:
        match: Whether the first hit is nearer than strangers come, at the chosen rate.
        person: If so, the name on the best block's images that are that near, if they agree.
        confidence: The share of strangers whose best similarity is below the first hit's.
    """

    hits: list[Hit]
    person: str | None = None
    match: bool | None = None
    confidence: float | None = None

    def as_dict(self) -> dict[str, object]:
        return self._asdict() | {"hits": [hit._asdict() for hit in self.hits]}
