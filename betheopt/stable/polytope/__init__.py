"""The polytope L_E of edge marginals, which is the hull of the valid configurations."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
