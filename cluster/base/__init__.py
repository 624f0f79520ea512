"""What every package builds on: errors, arrays, slices, threads and devices. No clustering."""

import lazy_loader

# The names are listed in __init__.pyi, and load NumPy, Numba or torch only on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
