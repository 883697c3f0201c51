"""The heaviest configuration of a factor graph: exactly, or with a bound on what was missed."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from betheopt.foundations.arrays import Ints
from betheopt.foundations.clock import check_time, checked_seconds
from betheopt.foundations.errors import ConvergenceError, ModelError, TooLargeError
from betheopt.foundations.ordering import other_orders
from betheopt.foundations.progress import progress
from betheopt.foundations.result import MapState
from betheopt.foundations.settings import EXACT_SECONDS, Settings
from betheopt.graphs.counting.buckets import bucket_tree
from betheopt.graphs.counting.contraction import MAX_TABLE, NO_WEIGHT
from betheopt.graphs.counting.elimination import heaviest
from betheopt.graphs.estimates.max_product import edges_of, expanded, fused, max_product
from betheopt.graphs.estimates.mini_buckets import (
    best_given_split,
    mini_buckets,
    round_cost,
    tighten,
)
from betheopt.graphs.messages.starts import cut_states, local_maximum, point_mass
from betheopt.graphs.model.factor_graph import FactorGraph
from betheopt.graphs.model.flat import live_entries
from betheopt.graphs.presolve.core import Core, presolved
from betheopt.graphs.presolve.support import Infeasible

MAX_RELAXATION_ENTRIES = 1_000_000
_SEARCH_SECONDS = 2.0
_CUT_RATE = 10**7  # table entries in a second
_COOLINGS, _COOLING = 4, 0.25  # how often the weights fall, and to what share
_BLOCK_TABLE = 256
_ROUNDS = 2  # of max-product, between configurations
_EDGE_COST, _STATE_COST, _ENTRY_COST, _CUT_COST = 400.0, 70.0, 0.3, 3e4  # nominal nanoseconds
_SUM_ERROR = 1e-13  # relative, in a sum of log-weights
_STALLED = 0.05  # a share of the gap that is not worth another cycle
_NEAR, _LEAST_SHARE = 1e-3, 0.2  # Nor is this gap for each variable, after this share of the time.
_SMALL = 0.02  # the share of the budget below which a cycle leaves time for mini-buckets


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
        core = presolved(model)
        quick = exact or core.size <= _CUT_RATE * seconds
        states = cut_states(core) if quick else None
        check_time()  # A cut that the clock has stopped is not the least.
        if states is None:
            states = heaviest(core, seconds)
        if states is None and exact:
            states = _too_wide(core)
        if states is None:
            states, upper = _search(core, 1e9 * seconds, hasty=max_seconds is None)
    except Infeasible as reason:
        raise ModelError(f"no configuration has positive weight. {reason}") from None
    weight = core.log_weight(states)
    return GraphMapState(
        configuration=model.configuration(states),
        log_weight=weight,
        upper=weight if _closed(weight, upper) else upper,
    )


def _too_wide(core: Core) -> Ints:
    flips = core.attractiveness.flips
    if flips is None or core.size > MAX_RELAXATION_ENTRIES:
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
    from betheopt.graphs.model.beliefs import LocalPolytope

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


def _search(core: Core, budget: float, hasty: bool) -> tuple[Ints, float]:
    """The best configuration found in about `budget` nanoseconds, and the least upper bound.

    If `hasty` is set, the search also ends when the configuration stops gaining.

    Raises:
        Infeasible: If there is no configuration of positive weight.
        ConvergenceError: If none was found.
    """
    if not core.pairwise or core.has_zeros:
        return _by_mini_buckets(core, budget)
    flat = core.flat
    cycle = (
        _EDGE_COST * len(flat.schedule)
        + _STATE_COST * flat.message_start[-1] / 2
        + _ENTRY_COST * core.size
        + _CUT_COST * core.cardinalities.max()
    )
    start, upper = core.argmax(flat.unary), math.inf
    if cycle < _SMALL * budget:  # Clusters bound a frustrated model far better than trees do.
        budget /= 2
        start, upper = _by_mini_buckets(core, budget)
    return _by_moves(core, start, upper, max(int(budget / cycle) - 1, 1), hasty)


def _closed(weight: float, upper: float) -> bool:
    """Whether a log-weight meets its bound, but for round-off."""
    return upper - weight <= _SUM_ERROR * max(1, abs(weight))


def _by_moves(core: Core, best: Ints, upper: float, cycles: int, hasty: bool) -> tuple[Ints, float]:
    """Keep the best patches of what max-product suggests. Expansions help where that stalls."""
    edges, rng, weight = edges_of(core), np.random.default_rng(0), core.log_weight(best)
    stalls = 0
    with progress("max-product", "cycles", cycles) as advance:
        for cycle, (states, bound) in zip(range(cycles), max_product(edges, _ROUNDS), strict=False):
            offer = expanded(edges, states, rng) if stalls else states
            lighter, best = sorted((best, offer), key=core.log_weight)
            best, upper = fused(edges, best, lighter), min(upper, core.flat.constant + bound)
            before, weight = weight, core.log_weight(best)
            if _closed(weight, upper):
                return best, upper
            stalls = stalls + 1 if weight - before < _STALLED * (upper - weight) else 0
            is_enough = stalls > 1 or upper - weight < _NEAR * len(best)
            if hasty and is_enough and cycle >= _LEAST_SHARE * cycles:
                break
            advance()
    return expanded(edges, best, rng), upper


def _by_mini_buckets(core: Core, budget: float) -> tuple[Ints, float]:
    """Cool the weights towards 0, where sums become maxima, and decode at each temperature."""
    hottest = _COOLING * (core.magnitude or 1.0)
    buckets, upper = mini_buckets(core, MAX_TABLE, budget / 3, fill=False, temperature=hottest)
    found, warm = [], buckets.weights.copy()
    for cooling in range(_COOLINGS + 1):
        if cooling:
            buckets.weights[:] = _COOLING * warm
            tighten(buckets, budget / (3 * _COOLINGS), resume=True)
            warm = buckets.weights.copy()
        buckets.weights[:] = 0
        if (upper := min(upper, buckets.upward())) == -math.inf:
            raise Infeasible(NO_WEIGHT)
        states = core.round(point_mass(core, buckets.decode()), budget=budget / _COOLINGS)
        if states is not None:
            found.append(local_maximum(core, states))
    if not found:
        raise ConvergenceError(
            "the search found no configuration of positive weight; try a larger max_seconds"
        )
    best, limit = max(found, key=core.log_weight), min(buckets.tree.limit, _BLOCK_TABLE)
    # Each order holds other variables, and frees the rest.
    for order in other_orders(core.flat.interactions(), core.cardinalities):
        tree = bucket_tree(core.flat, order, limit, scatter=True)
        best = best_given_split(core.flat, tree, best)
        budget -= 3 * round_cost(tree)
        if budget < 0 or _closed(core.log_weight(best), upper):
            break
    return best, upper
