"""Ever finer grids, each with its windows fitted to the beliefs, until one is fine enough."""

from collections.abc import Callable
from functools import partial

import numpy as np

from betheopt.foundations.clock import seconds_left
from betheopt.foundations.errors import ConvergenceError, ModelError, TooLargeError
from betheopt.foundations.progress import progress
from betheopt.foundations.settings import Settings
from betheopt.graphs.continuous.grids.accuracy import FEW_VARIABLES, Answer, Level, judged
from betheopt.graphs.continuous.grids.averages import averaged, rough_axes
from betheopt.graphs.continuous.grids.cells import MAX_ENTRIES, distinct, entries, tabulate
from betheopt.graphs.continuous.grids.densities import between_nodes
from betheopt.graphs.continuous.grids.windows import Placement, first_placement, mass_outside, refit
from betheopt.graphs.continuous.lines import RESOLUTION
from betheopt.graphs.continuous.modes import find_modes
from betheopt.graphs.continuous.potentials import Integrand, Potentials
from betheopt.graphs.messages.multistart import Multistart
from betheopt.graphs.model.factor_graph import FactorGraph
from betheopt.graphs.presolve.core import Core
from betheopt.graphs.presolve.support import Infeasible

POINTS = (12, 18, 27, 40, 60, 90, 135, 202, 303, 455, 682, 1023, 1535)
_ZERO_SEARCH_ENTRIES = 2**20
_LINE_PANELS = 60  # that following a ridge adds to a line of cells
_CHEAP_AVERAGED, _MOST_AVERAGED = 2**14, 2**22  # panels
_LOOK_AHEAD = 5  # grids, over which the tables grow as much
# Rounds of fitting the windows at one number of points: in all, without growth, and with growth
# beside an averaged table, whose blur along a chain a wider window would only increase.
_ROUNDS, _NARROWINGS, _ROUGH_GROWTHS = 30, 6, 2
_LAST_REACH = 1e30  # A belief that has not decayed in so wide a window is taken not to.
_HEAVY = 1e-8  # the most mass that may lie at the end of a window

Method = Callable[[FactorGraph, Placement], Answer]


def by_sum_product(graph: FactorGraph, placement: Placement, polish: bool = True) -> Answer:
    core = Core(graph)
    # The value errs by the square of the messages' error, and on a tree they are exact at once.
    runs = Multistart(core, Settings(tol=1e-6, polish=polish), 800 if core.cycles.any() else 2)
    envelope = None if core.convex else runs.envelope
    return Answer(runs.point.value(core), runs.point.log_beliefs, runs.messages, envelope)


