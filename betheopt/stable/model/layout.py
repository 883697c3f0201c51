"""How a vector over the edges looks to the user, and their weights in the order of the edges."""

import math
import os
import sys
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from betheopt.foundations.arrays import Floats, Ints, as_array, log_of_weights
from betheopt.foundations.errors import ModelError
from betheopt.foundations.frames import canonical, is_pandas
from betheopt.foundations.kernels import kernel

if TYPE_CHECKING:
    import cvxpy as cp
    import pandas as pd

Matrix: TypeAlias = "ArrayLike | sp.sparray | sp.spmatrix | pd.DataFrame"
EdgeValues: TypeAlias = "Matrix | Mapping[Any, float | Real] | pd.Series"
NodeValues: TypeAlias = "ArrayLike | Real | Mapping[Any, float | Real] | pd.Series"
_FEW_EDGES = 10_000  # Up to here, NumPy's checks would cost more than the logarithms.


def refuse_non_array(values: Any, name: str) -> None:
    """Name the remedy for what users often give in place of an array."""
    if isinstance(values, str | os.PathLike):
        raise ModelError(f"{name} must be an array, not a file's name; bo.read_matrix reads a file")
    if "networkx" in sys.modules and isinstance(values, sys.modules["networkx"].Graph):
        raise ModelError(
            f"{name} must be an array, not a graph; networkx.bipartite.biadjacency_matrix gives "
            "the matrix of a bipartite graph, and bo.models.perfect_matchings takes the graph"
        )
    if "cvxpy" in sys.modules and isinstance(values, sys.modules["cvxpy"].Expression):
        raise ModelError(
            f"{name} must be numbers, not a CVXPY expression; to optimise over the weights, build "
            "the model with any weights and use the atom bo.log_z_bethe(model, log_weights)"
        )


class Layout:
    """Edges 0, 1, ..., with values in a flat array."""

    node_kinds = ("left node", "right node")
    hidden = 0  # auxiliary edges, which come last and which the user never sees

    def __init__(self, size: int) -> None:
        self.size, self.shown = size + self.hidden, size
        self.shape: tuple[int, ...] = (size,)

    def padded(self, values: Any, fill: Any) -> Any:
        """A flat array over the shown edges, with `fill` at the hidden ones."""
        if not self.hidden:
            return values
        return np.append(values, np.full(self.hidden, fill, values.dtype))

    def lifted(self, beta: "cp.Expression") -> "cp.Expression":
        """A CVXPY expression of `shape` as a flat one, with new variables at the hidden edges."""
        import cvxpy as cp

        flat = beta.flatten(order="C")
        return cp.hstack([flat, cp.Variable(self.hidden)]) if self.hidden else flat

    def keys(self, edges: Ints) -> list[Any]:
        """The user's names for some edges."""
        return edges.tolist()

    def number(self, key: Any) -> int:
        """The edge with this name."""
        if not (isinstance(key, Integral) and 0 <= int(key) < self.shown):
            raise ModelError(f"the model has no edge {key!r}")
        return int(key)

    def wrap(self, values: Floats) -> Any:
        """Values in edge order, as the user sees them."""
        return values[: self.shown].reshape(self.shape)

    def unwrap(self, values: Any, name: str, absent: float = 0.0) -> Any:
        """An array of `shape`, from the user's form or from a flat array in edge order.

        `absent` is the value that a sparse form leaves out.
        """
        if type(values) is np.ndarray and values.shape == self.shape:
            return values
        refuse_non_array(values, name)
        if sp.issparse(values):
            stored = canonical(values).tocoo()
            values = np.full(stored.shape, absent, np.result_type(stored.data, absent or 0))
            values[stored.coords] = stored.data
        array = as_array(values, name)
        if array.shape not in (self.shape, (self.shown,)):
            raise ModelError(f"{name} has shape {array.shape}, but the model needs {self.shape}")
        return array.reshape(self.shape)

    def node_names(self, side: int, nodes: Ints) -> list[Any]:
        """The user's names for some nodes of the left (0) or right (1) side."""
        return nodes.tolist()

    def wrap_nodes(self, side: int, values: Floats) -> Any:
        """One value for each node of a side, as the user sees them."""
        return values

    def unwrap_nodes(self, side: int, values: Any, name: str) -> Any:
        """Values for the nodes of a side in their order, matched by label if they have labels."""
        return values


