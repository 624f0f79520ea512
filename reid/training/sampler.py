"""Which images make up a batch."""

from collections.abc import Mapping

import numpy as np

from cluster.base import Floats, Ints
from reid.config import BatchConfig
from reid.methods.labels import Clusters


class PKSampler:
    """A PK sampler: it draws a few blocks, and images of each from every modality.

    A block's odds are the square root of its size, as the smallest are mostly fragments. Outliers
    are never drawn. `weights` are `CachedImages`', by modality.
    """

    def __init__(
        self, sides: Mapping[str, Clusters], config: BatchConfig, weights: Mapping[str, Floats]
    ) -> None:
        self._config = config
        self._blocks = 1 + max(side.block.max() for side in sides.values())
        everyone = np.concatenate([side.image_blocks for side in sides.values()])
        weight = np.concatenate([weights[modality] for modality in sides])[everyone >= 0]
        self._odds = np.bincount(everyone[everyone >= 0], weight, self._blocks) ** 0.5
        self._weights = weights
        self._members = {}
        for modality, side in sides.items():
            images = np.flatnonzero(side.found.labels >= 0)
            block = side.image_blocks[images]
            sizes = np.bincount(block, minlength=self._blocks)
            self._members[modality] = (
                images[np.argsort(block, kind="stable")],
                sizes,
                sizes.cumsum(),
            )

    def draw(self, rng: np.random.Generator) -> dict[str, Ints]:
        """Image numbers by modality. Blocks and images repeat where there are too few.

        The blocks take turns, so every batch-norm group has the same mix of people.
        """
        order = np.argsort(-self._odds / rng.exponential(size=self._blocks))
        each = self._config.images
        batch = dict[str, Ints]()
        for modality, (images, sizes, ends) in self._members.items():
            chosen = np.resize(order[sizes[order] > 0], self._config.clusters)
            pools = [images[ends[block] - sizes[block] : ends[block]] for block in chosen]
            draws = [
                np.resize(_some(rng, pool, self._weights[modality][pool], each), each)
                for pool in pools
            ]
            batch[modality] = np.stack(draws, axis=1).ravel()
        return batch


def _some(rng: np.random.Generator, pool: Ints, weights: Floats, most: int) -> Ints:
    odds = None if weights.min() == 1 else weights / weights.sum()
    return rng.choice(pool, min(most, len(pool)), replace=False, p=odds)
