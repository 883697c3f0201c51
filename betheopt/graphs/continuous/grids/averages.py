"""Tables for factors that vary too fast for the grid: narrow ridges, steps and stray kinks.

Their values at the nodes would be matters of chance. Their means over the cells keep each cell's
mass, and err by the square of the spacing however narrow the ridge is.
"""

from functools import partial

import numpy as np

from betheopt.foundations.arrays import Floats, Ints, Mask, offsets
from betheopt.foundations.errors import ConvergenceError
from betheopt.graphs.continuous.grids.windows import Placement, legendre
from betheopt.graphs.continuous.lines import Panels, integrate
from betheopt.graphs.continuous.potentials import Integrand, Potentials

_TOL = 1e-6  # of a line's integral
_UNRESOLVED = 3e-5  # the error left on a line. At a pole it understates the truth tenfold.
_DEPTH = 20.0  # A peak this far below that integral cannot matter to the tolerance.
_TRIAL_LINES = 2**10  # for each axis of a group
_LIGHT = 1e-4  # a share of a line's mass that may go unresolved
_UNSEEN = 0.75  # in a log-potential, between nodes: a Gaussian ridge of 0.4 spacings
_KINK = 0.02  # a change of slope, times the spacing
_NOISE = 1e-10  # relative, in a log-potential
_FEW_FACTORS = 40
_BATCH = 2**16  # panels


def rough_axes(model: Integrand, placement: Placement, points: int) -> dict[int, int]:
    """The groups that the nodes cannot follow, each with the axis along which it is roughest.

    They are tried along the grid's lines through typical nodes.
    """
    nodes, rough = placement.windows.rule(points)[0], {}
    edges = np.column_stack([placement.windows.low, nodes, placement.windows.high])
    above = (nodes[:, None, :-1] < placement.typical[..., None]).sum(axis=2)
    # Among many factors, the errors of kinks and of the far tails cancel.
    many = np.count_nonzero(model.arities > 1) > _FEW_FACTORS
    typical = np.take_along_axis(nodes, above[:, :-2] if many else above, axis=1)
    for arity in (2, 3):
        factors, axes, turns = _trial_lines(model, arity, typical.shape[1])
        if not len(factors):
            continue
        scopes = model.scope_table[factors, :arity].T
        # The variables of a triple go through their quantiles in different orders.
        columns = turns * np.arange(1, arity + 1)[:, None] ** (arity - 2) % typical.shape[1]
        values, varied = typical[scopes, columns], np.arange(arity)[:, None] == axes
        along = partial(model.along, factors, values, varied)
        own = edges[scopes[axes, np.arange(len(axes))]]
        panels = integrate(along, own, _TOL, values.T, _DEPTH)
        failed = _unseen(
            panels, own, along(np.arange(len(own)), own.T).T, 4 * _UNSEEN if many else _KINK
        )
        counts = np.zeros((len(model.groups), arity))
        np.add.at(counts, (model.group_of[factors], axes), failed)
        for group in np.flatnonzero(counts.any(axis=1)).tolist():
            rough[group] = arity - 1 - int(counts[group, ::-1].argmax())
    return rough


def _trial_lines(model: Integrand, arity: int, quantiles: int) -> Ints:
    """A factor, an axis and a quantile for each line. Factors that differ get a line each."""
    lines = [np.empty((3, 0), dtype=np.int64)]
    for start, group in zip(model.starts, model.groups, strict=False):
        if group.arity == arity and (size := len(group.scopes)):
            count = max(min(size * quantiles, _TRIAL_LINES), size * bool(group.parameters))
            turns = np.arange(count)
            factors = start + turns * size // count
            lines += [np.array([factors, np.full(count, axis), turns]) for axis in range(arity)]
    return np.hstack(lines)


def _unseen(panels: Panels, edges: Floats, at_edges: Floats, kink: float) -> Mask:
    """Whether each line breaks between two nodes, or has mass where it strays from their chord."""
    line, cell = panels.line, panels.cell
    left, width = edges[line, cell], np.diff(edges)[line, cell]
    inner = (cell > 0) & (cell < edges.shape[1] - 2)  # The box's ends may hold poles and zeros.
    with np.errstate(invalid="ignore"):
        slope = np.diff(at_edges)[line, cell] / width
        chord = at_edges[line, cell] + slope * (panels.points[2] - left)
        strays = ~(np.abs(panels.logs[2] - chord) < _UNSEEN)
        third = np.abs(np.diff(panels.logs, 3, axis=0)).max(axis=0)
        turn = (third - _NOISE * (1 + np.abs(panels.logs[2]))) * 4 * width / panels.width
        breaks = ~(turn < kink) & (panels.width < width / 15) & (panels.share > 0)
    # A step is still a step in an end cell, if it is far from the end for its sharpness.
    apart = (
        np.minimum(panels.low - edges[line, 0], edges[line, -1] - panels.low) > 100 * panels.width
    )
    astray = np.bincount(line, panels.share * (strays & inner), len(edges))
    return (astray > _LIGHT) | (np.bincount(line, breaks & (inner | apart), len(edges)) > 0)


