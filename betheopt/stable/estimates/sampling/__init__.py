"""`estimate`, `sample` and `true_marginals`: importance sampling, and a Markov chain."""

from betheopt.stable.estimates.sampling.marginals import true_marginals
from betheopt.stable.estimates.sampling.verbs import estimate, sample

__all__ = ["estimate", "sample", "true_marginals"]
