"""Bethe partition functions, marginals and certified bounds by convex optimisation."""

import lazy_loader

from betheopt import registration

registration.register()

# The public names are listed in __init__.pyi, and each is imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
# These need optional packages, which `from betheopt import *` must not.
__all__ = [name for name in __all__ if name not in ("jax", "plot", "torch")]
