"""The Bethe result of a factor graph, and the verdict on a point."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from betheopt.foundations.arrays import Floats
from betheopt.foundations.errors import TooLargeError
from betheopt.foundations.report import Rows
from betheopt.foundations.result import MaybeNone, Result, Status, Step
from betheopt.foundations.settings import Settings
from betheopt.graphs.messages.beliefs import BeliefPoint, upper_bound
from betheopt.graphs.model.factor_graph import FactorGraph, FactorMarginals
from betheopt.graphs.presolve.core import Core
from betheopt.graphs.presolve.support import Infeasible

_MAX_MARGINAL_ENTRIES = 2**27
ATTRACTIVE = "every factor is log-supermodular (Ruozzi 2012)"
FOREST = "the factor graph has no cycle, so Z_B = Z"


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class GraphResult(Result):
    """A `Result` in which `marginals[i]` is the belief in each state of variable i of `model`.

    Example:
        >>> import betheopt as bo
        >>> result = bo.spa(bo.FactorGraph([2, 2], [((0, 1), [[1, 2], [3, 4]])]))
        >>> result.marginals.round(6).tolist()
        [[0.3, 0.7], [0.4, 0.6]]
    """

    model: Any

    @property
    def scopes(self) -> list[tuple[int, ...]]:
        """The variables of every factor."""
        return self.model.scopes


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class FactorGraphResult(GraphResult):
    """The Bethe approximation of a factor graph.

    Attributes:
        factor_marginals: The joint belief of each factor's variables, in the shape of its table.
            They are computed on first use.
        constrained: Whether side constraints held, so that the value says nothing of Z.

    Example:
        >>> import betheopt as bo
        >>> result = bo.spa(bo.FactorGraph([2, 2], [((0, 1), [[1, 2], [3, 4]])]))
        >>> result.factor_marginals[0].round(6).tolist()
        [[0.1, 0.2], [0.3, 0.4]]
    """

    factor_marginals: FactorMarginals | MaybeNone = None
    constrained: bool = False

    def lines(self) -> Iterator[str]:
        yield from super().lines()
        if self.constrained:
            yield "  The beliefs obey side constraints, so this is no bound on Z."
        elif self.bound is None and self.marginals is not None:
            yield "  Z_B is no bound on Z, and may be far from it, as the model is frustrated."
            yield "  bo.exact or bo.estimate can tell Z, and bo.true_marginals the marginals."


class JudgedPoint(NamedTuple):
    """A point of a model, and the verdict on it. Side constraints tilt it by `multipliers`."""

    core: Core
    point: BeliefPoint
    gap: float | None = None
    status: Status = "unconverged"
    multipliers: Floats | MaybeNone = None

    @property
    def value(self) -> float:
        return self.point.value(self.core)

    @property
    def converged(self) -> bool:
        return self.status != "unconverged"


def bound_theorem(core: Core) -> str | None:
    """Why Z_B <= Z, if a theorem says so."""
    if not core.cycles.any():
        return FOREST
    return ATTRACTIVE if core.attractiveness else None


def judged(
    core: Core,
    point: BeliefPoint,
    stationary: bool,
    settings: Settings,
    duals: Iterable[BeliefPoint] = (),
    slack: float = 0.0,
) -> JudgedPoint:
    """A convex problem is judged by its gap, and any other by whether it is `stationary`.

    The upper bound is the least that `point` or one of `duals` gives, plus `slack`.
    """
    value, gap = point.value(core), None
    if core.convex:
        gap = abs(min(upper_bound(core, dual.cavities) for dual in (point, *duals)) + slack - value)
    passes = stationary if gap is None else gap <= settings.allowed_gap(value)
    if not (passes and point.violation.max(initial=0) <= max(10 * settings.tol, 1e-12)):
        return JudgedPoint(core, point, gap)
    return JudgedPoint(core, point, gap, "stationary" if gap is None else "optimal")


def report(
    outcome: JudgedPoint,
    history: Iterable[Step],
    constrained: bool = False,
    get_problem: Callable[[], Any] | None = None,
) -> FactorGraphResult:
    core, point, gap, status, _ = outcome
    return FactorGraphResult(
        log_z_bethe=outcome.value,
        marginals=core.model.by_variable(np.exp(point.log_beliefs)),
        factor_marginals=core.model.by_factor(partial(_factor_marginals, core, point)),
        gap=gap,
        status=status,
        history=Rows(history),
        bound=None if constrained else bound_theorem(core),
        constrained=constrained,
        at_vertex=point.at_vertex(core),
        messages=point.model_messages(core),
        model=core.model,
        get_problem=get_problem,
    )


def _factor_marginals(core: Core, point: BeliefPoint) -> list[Floats]:
    if (size := sum(group.each_table.size for group in core.model.groups)) > _MAX_MARGINAL_ENTRIES:
        raise TooLargeError(
            f"the factors' marginals have {size:,} entries, over the limit of "
            f"{_MAX_MARGINAL_ENTRIES:,}; each is its table times exp(log-beliefs - messages)"
        )
    return core.factor_marginals(point.factor_beliefs(core), np.exp(point.log_beliefs))


def infeasible(model: FactorGraph, reason: Infeasible) -> FactorGraphResult:
    return FactorGraphResult(
        log_z_bethe=-math.inf,
        marginals=None,
        gap=None,
        status="infeasible",
        witness=str(reason),
        model=model,
    )
