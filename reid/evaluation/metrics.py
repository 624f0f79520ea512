"""CMC, mAP and mINP, by counting what precedes each true match instead of sorting the gallery."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.typing import ArrayLike, NDArray

from cluster.base import Floats, InputError, Ints, in_threads, numbered, per_row, require
from reid.data.names import STRANGER_MARKS, plain_name

RANKS = (1, 5, 10, 20)


class _Rule(NamedTuple):
    same_room: bool  # camera 3 ignores camera 2
    same_camera: bool  # a query ignores its own person under its own camera number
    unique: bool  # CMC counts each wrong person once


PROTOCOLS = {
    "sysu": _Rule(same_room=True, same_camera=False, unique=True),
    "market": _Rule(same_room=False, same_camera=True, unique=False),
    "track": _Rule(same_room=False, same_camera=True, unique=False),  # given tracks as cameras
    "llcm": _Rule(same_room=False, same_camera=True, unique=True),
    "plain": _Rule(same_room=False, same_camera=False, unique=False),
}


@dataclass(frozen=True)
class Scores:
    """Fractions, averaged over the queries that have a true match.

    Attributes:
        cmc: `cmc[r - 1]` is the share with a match in the first r; at least 20 long.
        skipped: How many queries had no valid match.
        precisions: Each query's average precision; NaN where it was skipped.
    """

    cmc: NDArray[np.float64]
    map: float
    minp: float
    skipped: int
    precisions: NDArray[np.float64]


class Identities(NamedTuple):
    """Who is in each query and gallery image, and what a protocol leaves out, as numbers."""

    query_person: Ints
    gallery_person: Ints
    query_camera: Ints
    gallery_camera: Ints
    rule: _Rule

    @classmethod
    def of(
        cls,
        shape: tuple[int, ...],
        people: tuple[ArrayLike, ArrayLike],
        cameras: tuple[ArrayLike | None, ArrayLike | None],
        protocol: str,
    ) -> "Identities":
        require(protocol in PROTOCOLS, f"No protocol {protocol!r}; choose from {list(PROTOCOLS)}.")
        rule = PROTOCOLS[protocol]
        person = _joined(shape, people, "person")
        if protocol == "plain":
            camera = np.zeros(len(person), np.int64)
        else:
            require(
                all(side is not None for side in cameras),
                f"The {protocol} protocol needs cameras. Give them, or use protocol='plain'.",
            )
            camera = _joined(shape, cameras, "camera")
        if rule.same_room:
            require(
                all(str(name).removesuffix(".0") in tuple("123456") for name in np.unique(camera)),
                "The sysu protocol needs SYSU-MM01's camera numbers, 1 to 6.",
            )
            camera = camera.astype(float).astype(np.int64)
        else:
            camera = numbered(camera)
        stranger = np.isin(person.astype(str), STRANGER_MARKS)
        person = np.where(stranger, len(person) + np.arange(len(person)), numbered(person))
        person = numbered(person)
        cut = shape[0]
        return cls(person[:cut], person[cut:], camera[:cut], camera[cut:], rule)

    def counted(self, query: int) -> NDArray[np.bool_]:
        """Which gallery images the protocol keeps for one query."""
        return _counted(self, query)


def _joined(shape: tuple[int, ...], sides: tuple[Any, ...], name: str) -> np.ndarray:
    named = zip(sides, shape, ("query", "gallery"), strict=True)
    values = np.concatenate([per_row(side, size, f"{role}_{name}") for side, size, role in named])
    if values.dtype.kind in "iu":
        return values
    require(
        all(value is not None and value == value for value in values.tolist()),
        f"A {name} is None or NaN. Give every one; a stranger's person is -1.",
    )
    return values if values.dtype.kind == "f" else np.array([plain_name(str(v)) for v in values])


def score(
    distances: ArrayLike,
    query_person: ArrayLike,
    gallery_person: ArrayLike,
    query_camera: ArrayLike | None = None,
    gallery_camera: ArrayLike | None = None,
    protocol: str = "sysu",
) -> Scores:
    """Score a (queries, gallery) distance matrix. Ties go to the lower gallery index.

    Args:
        protocol: "sysu", "market", "llcm" or "plain", which needs no cameras.
        gallery_person: -1 marks a stranger, who matches nobody; likewise in `query_person`.

    Raises:
        InputError: A distance is NaN, the shapes disagree, or no query has a valid match.

    >>> scores = score([[0.1, 0.2, 0.3]], ["Ada"], ["Bo", "Ada", "Cy"], protocol="plain")
    >>> scores.cmc[:3].tolist(), scores.map
    ([0.0, 1.0, 1.0], 0.5)
    """
    matrix = np.asarray(distances)
    require(matrix.ndim == 2, f"Distances must have shape (queries, gallery), not {matrix.shape}.")
    people, cameras = (query_person, gallery_person), (query_camera, gallery_camera)
    return score_slices(
        [(slice(0, len(matrix)), matrix)], Identities.of(matrix.shape, people, cameras, protocol)
    )


def score_slices(matrix: Iterable[tuple[slice, np.ndarray]], identities: Identities) -> Scores:
    """Score a matrix that arrives as consecutive slices of its rows, as `score` does."""
    parts = [np.empty((0, 3))]
    for queries, part in matrix:
        rows = np.ascontiguousarray(part, np.result_type(part, np.float32))
        require(not np.isnan(rows.min(initial=0)), "The distances contain NaN.")
        parts += in_threads(_score_rows, slice(0, len(rows)), rows, queries.start, identities)
    results = np.concatenate(parts)
    rank, precision, penalty = results[~np.isnan(results[:, 0])].T
    if not len(rank):
        raise InputError(
            f"None of the {len(results)} queries has a valid match in the gallery. Check that "
            "both name their people alike, and that the protocol does not exclude every match."
        )
    length = max(RANKS[-1], len(identities.gallery_person))
    cmc = np.bincount(rank.astype(int), minlength=length).cumsum() / len(rank)
    skipped = len(results) - len(rank)
    return Scores(cmc, float(precision.mean()), float(penalty.mean()), skipped, results[:, 1])


@numba.njit(cache=True, nogil=True)
def _counted(who: Identities, query: int) -> NDArray[np.bool_]:
    person, camera = who.query_person[query], who.query_camera[query]
    other_room = 2 if who.rule.same_room and camera == 3 else -1
    own_camera = camera if who.rule.same_camera else -1
    counted = np.empty(len(who.gallery_person), np.bool_)
    for item in range(len(counted)):
        own = (who.gallery_camera[item] == own_camera) & (who.gallery_person[item] == person)
        counted[item] = not (own | (who.gallery_camera[item] == other_room))
    return counted


@numba.njit(cache=True, nogil=True)
def _score_rows(start: int, stop: int, part: Floats, first: int, who: Identities) -> Floats:
    """Per row: the first match's rank from 0, AP and INP; or NaN, if nothing matches."""
    results = np.full((stop - start, 3), np.nan)
    people = who.gallery_person
    seen_by = np.full(len(people) + len(who.query_person), -1)
    rivals = np.empty(len(people) + 1, np.int64)
    for row in range(start, stop):
        distances = part[row]
        counted = _counted(who, first + row)
        own = people == who.query_person[first + row]
        matches = np.flatnonzero(own & counted)
        if not len(matches):
            continue
        matches = matches[np.argsort(distances[matches], kind="mergesort")]
        marks = distances[matches]
        count = 0
        for item in range(len(people)):
            rivals[count] = item
            count += counted[item] & (not own[item]) & (distances[item] <= marks[-1])
        # wrong[m] counts the wrong images that fall between match m - 1 and match m.
        wrong = np.zeros(len(matches) + 1, np.int64)
        wrong_people = 0
        for item in rivals[:count]:
            gap = np.searchsorted(marks, distances[item])
            while gap < len(marks) and marks[gap] == distances[item] and matches[gap] < item:
                gap += 1
            wrong[gap] += 1
            if gap == 0 and seen_by[people[item]] != row:
                seen_by[people[item]] = row
                wrong_people += 1
        rank, total = 0, 0.0
        for match in range(len(matches)):
            rank += wrong[match] + 1
            total += (match + 1) / rank
        results[row - start, 0] = wrong_people if who.rule.unique else wrong[0]
        results[row - start, 1] = total / len(matches)
        results[row - start, 2] = len(matches) / rank
    return results
