"""From a continuous model to a factor graph, whose states are cells or quadrature nodes."""

import itertools
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

import numpy as np

from betheopt.foundations.arrays import Floats
from betheopt.foundations.errors import ModelError, TooLargeError
from betheopt.foundations.progress import progress
from betheopt.graphs.continuous.grids.windows import legendre
from betheopt.graphs.continuous.potentials import LOG_ZERO, Integrand, Potentials
from betheopt.graphs.model.factor_graph import FactorGraph

MAX_ENTRIES = 2**26
_BATCH = 2**20  # values of a potential in one call
INSET = 1e-9  # of a cell, so that a step or a pole on its edge is outside it
_AVERAGE_POINTS = {1: 8, 2: 4, 3: 3}  # along each side of a cell, by arity
_INFIMUM_POINTS = {1: 17, 2: 5, 3: 3}

Tabulator = Callable[[Potentials, list[Floats]], Floats]


def entries(model: Integrand, cells: int) -> int:
    """The size of all the tables."""
    return (
        sum(len(g.scopes) * int(cells) ** g.arity for g in model.groups) + len(model.boxes) * cells
    )


def on_cells(model: Integrand, edges: Floats, rule: str) -> FactorGraph:
    """One value for each cell between `edges`, by a rule of `ContinuousModel.discretise`."""
    rules = {"average": _average, "infimum": _infimum, "midpoint": midpoint}
    if rule not in rules:
        raise ModelError(f"rule must be one of {', '.join(rules)}, not {rule!r}")
    return tabulate(model, np.diff(edges), [(rules[rule], edges)] * len(model.groups))


def tabulate(
    model: Integrand, widths: Floats, rules: Iterable[tuple[Tabulator, Floats]]
) -> FactorGraph:
    """The graph whose tables come from a tabulator for each group, and its rows of some points."""
    variables, cells = widths.shape
    if (size := entries(model, cells)) > MAX_ENTRIES:
        raise TooLargeError(
            f"{cells} cells make tables of {size:,} entries, over the limit of {MAX_ENTRIES:,}"
        )
    factors = []
    with progress("tabulating", "groups", len(model.groups)) as advance:
        for group, (tabulator, points) in zip(model.groups, rules, strict=True):
            own = distinct(group, points)
            rows = max(1, _BATCH // cells**group.arity)
            batches = (own.take(slice(i, i + rows)) for i in range(0, len(own.scopes), rows))
            tables = [tabulator(batch, list(points[batch.scopes.T])) for batch in batches]
            if tables:
                logs = np.concatenate(tables)
                factors.append((group.scopes, np.where(logs > LOG_ZERO, logs, -np.inf)))
            advance()
    factors.append((np.arange(variables)[:, None], np.log(widths)))
    return FactorGraph(np.full(variables, cells), log_factors=factors)


def distinct(group: Potentials, points: Floats) -> Potentials:
    """The group, or only its first factor if all have the same table on these points."""
    ends = (points[column] for column in group.scopes.T)
    alike = not group.parameters and all((rows == rows[:1]).all() for rows in ends)
    return group.take(slice(1)) if alike else group


def midpoint(group: Potentials, edges: list[Floats]) -> Floats:
    return _within(group, edges, np.full(group.arity, 0.5))


def _average(group: Potentials, edges: list[Floats]) -> Floats:
    nodes, weights = legendre(_AVERAGE_POINTS[group.arity])
    terms = (
        (weights[index] / 2).prod() * _within(group, edges, (nodes[index] + 1) / 2)
        for index in map(list, np.ndindex((len(nodes),) * group.arity))
    )
    # A cut-off may lie beyond the last node, and it makes the true average -inf.
    corners = itertools.product((INSET, 1 - INSET), repeat=group.arity)
    cut = reduce(np.logical_or, (_within(group, edges, np.array(at)) == -np.inf for at in corners))
    return np.where(cut, -np.inf, reduce(np.add, terms))


def _infimum(group: Potentials, edges: list[Floats]) -> Floats:
    count = _INFIMUM_POINTS[group.arity]
    places = (np.array(index) / (count - 1) for index in np.ndindex((count,) * group.arity))
    return reduce(np.minimum, (_within(group, edges, place) for place in places))


def _within(group: Potentials, edges: list[Floats], place: Floats) -> Floats:
    """The values at the same relative place in every cell."""
    sides = zip(edges, place, strict=True)
    return group.on_product([(1 - t) * ends[:, :-1] + t * ends[:, 1:] for ends, t in sides])


def check_cells(cells: Any) -> None:
    if not (isinstance(cells, int | np.integer) and 0 < cells <= 2**16):
        raise ModelError(f"cells must be a whole number from 1 to {2**16:,}, not {cells!r}")
