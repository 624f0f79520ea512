"""`Shortlist`'s search as tensor code, so that only its result leaves a GPU."""

import torch
from torch import Tensor

from cluster.base import slices
from cluster.codes import ERROR, NORM, SCALE, encode, products
from cluster.shortlist import Neighbours

_ELEMENTS = 1 << 26  # of any temporary


def search(queries: Tensor, gallery: Tensor, k: int) -> Neighbours:
    """The exact `k` nearest among unit rows, which are on one device."""
    centre = gallery.mean(dim=0)
    parts = []
    asking, pool = (encode(rows, centre, torch.float16) for rows in (queries, gallery))
    own_stats, stats = (torch.from_numpy(c.stats).to(gallery.device) for c in (asking, pool))
    for rows in slices(len(queries), max(1, _ELEMENTS // len(gallery))):
        own = own_stats[:, rows, None]
        total, error = own[NORM] + stats[NORM], own[ERROR] + stats[ERROR]
        square = products(asking.values[rows], pool.values) * (-2 * own[SCALE]) * stats[SCALE]
        upper = square.add(total, alpha=1 + pool.slack).clamp_min_(0).sqrt_().add_(error)
        lower = square.add_(total, alpha=1 - pool.slack).clamp_min_(0).sqrt_().sub_(error)
        wanted = lower <= upper.topk(k, largest=False).values[:, -1:]
        parts.append(_decide(queries[rows], gallery, wanted, k))
    indices, distances = (torch.cat(part).cpu().numpy() for part in zip(*parts, strict=True))
    return Neighbours(indices, distances)


def _decide(queries: Tensor, gallery: Tensor, wanted: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Measure the `wanted` pairs as `squared_distance` does, and keep each query's nearest."""
    rows, columns = wanted.nonzero(as_tuple=True)
    distances = queries.new_empty(len(rows))
    for pairs in slices(len(rows), max(1, _ELEMENTS // gallery.shape[1])):
        differences = queries[rows[pairs]].sub_(gallery[columns[pairs]])
        distances[pairs] = torch.linalg.vector_norm(differences, dim=1, dtype=torch.float64) ** 2
    # The bits of a positive float sort as it does.
    order = (rows << 32 | distances.view(torch.int32)).argsort(stable=True)
    starts = torch.searchsorted(rows.contiguous(), torch.arange(len(queries), device=rows.device))
    best = order[starts[:, None] + torch.arange(k, device=rows.device)]
    return columns[best].int(), distances[best]
