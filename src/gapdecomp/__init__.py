"""Why is a classifier less accurate for one group, and what would fix it?"""

import lazy_loader

from gapdecomp import errors  # noqa: F401

__version__ = "0.3.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
