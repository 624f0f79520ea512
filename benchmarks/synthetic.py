"""Seeded embeddings shaped like a re-ID network's, for sizes at which there are no images.

People have uneven numbers of images, each is seen by a few cameras, cameras and modalities shift
the features, and variance falls off along the spectrum as it does in a trained network.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np


class Features(NamedTuple):
    features: np.ndarray  # (n, dim) float32, unit length
    person: np.ndarray
    camera: np.ndarray  # 1 to 6; 3 and 6 are infrared, as in SYSU-MM01


def synthetic_features(
    n: int,
    dim: int,
    *,
    per_person: int = 56,
    cameras: tuple[int, ...] = (1, 2, 4, 5),
    noise: float = 1.0,
    seed: int = 0,
) -> Features:
    rng = np.random.default_rng(seed)
    people = max(2, n // per_person)
    spectrum = ((1 + np.arange(dim) / 16) ** -0.75).astype(np.float32)

    def draw(count: int) -> np.ndarray:
        return rng.standard_normal((count, dim), dtype=np.float32) * spectrum

    weights = rng.gamma(4, size=people)
    person = rng.choice(people, n, p=weights / weights.sum())
    camera = rng.choice(cameras, n)
    _, track = np.unique(person * 8 + camera, return_inverse=True)
    identity, view, shift = draw(people), 0.7 * draw(track.max() + 1), 0.35 * draw(7)
    shift[[3, 6]] += 0.5 * draw(1)
    rotation = np.linalg.qr(rng.standard_normal((dim, dim)))[0].astype(np.float32)
    features = np.empty((n, dim), np.float32)
    for start in range(0, n, 8192):
        rows = slice(start, start + 8192)
        block = identity[person[rows]] + view[track[rows]] + shift[camera[rows]]
        block = (block + noise * draw(len(block))) @ rotation
        features[rows] = block / np.linalg.norm(block, axis=1, keepdims=True)
    return Features(features, person, camera)


def gallery_rows(count: int, file: Path | None, seed: int) -> np.ndarray:
    """Return `count` rows of `reid embed`'s file, in any order; with no file, synthetic ones."""
    if file is None:
        return synthetic_features(count, 512, seed=seed).features
    import pyarrow.parquet as pq

    rows = np.stack(pq.read_table(file)["embedding"].to_numpy())
    assert count <= len(rows), f"{file} has only {len(rows)} rows."
    return np.random.default_rng(seed).permutation(rows)[:count]
