"""`estimate`, `sample` and `true_marginals`: importance sampling, and a Markov chain."""

from betheopt.stable.estimates.sampling.importance import estimate
from betheopt.stable.estimates.sampling.marginals import true_marginals
from betheopt.stable.estimates.sampling.samples import sample

__all__ = ["estimate", "sample", "true_marginals"]
