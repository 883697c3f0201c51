"""Graph covers, and the degree-M Bethe partition function that they define."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
