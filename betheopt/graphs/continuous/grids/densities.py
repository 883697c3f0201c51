"""Marginal densities on a grid, and an independent check of them between its nodes.

There a variable's unary potentials are evaluated, with their spikes and steps. The rest of its
belief is a sum of logarithms of integrals, and so is smoother. It is interpolated.
"""

from dataclasses import dataclass

import numpy as np

from betheopt.foundations.arrays import Floats, Ints, Mask
from betheopt.foundations.kernels import kernel
from betheopt.graphs.continuous.grids.windows import Placement, legendre
from betheopt.graphs.continuous.lines import Panels, integrate
from betheopt.graphs.continuous.potentials import Integrand

_PANELS = 2**11  # at first, shared among the variables
_ORDER = 10  # nodes in each interpolation


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class OnGrid:
    """The fields that continuous results add. Each array has a row for each variable.

    Attributes:
        grid: The quadrature nodes, which are not evenly spaced.
        widths: Their weights, so that `marginals`, the mass at each node, is densities · widths.
        discretisation_error: The estimated error of the logarithm, which is not a bound.
    """

    grid: Floats
    widths: Floats
    densities: Floats
    means: Floats
    standard_deviations: Floats
    discretisation_error: float


def moments(nodes: Floats, masses: Floats) -> tuple[Floats, Floats]:
    """The mean and variance of each row."""
    means = (masses * nodes).sum(axis=1)
    return means, (masses * (nodes - means[:, None]) ** 2).sum(axis=1)


def between_nodes(
    model: Integrand, placement: Placement, log_masses: Floats, averaged: Mask, tol: float
) -> Panels:
    """Each belief, integrated adaptively. Its total is the log-mass that the grid missed.

    Args:
        averaged: The variables in an averaged table, whose messages are constant on each cell.
    """
    windows, (variables, points) = placement.windows, log_masses.shape
    nodes, widths = windows.rule(points)
    rest = _rest(model.unary(np.arange(variables), nodes.T).T, log_masses - np.log(widths))
    knots, differences = _divided_differences(legendre(points)[0], rest, averaged)
    cells = np.where(averaged[:, None], windows.cells(points)[:, 1:], nodes)
    start, spans = windows.coordinate(windows.ends[:, :1])[:, 0], windows.spans[:, 0]

    def log_belief(lines: Ints, x: Floats) -> Floats:
        u = windows.take(lines).coordinate(x.T).T
        places = 2 * (u - start[lines]) / spans[lines] - 1
        return model.unary(lines, x) + _interpolated(lines, x[2], places, cells, knots, differences)

    fine = windows.at(np.linspace(-1, 1, 2 + _PANELS // max(variables, model.unary_counts.sum())))
    edges = np.hstack([windows.ends[:, :1], cells, windows.ends[:, 1:]])
    return integrate(log_belief, edges, tol, np.hstack([fine, placement.modes])).in_order()


def _rest(unary: Floats, log_densities: Floats) -> Floats:
    """The log-density less the variable's unary potentials.

    Where those drown it, it is unknown, and that of the nearest other node stands in.
    """
    depth = np.maximum(unary.max(axis=1, keepdims=True), -1e300) - unary
    known = depth < np.where(log_densities > -np.inf, 1e6, 600)
    places = np.arange(unary.shape[1])
    left = np.maximum.accumulate(np.where(known, places, -np.inf), axis=1)
    right = np.minimum.accumulate(np.where(known, places, np.inf)[:, ::-1], axis=1)[:, ::-1]
    nearest = np.where(places - left < right - places, left, right).clip(0, places[-1])
    rest = log_densities - np.where(known, unary, 0)
    return np.take_along_axis(rest, nearest.astype(np.int64), axis=1)


@kernel
def _divided_differences(places: Floats, rest: Floats, averaged: Mask) -> tuple[Floats, Floats]:
    """Newton's form of the polynomial below each node, through the nearest finite values."""
    variables, points = rest.shape
    knots = np.zeros((variables, points + 1, _ORDER))
    differences = np.zeros((variables, points + 1, _ORDER))
    for i, gap in np.ndindex(variables, points + 1):
        t, y = knots[i, gap], differences[i, gap]
        left, right, size = gap - 1, gap, 0
        if averaged[i]:
            y[0] = rest[i, min(gap, points - 1)]
            continue
        while size < _ORDER:
            may_left = left >= 0 and rest[i, left] > -np.inf
            may_right = right < points and rest[i, right] > -np.inf
            if may_left and (size % 2 == 0 or not may_right):
                node, left = left, left - 1
            elif may_right:
                node, right = right, right + 1
            else:
                break
            t[size], y[size] = places[node], rest[i, node]
            for k in range(size):
                y[size] = (y[size] - y[k]) / (t[size] - t[k])
            size += 1
            # Beside a cliff, more terms would only add ripples.
            term = abs(y[size - 1]) * np.prod(np.abs(t[: size - 1] - (t[0] + t[1]) / 2))
            if size > 3 and term > 0.5:
                y[size - 1] = 0.0
                break
        if not size:
            y[0] = -np.inf
    return knots, differences


@kernel
def _interpolated(
    lines: Ints, middles: Floats, places: Floats, cells: Floats, knots: Floats, differences: Floats
) -> Floats:
    """The polynomials' values, kept from overshooting, at a column of places for each panel."""
    values = np.empty(places.shape)
    for panel, line in enumerate(lines):
        gap = np.searchsorted(cells[line], middles[panel])
        t, y = knots[line, gap], differences[line, gap]
        ceiling = y[0] + max(0.0, y[1] * (t[1] - t[0])) + 1
        for sample in range(len(places)):
            value = 0.0
            for k in range(_ORDER - 1, -1, -1):
                value = value * (places[sample, panel] - t[k]) + y[k]
            values[sample, panel] = min(value, ceiling)
    return values
