"""Bounds on the true log Z of a continuous model, through models that are constant on cells."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from betheopt.foundations.arrays import Floats
from betheopt.foundations.errors import ModelError
from betheopt.foundations.result import Bounds
from betheopt.graphs.continuous.grids.cells import (
    INSET,
    Tabulator,
    check_cells,
    entries,
    midpoint,
    tabulate,
)
from betheopt.graphs.continuous.grids.refinement import survey
from betheopt.graphs.continuous.lines import BOOLE, PLACES
from betheopt.graphs.continuous.model import ContinuousModel
from betheopt.graphs.continuous.potentials import Potentials, crossed
from betheopt.graphs.estimates.bounds import Bound, bracket
from betheopt.graphs.presolve.core import Core
from betheopt.graphs.presolve.support import Infeasible

_CELLS = (256, 128, 64, 32, 16, 8)
_ENTRIES = 2**20
_SAMPLES = 2**14  # panels, shared among the potentials of one variable


def bounds(
    model: ContinuousModel,
    cells: int | None = None,
    suprema: Sequence[float | Callable[..., ArrayLike]] | None = None,
    window: ArrayLike | None = None,
    tail: float | None = None,
) -> Bounds:
    """From below by cell averages and Jensen's inequality; from above only by known suprema.

    See `betheopt.bounds` for the options.
    """
    if cells is None:
        cells = next((size for size in _CELLS if entries(model, size) <= _ENTRIES), _CELLS[-1])
    check_cells(cells)
    if suprema is None:
        high, high_theorem = math.inf, "none, since samples cannot bound a function; see suprema="
    else:
        high, high_theorem = _upper(model, cells, suprema, window, tail)
    edges = survey(model).placement.windows.at(np.linspace(-1, 1, cells + 1))
    average = partial(_low_average, int(model.unary_counts.sum()) * cells)
    low, theorem = _bracket(model, edges, [average] * len(model.groups))[0]
    if low > high + 1e-9 * max(1, abs(low)):
        raise ModelError(
            f"the suprema or the tail are wrong: they give {high:g}, but log Z >= {low:g}"
        )
    low_theorem = f"Jensen's inequality on {cells} cells, up to quadrature; on those, {theorem}"
    return Bounds(
        lower=min(low, high), upper=high, lower_theorem=low_theorem, upper_theorem=high_theorem
    )


def _bracket(model: ContinuousModel, edges: Floats, rules: list[Tabulator]) -> Sequence[Bound]:
    try:
        return bracket(Core(tabulate(model, np.diff(edges), [(rule, edges) for rule in rules])))
    except Infeasible:
        return [(-math.inf, "every configuration meets a zero")] * 2


def _low_average(size: int, group: Potentials, edges: list[Floats]) -> Floats:
    """The log-potential's average on each cell by Boole's rule, less a bound on the rule's error.

    Its samples include the cell's edges. A step of height J between two of them errs by under
    J / 5, and makes a third difference of at least J. The tables of one variable, which
    have `size` entries in all, can afford several panels in a cell.
    """
    factors, cells = len(group.scopes), edges[0].shape[1] - 1
    panels = max(1, _SAMPLES // size) if group.arity == 1 else 1
    places = ((np.arange(panels)[:, None] + PLACES) / panels).clip(INSET, 1 - INSET).ravel()
    axes = [(e[:, :-1, None] + np.diff(e)[..., None] * places).reshape(factors, -1) for e in edges]
    tables = []
    for cell in np.array_split(np.arange(cells), min(cells, len(PLACES) ** group.arity)):
        first = axes[0][:, cell[0] * len(places) : (cell[-1] + 1) * len(places)]
        logs = group.on_product([first, *axes[1:]])
        for axis in range(1, 1 + group.arity):
            logs = np.moveaxis(logs, axis, -1)
            logs = logs.reshape(*logs.shape[:-1], -1, panels, len(PLACES))
            with np.errstate(invalid="ignore"):
                low = logs @ BOOLE - np.abs(np.diff(logs, 3)).max(axis=-1) / 5
            logs = np.moveaxis(
                np.nan_to_num(low, nan=-np.inf, neginf=-np.inf).mean(axis=-1), -1, axis
            )
        tables.append(logs)
    return np.concatenate(tables, axis=1)


def _upper(
    model: ContinuousModel, cells: int, suprema: Sequence[Any], window: Any, tail: float | None
) -> Bound:
    if not isinstance(suprema, Sequence) or len(suprema) != len(model.groups):
        raise ModelError(f"suprema must list one bound for each of the {len(model.groups)} factors")
    box = model.boxes if window is None else model.within(window)
    if not np.isfinite(box).all():
        raise ModelError("an upper bound needs a finite window=, and a bound tail= on the rest")
    if tail is None and (box == model.boxes).all():
        tail = 0.0
    if not (isinstance(tail, Real) and tail >= 0):
        raise ModelError("tail= must bound the integral outside the window")
    edges = np.linspace(*box.T, cells + 1, axis=1)
    inside, theorem = _bracket(model, edges, [*map(_supremum, suprema)])[1]
    total = float(np.logaddexp(inside, math.log(tail) if tail else -math.inf))
    return total, f"the given suprema on {cells} cells and the given tail; on those, {theorem}"


def _supremum(known: Any) -> Tabulator:
    def by_function(group: Potentials, edges: list[Floats]) -> Floats:
        sides = [np.delete(x, end, i) for i, x in enumerate(crossed(edges), 1) for end in (-1, 0)]

        def paired(*arrays: Floats) -> Floats:
            ends = arrays[: len(sides)]
            return known(*zip(ends[::2], ends[1::2], strict=True), *arrays[len(sides) :])

        return group._replace(function=paired).log_values(sides, nudge=0)

    def by_slope(group: Potentials, edges: list[Floats]) -> Floats:
        diagonals = np.sqrt(sum(np.diff(ends).max(axis=1) ** 2 for ends in edges))
        return midpoint(group, edges) + known * diagonals.reshape(-1, *[1] * group.arity) / 2

    if callable(known):
        return by_function
    if isinstance(known, Real) and 0 <= float(known) < math.inf:
        return by_slope
    raise ModelError(f"a supremum must be a function or a Lipschitz constant, not {known!r}")
