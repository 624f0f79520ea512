"""Find the same person across visible and infrared cameras, learning with no labels."""

import lazy_loader

# The public names are listed in __init__.pyi, and load torch only on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
