"""What a ranker is given, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from cluster.base import Floats, InputError, Ints, numbered, per_row, unit_pair, unit_rows
from cluster.neighbours import Searchable
from reid.methods.default.blocks import Blocks, find_blocks

type Scorer = Callable[[Floats], Floats]
"""Takes (q, dim) unit queries, and returns their (q, g) distances to the candidates."""

type SliceScorer = Callable[[slice], Floats]
"""Likewise for a slice of the queries that it was prepared with."""


def sensors(camera: Ints, modality: Ints) -> Ints:
    """Give a number to each camera in each modality."""
    return camera * (int(modality.max(initial=0)) + 1) + modality


@dataclass
class Candidates:
    """The gallery images that a ranker scores.

    Attributes:
        rows: (g, dim), unit length.
        camera: (g,) numbers from 0, all alike if unknown; and likewise `modality`.
        block: (g,) numbers from 0, once the blocks have been found.
    """

    rows: Floats
    camera: Ints
    modality: Ints
    block: Ints | None = None

    @property
    def sensor(self) -> Ints:
        return sensors(self.camera, self.modality)

    @cached_property
    def blocks(self) -> Blocks:
        if self.block is None:
            self.block = find_blocks(self.rows, self.sensor)
        return Blocks(self.rows, self.sensor, self.block)

    @cached_property
    def searchable(self) -> Searchable:
        return Searchable(self.rows)


@dataclass(frozen=True)
class Images:
    """The (q, dim) unit queries and the gallery. `camera` is the queries', then the gallery's."""

    query: Floats
    gallery: Candidates
    camera: Ints | None = None

    @classmethod
    def checked(
        cls,
        query: ArrayLike,
        gallery: ArrayLike,
        query_camera: ArrayLike | None = None,
        gallery_camera: ArrayLike | None = None,
        gallery_modality: ArrayLike | None = None,
    ) -> "Images":
        queries, rows = unit_pair(query, gallery, ("query", "gallery"))

        def column(values: ArrayLike | None, count: int, name: str) -> np.ndarray:
            return np.zeros(count, int) if values is None else per_row(values, count, name)

        asking = column(query_camera, len(queries), "query_camera")
        camera = column(gallery_camera, len(rows), "gallery_camera")
        modality = column(gallery_modality, len(rows), "gallery_modality")
        candidates = Candidates(rows, numbered(camera), numbered(modality))
        if query_camera is None or gallery_camera is None:
            return cls(queries, candidates)
        return cls(queries, candidates, numbered(np.concatenate([asking, camera])))

    def together(self) -> Floats:
        return unit_rows(np.concatenate([self.query, self.gallery.rows]))

    def cameras(self, ranker: str) -> Ints:
        if self.camera is None or not self.camera.any():
            raise InputError(
                f"{ranker} needs query_camera and gallery_camera, with two cameras or more."
            )
        return self.camera
