"""Every ranker behind two calls: `distances` for the whole matrix, `rank` for the best few."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cluster.base import Floats, Ints, require_counts, slices
from cluster.neighbours import nearest
from reid.ranking.inputs import Images
from reid.ranking.registry import RANKERS, RankerSettings, check_settings

_PAIRS_AT_ONCE = 1 << 25
_FACTS = "query_camera", "gallery_camera", "gallery_modality"


def distances(
    query: ArrayLike, gallery: ArrayLike, ranker: str = "cosine", **settings: Any
) -> Floats:
    """Compute the (q, g) distances from each query to each gallery row. Smaller is nearer.

    Args:
        query: (q, dim), of any length.
        gallery: (g, dim).
        settings: The ranker's own, by the papers' names; and `query_camera`, `gallery_camera` and
            `gallery_modality`, which rankers with no use for them ignore.

    >>> distances([[1, 0]], [[2, 0], [0, 1], [-1, 0]])
    array([[0., 1., 2.]], dtype=float32)
    """
    images = _checked(query, gallery, ranker, settings)
    matrix = np.empty((len(images.query), len(images.gallery.rows)), np.float32)
    for rows, part in distance_slices(images, ranker, settings):
        matrix[rows] = part
    return matrix


def rank(
    query: ArrayLike, gallery: ArrayLike, ranker: str = "cosine", top: int = 100, **settings: Any
) -> tuple[NDArray[np.int64], Floats]:
    """Find each query's `top` nearest gallery rows and their `distances`, in bounded memory.

    Both are (q, min(top, g)), nearest first. Ties go to the lower index.

    >>> rank([[1, 0]], [[0, 1], [-1, 0], [2, 0]], top=2)
    (array([[2, 0]]), array([[0., 1.]], dtype=float32))
    """
    require_counts(top=top)
    images = _checked(query, gallery, ranker, settings)
    if ranker == "cosine" and top <= 256:  # the search slows as its lists grow
        found = nearest(images.query, images.gallery.rows, k=top)
        return found.indices.astype(np.int64), np.divide(found.distances, 2)
    shape = len(images.query), min(top, len(images.gallery.rows))
    indices = np.empty(shape, np.int64)
    values = np.empty(shape, np.float32)
    for rows, part in distance_slices(images, ranker, settings):
        indices[rows], values[rows] = smallest(part, top)
    return indices, values


def distance_slices(
    images: Images, ranker: str, settings: RankerSettings
) -> Iterator[tuple[slice, Floats]]:
    """Yield the rows of `distances`, a slice of the queries at a time."""
    size = len(images.gallery.rows)
    if not (size and len(images.query)):
        return
    together = RANKERS[ranker].sees_other_queries
    score = RANKERS[ranker].prepare(images if together else images.gallery, **settings)
    for rows in slices(len(images.query), max(1, _PAIRS_AT_ONCE // size)):
        yield rows, score(rows if together else images.query[rows])


def smallest(distances: Floats, top: int) -> tuple[Ints, Floats]:
    """Return the columns of each row's `top` least distances, and those. Lower columns win ties."""
    top = min(top, distances.shape[1])
    indices = np.empty((len(distances), top), np.int64)
    for row, line in enumerate(distances):
        near = np.flatnonzero(line <= np.partition(line, top - 1)[top - 1])
        indices[row] = near[np.argsort(line[near], kind="stable")[:top]]
    return indices, np.take_along_axis(distances, indices, 1)


def _checked(query: ArrayLike, gallery: ArrayLike, ranker: str, settings: RankerSettings) -> Images:
    """Check the input, and move what describes the images out of `settings`."""
    facts = [settings.pop(name, None) for name in _FACTS]
    check_settings(ranker, settings)
    return Images.checked(query, gallery, *facts)
