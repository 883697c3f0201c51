"""The true log Z of a narrow continuous model: variable elimination over quadrature nodes."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from betheopt.foundations.clock import seconds_left, timed
from betheopt.foundations.errors import TooLargeError
from betheopt.foundations.result import Exact
from betheopt.graphs.continuous.grids.accuracy import Answer, Goal, Level, too_coarse
from betheopt.graphs.continuous.grids.cells import MAX_ENTRIES
from betheopt.graphs.continuous.grids.densities import OnGrid
from betheopt.graphs.continuous.grids.refinement import affordable, refine
from betheopt.graphs.continuous.grids.windows import Placement
from betheopt.graphs.continuous.model import ContinuousModel
from betheopt.graphs.counting.elimination import summed_out
from betheopt.graphs.model.factor_graph import FactorGraph
from betheopt.graphs.presolve.core import Core
from betheopt.graphs.presolve.support import Infeasible

_AIM = 1e-8
_GRID_SECONDS = 5.0  # predicted for one grid, unless max_seconds allows more
_PATIENCE = 130  # points, after which a tenth of the acceptable error will do
_TINY_ENTRIES, _LARGE_ENTRIES = 2**13, 2**22


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Quadrature(Exact, OnGrid):
    """log Z and the marginals, exact but for `discretisation_error`, with the fields of `OnGrid`.

    Example:
        >>> import numpy as np
        >>> import betheopt as bo
        >>> model = bo.ContinuousModel([(-np.inf, np.inf)], [([0], lambda x: -((x - 3) ** 2) / 8)])
        >>> result = bo.exact(model)
        >>> round(result.log_z, 6), result.discretisation_error < 1e-8  # Z = 2√(2π)
        (1.612086, True)
    """

    def lines(self) -> Iterator[str]:
        yield from super().lines()
        yield f"  Estimated error of the quadrature: {self.discretisation_error:.1e}"


@timed
def exact(
    model: ContinuousModel,
    marginals: bool = False,
    accuracy: float | None = None,
    max_seconds: float | None = None,
) -> Quadrature:
    """log Z and the marginals, by variable elimination on ever finer grids.

    See `betheopt.exact` for the options.
    """
    goal, ladder = Goal.of(model, accuracy, None, _AIM), affordable(model, MAX_ENTRIES)
    try:
        level = refine(model, _by_elimination, ladder, goal.aim, partial(_enough, goal))
    except TooLargeError as error:
        raise TooLargeError(
            "the model is too wide for elimination on grids fine enough to judge the error; "
            "use bo.estimate, bo.solve or bo.bounds"
        ) from error
    result = Quadrature(
        log_z=level.answer.value + level.correction,
        method=f"elimination over {level.points} quadrature nodes",
        **level.fields(np.exp(level.answer.log_masses)),
    )
    if level.error > goal.acceptable:
        raise too_coarse(level, result)
    return result


def _enough(goal: Goal, level: Level) -> bool:
    """The aim is kept only while finer grids are cheap, and may still reach it."""
    if level.averaged.any():
        return level.error <= goal.acceptable
    cheap = level.entries < (_LARGE_ENTRIES if level.points < _PATIENCE else _TINY_ENTRIES)
    return level.error <= (goal.aim if cheap else max(goal.aim, goal.acceptable / 10))


def _by_elimination(graph: FactorGraph, placement: Placement) -> Answer:
    seconds = max(seconds_left(), _GRID_SECONDS) if seconds_left() < np.inf else _GRID_SECONDS
    log_z, masses, _ = summed_out(Core(graph), True, max_seconds=seconds)
    if masses is None:
        raise Infeasible("Elimination finds no configuration of positive weight.")
    with np.errstate(divide="ignore"):
        return Answer(log_z, np.log(masses))
