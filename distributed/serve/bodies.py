"""Routes that take either JSON or a multipart form: reading the body, and describing it."""

import asyncio
from typing import Any, get_origin

import orjson
from fastapi import HTTPException, Request, Response
from pydantic import BaseModel
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from cluster.base import InputError, require
from distributed.serve.schemas import MOST_BYTES, MOST_PIXELS
from reid.client import MOST_IMAGES
from reid.data.decode import Named, TooLargeError, pixel_count

_FORM = "multipart/form-data"


class _InMemory(MultiPartParser):
    spool_max_size = MOST_BYTES  # an upload never reaches the disk


def as_json(content: object) -> Response:
    """Named tuples become objects. It is far quicker than FastAPI's own checked encoding."""
    return Response(orjson.dumps(content, lambda one: one._asdict()), media_type="application/json")


def at_most(count: int, limit: int, things: str) -> None:
    if count > limit:
        raise TooLargeError(f"A request may have at most {limit} {things}, not {count}.")


async def read[J: BaseModel, F: BaseModel](
    request: Request, in_json: type[J], as_form: type[F]
) -> J | F:
    """A form's `image` becomes a list of `Named` files."""
    if not request.headers.get("content-type", "").lower().startswith(_FORM):
        try:
            return in_json.model_validate(orjson.loads(await request.body()))
        except orjson.JSONDecodeError as error:
            raise InputError(f"The body is neither JSON nor a multipart form: {error}") from error
    try:
        form = await _InMemory(request.headers, request.stream()).parse()
    except (MultiPartException, ValueError, LookupError) as error:
        raise HTTPException(422, f"Cannot read the form: {error}") from error
    fields: dict[str, Any] = {}
    for name, value in form.multi_items():
        require(
            isinstance(value, UploadFile) == (name == "image"),
            "Files go in the field image, and it takes only files: no path or URL is opened.",
        )
        plain: Any = value
        if isinstance(value, UploadFile):
            plain = Named(value.filename or "image", await value.read())
        if (
            name in as_form.model_fields
            and get_origin(as_form.model_fields[name].annotation) is list
        ):
            fields.setdefault(name, []).append(plain)
        else:
            require(name not in fields, f"The form has {name} twice.")
            fields[name] = plain
    at_most(len(fields.get("image", ())), MOST_IMAGES, "images")
    pixels = await asyncio.to_thread(sum, map(pixel_count, fields.get("image", ())))
    at_most(pixels, MOST_PIXELS, "pixels in all")
    return as_form.model_validate(fields)


def described(in_json: type[BaseModel], as_form: type[BaseModel]) -> dict[str, Any]:
    """The OpenAPI of such a body."""

    def inlined(part: Any, definitions: dict[str, Any]) -> Any:
        if isinstance(part, list):
            return [inlined(item, definitions) for item in part]
        if not isinstance(part, dict):
            return part
        part = definitions[part["$ref"].rpartition("/")[2]] if "$ref" in part else part
        return {key: inlined(value, definitions) for key, value in part.items()}

    schemas = {"application/json": in_json.model_json_schema(), _FORM: as_form.model_json_schema()}
    content = {kind: {"schema": inlined(s, s.pop("$defs", {}))} for kind, s in schemas.items()}
    return {"requestBody": {"required": True, "content": content}}