def survey(model: Integrand, placement: Placement | None = None) -> Level:
    """A rough level, whose windows hold the Bethe beliefs."""
    aim, ladder = 0.1 * len(model.boxes), affordable(model, MAX_ENTRIES // 8)
    return refine(model, by_sum_product, ladder, aim, lambda level: level.error < aim, placement)


def affordable(model: Integrand, most_entries: int) -> list[int]:
    """The numbers of points whose tables fit. The first is always kept, to be refused later."""
    return [POINTS[0], *(points for points in POINTS[1:] if entries(model, points) <= most_entries)]


def refine(
    model: Integrand,
    method: Method,
    ladder: list[int],
    aim: float,
    enough: Callable[[Level], bool],
    placement: Placement | None = None,
) -> Level:
    """The first level that is `enough`, or else the last that the ladder and the clock allow.

    Args:
        ladder: The numbers of points to try.
        aim: The error that the windows and the adaptive integrals should stay well under.

    Raises:
        ModelError: If the density is zero on every grid, or does not decay.
        TooLargeError: If `method` refuses a grid before any has an estimate of its error.
    """
    tol = float(np.clip(aim / 100 / min(len(model.boxes), FEW_VARIABLES), 1e-13, 1e-6))
    placement, level = placement or starting_placement(model), None
    history: list[Level] = []
    waiting, skipped = list(ladder), False
    with progress("refining", "grids") as advance:
        while waiting and not (level and enough(level)):
            points = waiting.pop(0)
            again = skipped and not level  # Fitted windows may need fewer nodes than the first.
            try:
                # With fewer nodes, the beliefs would say nothing of which modes matter.
                sparse = waiting and points < placement.windows.spans.max()
                if sparse or _better_skipped(model, placement, [points, *waiting[:-2]], level):
                    skipped = True
                    continue
                level = _fitted(model, method, placement, points, tol)
            except Infeasible:
                if not level and entries(model, points) > _ZERO_SEARCH_ENTRIES:
                    break
                continue
            except TooLargeError:
                if len(history) < 3:
                    raise
                break
            except ConvergenceError:
                if not level or seconds_left() > 0:
                    raise
                break
            advance()
            placement, history = level.placement, [] if again or level.cause else [*history, level]
            if again:
                waiting = ladder[max(0, ladder.index(points) - 2) :]
                level = level._replace(cause=level.cause or "no other grid confirms it")
            elif history:
                floor = mass_outside(placement, level.beliefs) + 2 * tol * len(model.boxes)
                level = judged(history := history[-4:], floor)
    if not level:
        raise ModelError(
            "the density is zero on every grid tried: either Z = 0, or its support is a sliver "
            "that no sample met; give boxes that fit it, or variables in which it is wider"
        )
    return level


def _better_skipped(
    model: Integrand, placement: Placement, ladder: list[int], found: Level | None
) -> bool:
    """Whether the first grid's averages cost too much, or more than a finer grid without any."""
    points, *finer = ladder[:_LOOK_AHEAD]
    panels = 1 + _LINE_PANELS / points  # for each entry
    if panels * entries(model, points) <= _CHEAP_AVERAGED:
        return False
    cells = placement.windows.cells(points)
    groups = (model.groups[number] for number in rough_axes(model, placement, points))
    work = panels * sum(
        len(distinct(group, cells).scopes) * points**group.arity for group in groups
    )
    if work <= _CHEAP_AVERAGED or (found and work > _MOST_AVERAGED):
        return work > _CHEAP_AVERAGED
    return any(not rough_axes(model, placement, count) for count in finer)


def starting_placement(model: Integrand) -> Placement:
    """Windows that hold the modes and, if nodes can follow the factors there, much more.

    The wider ones can find a mode that no single factor shows.
    """
    plain = first_placement(model.boxes, [[] for _ in model.boxes])
    on_grid(model, plain, POINTS[0], {})  # The search forgives bad values, and this does not.
    placement = first_placement(model.boxes, find_modes(model))
    if np.isfinite(model.boxes).all() or rough_axes(model, placement.widened(), POINTS[2]):
        return placement
    return placement._replace(windows=placement.widened().windows)


def on_grid(
    model: Integrand, placement: Placement, points: int, rough: dict[int, int] | None = None
) -> FactorGraph:
    """The graph whose sums over states are the quadrature rule, with `rough` groups averaged."""
    rough = rough_axes(model, placement, points) if rough is None else rough
    (nodes, widths), cells = placement.windows.rule(points), placement.windows.cells(points)
    rules = [
        (partial(averaged, rough[k]), cells) if k in rough else (Potentials.on_product, nodes)
        for k in range(len(model.groups))
    ]
    return tabulate(model, widths, rules)


def _fitted(
    model: Integrand, method: Method, placement: Placement, points: int, tol: float
) -> Level:
    """The level whose windows fit its beliefs, or else the last one tried, with the `cause`."""
    growths = narrowings = 0
    for _ in range(_ROUNDS):
        rough = rough_axes(model, placement, points)
        graph = on_grid(model, placement, points, rough)
        blurred = np.zeros(len(model.boxes), dtype=bool)
        for number in rough:
            blurred[model.groups[number].scopes] = True
        answer = method(graph, placement)
        masses = answer.log_masses.reshape(-1, points)
        beliefs = between_nodes(model, placement, masses, blurred, tol)
        answer = answer._replace(log_masses=masses)
        level = Level(placement, points, entries(model, points), graph, answer, blurred, beliefs)
        if not np.isfinite(beliefs.totals).all():
            return level._replace(cause="its support is too thin for the grid")
        envelope = masses if answer.envelope is None else answer.envelope.reshape(-1, points)
        heavy = max(min(10 * tol, _HEAVY), 100 * answer.negligible)
        placement, moved, growing = refit(placement, beliefs, envelope, answer.negligible, heavy)
        if not moved.any():
            return level._replace(placement=placement)
        reach = np.diff(placement.windows.ends)[:, 0] * growing
        if reach.max() > _LAST_REACH or (growing.any() and answer.value > 1 / RESOLUTION):
            raise ModelError(
                f"the belief of variable {reach.argmax()} does not decay within {reach.max():.0e}, "
                "so Z or Z_B seems to be infinite; give it a finite box"
            )
        narrowings += not growing.any()
        growths += bool((growing & blurred & np.isfinite(placement.sizes[:, 0])).any())
        if growths > _ROUGH_GROWTHS or narrowings > _NARROWINGS:
            break
    cause = "the windows do not settle on the beliefs"
    if growing.any():
        cause = f"the belief of variable {growing.argmax()} still spreads past its window"
    return level._replace(cause=cause)
