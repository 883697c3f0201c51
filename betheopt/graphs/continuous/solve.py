"""log Z_B of a continuous model, on a grid refined until the value settles."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from betheopt.foundations.clock import seconds_left
from betheopt.foundations.errors import ConvergenceError, ModelError, TooLargeError
from betheopt.foundations.settings import Settings, check_damping
from betheopt.graphs.continuous.grids.accuracy import Goal, Level, too_coarse
from betheopt.graphs.continuous.grids.cells import MAX_ENTRIES, check_cells, entries
from betheopt.graphs.continuous.grids.densities import OnGrid
from betheopt.graphs.continuous.grids.refinement import affordable, by_sum_product, refine
from betheopt.graphs.continuous.model import ContinuousModel
from betheopt.graphs.messages import spa as discrete_spa
from betheopt.graphs.messages.result import ATTRACTIVE, FactorGraphResult

_CHEAP_ENTRIES = 2**20  # Larger grids settle for the acceptable error.
_CONE_COST = 100  # of an entry in a program, in entries of the sum-product algorithm
_UNDERFLOW = -1e6  # Below this log-belief, round-off in the messages would swamp a certificate.
_ATTRACTIVE = "every factor is log-supermodular on the grid (Ruozzi 2017, Corollary 3.4)"


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ContinuousResult(FactorGraphResult, OnGrid):
    """The Bethe approximation of a continuous model, with the fields of `OnGrid`.

    `history` and `factor_marginals` are those of the finest grid.

    Example:
        >>> import numpy as np
        >>> import betheopt as bo
        >>> model = bo.ContinuousModel([(-np.inf, np.inf)], [([0], lambda x: -((x - 3) ** 2) / 8)])
        >>> result = bo.spa(model)
        >>> result.means.round(3), result.standard_deviations.round(3)
        (array([3.]), array([2.]))
    """

    def lines(self) -> Iterator[str]:
        yield from super().lines()
        yield (
            f"  On {self.grid.shape[1]} points for each variable, "
            f"with an estimated error of {self.discretisation_error:.1e}"
        )


def solve(
    model: ContinuousModel,
    settings: Settings,
    accuracy: float | None = None,
    cells: int | None = None,
) -> ContinuousResult:
    """log Z_B from the cone programs of the first grid that is fine enough.

    See `betheopt.solve` for the options.
    """
    from betheopt.conic.solvers import solver_name  # CVXPY is slow to import.
    from betheopt.graphs.continuous import programs

    solver_name(settings)
    goal, most = Goal.of(model, accuracy, cells), programs.most_entries(model, settings)
    finer = not settings.constraints and affordable(model, most) != affordable(model, MAX_ENTRIES)
    remedy = "use bo.spa, which takes finer grids, " * finer
    ladder = _ladder(model, cells, most, remedy)
    if settings.warm_start is False or settings.constraints:
        method = programs.ByPrograms(model, settings, goal.aim)
        enough = partial(goal.met, _CHEAP_ENTRIES // _CONE_COST)
        level = refine(model, method, ladder, goal.aim, enough, method.first_placement())
        return _result(model, goal, level, lambda: level.answer.detail, remedy)
    sweeps = partial(by_sum_product, polish=False)
    level = refine(model, sweeps, ladder, goal.aim, partial(goal.met, _CHEAP_ENTRIES))
    return _result(
        model, goal, level, partial(_warm, programs.discrete.solve, level, settings), remedy
    )


def spa(
    model: ContinuousModel,
    settings: Settings,
    accuracy: float | None = None,
    cells: int | None = None,
    damping: float | None = None,
) -> ContinuousResult:
    """log Z_B at a fixed point of the sum-product algorithm, on the first grid that is fine enough.

    See `betheopt.spa` for the options.
    """
    check_damping(damping)
    goal, ladder = Goal.of(model, accuracy, cells), _ladder(model, cells, MAX_ENTRIES, "")
    level = refine(model, by_sum_product, ladder, goal.aim, partial(goal.met, _CHEAP_ENTRIES))
    verb = partial(discrete_spa.spa, damping=damping)
    return _result(model, goal, level, partial(_warm, verb, level, settings), "")


def _ladder(model: ContinuousModel, cells: int | None, most_entries: int, remedy: str) -> list[int]:
    """The numbers of points to try. An estimate of the error takes three grids."""
    ladder = affordable(model, most_entries)
    if cells is not None:
        check_cells(cells)
        ladder = [points for k in (3, 2, 1, 0) if (points := cells * 2**k // 3**k) >= 4]
        if len(ladder) < 3:
            raise ModelError("cells must be at least 9 here; model.discretise takes any number")
    if len(ladder) < 3 or entries(model, ladder[-1]) > most_entries:
        raise TooLargeError(
            f"the grid's tables would have over {most_entries:,} entries; {remedy}"
            f"{'or ' * bool(remedy)}give fewer cells="
        )
    return ladder


def _warm(
    verb: Callable[..., FactorGraphResult], level: Level, settings: Settings
) -> FactorGraphResult:
    """The verb's result on the level's grid, from its messages."""
    graph = level.graph
    if (vanishing := level.answer.log_masses < _UNDERFLOW).any():
        *groups, widths = graph.groups
        logs = np.where(vanishing, -np.inf, widths.each_table)
        graph = graph.with_groups([*groups, widths._replace(log_tables=logs)])
    return verb(graph, replace(settings, warm_start=level.answer.detail))


def _result(
    model: ContinuousModel,
    goal: Goal,
    level: Level,
    finish: Callable[[], FactorGraphResult],
    remedy: str,
) -> ContinuousResult:
    """The result of `finish`, which a grid that misses the goal is spared."""
    value, masses = level.answer.value, np.exp(level.answer.log_masses)
    on_grid = FactorGraphResult(
        log_z_bethe=value, marginals=masses, gap=None, status="unconverged", model=level.graph
    )
    fine = level.points == goal.cells if goal.cells else level.error <= goal.acceptable
    complaint = "the cone programs reached no stationary point; try the defaults"
    try:
        on_grid = finish() if fine else on_grid
    except ConvergenceError as error:
        on_grid, complaint = error.result or on_grid, str(error)
    if on_grid.marginals is None:
        raise ModelError(f"the density is zero on the whole grid. {on_grid.witness}")
    result = ContinuousResult(
        log_z_bethe=on_grid.log_z_bethe + level.correction,
        gap=None,
        status="approximate" if fine and on_grid.status != "unconverged" else "unconverged",
        history=on_grid.history,
        bound=_ATTRACTIVE if on_grid.bound == ATTRACTIVE else on_grid.bound,
        get_problem=on_grid.get_problem,
        model=model,
        factor_marginals=on_grid.factor_marginals,
        constrained=on_grid.constrained,
        **level.fields(on_grid.marginals, on_grid.constrained),
    )
    if result.status == "approximate":
        return result
    if fine and seconds_left() > 0:
        raise ConvergenceError(f"on the finest grid, {complaint}", result)
    raise too_coarse(level, result, remedy)
