"""The heaviest configuration of a factor graph: exactly, or with a bound on what was missed."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from betheopt.foundations.arrays import Ints
from betheopt.foundations.clock import checked_seconds
from betheopt.foundations.errors import ConvergenceError, ModelError, TooLargeError
from betheopt.foundations.result import MapState
from betheopt.foundations.settings import EXACT_SECONDS, Settings
from betheopt.graphs.counting.elimination import heaviest
from betheopt.graphs.estimates.search import closed, search
from betheopt.graphs.messages.starts import cut_states
from betheopt.graphs.model.entries import live_entries
from betheopt.graphs.model.factor_graph import FactorGraph
from betheopt.graphs.presolve.core import Core
from betheopt.graphs.presolve.padding import without_padding
from betheopt.graphs.presolve.support import Infeasible

MAX_RELAXATION_ENTRIES = 1_000_000
_SEARCH_SECONDS = 2.0
_CUT_RATE = 10**7  # table entries in a second


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class GraphMapState(MapState):
    """A heavy configuration of a factor graph.

    Attributes:
        upper: A bound on every log-weight. If it meets `log_weight`, this is the heaviest.

    Example:
        >>> import betheopt as bo
        >>> model = bo.models.ising([(0, 1), (1, 2), (2, 0)], coupling=-1.0, field=[2, 1, 0])
        >>> result = bo.map_state(model, exact=False)
        >>> result.configuration.tolist(), result.log_weight, result.upper
        ([1, 1, 0], 4.0, 4.0)
    """

    upper: float

    def lines(self) -> Iterator[str]:
        if self.upper == self.log_weight:
            yield from super().lines()
            return
        yield f"Configuration of log-weight {self.log_weight:.11g}; none exceeds {self.upper:.11g}"
        yield str(self.configuration)


def map_state(
    model: FactorGraph, exact: bool = True, max_seconds: float | None = None
) -> GraphMapState:
    """The configuration x with the largest weight f(x), or a heavy one.

    The heaviest is found by a minimum cut if the model is attractive and pairwise, by elimination
    if it is narrow, and by a linear program if it is attractive and not too large.

    See `betheopt.map_state` for the options.
    """
    default = EXACT_SECONDS if exact else _SEARCH_SECONDS
    seconds, upper = default if max_seconds is None else checked_seconds(max_seconds), -math.inf
    try:
        core = without_padding(model)
        quick = exact or core.flat.table_size.sum() <= _CUT_RATE * seconds
        states = cut_states(core) if quick else None
        if states is None:
            states = heaviest(core, seconds)
        if states is None and exact:
            states = _too_wide(core)
        if states is None:
            states, upper = search(core, 1e9 * seconds, hasty=max_seconds is None)
    except Infeasible as reason:
        raise ModelError(f"no configuration has positive weight. {reason}") from None
    weight = core.log_weight(states)
    return GraphMapState(
        configuration=model.configuration(states),
        log_weight=weight,
        upper=weight if closed(weight, upper) else upper,
    )


def _too_wide(core: Core) -> Ints:
    flips = core.attractiveness.flips
    if flips is None or core.flat.table_size.sum() > MAX_RELAXATION_ENTRIES:
        raise TooLargeError(
            "the model is too wide for elimination, and is not attractive or has over "
            f"{MAX_RELAXATION_ENTRIES:,} table entries; map_state(model, exact=False) gives a "
            "heavy configuration with a bound on the heaviest"
        )
    return by_relaxation(core, flips)


def by_relaxation(core: Core, flips: Ints) -> Ints:
    """Maximise the mean log-weight over the local polytope, and round at one shared quantile.

    Supermodular tables prefer the coupling in which all variables rise together, so almost every
    quantile of an optimum is a heaviest configuration, even if ties leave the optimum fractional.
    """
    import cvxpy as cp

    from betheopt.conic.solvers import solve_program
    from betheopt.graphs.model.polytope import LocalPolytope

    polytope = LocalPolytope(core.flat, live_entries(core.flat))
    gain = polytope.log_weights @ polytope.beliefs
    problem = cp.Problem(cp.Maximize(gain), [*polytope.constraints, polytope.beliefs >= 0])
    if not solve_program(problem, Settings()).solved:
        raise ConvergenceError("the solver failed on the linear relaxation")
    beliefs = np.maximum(polytope.state_beliefs(), 0)
    totals = np.cumsum(beliefs)
    cumulative = totals - core.by_state((totals - beliefs)[core.first_state])
    candidates = []
    for quantile in (np.arange(1, 8) * (math.sqrt(5) - 1) / 2) % 1:  # Ties are rational.
        levels = core.by_state(np.where(flips, 1 - quantile, quantile))
        candidates.append(core.argmax(cumulative >= levels))
    best = max(candidates, key=core.log_weight)
    if core.log_weight(best) < problem.value - 1e-6 * max(1, abs(problem.value)):
        raise ConvergenceError("the linear relaxation was solved too roughly to round")
    return best
