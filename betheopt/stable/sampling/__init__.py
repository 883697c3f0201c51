"""`estimate` and `sample`: sequential importance sampling, guided by the Bethe messages."""

from betheopt.stable.sampling.estimation import Estimate, estimate
from betheopt.stable.sampling.samples import Samples, sample
from betheopt.stable.sampling.significance import NullTest

__all__ = ["Estimate", "NullTest", "Samples", "estimate", "sample"]
