"""An estimate of Z, with an error bar from independent islands, each of which is unbiased."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from betheopt.foundations.arrays import Floats
from betheopt.foundations.errors import ConvergenceError, ModelError
from betheopt.foundations.montecarlo.sampler import LEAST_VARIANCE, Islands, Sampler
from betheopt.foundations.report import Summary, format_exp

_FEWEST_ISLANDS = 64
_MOST_ISLANDS = 4096
_LIGHT_TAILED = 0.25  # Islands of less relative variance have no heavy tail to hide.
_FIRST_PILOT = 0.01  # its greatest share of the budget
_MARGIN = 1.5  # on the pilot's variance, so that the main run seldom needs extending
# Skewed weights need more particles than their variance says. These many are run if this cheap.
_CHEAP_RUNS = (2**15, 1e7), (2**12, 3e8)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Estimate(Summary):
    """An estimate exp(`log_z`) of the partition function.

    Attributes:
        log_z: Its logarithm; -inf if no configuration is valid.
        stderr: Its relative standard error, which is the standard error of `log_z`.
        size: The number of particles behind it; 0 if the value is exact.
        ess: The effective sample size, size / (1 + the relative variance per particle).

    Example:
        >>> import numpy as np, betheopt as bo
        >>> result = bo.estimate(bo.models.permanent(np.ones((10, 10))))  # log 10! = 15.104
        >>> round(result.log_z, 1), result.stderr < 0.01
        (15.1, True)
    """

    log_z: float
    stderr: float
    size: int
    ess: float

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """The confidence interval log_z ± z stderr, with z the normal quantile for `level`.

        Args:
            level: The chance with which such an interval holds the true log Z.

        Raises:
            ModelError: Unless `level` lies between 0 and 1.

        Example:
            >>> low, high = Estimate(log_z=5.0, stderr=0.1, size=100, ess=50.0).interval(0.95)
            >>> round(low, 2), round(high, 2)
            (4.8, 5.2)
        """
        if not 0 < level < 1:
            raise ModelError(f"level must lie between 0 and 1, not {level!r}")
        radius = NormalDist().inv_cdf((1 + level) / 2) * self.stderr
        return self.log_z - radius, self.log_z + radius

    def lines(self) -> Iterator[str]:
        source = f"{self.size:,} particles, effective size {self.ess:,.0f}"
        yield f"Estimated partition function ({source if self.size else 'exact, with no sampling'})"
        value = f"Z = {format_exp(self.log_z)} ± {100 * self.stderr:.2g}%"
        yield f"  log Z = {self.log_z:.11g} ± {self.stderr:.2g}, {value}"


class _Tally(NamedTuple):
    """For each part, the logarithms of the sum of the islands' estimates and of their squares."""

    islands: int
    log_sums: Floats
    log_squares: Floats

    @classmethod
    def of(cls, islands: Islands) -> "_Tally":
        logs = islands.log_z
        return cls(len(logs), np.logaddexp.reduce(logs), np.logaddexp.reduce(2 * logs))

    def merged(self, other: "_Tally") -> "_Tally":
        return _Tally(self.islands + other.islands, *np.logaddexp(self[1:], other[1:]))

    @property
    def variances(self) -> Floats:
        """The relative variance of one island, for each part."""
        if self.log_sums.min() == -np.inf:
            return np.array([np.inf])
        moments = self.islands * np.exp(self.log_squares - 2 * self.log_sums)
        return np.maximum(moments - 1, 0) * self.islands / (self.islands - 1)

    def estimate(self, size: int, log_scale: float) -> Estimate:
        """The product of the parts' means, which are independent."""
        total, variance = self.islands * size, float(self.variances.sum()) / self.islands
        return Estimate(
            log_z=float(log_scale + (self.log_sums - math.log(self.islands)).sum()),
            stderr=math.sqrt(max(variance, LEAST_VARIANCE / total)),
            size=total,
            ess=total / (1 + total * variance),
        )


