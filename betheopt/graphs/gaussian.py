"""The verbs for Gaussian models, which are linear algebra and need no cone solver."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from betheopt.arrays import Floats
from betheopt.errors import ConvergenceError, TooLargeError
from betheopt.graphs.attraction import attractiveness
from betheopt.graphs.discrete.result import GraphResult
from betheopt.graphs.discrete.solve import check_settings
from betheopt.graphs.gaussian_model import GaussianModel, factorise
from betheopt.graphs.walks import objective, rising_variances, walk_summable
from betheopt.progress import progress
from betheopt.report import Rows, Summary
from betheopt.result import Bounds, Exact, MapState, Step
from betheopt.settings import Settings

MAX_MARGINALS = 50_000  # variables, since each exact variance takes a solve
_AT_MOST_ONE = 1 + 1e-11  # At a walk radius of exactly 1, Z_B is still finite.
_ATTRACTIVE = "sign changes make every factor log-supermodular (Ruozzi 2017, Corollary 3.4)"


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class GaussianResult(GraphResult):
    """`marginals` has a row (mean, standard deviation) for each variable. The means are exact."""

    @property
    def means(self) -> Floats | None:
        return None if self.marginals is None else self.marginals[:, 0]

    @property
    def standard_deviations(self) -> Floats | None:
        return None if self.marginals is None else self.marginals[:, 1]


@dataclass(frozen=True, repr=False, eq=False)
class IndefiniteCover(Summary):
    """The sparse precision matrix of a 2-cover whose integral diverges."""

    precision: Any

    def lines(self) -> Iterator[str]:
        yield "The walk radius exceeds 1: a 2-cover has an indefinite matrix, witness.precision."


def solve(model: GaussianModel, settings: Settings) -> GaussianResult:
    """log Z_B = b'A⁻¹b/2 + the maximum of `walks.objective`, whose only stationary point it is."""
    check_settings(settings)
    began = time.perf_counter()
    ends, correlations = model.edges
    if not walk_summable(model, _AT_MOST_ONE):
        # With the repulsive edges crossed, the vectors (x, -x) see I - |R|.
        crossings = np.where(correlations[:, None] < 0, [1, 0], [0, 1])
        witness = IndefiniteCover(model.lifted(crossings))
        return GaussianResult(
            log_z_bethe=math.inf,
            marginals=None,
            gap=None,
            status="unbounded",
            witness=witness,
            model=model,
        )
    diagonal = model.precision.diagonal()
    offset = _peak(model) - float(np.log(diagonal).sum()) / 2
    values: list[float] = []
    for variances, residual in rising_variances(len(diagonal), ends, correlations):
        values.append(offset + objective(ends, correlations, variances))
        gap = _remainder(values) if residual else 0.0
        if residual < 1e-12 or (variances.max() > 1e6 and gap <= settings.allowed_gap(values[-1])):
            break
    step = Step("SPA", len(values), 0.0, time.perf_counter() - began, values[-1], gap)
    settings.report(step)
    result = GaussianResult(
        log_z_bethe=values[-1],
        marginals=np.column_stack([model.means, np.sqrt(variances / diagonal)]),
        gap=gap,
        status="optimal" if gap <= settings.allowed_gap(values[-1]) else "unconverged",
        history=Rows([step]),
        bound=_ATTRACTIVE if attractiveness(model) else None,
        model=model,
    )
    if result.status == "unconverged":
        raise ConvergenceError(f"rounding leaves a gap of {gap:.1e}; try a larger tol", result)
    return result


def exact(model: GaussianModel, marginals: bool = False) -> Exact:
    """log Z = (b'A⁻¹b + n log 2π - log det A) / 2. A marginal is (mean, standard deviation)."""
    log_z = _peak(model) + (len(model.shift) * math.log(2 * math.pi) - model.log_determinant) / 2
    rows = np.column_stack([model.means, np.sqrt(_variances(model))]) if marginals else None
    return Exact(log_z=log_z, marginals=rows, method="Cholesky factorisation")


def bounds(model: GaussianModel) -> Bounds:
    """Z_B from below if the model is attractive, or else mean field; from above, Z itself."""
    upper = exact(model).log_z
    if attractiveness(model):
        lower, theorem = solve(model, Settings(tol=1e-6)).log_z_bethe, f"Z_B, as {_ATTRACTIVE}"
    else:
        lower = _peak(model) + float(np.log(2 * np.pi / model.precision.diagonal()).sum()) / 2
        theorem = "mean field, by Hadamard's inequality"
    return Bounds(
        lower=min(lower, upper), upper=upper, lower_theorem=theorem, upper_theorem="the exact value"
    )


def map_state(model: GaussianModel) -> MapState:
    return MapState(configuration=model.means.copy(), log_weight=_peak(model))


def _peak(model: GaussianModel) -> float:
    return float(model.shift @ model.means) / 2


def _remainder(values: list[float]) -> float:
    """What is left of a series whose last step is no smaller than the rest together."""
    return abs(values[-1] - values[-2]) if len(values) > 1 else math.inf


def _variances(model: GaussianModel) -> Floats:
    size = len(model.shift)
    if size > MAX_MARGINALS:
        raise TooLargeError(
            f"exact variances are limited to {MAX_MARGINALS:,} variables; bo.solve gives the "
            "exact means with the Bethe variances"
        )
    factors = factorise(model.precision)
    assert factors is not None
    blocks = []
    with progress("variances", "variables", size) as advance:
        for start in range(0, size, 128):
            columns = np.eye(size, min(128, size - start), -start)
            blocks.append(factors.solve(columns).diagonal(-start).copy())
            advance(columns.shape[1])
    return np.concatenate(blocks)
