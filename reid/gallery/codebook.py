"""Short codes of cells or blocks, which give each a *ceiling*: a score that it hardly ever beats.

A vector's code is its direction along the data's 64 main axes, in int8. A query's cosine with that
estimates the whole cosine, so a search can pass over most vectors without reading them.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from cluster.axes import main_axes
from cluster.base import Floats, Ints, Mask, normalised
from reid.gallery.simd import TILE, WIDTH, dot, kernel, weigh_tile

type Levels = NDArray[np.int16]

ABSENT, HIGHEST = -(2**15), 2**15 - 1
_CODE_LEVELS, _QUERY_LEVELS = 127, 160
_WIDEST_MARGIN = 0.52  # with a cosine of 1, and rounding, this fills an int16
_DEVIATIONS = 2  # by which the cosine off the main axes may exceed the cosine along them
_ROUNDING = 0.01


class Sketch(NamedTuple):
    """What all shards must code alike: (WIDTH, dim) main `axes`, and the `longest` vector."""

    axes: Floats
    longest: float

    @classmethod
    def of(cls, sample: Floats, longest: float = 1.0) -> Self:
        axes = main_axes(sample, WIDTH)
        return cls(np.pad(axes, ((0, WIDTH - len(axes)), (0, 0))).copy(), longest)

    def project(self, vectors: Floats) -> Floats:
        main = np.empty((len(vectors), WIDTH), np.float32)
        _project(vectors, self.axes, main)
        return main

    @property
    def level(self) -> float:
        """The score that a ceiling of 1 stands for."""
        return self.longest / (_CODE_LEVELS * _QUERY_LEVELS)


class Codebook:
    """Codes that can be replaced one by one. Their *names* are numbers below `capacity`.

    Attributes:
        names: By *slot*, the place where a code is kept. Slots are taken from 0 up.
    """

    def __init__(self, sketch: Sketch, capacity: int) -> None:
        tiles = capacity // TILE + 1
        self.sketch = sketch
        self.names = np.zeros(tiles * TILE, np.int64)
        self._slot_of = np.full(capacity, -1)
        self._codes = np.zeros((tiles, WIDTH, TILE), np.int8)
        self._margins = np.full(tiles * TILE, ABSENT, np.int16)
        self._size = 0

    @property
    def span(self) -> int:
        """How many ceilings a query gets: one for each slot, and some that are `ABSENT`."""
        return (self._size // TILE + 1) * TILE

    def slots(self, names: Ints) -> Ints:
        new = np.unique(names[self._slot_of[names] < 0])
        places = np.arange(self._size, self._size + len(new))
        self._slot_of[new], self.names[places] = places, new
        self._size += len(new)
        return self._slot_of[names]

    def set(self, names: Ints, vectors: Floats, present: Mask, reach: Floats | float = 0) -> None:
        """Code vectors. One that is not `present` gets the ceiling `ABSENT`.

        Args:
            reach: How far above its own score each one's ceiling must be good for.
        """
        slots, main, longest = self.slots(names), self.sketch.project(vectors), self.sketch.longest
        length = np.sqrt(np.vecdot(vectors, vectors))
        off_axes = length - np.vecdot(main, main) / length.clip(1e-12)
        margin = np.hypot(_DEVIATIONS * off_axes / WIDTH**0.5, reach) / longest + _ROUNDING
        levels = margin.clip(max=_WIDEST_MARGIN) * (_CODE_LEVELS * _QUERY_LEVELS)
        self._margins[slots] = np.where(present, levels, ABSENT)
        codes = normalised(main) * (_CODE_LEVELS / longest * (length * present)[:, None])
        self._codes[slots // TILE, :, slots % TILE] = np.rint(codes).clip(-127, 127)

    def ceilings(self, queries: Floats) -> Levels:
        """Return (queries, `span`), by slot."""
        ceilings = np.empty((len(queries), self.span), np.int16)
        main = self.sketch.project(queries)
        _estimate(main, np.empty(main.shape, np.int16), self._codes, self._margins, ceilings)
        return ceilings


@kernel
def _project(vectors: Floats, axes: Floats, main: Floats) -> None:
    for row in range(len(vectors)):
        for axis in range(WIDTH):
            main[row, axis] = dot(vectors[row], axes[axis])


@kernel
def _estimate(
    main: Floats, weights: Levels, codes: NDArray[np.int8], margins: Levels, ceilings: Levels
) -> None:
    for row in range(len(main)):
        scale = _QUERY_LEVELS / max(np.sqrt(dot(main[row], main[row])), 1e-12)
        for axis in range(WIDTH):
            weights[row, axis] = np.rint(main[row, axis] * scale)
    for at in range(0, ceilings.shape[1], TILE):
        for row in range(len(main)):
            weigh_tile(codes[at // TILE], weights[row], margins[at:], ceilings[row, at:])