def estimate_z(sampler: Sampler, rtol: float, lower: float = -math.inf) -> Estimate:
    """Z to the relative standard error `rtol`. A separate pilot fixes the number of particles.

    The estimate is unbiased, except that a main run which misses `rtol` is extended. It is checked
    against `lower`, a lower bound on log Z.

    Raises:
        ConvergenceError: As soon as the budget is known to fall short, with the estimate so far.
    """
    log_scale = sampler.proposal.log_scale
    size, pilot = _pilot(sampler, rtol)
    needed = max(size * pilot.variances.sum(), sampler.variance, LEAST_VARIANCE) / rtol**2
    if pilot.variances.max() > _LIGHT_TAILED or needed > sampler.budget:
        raise _short_of_budget(sampler, needed, rtol, pilot.estimate(size, log_scale))

    cheap = max(min(count, work / sampler.proposal.cost) for count, work in _CHEAP_RUNS)
    total = min(max(_MARGIN * needed, cheap), sampler.budget)
    size = int(min(max(size, total / _MOST_ISLANDS), sampler.largest))
    tally = _run(sampler, max(math.ceil(total / size), _FEWEST_ISLANDS), size)
    while (result := tally.estimate(size, log_scale)).stderr > rtol:
        needed = result.size * (result.stderr / rtol) ** 2
        if needed > sampler.budget:
            raise _short_of_budget(sampler, needed, rtol, result)
        more = min(_MARGIN * needed, sampler.budget) - result.size
        tally = tally.merged(_run(sampler, math.ceil(more / size), size))
    if result.log_z + 6 * result.stderr < lower - 1e-12 * abs(lower):
        raise ConvergenceError("the particles missed most of the weight; use bo.bounds", result)
    return result


def _run(sampler: Sampler, count: int, size: int) -> _Tally:
    return reduce(_Tally.merged, sampler.run(count, size, _Tally.of))


def _pilot(sampler: Sampler, rtol: float) -> tuple[int, _Tally]:
    """An island size that gives light tails, or the last one that was worth trying."""
    largest = max(min(sampler.largest, sampler.budget // (3 * _FEWEST_ISLANDS)), 1)
    first = 1 + int(_FIRST_PILOT * sampler.budget / _FEWEST_ISLANDS)
    size = min(4 + int(20 * sampler.variance / sampler.proposal.parts), first, largest)
    before = math.inf
    while True:
        tally = _run(sampler, _FEWEST_ISLANDS, size)
        # A variance of c for each particle compounds to at most exp(c / size) - 1 for an island.
        least = size * np.log1p(np.minimum(tally.variances, _FEWEST_ISLANDS))
        needed = max(least.sum() / _MARGIN, sampler.variance) / rtol**2
        # If larger islands showed a larger c, then its tail is heavy and it will grow again.
        growth, before = max(least.sum() / before, 1), max(least.sum(), LEAST_VARIANCE)
        hopeless = growth * needed > sampler.budget
        hopeless |= least.max() / _MARGIN > _LIGHT_TAILED * largest
        if tally.variances.max() <= _LIGHT_TAILED / 2 or size == largest or hopeless:
            return size, tally
        size = min(4 * size, largest)


def _short_of_budget(
    sampler: Sampler, needed: float, rtol: float, result: Estimate
) -> ConvergenceError:
    alive, cause = math.isfinite(result.stderr), "the weights are too uneven for an error bar"
    if not alive:
        cause = f"none of {result.size:,} particles reached a valid configuration"
    elif needed > sampler.budget:
        cause = f"it needs at least {needed:.1e} particles, and the budget is {sampler.budget:.1e}"
    return ConvergenceError(
        f"rtol={rtol:g} is out of reach: {cause}; try a larger rtol or max_particles, "
        "bo.bounds, bo.exact if the model's parts are small, or bo.true_marginals",
        result if alive else None,
    )
