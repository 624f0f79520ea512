"""Arrays in, arrays out: neighbours, Jaccard graph, DBSCAN, centre search and graph matching."""

import os

import lazy_loader

# NumPy's idle threads would otherwise spin on the cores that torch needs next, halving its speed.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")

# The public names are listed in __init__.pyi, and load torch and Numba only on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
