"""The log-likelihood of observed configurations, for fitting edge weights."""

from collections.abc import Callable, Iterable
from inspect import Parameter, signature
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from numpy.typing import ArrayLike

from betheopt.foundations.arrays import Floats, Mask, as_floats, refuse
from betheopt.foundations.errors import ModelError
from betheopt.foundations.frames import is_pandas
from betheopt.foundations.kinds import Kind
from betheopt.foundations.result import Exact, Result
from betheopt.stable.model.cells import Dense, Sparse
from betheopt.stable.model.layout import EdgeValues
from betheopt.stable.model.stable_model import StableModel
from betheopt.verbs import solve
from betheopt.verbs.checks import check_model, only_for, unsupported

if TYPE_CHECKING:
    from betheopt.graphs.learning import Features, GraphLikelihood
    from betheopt.graphs.model.factor_graph import Configuration, FactorGraph


class LogLikelihood:
    """ℓ(w) = Σ_k c_k log g(x_k; w) - n log Z(w), whose gradient is Σ_k c_k x_k - n β(w).

    ℓ is concave, whether Z is the true partition function or Z_B. Edges that the model forbids stay
    forbidden. Each call starts from the last one's messages. `bo.log_likelihood` builds it.

    Attributes:
        counts: Σ_k c_k x_k, in the order of `model.edges`.
        size: The total weight n of the observations.

    Example:
        >>> import betheopt as bo
        >>> likelihood = bo.log_likelihood(bo.models.permanent([[1, 1]]), [[0], [0], [1]], bo.spa)
        >>> likelihood.counts.tolist(), likelihood.size
        ([2.0, 1.0], 3)
    """

    def __init__(
        self,
        model: StableModel,
        observations: Iterable[EdgeValues],
        verb: Callable[..., Result | Exact],
        weights: ArrayLike | None = None,
    ) -> None:
        if is_pandas(observations, "DataFrame"):  # Iteration would give its column labels.
            raise ModelError("observations must be a list, or a DataFrame's to_numpy()")
        listed = list(observations)
        shares = np.ones(len(listed)) if weights is None else as_floats(weights, "weights")
        if shares.shape != (len(listed),):
            raise ModelError(f"weights must hold a number for each of {len(listed)} observations")
        refuse(~((shares >= 0) & (shares < np.inf)), "weights", "must be finite and nonnegative")
        self.model, self.verb = model, verb
        self.size = len(listed) if weights is None else float(shares.sum())
        if not self.size:
            raise ModelError("there are no observations")
        self.counts, self._log_values = np.zeros(model.layout.shown), 0.0
        for number in np.flatnonzero(shares):
            chosen = _chosen(model, listed[number], f"observations[{number}]")
            self._log_values += shares[number] * model.log_value(chosen)
            self.counts += shares[number] * chosen
        known = signature(verb).parameters
        self._options: dict[str, Any] = {"marginals": True} if "marginals" in known else {}
        kinds = {parameter.kind for parameter in known.values()}
        self._is_warm = "warm_start" in known or Parameter.VAR_KEYWORD in kinds

    def __call__(self, log_weights: EdgeValues) -> tuple[float, Floats]:
        """ℓ and its gradient, for log-weights that are flat or in the model's shape.

        Raises:
            ModelError: If the shape is wrong, or no configuration has any weight.
        """
        layout = self.model.layout
        given = as_floats(layout.unwrap(log_weights, "log_weights", -np.inf), "log_weights")
        w = np.where(self.model.forbidden[: layout.shown], -np.inf, given.ravel())
        model = self.model.with_weights(log_weights=w)
        if model.witness:
            raise ModelError(f"at these weights: {model.witness}", model.witness)
        result: Any = self.verb(model, **self._options)
        if getattr(result, "edge_marginals", None) is None:
            raise ModelError("verb must give marginals, as bo.exact, bo.solve and bo.spa do")
        log_z = result.log_z if isinstance(result, Exact) else result.log_z_bethe
        if self._is_warm and isinstance(result, Result):
            self._options = {"warm_start": result}
        seen = self.counts > 0
        value = self._log_values + self.counts[seen] @ w[seen] - self.size * log_z
        gradient = self.counts - self.size * result.edge_marginals
        is_flat = np.ndim(log_weights) == 1  # type: ignore[arg-type]
        return float(value), gradient if is_flat else gradient.reshape(given.shape)

    def negative(self, log_weights: EdgeValues) -> tuple[float, Floats]:
        """-ℓ and its gradient, for `scipy.optimize.minimize(..., jac=True)`."""
        value, gradient = self(log_weights)
        return -value, -gradient