class Keyed(Layout):
    """Values in a dict. With `symmetric`, the pairs (u, v, ...) and (v, u, ...) name one edge."""

    def __init__(self, names: Sequence[Hashable], symmetric: bool = False) -> None:
        super().__init__(len(names))
        self.names, self.symmetric = list(names), symmetric

    @cached_property
    def _numbers(self) -> dict[Any, int]:
        names: list[Any] = self.names
        reverses = [(name[1], name[0], *name[2:]) for name in names] if self.symmetric else []
        return {name: k for keys in (reverses, names) for k, name in enumerate(keys)}

    def keys(self, edges: Ints) -> list[Any]:
        return [
            self.names[e] if e < self.shown else ("hidden", e - self.shown) for e in edges.tolist()
        ]

    def number(self, key: Any) -> int:
        if key not in self._numbers:
            raise ModelError(f"the model has no edge {key!r}")
        return self._numbers[key]

    def wrap(self, values: Floats) -> Any:
        return dict(zip(self.names, values[: self.shown].tolist(), strict=True))

    def unwrap(self, values: Any, name: str, absent: float = 0.0) -> Any:
        if isinstance(values, Mapping) or is_pandas(values, "Series"):
            by_edge = {self.number(key): value for key, value in values.items()}
            if missing := set(range(self.shown)) - by_edge.keys():
                raise ModelError(f"{name} has no entry for the edge {self.names[min(missing)]!r}")
            values = [by_edge[edge] for edge in range(self.shown)]
        return super().unwrap(values, name, absent)


class Named(Keyed):
    """Edges and nodes in the user's own names. `nodes` gives each side's kind and names."""

    def __init__(
        self,
        names: Sequence[Hashable],
        nodes: Sequence[tuple[str, Sequence[Any]]],
        symmetric: bool = False,
    ) -> None:
        super().__init__(names, symmetric)
        self.node_kinds = nodes[0][0], nodes[1][0]
        self.labels = [list(labels) for _, labels in nodes]

    def node_names(self, side: int, nodes: Ints) -> list[Any]:
        return [self.labels[side][node] for node in nodes]

    def wrap_nodes(self, side: int, values: Floats) -> Any:
        return dict(zip(self.labels[side], values.tolist(), strict=True))

    def unwrap_nodes(self, side: int, values: Any, name: str) -> Any:
        if not (isinstance(values, Mapping) or is_pandas(values, "Series")):
            return values
        if set(dict(values)) != set(self.labels[side]):
            raise ModelError(f"{name} must have one entry for each {self.node_kinds[side]}")
        return [values[label] for label in self.labels[side]]


def edge_weights(layout: Layout, weights: Any, log_weights: Any) -> tuple[Any, Floats]:
    """The weights of all the edges as they were given, or None, and their logarithms."""
    if weights is None and log_weights is None:
        return np.ones(layout.size, dtype=np.int8), np.zeros(layout.size)
    if weights is not None:
        weights = layout.unwrap(weights, "weights")
    if log_weights is not None:
        log_weights = layout.unwrap(log_weights, "log_weights", absent=-np.inf)
    given = None if weights is None else np.array(weights, order="C").ravel()
    is_plain = type(weights) is np.ndarray and weights.dtype == float and log_weights is None
    if not (is_plain and layout.size < _FEW_EDGES and len(logs := _logs(given))):
        logs = log_of_weights(weights, log_weights, "weights").ravel()
    if layout.hidden:
        return None if given is None else layout.padded(given, 1), layout.padded(logs, 0.0)
    return given, logs


def empty_weights(
    layout: Layout, side: int, count: int, empty: Any, log_empty: Any
) -> tuple[Floats, Any]:
    """For `count` nodes, the log-weights of taking no edge, and the weights as given, or None."""
    name = ("unmatched_rows", "unmatched_cols")[side]
    empty = 1 if empty is None and log_empty is None else empty
    if log_empty is None and type(empty) in (int, float) and 0 <= empty < 2**53:
        return np.full(count, math.log(empty) if empty else -math.inf), np.full(count, empty)
    refuse_non_array(log_empty if empty is None else empty, name)
    empty, log_empty = (layout.unwrap_nodes(side, values, name) for values in (empty, log_empty))
    logs = log_of_weights(empty, log_empty, name)
    if logs.shape not in ((), (count,)):
        raise ModelError(f"{name} has shape {logs.shape}, but must be a number or {count} of them")
    return np.full(count, logs), None if empty is None else np.full(count, as_array(empty, name))


@kernel
def _logs(weights: Floats) -> Floats:
    """The logarithms; none if some weight is faulty."""
    logs = np.empty(len(weights))
    for k, weight in enumerate(weights):
        if not 0 <= weight < np.inf:
            return logs[:0]
        logs[k] = np.log(weight) if weight else -np.inf
    return logs
