"""Choosing ids for pictures that have only a file's name, which other pictures may have too."""

import hashlib
import re
from typing import NamedTuple

import numpy as np

from cluster.shards import chunks
from cluster.vectors import Ints
from reid.gallery.records import Batch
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


def admitted(state: State, batch: Batch) -> tuple[Batch, Added]:
    """The pictures that are new, with ids that are free. Call it within the write."""
    ids, new, disputed = list[str](), dict[str, int](), 0
    for part in chunks(np.arange(len(batch.ids))):
        choices = [(_marked(batch, at), batch.ids[at]) for at in part]
        rows = state.catalogue.find(name for pair in choices for name in pair)
        stored = state.store.read(rows) if len(rows) else batch
        place = {row: at for at, row in enumerate(rows.tolist())}
        for at, (marked, name) in zip(part.tolist(), choices, strict=True):
            holders = {one: (batch, new[one]) for one in (marked, name) if one in new}
            for one in (marked, name):
                if (row := state.catalogue.row(one)) is not None:
                    holders[one] = stored, place[row]
            # The mark is the picture's own hash, so whatever bears it is this picture.
            same = marked in holders or (name in holders and _same(batch, at, *holders[name]))
            if same:
                holder, there = holders.get(marked) or holders[name]
                ids.append(marked if holder is batch and marked in holders else holder.ids[there])
                disputed += _disputes(batch, at, holder, there)
            else:
                ids.append(marked if name in holders else name)
                new[ids[-1]] = at
    places: Ints = np.array(list(new.values()), np.int64)
    renamed = sum(name != batch.ids[at] for name, at in new.items())
    result = Added(ids, 0, renamed, len(ids) - len(new), disputed)
    return batch.take(places)._replace(ids=list(new)), result


def _marked(batch: Batch, at: int) -> str:
    picture = batch.thumbnails[at] or batch.embeddings[at].tobytes()
    return f"{batch.ids[at]}~{hashlib.sha256(picture).hexdigest()[:12]}"


def _same(left: Batch, at: int, right: Batch, there: int) -> bool:
    if left.thumbnails[at] and right.thumbnails[there]:
        return left.thumbnails[at] == right.thumbnails[there]
    return bool(left.embeddings[at] @ right.embeddings[there] > _SAME_COSINE)


def _disputes(given: Batch, at: int, stored: Batch, there: int) -> bool:
    return (
        given.people[at] not in (None, stored.people[there])
        or given.cameras[at] not in (None, stored.cameras[there])
        or given.modality[at] != stored.modality[there]
        or not (np.isnan(given.times[at]) or given.times[at] == stored.times[there])
    )
