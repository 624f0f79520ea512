"""The bodies that the service takes and returns, and its limits."""

from base64 import b64decode
from typing import Annotated, Any, Literal

import fastapi
import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    Json,
    SkipValidation,
    WithJsonSchema,
    create_model,
)

from reid.data.decode import MAX_PIXELS
from reid.data.schema import FACTS, MODALITY, TIME, Fact, Modality
from reid.gallery import records
from reid.ranking.registry import SERVED

MOST_BYTES = 64 << 20
MOST_PIXELS = 2 * MAX_PIXELS
MOST_RECORDS = 10_000
MOST_TOP = 1000
MOST_WAITING = 64
MOST_UPLOADS = 512
MOST_STREAMS = 64


def _unpacked(rows: list[Any]) -> list[Any]:
    return [np.frombuffer(b64decode(row), "<f4") if isinstance(row, str) else row for row in rows]


Text = str | int
Moment = Annotated[str | float, Field(description="ISO 8601, or seconds since 1970.")]
Ids = Annotated[list[Text], Field(max_length=MOST_RECORDS)]
Embeddings = Annotated[
    list[SkipValidation[list[float] | str]],  # NumPy checks the numbers, far quicker
    Field(min_length=1, description="Each is numbers, or base64 of little-endian float32."),
    AfterValidator(_unpacked),
]
Start = Annotated[int, fastapi.Query(ge=0, le=2**31)]
Count = Annotated[int, fastapi.Query(ge=1, le=100)]
Upload = Annotated[Any, WithJsonSchema({"type": "string", "format": "binary"})]
Uploads = Annotated[list[Upload], Field(min_length=1)]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


def _one(fact: Fact) -> Any:
    """Return the type of one value of a fact, in JSON."""
    return {MODALITY: Modality, TIME: Moment}.get(fact.kind, Text)


def _model(name: str, fields: dict[str, Any], base: type[BaseModel] = Body) -> Any:
    return create_model(name, __base__=base, **fields)


_OPTIONAL = [fact for fact in FACTS if fact.kind is not MODALITY]
_list_of: Any = list
_JsonFacts: Any = _model(
    "JsonFacts", {f.plural: (_one(f) | _list_of[_one(f) | None] | None, None) for f in _OPTIONAL}
)
_FormFacts: Any = _model("FormFacts", {fact.name: (list[str], []) for fact in _OPTIONAL})
Where: Any = _model(
    "Where",
    {f.name: (_one(f) | _list_of[_one(f)] | None, None) for f in FACTS if f.filters}
    | dict.fromkeys(("since", "until"), (Moment | None, None)),
)
Record: Any = _model("Record", records.RECORD_FIELDS, BaseModel)
Hit: Any = _model("Hit", records.HIT_FIELDS, BaseModel)
Person: Any = _model("Person", records.Person.__annotations__, BaseModel)
Group: Any = _model("Group", records.Group.__annotations__, BaseModel)
Sighting: Any = _model("Sighting", records.Sighting.__annotations__, BaseModel)


class Query(Body):
    top: int = Field(10, ge=1, le=MOST_TOP)
    ranker: Literal[SERVED] = "block"  # type: ignore[valid-type]
    together: bool = Field(False, description="All the queries show one person: one answer.")
    by_track: bool = Field(False, description="Only the best hit of each track.")


class EmbeddingSearch(Query):
    embeddings: Embeddings | None = None
    like: Ids | None = Field(None, description="Stored ids, whose tracks are then the one query.")
    modality: Modality | None = None
    where: Where | None = None
    model: str | None = Field(None, description="A fingerprint; another model's is refused.")


class ImageSearch(Query):
    image: Uploads
    modality: Modality
    where: Json[Where] | None = None


class EmbeddingAddition(_JsonFacts):
    ids: list[Text]
    embeddings: Embeddings
    modality: Modality | list[Modality] = "visible"
    model: str | None = None


class ImageAddition(_FormFacts):
    """Give each fact, such as `person`, once, or once for each image."""

    image: Uploads
    modality: Modality
    id: list[str] = Field([], description="One for each image. By default, the files' names.")


class Sightings(Body):
    person: Text | None = Field(None, description="A name or an id, in place of embeddings.")
    embeddings: Embeddings | None = None
    modality: Modality | None = None
    where: Where | None = None
    model: str | None = None


class ImageSightings(Body):
    image: Uploads
    modality: Modality
    where: Json[Where] | None = None


class Selection(Body):
    ids: Ids


class Naming(Selection):
    person: Text | None


class Split(Selection):
    name: Text | None = None


class Merge(Body):
    person: Text
    into: Text


class Renaming(Body):
    person: Text
    name: Text | None


class Watch(Body):
    person: Text
    watched: bool = True


class Calibration(Body):
    rate: float = Field(gt=0, lt=1)


class Retention(Body):
    days: float | None = Field(gt=0, description="Null is for ever.")


class PersonAndRecords(BaseModel):
    person: Person
    records: list[Record]


class Answer(BaseModel):
    """Unless the gallery is calibrated, all but `hits` are null."""

    hits: list[Hit]
    person: str | None
    match: bool | None
    confidence: float | None
    verdict: records.Verdict | None
    person_id: str | None
    candidate: str | None


class Results(BaseModel):
    results: list[Answer]
    warnings: list[str] = []


class Problem(BaseModel):
    detail: str
