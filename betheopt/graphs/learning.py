"""The log-likelihood of a factor graph's tables, or of parameters that the tables share."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, partial
from inspect import signature
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from betheopt.foundations.arrays import Floats, Ints, as_floats, offsets, refuse
from betheopt.foundations.errors import ModelError
from betheopt.foundations.frames import is_pandas
from betheopt.graphs.model.factor_graph import Configuration, FactorGraph
from betheopt.graphs.model.names import Names, is_list

Features: TypeAlias = Sequence[ArrayLike | None] | sp.sparray

_BATCH = 2**20  # factors looked up at a time
_HIDDEN = -1  # stands for the state of a variable that was not observed


class GraphLikelihood:
    """ℓ(θ) = Σ_k c_k log p(x_k; θ), where the log-tables are linear in θ: w = Φθ.

    Call it with θ for ℓ and its gradient, Φ'(counts - n b), where b holds the factors' marginals
    and n = Σ_k c_k. With `bo.exact` this is the true likelihood. With `bo.solve` or `bo.spa`, Z_B
    stands for Z. It is concave unless an observation has hidden variables.

    Args:
        model: A factor graph. Its zeros stay zeros.
        observations: Configurations, as the rows of an array or DataFrame, or as dicts by name. A
            variable that is absent, None or NaN is hidden, and is summed out.
        verb: What computes log Z and the marginals: `bo.exact`, `bo.solve` or `bo.spa`.
        weights: The weight c_k of each observation. None is 1 for each.
        features: Φ. None makes θ the vector `model.log_weights`, in which a group's shared table
            appears once. A list has an array for each item in the model's list of factors, shaped
            as its table or a stack of them, with one more axis for θ; or None, to keep that table
            as it is. A sparse matrix has a row for each entry of `model.log_weights`.

    Attributes:
        dimension: The length of θ.
        size: The total weight n of the observations.

    Raises:
        ModelError: If an observation is impossible, or the features do not fit the tables.

    Example:
        Two spins that agree three times in four have the coupling J = log(3) / 2.

        >>> import numpy as np
        >>> from scipy.optimize import minimize
        >>> import betheopt as bo
        >>> agreement = np.outer([-1, 1], [-1, 1])[..., None]
        >>> data = [[0, 0], [1, 1], [1, 1], [0, 1]]
        >>> pair = bo.models.ising([(0, 1)])
        >>> likelihood = bo.log_likelihood(pair, data, bo.exact, features=[None, agreement])
        >>> minimize(likelihood.negative, [0.0], jac=True).x.round(3).tolist()
        [0.549]
    """

    def __init__(
        self,
        model: FactorGraph,
        observations: ArrayLike | Iterable[Configuration],
        verb: Callable[..., Any],
        *,
        weights: ArrayLike | None = None,
        features: Features | None = None,
    ) -> None:
        self.model, self._features, fitted = _linear_form(model, features)
        self.verb, self.dimension = verb, self._features.shape[1]
        w = self.model.log_weights
        self._offset = np.where(fitted & (w > -np.inf), 0.0, w)
        # A model whose log-weights count from 0 shows where each table's entries lie in w.
        self._numbering = self.model.with_weights(log_weights=np.arange(len(w))).groups
        self._messages: dict[int | None, Any] = {}

        states = _observed_states(model.names, observations)
        shares = np.ones(len(states)) if weights is None else as_floats(weights, "weights")
        if shares.shape != (len(states),):
            raise ModelError(f"weights must hold a number for each of {len(states)} observations")
        refuse(~((shares >= 0) & (shares < np.inf)), "weights", "must be finite and nonnegative")
        if not (size := float(shares.sum())):
            raise ModelError("there are no observations")
        complete = (states != _HIDDEN).all(axis=1)
        self.size, self._counts = size, np.zeros(len(w))
        self._count(states, shares, np.flatnonzero(complete & (shares > 0)))
        partial = np.flatnonzero(~complete & (shares > 0))
        _, first, kind = np.unique(states[partial], True, True, axis=0)
        totals = np.bincount(kind.ravel(), shares[partial])
        self._partial = [
            (int(k), _evidence(model, states[k]), total)
            for k, total in zip(partial[first], totals, strict=True)
        ]

    def __call__(self, parameters: ArrayLike) -> tuple[float, Floats]:
        """ℓ(θ) and its gradient."""
        w = self._log_weights(parameters)
        model, seen = self.model.with_weights(log_weights=w), self._counts > 0
        value, gradient = self._counts[seen] @ w[seen], self._counts.copy()
        for observation, evidence, share in [(None, {}, -self.size), *self._partial]:
            log_z, marginals = self._infer(model.condition(evidence), observation)
            value += share * log_z
            # The evidence comes after the model's own groups.
            for (_, places), stack in zip(self._numbering, marginals, strict=False):
                expected = stack if len(places) > 1 else stack.sum(axis=0)
                gradient[places.ravel().astype(np.int64)] += share * expected.ravel()
        return float(value), self._features.T @ gradient

    def negative(self, parameters: ArrayLike) -> tuple[float, Floats]:
        """-ℓ and its gradient, for `scipy.optimize.minimize(..., jac=True)`."""
        value, gradient = self(parameters)
        return -value, -gradient

    def model_at(self, parameters: ArrayLike) -> FactorGraph:
        """The factor graph with the tables that θ gives."""
        return self.model.with_weights(log_weights=self._log_weights(parameters))

    def _log_weights(self, parameters: ArrayLike) -> Floats:
        theta = as_floats(parameters, "parameters")
        if theta.shape != (self.dimension,):
            raise ModelError(f"there are {self.dimension} parameters, not an array {theta.shape}")
        return self._offset + self._features @ theta

    def _count(self, states: Ints, shares: Floats, rows: Ints) -> None:
        """Add up how often each table entry occurs in the observations `rows`."""
        for scopes, places in self._numbering:
            tables = np.arange(len(scopes)) % len(places)
            for batch in np.array_split(rows, 1 + len(rows) * len(scopes) // _BATCH):
                chosen = np.moveaxis(states[batch][:, scopes], 2, 0)
                entries = np.broadcast_to(places[tables, *chosen], chosen.shape[1:]).astype(int)
                for k in batch[(self._offset[entries] == -np.inf).any(axis=1)][:1]:
                    raise ModelError(f"observations[{k}] has weight 0 in the model")
                np.add.at(self._counts, entries.ravel(), np.repeat(shares[batch], len(scopes)))

    def _infer(self, model: FactorGraph, observation: int | None) -> tuple[float, Sequence[Floats]]:
        if "marginals" in signature(self.verb).parameters:
            result = self.verb(model, marginals=True)
            log_z = result.log_z
        else:
            result = self.verb(model, warm_start=self._messages.get(observation, True))
            log_z = result.log_z_bethe
            # With several local maxima, a warm start would make ℓ depend on the calls before.
            self._messages[observation] = result.messages if result.status == "optimal" else True
        if log_z == -np.inf:
            subject = (
                "every configuration" if observation is None else f"observations[{observation}]"
            )
            raise ModelError(f"{subject} has weight 0 in the model")
        return log_z, result.factor_marginals.stacks


def _evidence(model: FactorGraph, states: Ints) -> Mapping[Any, Any]:
    names, seen = model.names, np.flatnonzero(states != _HIDDEN).tolist()
    return {names.label(i): names.states_of(i)[states[i]] for i in seen}


def _linear_form(model: FactorGraph, features: Features | None) -> tuple[FactorGraph, Any, Any]:
    """A model with a table for each one that θ sets, the matrix Φ, and which entries θ sets."""
    size = len(model.log_weights)
    if features is None:
        return model, sp.eye_array(size, format="csr"), True
    if sp.issparse(features) or (isinstance(features, np.ndarray) and features.ndim == 2):
        matrix = sp.csr_array(features, dtype=np.float64)
        if matrix.shape[0] != size or not np.isfinite(matrix.data).all():
            raise ModelError(f"a matrix of features must be finite, with {size} rows")
        return model, matrix, True
    tables = model.log_tables
    if not isinstance(features, Sequence) or len(features) != len(tables):
        raise ModelError(f"features must list an array, or None, for each of {len(tables)} factors")
    given = {a: as_floats(f, f"features[{a}]") for a, f in enumerate(features) if f is not None}
    if len(lengths := {array.shape[-1:] for array in given.values()}) != 1 or () in lengths:
        raise ModelError("the features must all end in one axis, with a place for each parameter")
    try:
        shaped = [np.zeros(given[a].shape[:-1]) if a in given else t for a, t in enumerate(tables)]
        model.with_weights(log_weights=shaped)
    except ModelError as error:
        raise ModelError(f"the features, without their last axis, do not fit: {error}") from None
    tables = [np.broadcast_arrays(*pair)[0] for pair in zip(tables, shaped, strict=True)]
    ends, (dimension,) = offsets([table.size for table in tables]), lengths.pop()
    dense, fitted = np.zeros((ends[-1], dimension)), np.zeros(ends[-1], dtype=bool)
    for a, array in given.items():
        refuse(~np.isfinite(array), f"features[{a}]", "must be finite", array)
        dense[ends[a] : ends[a + 1]].reshape(*tables[a].shape, dimension)[...] = array
        fitted[ends[a] : ends[a + 1]] = True
    return model.with_weights(log_weights=tables), dense, fitted


def _observed_states(names: Names, observations: Any) -> Ints:
    """A row of state numbers for each observation, with `_HIDDEN` for a missing state."""
    cells = _cells(names, observations)
    if names.states is None and cells.dtype.kind in "biuf":
        states = as_floats(cells, "observations")
        valid = (states >= 0) & (states < names.sizes) & (states == np.floor(states))
        refuse(~valid & ~np.isnan(states), "observations", "must be a state, or NaN", states)
        return np.where(valid, states, _HIDDEN).astype(np.int64)
    states = np.empty(cells.shape, dtype=np.int64)
    for variable, column in enumerate(cells.T):
        try:
            states[:, variable] = [*map(cache(partial(_state, names, variable)), column.tolist())]
        except (ModelError, TypeError) as error:
            raise ModelError(f"in the observations, {error}") from None
    return states


def _state(names: Names, variable: int, state: Any) -> int:
    state = state.item() if isinstance(state, np.generic) else state
    hidden = state is None or (state == state) is not True  # NaN and pandas' NA
    return _HIDDEN if hidden else names.state(variable, state)


def _cells(names: Names, observations: Any) -> Any:
    """The observations as a matrix, with a column for each variable in the model's order."""
    count = len(names.sizes)
    if is_pandas(observations, "DataFrame"):
        if names.labels is None and not any(label in names for label in observations.columns):
            return _cells(names, observations.to_numpy())
        numbered = observations.set_axis([*map(names.number, observations.columns)], axis=1)
        if not numbered.columns.is_unique:
            raise ModelError("the observations have two columns for one variable")
        return numbered.reindex(columns=range(count)).to_numpy()
    if isinstance(observations, np.ndarray) and observations.shape[1:] == (count,):
        if np.ma.is_masked(observations):
            cells = np.array(observations, dtype=object)
            cells[np.ma.getmaskarray(observations)] = None
            return cells
        return observations
    if isinstance(observations, Mapping) or not np.iterable(observations):
        raise ModelError("observations must be a list of configurations, or a DataFrame")
    rows = list(observations)
    cells = np.full((len(rows), count), None)
    for k, row in enumerate(rows):
        if isinstance(row, Mapping) or is_pandas(row, "Series"):
            for label, state in row.items():
                cells[k, names.number(label)] = state
        elif is_list(row) and len(row) == count:
            cells[k] = np.fromiter(row, object, count)
        else:
            raise ModelError(f"observations[{k}] must have a state for each of {count} variables")
    return cells
