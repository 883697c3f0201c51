"""Exact answers: one variable at a time if the tables are small, or else by contraction."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from betheopt.foundations.arrays import Floats, Ints
from betheopt.foundations.errors import TooLargeError
from betheopt.foundations.result import Exact, MaybeNone
from betheopt.foundations.settings import EXACT_SECONDS
from betheopt.graphs.counting import contraction
from betheopt.graphs.counting.buckets import bucket_tree
from betheopt.graphs.counting.contraction import MAX_KEPT, MAX_TABLE, NO_WEIGHT, Network
from betheopt.graphs.counting.passes import ENTRY_COST, Elimination
from betheopt.graphs.counting.trees import STEP_COST
from betheopt.graphs.model.factor_graph import FactorGraph, FactorMarginals
from betheopt.graphs.presolve.core import Core, presolved
from betheopt.graphs.presolve.support import Infeasible

_PASSES = 3  # The marginals cost about this many sums.
_COUNTING_RATE = 10**5  # entries in Python's integers, for each second allowed
_LOG_LARGEST_ROUNDED = 25.0  # Below this, exp(log Z) rounds to the count.
_MAX_EAGER = 2**22  # entries of the factors' marginals; more are found when first used


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class GraphExact(Exact):
    """The true partition function of a factor graph.

    Attributes:
        factor_marginals: The true marginal of each factor, if marginals were asked for.
        joint: The distribution of the variables of `query`, with an axis for each. If the model
            has names, it is a pandas Series, with a level of its index for each.

    Example:
        >>> import betheopt as bo
        >>> ring = [(0, 1), (1, 2), (2, 3), (3, 0)]
        >>> result = bo.exact(bo.FactorGraph([2] * 4, [(ring, [[1, 1], [1, 0]])]), marginals=True)
        >>> result.count, (7 * result.factor_marginals[0]).round().tolist()
        (7, [[3.0, 2.0], [2.0, 0.0]])
    """

    factor_marginals: FactorMarginals | MaybeNone = None
    joint: Any = None

    def lines(self) -> Iterator[str]:
        yield from super().lines()
        if self.joint is not None:
            yield str(self.joint)


def whole_sum(model: FactorGraph, marginals: bool, max_seconds: float) -> GraphExact:
    """`exact` without a query."""
    try:
        core = presolved(model)
    except Infeasible:
        count = 0 if model.whole else None
        return GraphExact(log_z=-math.inf, count=count, method="arc consistency")
    eager = core.size <= _MAX_EAGER
    log_z, beliefs, tables = summed_out(core, marginals, eager * len(core.flat.parent), max_seconds)
    count, found = None, {}
    if model.whole and log_z < _LOG_LARGEST_ROUNDED:
        count = round(math.exp(log_z))
    elif model.whole and max(core.order.work, core.size) <= (_COUNTING_RATE * max_seconds):
        count = contraction.count(core)
    if beliefs is not None and tables is not None:
        stacks = (
            partial(core.factor_marginals, tables, beliefs.copy())
            if eager
            else partial(_factor_marginals, model, max_seconds)
        )
        found = {
            "marginals": model.by_variable(beliefs),
            "factor_marginals": model.by_factor(stacks),
        }
    return GraphExact(log_z=log_z, count=count, method="variable elimination", **found)


def summed_out(
    core: Core,
    marginals: bool = False,
    factors: int = 0,
    max_seconds: float = EXACT_SECONDS,
    max_table: float = MAX_TABLE,
) -> tuple[float, Floats | None, Floats | None]:
    """log Z and, if asked for and Z > 0, the marginals of the states and of so many `factors`."""
    passes = _PASSES if marginals else 1
    budget = 1e9 * max_seconds / passes if core.cycles.any() else math.inf
    if elimination := _buckets(core, budget, max_table):
        log_z = elimination.upward()
        wanted = marginals and log_z > -math.inf
        return (log_z, *elimination.downward(factors)) if wanted else (log_z, None, None)
    network = Network(core, budget, max_table, keep=marginals)
    if network.cost > budget:
        seconds = passes * network.cost / 1e9
        cost = (
            f"about {seconds:.2g} seconds or more, past" if seconds < math.inf else "far more than"
        )
        raise TooLargeError(
            f"summing exactly would take {cost} max_seconds={max_seconds:g} in every order tried; "
            "bo.estimate and bo.true_marginals give error bars, and bo.bounds a bracket on Z"
        )
    if marginals and (found := network.marginals())[0] > -math.inf:
        return found
    return -math.inf if marginals else network.log_z(), None, None


def heaviest(core: Core, max_seconds: float) -> Ints | None:
    """A heaviest configuration, or None if finding it would take too long.

    Raises:
        Infeasible: If it has weight 0.
    """
    budget = 1e9 * max_seconds if core.cycles.any() else math.inf
    if elimination := _buckets(core, budget, MAX_TABLE, maxima=True):
        if elimination.upward() == -math.inf:
            raise Infeasible(NO_WEIGHT)
        return elimination.decode()
    network = Network(core, budget, keep=True, maxima=True)
    return network.heaviest() if network.cost <= budget else None


def _buckets(
    core: Core, budget: float, max_table: float, maxima: bool = False
) -> Elimination | None:
    """Exact buckets, if their compiled pass would end before a contraction had made its calls."""
    work, leaves = core.order.work, len(core.flat.schedule) + (core.degrees == 0).sum()
    fits = work <= MAX_KEPT or not core.cycles.any()
    if leaves > 1 and not (fits and work * ENTRY_COST <= min(leaves * STEP_COST, budget)):
        return None
    tree = bucket_tree(core.flat, core.order.variables, max_table)
    return None if tree.split.any() else Elimination(core.flat, tree, 0.0 if maxima else 1.0)


def _factor_marginals(model: FactorGraph, max_seconds: float) -> list[Floats]:
    core = presolved(model)
    _, beliefs, tables = summed_out(core, True, len(core.flat.parent), max_seconds)
    assert beliefs is not None and tables is not None
    return core.factor_marginals(tables, beliefs)
