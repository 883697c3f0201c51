"""Models built with pgmpy or pyAgrum, read through their public methods. Neither is imported."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from betheopt.foundations.errors import ModelError
from betheopt.graphs.model.factor_graph import FactorGraph
from betheopt.io.weights import check_distributions


def from_pgmpy(model: object) -> FactorGraph:
    """The factor graph of a pgmpy model, with its names of variables and states.

    Args:
        model: A `DiscreteBayesianNetwork`, `DiscreteMarkovNetwork` or `FactorGraph` of pgmpy.

    Returns:
        A model with one factor for each of the CPDs or factors, with the same order of axes.

    Raises:
        ModelError: If a variable has no table, a table is not discrete, a CPD does not add up to
            1, or two tables disagree on a variable's states.

    Example:
        >>> import betheopt as bo
        >>> from pgmpy.readwrite import BIFReader  # doctest: +SKIP
        >>> model = bo.from_pgmpy(BIFReader("asia.bif").get_model())  # doctest: +SKIP
    """
    network: Any = model
    if not hasattr(model, "get_cpds") and not hasattr(model, "get_factors"):
        raise ModelError(f"from_pgmpy takes a network of pgmpy's, not a {type(model).__name__}")
    directed = hasattr(model, "get_cpds")
    tables = network.get_cpds() if directed else network.get_factors()
    states: dict[Hashable, list[Hashable]] = {}
    factors = []
    for table in tables:
        if not hasattr(table, "state_names"):
            raise ModelError(f"a {type(table).__name__} is not a discrete table")
        values = np.array(table.values.tolist())  # The values may be a PyTorch tensor.
        for axis, name in enumerate(table.variables):
            own = list(table.state_names[name])
            if set(known := states.setdefault(name, own)) != set(own):
                raise ModelError(f"variable {name!r} has states {known} and also {own}")
            values = values.take([*map(own.index, known)], axis)
        if directed:
            check_distributions(
                np.moveaxis(values, 0, -1), [*table.variables[1:], table.variable], states
            )
        factors.append((list(table.variables), values))
    covered = {table.variable for table in tables} if directed else states
    # In a factor graph of pgmpy's, the factors are nodes too.
    variables = [node for node in network.nodes() if not hasattr(node, "state_names")]
    for name in (name for name in variables if name not in covered):
        raise ModelError(f"variable {name!r} has no {'CPD' if directed else 'factor'}")
    return FactorGraph(dict.fromkeys(variables, 0) | states, factors)


def from_pyagrum(model: object) -> FactorGraph:
    """The factor graph of a pyAgrum model, with its names of variables and states.

    Args:
        model: A `BayesNet` or a `MarkovRandomField` of pyAgrum.

    Returns:
        A model with one factor for each table, whose axes are those of its `toarray()`.

    Raises:
        ModelError: If the model is of another kind, or a distribution does not add up to 1.

    Example:
        >>> import betheopt as bo
        >>> import pyagrum  # doctest: +SKIP
        >>> model = bo.from_pyagrum(pyagrum.fastBN("rain->grass<-hose"))  # doctest: +SKIP
    """
    network: Any = model
    if hasattr(model, "utility") or not (hasattr(model, "cpt") or hasattr(model, "factor")):
        raise ModelError(
            f"from_pyagrum takes a BayesNet or a MarkovRandomField, not a {type(model).__name__}"
        )
    nodes = sorted(network.nodes())
    states = {variable.name(): variable.labels() for variable in map(network.variable, nodes)}
    directed = hasattr(model, "cpt")
    tables = map(network.cpt, nodes) if directed else map(network.factor, network.factors())
    # An OR or noisy node stores no table, so its `toarray()` is garbage until `reorganize`.
    factors = [(table.names[::-1], table.reorganize([*table.names]).toarray()) for table in tables]
    for scope, values in factors * directed:
        check_distributions(values, scope, states)
    return FactorGraph(states, factors)
