"""The verbs for Gaussian models, which are linear algebra and need no cone solver."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from betheopt.foundations.arrays import Floats
from betheopt.foundations.clock import seconds_left
from betheopt.foundations.errors import ConvergenceError, ModelError
from betheopt.foundations.report import Rows, Summary
from betheopt.foundations.result import Bounds, Exact, MapState, Step
from betheopt.foundations.settings import Settings
from betheopt.graphs.gaussian.cholesky import factorise
from betheopt.graphs.gaussian.model import GaussianModel
from betheopt.graphs.gaussian.rings import at_most_one_cycle, log_bethe_determinant
from betheopt.graphs.gaussian.walks import by_signs, objective, rising_variances, walk_summable
from betheopt.graphs.messages.result import GraphResult

_AT_MOST_ONE = 1 + 1e-11  # At a walk radius of exactly 1, Z_B is still finite.
_ROUNDING = 1e-15  # in the objective, whose large terms cancel, for each unit of variance
_SETTLED = 1e-12  # the messages' relative residual
_CRITICAL = 1e6  # A variance beyond this may be infinite, and never settle.
_ATTRACTIVE = "sign changes make every factor log-supermodular (Ruozzi 2017, Corollary 3.4)"


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class GaussianResult(GraphResult):
    """The Bethe approximation of a Gaussian model.

    `marginals` has a row (mean, standard deviation) for each variable.

    Example:
        >>> import betheopt as bo
        >>> result = bo.solve(bo.models.gaussian([[2, -1], [-1, 2]], [1, 1]))
        >>> result.means.round(3), result.standard_deviations.round(3)
        (array([1., 1.]), array([0.816, 0.816]))
    """

    @property
    def means(self) -> Any:
        """Each variable's mean, which is exact."""
        return self._column(0)

    @property
    def standard_deviations(self) -> Any:
        """Each variable's standard deviation, which is exact on a tree."""
        return self._column(1)

    def _column(self, index: int) -> Any:
        rows = self.marginals
        return None if rows is None else self.model.by_variable(np.asarray(rows)[:, index])


@dataclass(frozen=True, repr=False, eq=False)
class IndefiniteCover(Summary):
    """The sparse precision matrix of a 2-cover whose integral diverges."""

    precision: Any

    def lines(self) -> Iterator[str]:
        yield "The walk radius exceeds 1: a 2-cover has an indefinite matrix, witness.precision."


def solve(model: GaussianModel, settings: Settings) -> GaussianResult:
    """log Z_B = b'A⁻¹b/2 + the maximum of `walks.objective`, whose only stationary point it is."""
    _check(settings)
    began = time.perf_counter()
    if not walk_summable(model, _AT_MOST_ONE):
        # With the repulsive edges crossed, the vectors (x, -x) see I - |R|.
        crossings = np.where(model.edges[1][:, None] < 0, [1, 0], [0, 1])
        witness = IndefiniteCover(model.lifted(crossings))
        return GaussianResult(
            log_z_bethe=math.inf,
            marginals=None,
            gap=None,
            status="unbounded",
            witness=witness,
            model=model,
        )
    diagonal, direct = model.precision.diagonal(), at_most_one_cycle(model.precision)
    log_determinant = log_bethe_determinant(model.precision[direct][:, direct])
    offset = _peak(model) - (log_determinant + float(np.log(diagonal[~direct]).sum())) / 2
    (ends, correlations), values = model.edges, np.full(2, -np.inf)
    # The closed form has counted the `direct` parts, so the value takes them as independent.
    others = correlations * ~direct[ends[:, 0]]
    for steps, (variances, residual) in enumerate(rising_variances(model), 1):
        value = offset + objective(ends, others, np.where(direct, 1, variances))
        last, values = values, np.array([value, objective(ends, correlations, variances)])
        # At their slowest Newton's steps halve, and what is left equals the last.
        change, whole = np.abs(values - last) if residual else (0.0, 0.0)
        gap = float(2 * change + _ROUNDING * variances[~direct].sum())
        slow = whole <= max(settings.allowed_gap(value) / 4, _ROUNDING * variances.sum())
        settled = residual < _SETTLED or (slow and variances.max() > _CRITICAL)
        step = Step("SPA", steps, 0.0, time.perf_counter() - began, value, gap)
        if (late := not settled and seconds_left() <= 0) or settled:
            break
    settings.report(step)
    result = GaussianResult(
        log_z_bethe=value,
        marginals=_marginals(model, variances / diagonal),
        gap=None if late else gap,
        status="unconverged" if late or gap > settings.allowed_gap(value) else "optimal",
        history=Rows([step]),
        bound=_ATTRACTIVE if by_signs(model) else None,
        model=model,
    )
    if late:
        raise ConvergenceError("max_seconds ran out while the variances were rising", result)
    if result.status == "unconverged":
        raise ConvergenceError(f"rounding leaves a gap of {gap:.1e}; try a larger tol", result)
    return result


def exact(model: GaussianModel, marginals: bool = False) -> Exact:
    """log Z = (b'A⁻¹b + n log 2π - log det A) / 2. A marginal is (mean, standard deviation)."""
    log_z = _peak(model) + (len(model.shift) * math.log(2 * math.pi) - model.log_determinant) / 2
    factors = factorise(model.precision) if marginals else None
    rows = factors and _marginals(model, factors.inverse_diagonal())
    return Exact(log_z=log_z, marginals=rows, method="Cholesky factorisation")


def bounds(model: GaussianModel) -> Bounds:
    """Z_B from below if the model is attractive, or else mean field; from above, Z itself."""
    upper = exact(model).log_z
    if by_signs(model):
        lower, theorem = solve(model, Settings(tol=1e-6)).log_z_bethe, f"Z_B, as {_ATTRACTIVE}"
    else:
        lower = _peak(model) + float(np.log(2 * np.pi / model.precision.diagonal()).sum()) / 2
        theorem = "mean field, by Hadamard's inequality"
    return Bounds(
        lower=min(lower, upper), upper=upper, lower_theorem=theorem, upper_theorem="the exact value"
    )


def map_state(model: GaussianModel) -> MapState:
    return MapState(configuration=model.by_variable(model.means.copy()), log_weight=_peak(model))


def _check(settings: Settings) -> None:
    """No cone program is solved, so the options that only steer programs have nothing to do."""
    if settings.constraints:
        raise ModelError(
            "a Gaussian model is solved by linear algebra, which takes no constraints; write it "
            "as a bo.ContinuousModel, whose means and moments can be constrained"
        )
    if settings.solver is not None:
        from betheopt.conic.solvers import solver_name  # CVXPY is slow to import.

        solver_name(settings)


def _peak(model: GaussianModel) -> float:
    return float(model.shift @ model.means) / 2


def _marginals(model: GaussianModel, variances: Floats) -> Any:
    return model.by_variable(np.column_stack([model.means, np.sqrt(variances)]))
