"""`estimate` for real-stable models."""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from betheopt.foundations.arrays import Seed
from betheopt.foundations.errors import ConvergenceError, TooLargeError
from betheopt.foundations.montecarlo.estimation import Estimate, estimate_z
from betheopt.foundations.montecarlo.sampler import Job, Sampler, generator
from betheopt.foundations.result import Result
from betheopt.stable.counting.plan import exact
from betheopt.stable.estimates.bethe_point import recentring
from betheopt.stable.estimates.sampling.marginals import held
from betheopt.stable.estimates.sampling.proposals import Proposals
from betheopt.stable.messages.result import settled
from betheopt.stable.model.stable_model import StableModel
from betheopt.stable.presolve.reduction import Reduction

_FEW_PARTS = 50  # So few are quick to sample, and their estimate stays a check on `exact`.
_SMALL_EDGES = 256, 36  # The second limit is for when the first lets in too much work.
_SECONDS = 5.0


@recentring(lambda inner, _, offset: replace(inner, log_z=inner.log_z + offset))
def estimate(
    model: StableModel,
    rtol: float = 0.01,
    rng: Seed = 0,
    *,
    max_particles: float | None = None,
    bethe: Result | None = None,
) -> Estimate:
    """Z to the relative standard error `rtol`, by sequential importance sampling.

    Independent islands of particles each estimate Z without bias, and their spread gives the error
    bar. A separate pilot fixes their number, and a run that still misses `rtol` is extended.

    See `betheopt.estimate` for the options.
    """
    rng = generator(rng, max_particles, rtol)
    model, log_factor = _without_small_parts(model)
    if known := settled(model):
        return Estimate(log_z=known.log_z_bethe + log_factor, stderr=0.0, size=0, ess=0.0)
    proposals = Proposals(model, bethe, log_factor)
    sampler = Sampler(proposals, rng, max_particles, Job.estimating(rtol), proposals.setup)
    result = proposals.optimum.result
    return estimate_z(sampler, rtol, result.log_z_bethe + log_factor if result else -math.inf)


def _without_small_parts(model: StableModel) -> tuple[StableModel, float]:
    """The model that is left to sample, and the logarithm of the factor by which its Z is short.

    Many small parts are counted, since the cost of sampling them grows with their number squared.
    With B a valid configuration of weight g(B), Z is the small parts' sum with the others held at
    B, times the others' sum with the small parts held at B, over g(B).
    """
    reduction, sides = model.presolved, (model.left, model.right)
    if not (isinstance(reduction, Reduction) and len(reduction.free) and model.has_matroids):
        return model, 0.0
    base, sizes = reduction.base, np.bincount(reduction.parts)
    for limit in _SMALL_EDGES:
        if np.count_nonzero(sizes <= limit) > _FEW_PARTS:
            small = (sizes <= limit)[reduction.parts]
            with suppress(TooLargeError, ConvergenceError):
                # Logarithms alone spare `exact` the count in whole numbers.
                counted = held(model, ~small).replaced(all_weights=None)
                log_z = exact(counted, max_seconds=_SECONDS).log_z
                log_base = sum(side.log_values(base).sum() for side in sides)
                log_base += model.all_log_weights[base].sum()
                return held(model, small), float(log_z - log_base)
    return model, 0.0
