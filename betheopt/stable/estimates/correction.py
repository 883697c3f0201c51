"""The Gaussian correction of each independent part,

    Z ≈ Z_B sqrt(2π σ² / det′(I - M)),    σ² = Σ β(1 - β),

where det′ omits M's top eigenvalue λ = 1. With at-most-one nodes λ < 1, and the factor for that
mode passes smoothly from sqrt(2π σ²) to (1 - λ)^(-1/2), which makes the correction 1 on a tree.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import erf

from betheopt.foundations.arrays import Floats, has_twin
from betheopt.foundations.errors import ConvergenceError, ModelError
from betheopt.foundations.report import Summary, format_exp
from betheopt.foundations.result import Bounds, Result
from betheopt.stable.estimates.bethe_point import BethePoint, recentring
from betheopt.stable.estimates.bounds import bethe_ceilings, bounds, bracket, shifted, upper_bounds
from betheopt.stable.estimates.loop_series import ORDERS, Series, trace_series
from betheopt.stable.estimates.parts import Parts
from betheopt.stable.estimates.sampling import estimate
from betheopt.stable.messages.certificate import Point
from betheopt.stable.messages.result import StableResult, settled
from betheopt.stable.model.stable_model import StableModel
from betheopt.stable.presolve.core import StableCore

ERROR_LIMIT = 0.15  # in log Z
_FEW_CHOICES = 0.25  # the mean odds of an edge, from which the sampler checks a matching
_CHECK_RTOL = 0.01
_CHECK_WORK = 10**7  # particles x edges
_FEWEST_PARTICLES = 400
_ANGLES = 12
_HARMONIC = 1 / np.arange(1, ORDERS + 1)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Corrected(Summary):
    """An approximation of the partition function, which is no bound.

    Attributes:
        log_z: The corrected value, which lies within `bounds`.
        log_z_bethe: The value before the correction.
        bounds: What `bo.bounds` returns for the model.
        error: A cautious forecast of the error in `log_z`, from the diagnostics. It is no theorem.
        variance: The least Σ β(1 - β) of any part. A Gaussian needs it to be large.
        tail: Σ |tr M^k - λ^k| / k over k >= 2 and all parts: the weight of the short loops.

    Example:
        >>> import betheopt as bo
        >>> result = bo.corrected(bo.models.contingency_table([3] * 12, [3] * 12))
        >>> result.bounds.lower < result.log_z < result.bounds.upper, result.error < 0.05
        (True, True)
    """

    log_z: float
    log_z_bethe: float
    bounds: Bounds
    error: float = 0.0
    variance: float = 0.0
    tail: float = 0.0

    def lines(self) -> Iterator[str]:
        yield f"Gaussian correction (an approximation; forecast error {self.error:.2g} in log Z)"
        yield f"  log Z is about {self.log_z:.11g}, Z about {format_exp(self.log_z)}"
        if self.log_z > self.log_z_bethe:
            yield f"  That is {format_exp(self.log_z - self.log_z_bethe)} times Z_B."


def _shifted(inner: Corrected, model: StableModel, offset: float) -> Corrected:
    logs = {"log_z": inner.log_z + offset, "log_z_bethe": inner.log_z_bethe + offset}
    return replace(inner, bounds=shifted(inner.bounds, model, offset), **logs)


@recentring(_shifted)
def corrected(model: StableModel, *, bethe: Result | None = None) -> Corrected:
    """log Z_B plus the Gaussian integral over the fluctuations around the Bethe minimum.

    See `betheopt.corrected` for the options.
    """
    if known := settled(model):
        value = known.log_z_bethe
        return Corrected(log_z=value, log_z_bethe=value, bounds=bounds(model))
    _check_family(model.core)
    _, parts, point, result = optimum = BethePoint.of(model, bethe)
    if result is None:
        raise _unreliable("a table was not checked for stability")
    if result.status != "optimal":
        raise _unreliable("the Bethe minimum was not found")
    series = trace_series(point, parts)
    tails = _HARMONIC[1:] @ np.abs(series.terms[1:])
    ceilings, theorems = upper_bounds(optimum)
    widths = np.maximum(ceilings - bethe_ceilings(point, parts), 0)
    gains = np.clip(_log_factors(series) + _discreteness(series, point, parts), 0, widths)
    # A narrow bracket vouches for a part even where the diagnostics do not.
    errors = np.minimum(_forecast(series, tails), np.maximum(gains, widths - gains))
    noise = float(np.linalg.norm(_HARMONIC[:, None] * series.errors))
    if not (error := float(errors.sum() + noise)) <= ERROR_LIMIT:
        raise _unreliable(_cause(series, tails, errors, noise))
    limits = bracket(optimum, ceilings, theorems)
    log_z = float(np.clip(result.log_z_bethe + gains.sum(), limits.lower, limits.upper))
    if not (error := max(error, _sampled_error(result, log_z, limits))) <= ERROR_LIMIT:
        raise _unreliable(f"a short run of the sampler shows an error of up to {error:.2g}")
    return Corrected(
        log_z=log_z,
        log_z_bethe=result.log_z_bethe,
        bounds=limits,
        error=error,
        variance=float(series.variances.min()),
        tail=float(tails.sum()),
    )


def _check_family(core: StableCore) -> None:
    """Refuse a node with a structure of its own that is tied to its neighbours by many edges.

    There the terms beyond the Gaussian one are large, and no diagnostic shows them: the
    arborescences of K10 would be missed by a factor of two.
    """
    for side, other in ((core.left, core.right), (core.right, core.left)):
        own = ~side.counters[side.owner]
        if np.bincount(has_twin(side.owner[own], other.owner[own])).max(initial=0) > 1:
            raise _unreliable(
                "it is not calibrated for a tree, determinantal, table or user's node that "
                "shares many edges with its neighbours"
            )


def _log_factors(series: Series) -> Floats:
    """log(Z / Z_B) for each part. The top mode is a phase, so its integral ends at ±π."""
    reach = np.pi * np.sqrt(series.variances / 2 + 1e-100)
    stiffness = np.sqrt(np.maximum(1 - series.top, 1e-30))
    return np.log(erf(reach * stiffness) / (stiffness * erf(reach))) + _HARMONIC @ series.terms / 2


def _discreteness(series: Series, point: Point, parts: Parts) -> Floats:
    """What the top mode gains from counting the unmatched nodes as coins, and not as a Gaussian.

    The two sides' counts must differ by just what they do on average. The chance of that is the
    integral of their characteristic function, and matters when only one or two nodes are unmatched.
    """
    left, right = (
        np.exp(side.log_empty - response.log_p)[side.optional]
        for side, response in ((point.core.left, point.left), (point.core.right, point.right))
    )
    labels = np.append(
        parts.nodes[0][point.core.left.optional], parts.nodes[1][point.core.right.optional]
    )
    coins, total = np.append(left, 1 - right), partial(np.bincount, labels, minlength=parts.total)
    variances, means = total(coins * (1 - coins)), total(coins)
    discrete = gaussian = 0.0
    for share in np.arange(0.5, _ANGLES) / _ANGLES:
        angles = share * np.minimum(np.pi, 10 / np.sqrt(variances + 1))
        logs = np.log(1 - coins + coins * np.exp(1j * angles)[labels])
        discrete += np.exp(total(logs.real)) * np.cos(total(logs.imag) - means * angles)
        gaussian += np.exp(-variances * angles**2 / 2)
    return series.top**2 * np.log(discrete / gaussian)


def _forecast(series: Series, tails: Floats) -> Floats:
    """An envelope of the errors seen on varied models, with one term for each way to fail.

    The count of edges may vary too little to be Gaussian, and so may the count of unmatched nodes.
    Short loops are Gaussian only to first order in their weight, and parallel edges the least so.
    """
    variances, top = series.variances + 1e-100, series.top
    unmatched, parallel = (1 - top) * variances, np.abs(series.terms[0] + top)
    counts = top * (0.3 / variances + 0.15 * unmatched / (unmatched**2 + 0.3))
    return counts + tails * (np.minimum(tails, 0.25) + 0.7 * parallel) + 0.02 * parallel


def _sampled_error(bethe: StableResult, log_z: float, limits: Bounds) -> float:
    """The error that a short run of the sampler reveals; 0 if it shows none, or is not needed.

    Where the rows of a matching have few likely choices, loops that branch can outweigh the simple
    ones, and the series does not see them. A Hessenberg matrix is an example.
    """
    core, beta = bethe.model.core, bethe.edge_marginals
    particles = _CHECK_WORK // len(core.log_weights)
    if not (core.left.is_rank_one and core.right.is_rank_one) or particles < _FEWEST_PARTICLES:
        return 0.0
    if limits.upper - limits.lower < _CHECK_RTOL or beta @ beta < _FEW_CHOICES * beta @ (1 - beta):
        return 0.0
    try:
        check = estimate(bethe.model, _CHECK_RTOL, max_particles=particles, bethe=bethe)
    except ConvergenceError as error:
        check = error.result
    if check is None or (distance := abs(check.log_z - log_z)) < 2 * check.stderr:
        return 0.0
    return min(distance + 2 * check.stderr, max(limits.upper - log_z, log_z - limits.lower))


def _cause(series: Series, tails: Floats, errors: Floats, noise: float) -> str:
    worst = np.argmax(errors)
    if noise > errors.sum():
        return "the model has too many loops for their weight to be measured precisely"
    if errors[worst] < ERROR_LIMIT / 2 and len(errors) > 1:
        return f"the errors of its {len(errors):,} independent parts add up"
    if series.variances[worst] < 2:
        return f"the marginals are close to a vertex (variance {series.variances[worst]:.2g})"
    return f"short loops or weak links weigh too much (tail of the series {tails[worst]:.2g})"


def _unreliable(cause: str) -> ModelError:
    return ModelError(
        f"the Gaussian correction is unreliable here: {cause}; "
        "use bo.estimate, or bo.exact if the model's parts are small"
    )
