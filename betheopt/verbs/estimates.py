"""`bounds` and `corrected`: what can be said of the true Z without sampling."""

from __future__ import annotations

from typing import TYPE_CHECKING, overload

from betheopt.foundations.kinds import Kind
from betheopt.verbs.checks import check_model, only_for, unsupported

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from betheopt.foundations.result import Bounds, Result
    from betheopt.graphs.continuous.model import ContinuousModel
    from betheopt.graphs.gaussian.model import GaussianModel
    from betheopt.graphs.model.factor_graph import FactorGraph
    from betheopt.stable.estimates.correction import Corrected
    from betheopt.stable.model.stable_model import StableModel
    from betheopt.verbs.types import Model, Suprema, UpperBound


@overload
def bounds(model: StableModel, *, bethe: Result | None = None) -> Bounds: ...
@overload
def bounds(
    model: FactorGraph,
    *,
    upper: UpperBound | None = None,
    max_table: int | None = None,
    max_seconds: float | None = None,
) -> Bounds: ...
@overload
def bounds(
    model: ContinuousModel,
    *,
    cells: int | None = None,
    suprema: Suprema | None = None,
    window: ArrayLike | None = None,
    tail: float | None = None,
) -> Bounds: ...
@overload
def bounds(model: GaussianModel) -> Bounds: ...
def bounds(
    model: Model,
    *,
    bethe: Result | None = None,
    upper: UpperBound | None = None,
    max_table: int | None = None,
    max_seconds: float | None = None,
    cells: int | None = None,
    suprema: Suprema | None = None,
    window: ArrayLike | None = None,
    tail: float | None = None,
) -> Bounds:
    """Guaranteed bounds lower <= log Z <= upper on the true partition function.

    - A real-stable model has Z_B <= Z. From above, each independent part takes the least of an
      entropy bound, a chain-rule bound for a matching and, for a permanent, the bounds of Bregman
      and of Anari and Rezaei.
    - A factor graph is bounded from above by weighted mini-buckets, and from below by structured
      mean field, or by Z_B if it is attractive. The bracket narrows with time, and closes if the
      graph is narrow.
    - A continuous model is bounded from below by its averages on cells and Jensen's inequality. It
      is bounded from above only if you say how large its potentials can be.
    - A Gaussian model has Z itself above, and Z_B or mean field below.

    Args:
        model: A real-stable model, a factor graph, a continuous model or a Gaussian model.
        bethe: For a real-stable model, an earlier result of `solve` or `spa`, to save finding the
            messages again.
        upper: For a factor graph, "mini-buckets", or "reweighted" for the tree-reweighted cone
            program of a pairwise model. None sums exactly if the limits allow it, and otherwise
            uses mini-buckets.
        max_table: For a factor graph, the most entries in a table, unless a factor has more.
            Without `max_seconds`, it is the size that is used, as far as memory allows.
        max_seconds: For a factor graph, the time to spend. It is nominal, so every machine gives
            the same bracket. None allows two seconds. A huge model takes longer for one pass.
        cells: For a continuous model, the cells for each variable. None chooses by its size.
        suprema: For each entry of a continuous model's factors, what bounds its log-potential on a
            cell: a Lipschitz constant, or a function of one pair (low, high) of arrays for each
            variable, and then of the parameters. Without these, `upper` is inf.
        window: The finite box on which the suprema hold, if it is not the model's own.
        tail: An upper bound on the integral outside `window`.

    Returns:
        A `Bounds`, with `lower` and `upper` and the theorem behind each. Both are -inf if Z is
        found to be 0.

    Raises:
        ModelError: If an option is bad, or does not apply to this kind of model.

    Example:
        The 5 × 5 matrix of ones has the permanent 5!, whose logarithm is 4.79.

        >>> import numpy as np, betheopt as bo
        >>> bracket = bo.bounds(bo.models.permanent(np.ones((5, 5))))
        >>> round(bracket.lower, 2), round(bracket.upper, 2)
        (3.58, 4.79)
    """
    check_model(model, "bounds")
    only_for(model, Kind.STABLE, bethe=bethe)
    only_for(model, Kind.DISCRETE, upper=upper, max_table=max_table, max_seconds=max_seconds)
    only_for(model, Kind.CONTINUOUS, cells=cells, suprema=suprema, window=window, tail=tail)
    if model.kind is Kind.STABLE:
        import betheopt.stable.estimates.bounds as stable

        return stable.bounds(model, bethe=bethe)
    if model.kind is Kind.DISCRETE:
        import betheopt.graphs.estimates.bounds as discrete

        return discrete.bounds(model, upper=upper, max_table=max_table, max_seconds=max_seconds)
    if model.kind is Kind.CONTINUOUS:
        import betheopt.graphs.continuous.bounds as continuous

        return continuous.bounds(model, cells=cells, suprema=suprema, window=window, tail=tail)
    import betheopt.graphs.gaussian.verbs as gaussian

    return gaussian.bounds(model)


def corrected(model: StableModel, *, bethe: Result | None = None) -> Corrected:
    """A quick estimate of the true Z: the Bethe value with its Gaussian correction.

    The ratio Z / Z_B is a sum over the loops of the graph. Treating the fluctuations around the
    Bethe minimum as Gaussian turns that sum into a determinant. It takes no samples, and on large,
    dense models it removes nearly all of the Bethe approximation's error.

    It is offered for cardinality and at-most-one nodes, and for nodes of other families that share
    at most one pair of edges with their neighbours. Only there has its error been calibrated.

    Args:
        model: A real-stable model.
        bethe: An earlier result of `solve` or `spa`, to save finding the messages again.

    Returns:
        A `Corrected`, with `log_z`, a forecast of its `error`, and the `bounds` that hold it.

    Raises:
        ModelError: For other models, and where the forecast error is above 0.15. Use `estimate`.

    Example:
        The 20 × 20 matrix of ones has the permanent 20!, whose logarithm is 42.336.

        >>> import numpy as np, betheopt as bo
        >>> result = bo.corrected(bo.models.permanent(np.ones((20, 20))))
        >>> round(result.log_z_bethe, 2), round(result.log_z, 2)
        (40.42, 42.34)
    """
    check_model(model, "corrected")
    if model.kind is not Kind.STABLE:
        raise unsupported(model, "corrected", "use bo.exact, bo.estimate or bo.bounds")
    import betheopt.stable.estimates.correction as stable

    return stable.corrected(model, bethe=bethe)
