"""Fast, trustworthy feature selection, assembled from plugins.

The names in `__init__.pyi` are imported on first use, so `fsframe --help` is instant.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