def averaged(axis: int, group: Potentials, edges: list[Floats]) -> Floats:
    """The log of each factor's mean on each cell: adaptively along `axis`, and by Gauss across."""
    factors, cells = edges[0].shape[0], edges[0].shape[1] - 1
    others = [other for other in range(group.arity) if other != axis]
    rules = [_across(group, edges, other) for other in others]
    # A line for each factor and each choice of one of its points on every other axis.
    counts = np.array([np.bincount(rule[0], minlength=factors) for rule in rules], dtype=np.int64)
    counts = counts.reshape(-1, factors)
    rows = np.repeat(np.arange(factors), counts.prod(axis=0))
    rank, entry = np.arange(len(rows)) - offsets(counts.prod(axis=0))[rows], rows
    fixed, log_weight = [], np.zeros(len(rows))
    for (_, cell, points, weights), count in zip(rules, counts, strict=True):
        rank, chosen = np.divmod(rank, count[rows])
        chosen += offsets(count)[rows]
        fixed.append(points[chosen])
        entry, log_weight = entry * cells + cell[chosen], log_weight + np.log(weights[chosen])

    table, reach = np.full(factors * cells**group.arity, -np.inf), np.abs(edges[axis]).max()
    for start in range(0, len(rows), step := max(1, _BATCH // cells)):
        at = slice(start, start + step)
        panels = _lines(group, rows[at], [points[at] for points in fixed], axis, edges[axis])
        # Round-off may spoil a few lines of a joint factor, and all in a window that runs away.
        if np.quantile(panels.errors, 0.5 if others else 1) > _UNRESOLVED > _NOISE * reach:
            raise ConvergenceError(
                f"the potential on {group.scopes[0].tolist()} has a pole too steep for floats, or "
                "is noisy; change to variables in which the density is smoother"
            )
        places = entry[at][panels.line] * cells + panels.cell
        np.logaddexp.at(table, places, panels.log_mass + log_weight[at][panels.line])
    widths = np.expand_dims(np.diff(edges[axis]), tuple(range(1, group.arity)))
    return np.moveaxis(
        table.reshape(factors, *[cells] * group.arity) - np.log(widths), -1, 1 + axis
    )


def _across(group: Potentials, edges: list[Floats], axis: int) -> tuple[Ints, Ints, Floats, Floats]:
    """A rule for the mean over each cell of one axis: each point's factor, cell, place and weight.

    A pair's cells are first cut where a step or a ridge crosses an edge of the other axis.
    """
    factors, cells = edges[axis].shape[0], edges[axis].shape[1] - 1
    row, cell = np.divmod(np.arange(factors * cells), cells)
    low = edges[axis][:, :-1].ravel()
    if group.arity == 2:
        rows = np.repeat(np.arange(factors), cells + 1)
        panels = _lines(group, rows, [edges[1 - axis].ravel()], axis, edges[axis])
        crossed, places = _crossings(panels, np.diff(edges[axis])[rows])
        row, cell = np.append(row, rows[crossed // cells]), np.append(cell, crossed % cells)
        order = np.lexsort((low := np.append(low, places), cell, row))
        row, cell, low = row[order], cell[order], low[order]
    last = np.append((np.diff(row) != 0) | (np.diff(cell) != 0), True)
    width = np.where(last, edges[axis][row, cell + 1], np.roll(low, -1)) - low
    share = width / np.diff(edges[axis])[row, cell]
    row, cell, low, width, share = (each[share > _TOL] for each in (row, cell, low, width, share))
    points = low[:, None] + width[:, None] * (legendre(2)[0] + 1) / 2
    return row.repeat(2), cell.repeat(2), points.ravel(), share.repeat(2) / 2


def _crossings(panels: Panels, widths: Floats) -> tuple[Ints, Floats]:
    """The cells, numbered on through the lines, that vary sharply, and the centres of that."""
    fine = (panels.width < widths[panels.line, panels.cell] / 15) & (panels.share > 0)
    values = np.exp(panels.logs[:, fine] - panels.totals[panels.line[fine]])
    variation = np.abs(np.diff(values, axis=0)).sum(axis=0)
    cells = (panels.line * widths.shape[1] + panels.cell)[fine]
    totals = np.bincount(cells, variation, widths.size)
    moments = np.bincount(cells, variation * panels.points[2, fine], widths.size)
    crossed = np.flatnonzero(totals * widths.ravel() > _LIGHT)
    return crossed, moments[crossed] / totals[crossed]


def _lines(group: Potentials, rows: Ints, fixed: list[Floats], axis: int, edges: Floats) -> Panels:
    """The factors of these rows along `axis`, with their other variables at `fixed`."""

    def along(lines: Ints, x: Floats) -> Floats:
        points = [values[lines] for values in fixed]
        return group.forgiving(rows[lines], [*points[:axis], x, *points[axis:]])

    return integrate(along, edges[rows], _TOL, np.reshape(fixed, (-1, len(rows))).T, _DEPTH)
