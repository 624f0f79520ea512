"""Arrays in, arrays out: neighbours, Jaccard graph, DBSCAN, centre search and graph matching."""

import lazy_loader

# The public names are listed in __init__.pyi, and load torch and Numba only on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
