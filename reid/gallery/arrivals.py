"""Choosing ids for pictures that have only a file's name, which other pictures may have too."""

import hashlib
import re
from collections import ChainMap
from typing import NamedTuple

import numpy as np

from cluster.base import chunks
from reid.data.schema import SCHEMA
from reid.gallery.batch import Batch
from reid.gallery.state import State

_SAME_COSINE = 0.9999


class Added(NamedTuple):
    """What became of the records that were given to a gallery.

    Attributes:
        ids: The id of each.
        replaced: How many took the place of another record.
        renamed: How many got a mark after their name, which another picture had.
        unchanged: How many were there already, and were left as they were.
        disputed: How many of those were now given another person, camera or time.
    """

    ids: list[str]
    replaced: int = 0
    renamed: int = 0
    unchanged: int = 0
    disputed: int = 0


def unmarked(name: str) -> str:
    """The file's name that an id was made from."""
    return re.sub(r"~[0-9a-f]{12}$", "", name)


class _Holder(NamedTuple):
    """The record that has an id: one that is stored, or an earlier one of those arriving."""

    id: str
    batch: Batch
    at: int


def admitted(state: State, batch: Batch) -> tuple[Batch, Added]:
    """The pictures that are new, with ids that are free. Call it within the write."""
    ids = list[str]()
    new = dict[str, _Holder]()
    disputed = 0
    for part in chunks(np.arange(len(batch.ids))):
        choices = [(batch.ids[at], _marked(batch, at)) for at in part]
        holders = ChainMap(new, _stored(state, [name for pair in choices for name in pair]))
        for at, (name, marked) in zip(part.tolist(), choices, strict=True):
            # The mark is the picture's own hash, so whatever bears it is this picture.
            holder = holders.get(marked) or holders.get(name)
            if holder and (marked in holders or _same(batch, at, holder.batch, holder.at)):
                ids.append(holder.id)
                disputed += _disputes(batch, at, holder.batch, holder.at)
            else:
                free = marked if holder else name
                ids.append(free)
                new[free] = _Holder(free, batch, at)
    places = np.array([holder.at for holder in new.values()], np.int64)
    renamed = sum(holder.id != batch.ids[holder.at] for holder in new.values())
    result = Added(ids, 0, renamed, len(ids) - len(new), disputed)
    return batch.take(places).with_column("id", list(new)), result


def _stored(state: State, names: list[str]) -> dict[str, _Holder]:
    rows = {name: row for name in names if (row := state.catalogue.row(name)) is not None}
    if not rows:
        return {}
    found = state.store.read(np.array(list(rows.values())))
    return {name: _Holder(found.ids[at], found, at) for at, name in enumerate(rows)}


def _marked(batch: Batch, at: int) -> str:
    picture = batch.columns["thumbnail"][at] or batch.embeddings[at].tobytes()
    return f"{batch.ids[at]}~{hashlib.sha256(picture).hexdigest()[:12]}"


def _same(left: Batch, at: int, right: Batch, there: int) -> bool:
    pictures = left.columns["thumbnail"][at], right.columns["thumbnail"][there]
    if all(pictures):
        return pictures[0] == pictures[1]
    return bool(left.embeddings[at] @ right.embeddings[there] > _SAME_COSINE)


def _disputes(given: Batch, at: int, stored: Batch, there: int) -> bool:
    return any(given.columns[n][at] not in (None, stored.columns[n][there]) for n in SCHEMA.names)
