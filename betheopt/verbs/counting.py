"""`exact` and `map_state`: the sum and the maximum over all configurations."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, overload

from betheopt.foundations.kinds import Kind
from betheopt.foundations.settings import EXACT_SECONDS
from betheopt.verbs.checks import check_model, only_for, unsupported

if TYPE_CHECKING:
    from betheopt.foundations.result import Exact, MapState
    from betheopt.graphs.continuous.model import ContinuousModel
    from betheopt.graphs.continuous.quadrature import Quadrature
    from betheopt.graphs.counting.elimination import GraphExact
    from betheopt.graphs.estimates.map_state import GraphMapState
    from betheopt.graphs.gaussian.model import GaussianModel
    from betheopt.graphs.model.factor_graph import FactorGraph
    from betheopt.stable.counting.plan import StableExact
    from betheopt.stable.model.stable_model import StableModel
    from betheopt.verbs.types import Model

Query = Sequence[Hashable] | Hashable


@overload
def exact(
    model: StableModel, marginals: bool = False, *, max_seconds: float | None = None
) -> StableExact: ...
@overload
def exact(
    model: FactorGraph,
    marginals: bool = False,
    *,
    query: Query = None,
    max_seconds: float | None = None,
) -> GraphExact: ...
@overload
def exact(
    model: ContinuousModel,
    marginals: bool = False,
    *,
    max_seconds: float | None = None,
    accuracy: float | None = None,
) -> Quadrature: ...
@overload
def exact(model: GaussianModel, marginals: bool = False) -> Exact: ...
def exact(
    model: Model,
    marginals: bool = False,
    *,
    query: Query = None,
    max_seconds: float | None = None,
    accuracy: float | None = None,
) -> Exact:
    """The true partition function Z = Σ_x ∏_a f_a(x_a) and, on request, the true marginals.

    Each independent part of a real-stable model takes the cheapest method that applies, such as
    Glynn's formula, a determinant or a recursion over its nodes. A factor graph's variables are
    summed out in an order that keeps the tables small, so its cost is exponential in its treewidth
    and not in its size. A continuous model is summed likewise on ever finer grids, and a Gaussian
    model takes one factorisation.

    Args:
        model: A real-stable model, a factor graph, a continuous model or a Gaussian model.
        marginals: Whether to find the marginals too. A continuous model always has them.
        query: For a factor graph, some variables whose `joint` distribution is wanted. Tables that
            sum to 1 and cannot affect it are skipped, as most of a Bayesian network's are.
        max_seconds: The limit on the predicted cost. None allows 60. It is nominal, so the same
            models are refused on every machine. For a continuous model it is a limit on the real
            time, and admits wider models. Not for a Gaussian model.
        accuracy: For a continuous model, the goal for `discretisation_error`, the error in log Z.
            None aims at 1e-8. If the grids grow large it settles for 1e-3, or for 1e-3 for each
            variable if there are over ten.

    Returns:
        An `Exact`, with `log_z`, which is -inf if Z = 0, and the `method` that was used. If the
        weights are whole, `count` is Z as an integer, unless that alone would be too slow to find.
        With `marginals`, a real-stable model adds `edge_marginals`, and a factor graph
        `factor_marginals`. A `query` alone gives `joint` and no `count`.

    Raises:
        ModelError: If an option is bad, or does not apply to this kind of model.
        TooLargeError: If the predicted cost is past the limit. Try `estimate` or `bounds`.
        ConvergenceError: If a continuous model misses its goal.

    Example:
        The permanent of [[1, 2], [3, 4]] is 1·4 + 2·3.

        >>> import betheopt as bo
        >>> result = bo.exact(bo.models.permanent([[1, 2], [3, 4]]), marginals=True)
        >>> result.count, result.marginals.round(3).tolist()
        (10, [[0.4, 0.6], [0.6, 0.4]])
    """
    check_model(model, "exact")
    only_for(model, Kind.CONTINUOUS, accuracy=accuracy)
    only_for(model, Kind.DISCRETE, query=query)
    limit = EXACT_SECONDS if max_seconds is None else max_seconds
    if model.kind is Kind.STABLE:
        import betheopt.stable.counting.plan as stable

        return stable.exact(model, marginals, max_seconds=limit)
    if model.kind is Kind.DISCRETE:
        import betheopt.graphs.counting.queries as discrete

        return discrete.exact(model, marginals, query, max_seconds=limit)
    if model.kind is Kind.CONTINUOUS:
        import betheopt.graphs.continuous.quadrature as continuous

        return continuous.exact(model, marginals, max_seconds=max_seconds, accuracy=accuracy)
    only_for(model, Kind.STABLE, Kind.DISCRETE, Kind.CONTINUOUS, max_seconds=max_seconds)
    import betheopt.graphs.gaussian.verbs as gaussian

    return gaussian.exact(model, marginals)


@overload
def map_state(model: StableModel) -> MapState: ...
@overload
def map_state(
    model: FactorGraph, *, exact: bool = True, max_seconds: float | None = None
) -> GraphMapState: ...
@overload
def map_state(model: GaussianModel) -> MapState: ...
def map_state(model: Model, *, exact: bool = True, max_seconds: float | None = None) -> MapState:
    """The heaviest configuration, argmax_x ∏_a f_a(x_a).

    For a real-stable model it comes from a flow or a matroid intersection, or from a search if some
    node values its bases unequally. For a factor graph it comes from a minimum cut, elimination or
    a linear program. For a Gaussian model it is the mean.

    Args:
        model: A real-stable model, a factor graph or a Gaussian model.
        exact: For a factor graph, False accepts a heavy configuration where the heaviest would take
            too long.
        max_seconds: For a factor graph. With `exact`, the limit on the predicted cost, by default
            60. Without, the time to spend, by default up to 2. It is nominal, so every machine
            gives the same answer.

    Returns:
        A `MapState`, with the `configuration` and its `log_weight`. A factor graph adds `upper`,
        which no log-weight exceeds.

    Raises:
        ModelError: If no configuration has positive weight, or an option does not apply.
        TooLargeError: If the problem is NP-hard and past its limit.
        ConvergenceError: If a search without `exact` meets no valid configuration.

    Example:
        >>> import betheopt as bo
        >>> best = bo.map_state(bo.models.permanent([[1, 2], [3, 4]]))
        >>> best.configuration.astype(int).tolist(), round(best.log_weight, 4)  # log 6
        ([[0, 1], [1, 0]], 1.7918)
    """
    check_model(model, "map_state")
    if model.kind is Kind.CONTINUOUS:
        raise unsupported(model, "map_state", "bo.solve gives each variable's density")
    only_for(model, Kind.DISCRETE, exact=None if exact else False, max_seconds=max_seconds)
    if model.kind is Kind.STABLE:
        import betheopt.stable.polytope.vertices as stable

        return stable.map_state(model)
    if model.kind is Kind.DISCRETE:
        import betheopt.graphs.estimates.map_state as discrete

        return discrete.map_state(model, exact=exact, max_seconds=max_seconds)
    import betheopt.graphs.gaussian.verbs as gaussian

    return gaussian.map_state(model)
