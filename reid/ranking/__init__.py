"""Every ranker behind two calls: `distances` for the whole matrix, `rank` for the best few."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cluster.errors import require
from cluster.neighbours import nearest
from cluster.shards import blocks
from cluster.vectors import Floats, numbered, per_row, unit_pair
from reid.ranking.aim import aim
from reid.ranking.anfi import anfi
from reid.ranking.block import block
from reid.ranking.common import (
    Distances,
    Images,
    cosine_distances,
    groups,
    require_counts,
    smallest,
)
from reid.ranking.propagation import cheb_gr, gcr
from reid.ranking.reciprocal import ca_jaccard, k_reciprocal

_BLOCK_PAIRS = 1 << 25


class Ranker(NamedTuple):
    """How to run a ranker, and what to know about it.

    Attributes:
        prepare: Called with the images and the settings.
        sees_other_queries: Whether a query's answer depends on the other queries.
        k: The name of the setting that sizes its neighbourhoods.
    """

    prepare: Callable[..., Distances]
    sees_other_queries: bool
    k: str | None = None


@cache
def _setting_types(ranker: str) -> dict[str, Any]:
    _, *settings = inspect.signature(ranker_named(ranker).prepare).parameters.values()
    return {setting.name: setting.annotation for setting in settings}


def _cosine(images: Images) -> Distances:
    return cosine_distances(images.query, images.gallery)


RANKERS = {
    "cosine": Ranker(_cosine, False),
    "block": Ranker(block, False),
    "anfi": Ranker(anfi, False, "k"),
    "aim": Ranker(aim, False, "k1"),
    "k_reciprocal": Ranker(k_reciprocal, True, "k1"),
    "ca_jaccard": Ranker(ca_jaccard, True, "k1_inter"),
    "gcr": Ranker(gcr, True, "k1"),
    "cheb_gr": Ranker(cheb_gr, True),
}


def ranker_named(name: str) -> Ranker:
    require(
        name in RANKERS, f"There is no ranker named {name!r}; choose from {', '.join(RANKERS)}."
    )
    return RANKERS[name]


def distances(
    query: ArrayLike, gallery: ArrayLike, ranker: str = "cosine", **settings: Any
) -> Floats:
    """The (queries, gallery) distances; smaller is nearer.

    Args:
        query: (q, dim), of any length.
        gallery: (g, dim).
        settings: The ranker's own, by the papers' names; and `query_camera`, `gallery_camera` and
            `gallery_modality`, which rankers with no use for them ignore.
    """
    images = _checked(query, gallery, ranker, settings)
    matrix = np.empty((len(images.query), len(images.gallery)), np.float32)
    for rows, part in zip(_spans(images), row_blocks(images, ranker, settings), strict=True):
        matrix[rows] = part
    return matrix


def rank(
    query: ArrayLike, gallery: ArrayLike, ranker: str = "cosine", top: int = 100, **settings: Any
) -> tuple[NDArray[np.int64], Floats]:
    """Each query's `top` nearest gallery rows, and their distances, in bounded memory.

    Both are (q, min(top, g)), nearest first. Ties go to the lower index.
    """
    require_counts(top=top)
    images = _checked(query, gallery, ranker, settings)
    if ranker == "cosine" and top <= 256:  # the search slows as its lists grow
        found = nearest(images.query, images.gallery, k=top)
        return found.indices.astype(np.int64), np.divide(found.distances, 2)
    shape = len(images.query), min(top, len(images.gallery))
    indices, values = np.empty(shape, np.int64), np.empty(shape, np.float32)
    for rows, part in zip(_spans(images), row_blocks(images, ranker, settings), strict=True):
        indices[rows], values[rows] = smallest(part, top)
    return indices, values


def checked_images(
    query: ArrayLike,
    gallery: ArrayLike,
    query_camera: ArrayLike | None = None,
    gallery_camera: ArrayLike | None = None,
    gallery_modality: ArrayLike | None = None,
) -> Images:
    rows = unit_pair(query, gallery, ("query", "gallery"))

    def codes(*parts: tuple[ArrayLike | None, int, str]) -> NDArray[np.int64] | None:
        given = [
            per_row(values, count, name) for values, count, name in parts if values is not None
        ]
        return numbered(np.concatenate(given)) if len(given) == len(parts) else None

    queries, size = map(len, rows)
    camera = codes(
        (query_camera, queries, "query_camera"), (gallery_camera, size, "gallery_camera")
    )
    modality = codes((gallery_modality, size, "gallery_modality"))
    group = groups(size, codes((gallery_camera, size, "gallery_camera")), modality)
    return Images(*rows, group, camera, modality)


def check_settings(ranker: str, settings: Mapping[str, Any]) -> None:
    known = _setting_types(ranker)
    for name, value in settings.items():
        require(
            name in known, f"{ranker} has no setting {name}; it has {', '.join(known) or 'none'}."
        )
        kind = known[name]
        plain = value.item() if isinstance(value, np.generic) else value
        fits = isinstance(plain, kind) or (isinstance(plain, int) and isinstance(0.5, kind))
        require(fits, f"{name} must be {getattr(kind, '__name__', kind)}, not {value!r}.")


def _checked(query: ArrayLike, gallery: ArrayLike, ranker: str, settings: dict[str, Any]) -> Images:
    """Check the input, and move what describes the images out of `settings`."""
    facts = [
        settings.pop(name, None) for name in ("query_camera", "gallery_camera", "gallery_modality")
    ]
    check_settings(ranker, settings)
    return checked_images(query, gallery, *facts)


def row_blocks(images: Images, ranker: str, settings: dict[str, Any]) -> Iterator[Floats]:
    """The rows of `distances`, a block at a time."""
    if spans := _spans(images):
        yield from map(RANKERS[ranker].prepare(images, **settings), spans)


def _spans(images: Images) -> list[slice]:
    size = len(images.gallery)
    return blocks(slice(0, len(images.query)), max(1, _BLOCK_PAIRS // size)) if size else []
