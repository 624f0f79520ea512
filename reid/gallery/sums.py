"""Running sums of embeddings."""

import numpy as np
import torch

from cluster.base import Floats, Ints, as_tensor


class Sums:
    """The sum and the number of the rows under each label."""

    def __init__(self, capacity: int, dim: int) -> None:
        self.sums, self.counts = np.zeros((capacity, dim), np.float32), np.zeros(capacity, np.int64)

    def add(self, labels: Ints, embeddings: Floats, counts: Ints | int) -> None:
        torch.from_numpy(self.sums).index_add_(0, as_tensor(labels), as_tensor(embeddings))
        np.add.at(self.counts, labels, counts)
        self.sums[labels[self.counts[labels] == 0]] = 0  # or rounding leaves a trace of the last

    def means(self, labels: Ints) -> Floats:
        return np.divide(self.sums[labels], self.counts[labels, None].clip(1), dtype=np.float32)