@overload
def log_likelihood(
    model: StableModel,
    observations: Iterable[EdgeValues],
    verb: Callable[..., Result | Exact] = ...,
    *,
    weights: ArrayLike | None = ...,
) -> LogLikelihood: ...
@overload
def log_likelihood(
    model: "FactorGraph",
    observations: "Iterable[Configuration]",
    verb: Callable[..., Result | Exact] = ...,
    *,
    weights: ArrayLike | None = ...,
    features: "Features | None" = ...,
) -> "GraphLikelihood": ...
def log_likelihood(
    model: "StableModel | FactorGraph",
    observations: Iterable[Any],
    verb: Callable[..., Result | Exact] = solve,
    *,
    weights: ArrayLike | None = None,
    features: "Features | None" = None,
) -> "LogLikelihood | GraphLikelihood":
    """The log-likelihood of some configurations, as a function of the log-weights.

    Args:
        model: A real-stable model, of which only the structure and the zeros are used, or a factor
            graph.
        observations: 0/1 configurations, each laid out as the model's marginals are. For a matrix,
            one may also give each row's column by its number, with -1 for none: a permutation is
            then an array of indices. For a factor graph, the variables' states.
        verb: `bo.exact` gives the true likelihood. With `bo.solve`, or `bo.spa` for speed, Z_B
            stands for Z. That suits large models, but fits concentrated data badly.
        weights: The weight of each observation, such as how often it was seen.
        features: For a factor graph, how its log-tables depend on shared parameters.

    Returns:
        A function from log-weights to the value and its gradient. Its `negative` suits minimisers.

    Raises:
        ModelError: If an observation is not a configuration of the model, or a weight is negative.

    Example:
        >>> import numpy as np
        >>> import betheopt as bo
        >>> model = bo.models.permanent(np.ones((2, 2)))
        >>> likelihood = bo.log_likelihood(model, [[0, 1], [1, 0]], bo.exact, weights=[3, 1])
        >>> value, gradient = likelihood(np.zeros((2, 2)))
        >>> round(value, 4), gradient.round(6).tolist()
        (-2.7726, [[1.0, -1.0], [-1.0, 1.0]])
    """
    check_model(model, "log_likelihood")
    only_for(model, Kind.DISCRETE, features=features)
    if model.kind is Kind.STABLE:
        return LogLikelihood(model, observations, verb, weights)
    if model.kind is not Kind.DISCRETE:
        raise unsupported(model, "log_likelihood", "it takes a real-stable model or a factor graph")
    from betheopt.graphs.learning import GraphLikelihood

    return GraphLikelihood(model, observations, verb, weights=weights, features=features)


def _chosen(model: StableModel, observed: Any, name: str) -> Mask:
    """The edges that an observation takes. A list with an entry for each edge is always 0/1."""
    layout = model.layout
    is_list = not is_pandas(observed, "Series") and np.ndim(observed) == 1
    if isinstance(layout, Dense | Sparse) and is_list and len(observed) == layout.matrix_shape[0]:
        columns, width = as_floats(observed, name), layout.matrix_shape[1]
        if len(observed) != layout.shown or not np.isin(columns, (0, 1)).all():
            is_column = (columns >= -1) & (columns < width) & (columns == np.floor(columns))
            refuse(~is_column, name, f"must be a column from 0 to {width - 1}, or -1", columns)
            rows, observed = np.flatnonzero(columns >= 0), np.zeros(layout.shown)
            if isinstance(layout, Dense):
                observed[rows * width + columns[rows].astype(int)] = 1
            else:
                observed[[layout.number((row, int(columns[row]))) for row in rows]] = 1
    return model.chosen(observed, name)
