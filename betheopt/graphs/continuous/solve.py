"""log Z_B of a continuous model, on a grid refined until the value settles."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from betheopt.foundations.clock import seconds_left
from betheopt.foundations.errors import ConvergenceError, ModelError, TooLargeError
from betheopt.foundations.settings import Settings, check_damping
from betheopt.graphs.continuous.grids import cells as tables
from betheopt.graphs.continuous.grids.accuracy import Goal, too_coarse
from betheopt.graphs.continuous.grids.densities import OnGrid, grid_fields
from betheopt.graphs.continuous.grids.fitting import Placement
from betheopt.graphs.continuous.grids.levels import Level, Method, by_sum_product
from betheopt.graphs.continuous.grids.refinement import affordable, refine
from betheopt.graphs.continuous.model import ContinuousModel
from betheopt.graphs.messages import spa as discrete_spa
from betheopt.graphs.messages.result import ATTRACTIVE, FactorGraphResult
from betheopt.graphs.model.factor_graph import FactorGraph

_CONE_COST = 100  # of an entry in a program, in entries of the sum-product algorithm
_FEWEST_POINTS = 4
_HOPELESS = -1e6  # a log-belief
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
    grids = _Grids(model, settings, accuracy, cells, programs.most_entries(model, settings))
    if settings.warm_start is False or settings.constraints:
        method = programs.ByPrograms(model, settings, grids.goal.aim)
        level = grids.fine_enough(method, method.first_placement(), _CONE_COST)
        return grids.report(level, level.answer.detail)
    level = grids.by_messages(polish=False)
    return grids.report(level, grids.finished(level, programs.discrete.solve))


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
    grids = _Grids(model, settings, accuracy, cells, tables.MAX_ENTRIES)
    level = grids.by_messages(polish=True)
    return grids.report(level, grids.finished(level, partial(discrete_spa.spa, damping=damping)))


class _Grids:
    """The grids of one call: which to try, when to stop, and what to report."""

    def __init__(
        self,
        model: ContinuousModel,
        settings: Settings,
        accuracy: float | None,
        cells: int | None,
        most_entries: int,
    ) -> None:
        self.model, self.settings, self.chosen = model, settings, cells is not None
        self.complaint = "the cone programs reached no stationary point; try the defaults"
        self.goal, self.ladder = Goal.of(model, accuracy), affordable(model, most_entries)
        if cells is not None:
            tables.check_cells(cells)
            counts = (cells * 2**k // 3**k for k in (3, 2, 1, 0))
            self.ladder = [points for points in counts if points >= _FEWEST_POINTS]
            if len(self.ladder) < 3:
                raise ModelError("cells must be at least 9 here; model.discretise takes any number")
        self.limited = most_entries < tables.MAX_ENTRIES
        if len(self.ladder) < 3 or tables.entries(model, self.ladder[-1]) > most_entries:
            raise TooLargeError(
                f"the grid's tables would have over {most_entries:,} entries; give fewer cells="
                + (self.limited and not settings.constraints)
                * f", or use bo.spa, which takes {tables.MAX_ENTRIES:,}"
            )

    def fine_enough(
        self, method: Method, placement: Placement | None = None, cost: int = 1
    ) -> Level:
        for level in refine(self.model, method, self.ladder, self.goal.aim, placement):
            met = not self.chosen and self.goal.met(self.model, level, cost)
            if met or seconds_left() <= 0:
                break
        return level

    def by_messages(self, polish: bool) -> Level:
        return self.fine_enough(partial(by_sum_product, settings=Settings(polish=polish)))

    def finished(self, level: Level, verb: Callable[..., FactorGraphResult]) -> FactorGraphResult:
        """The verb's result on the level's grid, from its messages. A miss gets no cone program."""
        if self.is_fine(level) and seconds_left() > 0:
            try:
                return verb(
                    _without_hopeless_nodes(level),
                    replace(self.settings, warm_start=level.answer.detail),
                )
            except ConvergenceError as error:
                self.complaint = str(error)
                if error.result is not None:
                    return error.result
        answer = level.answer
        return FactorGraphResult(
            log_z_bethe=answer.value,
            marginals=np.exp(answer.log_masses),
            gap=None,
            status="unconverged",
            model=level.graph,
        )

    def is_fine(self, level: Level) -> bool:
        if self.chosen:
            return level.points == self.ladder[-1]
        return level.error <= self.goal.acceptable

    def report(self, level: Level, on_grid: FactorGraphResult) -> ContinuousResult:
        if on_grid.marginals is None:
            raise ModelError(f"the density is zero on the whole grid. {on_grid.witness}")
        solved, settings = on_grid.status != "unconverged", self.settings
        result = ContinuousResult(
            log_z_bethe=on_grid.log_z_bethe + level.correction,
            gap=None,
            status="approximate" if self.is_fine(level) and solved else "unconverged",
            history=on_grid.history,
            bound=_ATTRACTIVE if on_grid.bound == ATTRACTIVE else on_grid.bound,
            get_problem=on_grid.get_problem,
            model=self.model,
            factor_marginals=on_grid.factor_marginals,
            constrained=on_grid.constrained,
            **grid_fields(level, on_grid.marginals, scanned=not on_grid.constrained),
        )
        if result.status == "approximate":
            return result
        if self.is_fine(level) and seconds_left() > 0:
            raise ConvergenceError(f"on the finest grid, {self.complaint}", result)
        finer = self.limited and affordable(self.model, tables.MAX_ENTRIES)[-1] > self.ladder[-1]
        remedy = (
            "use bo.spa, which takes finer grids, " if finer and not settings.constraints else ""
        )
        raise too_coarse(level, result, settings, remedy)


def _without_hopeless_nodes(level: Level) -> FactorGraph:
    """Far in a tail, log-messages are so large that their round-off would swamp a certificate."""
    hopeless, graph = level.answer.log_masses < _HOPELESS, level.graph
    if not hopeless.any():
        return graph
    *groups, widths = graph.groups
    logs = np.where(hopeless, -np.inf, widths.each_table)
    return graph.with_groups([*groups, widths._replace(log_tables=logs)])
