"""The bodies that the service takes and returns, and its limits."""

from base64 import b64decode
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    Json,
    SkipValidation,
    WithJsonSchema,
)

MOST_BYTES = 64 << 20
MOST_IMAGES = 64
MOST_QUERIES = 1024
MOST_RECORDS = 10_000
MOST_TOP = 1000
MOST_HITS = 100_000
MOST_WAITING = 64


def _unpacked(rows: list[Any]) -> list[Any]:
    return [np.frombuffer(b64decode(row), "<f4") if isinstance(row, str) else row for row in rows]


Modality = Literal["visible", "infrared"]
Text = str | int
Moment = Annotated[str | float, Field(description="ISO 8601, or seconds since 1970.")]
Ids = Annotated[list[Text], Field(max_length=MOST_RECORDS)]
Embeddings = Annotated[
    list[SkipValidation[list[float] | str]],  # NumPy checks the numbers, far quicker
    Field(min_length=1, description="Each is numbers, or base64 of little-endian float32."),
    AfterValidator(_unpacked),
]
Upload = Annotated[Any, WithJsonSchema({"type": "string", "format": "binary"})]
Uploads = Annotated[list[Upload], Field(min_length=1)]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Where(Body):
    modality: Modality | None = None
    camera: Text | list[Text] | None = None
    since: Moment | None = None
    until: Moment | None = None


class Query(Body):
    top: int = Field(10, ge=1, le=MOST_TOP)
    ranker: Literal["block", "anfi", "cosine"] = "block"


class EmbeddingSearch(Query):
    embeddings: Embeddings
    modality: Modality | None = None
    where: Where | None = None
    model: str | None = Field(None, description="A fingerprint; another model's is refused.")


class ImageSearch(Query):
    image: Uploads
    modality: Modality
    where: Json[Where] | None = None


class EmbeddingAddition(Body):
    ids: list[Text]
    embeddings: Embeddings
    modality: Modality | list[Modality] = "visible"
    people: Text | list[Text | None] | None = None
    cameras: Text | list[Text | None] | None = None
    times: Moment | list[Moment | None] | None = None
    model: str | None = None


class ImageAddition(Body):
    """Give `person`, `camera` and `time` once, or once for each image."""

    image: Uploads
    modality: Modality
    id: list[str] = Field([], description="One for each image. By default, the files' names.")
    person: list[str] = []
    camera: list[str] = []
    time: list[str] = []


class Erasure(Body):
    ids: Ids


class Naming(Body):
    ids: Ids
    person: Text | None


class Record(BaseModel):
    id: str
    person: str | None
    modality: Modality
    camera: str | None
    time: float | None
    block: int


class Hit(Record):
    distance: float
    similarity: float


class Answer(BaseModel):
    """Unless the gallery is calibrated, all but `hits` are null."""

    hits: list[Hit]
    person: str | None
    match: bool | None
    confidence: float | None


class Results(BaseModel):
    results: list[Answer]
    warnings: list[str] = []


class Problem(BaseModel):
    detail: str
