"""The limit of the values on ever finer grids, its error, and the goal for that error."""

import math
from collections.abc import Sequence
from itertools import takewhile
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from betheopt.foundations.arrays import Floats, Ints, Mask
from betheopt.foundations.clock import seconds_left
from betheopt.foundations.errors import ConvergenceError, ModelError
from betheopt.graphs.continuous.grids.densities import moments
from betheopt.graphs.continuous.grids.windows import Placement
from betheopt.graphs.continuous.lines import RESOLUTION, Panels
from betheopt.graphs.continuous.potentials import Integrand
from betheopt.graphs.model.factor_graph import FactorGraph

ACCURACY = 1e-3
FEW_VARIABLES = 10
_AVERAGING_ERROR = 5e-6  # for each variable in an averaged table: a few times its tolerance
_FAST = 30.0  # A change that falls by this much is no accident, unless a factor is rough.
_REGULAR = 0.25  # how closely the changes must follow Richardson's law
_UNRESOLVED = 1e-4  # the relative error in a moment from which the nodes' own is not reported


class Goal(NamedTuple):
    """The error to aim at, and that to settle for on large grids; or else a number of cells."""

    aim: float
    acceptable: float
    cells: int | None

    @classmethod
    def of(
        cls, model: Integrand, accuracy: float | None, cells: int | None, aim: float = ACCURACY
    ) -> "Goal":
        """The user's goal, or one that scales as log Z and its error do: with the variables."""
        if accuracy is None:
            variables = len(model.boxes)
            return cls(aim, ACCURACY * (variables if variables > FEW_VARIABLES else 1), cells)
        if not (isinstance(accuracy, Real) and float(accuracy) > 0):
            raise ModelError(f"accuracy must be a positive number, not {accuracy!r}")
        return cls(accuracy, accuracy, cells)

    def met(self, cheap_entries: int, level: "Level") -> bool:
        """Whether to stop at this level, if grids of up to so many entries are cheap."""
        wanted = self.aim if level.entries <= cheap_entries else self.acceptable
        return self.cells is None and level.error <= wanted


class Answer(NamedTuple):
    """What some method makes of one grid. `detail` is the method's own.

    Attributes:
        envelope: The most log-mass that any fixed point, weighed by its value, gives each state.
            None if the beliefs are unique.
        negligible: A mass that may be cut off.
        gap: How far the value may be from the grid's optimum.
    """

    value: float
    log_masses: Floats
    detail: Any = None
    envelope: Floats | None = None
    negligible: float = 1e-20
    gap: float = 0.0


class Level(NamedTuple):
    """A grid and its answer. `answer.value + correction` is thought to be within `error`.

    Attributes:
        averaged: The variables in an averaged table.
        beliefs: Their integrals between the nodes, whose totals are what the grid missed.
        cause: What keeps the error from being smaller.
    """

    placement: Placement
    points: int
    entries: int
    graph: FactorGraph
    answer: Answer
    averaged: Mask
    beliefs: Panels
    correction: float = 0.0
    error: float = math.inf
    cause: str = ""

    def fields(self, masses: Floats, constrained: bool = False) -> dict[str, Any]:
        """The fields of `OnGrid`. Moments that constraints hold must be those of the nodes."""
        nodes, widths = self.placement.windows.rule(self.points)
        means, variances = moments(nodes, masses)
        # The adaptive integrals see what lies between the nodes, such as a step.
        on_nodes = np.array(moments(nodes, np.exp(self.answer.log_masses)))
        shifts = np.array(self.beliefs.moments(self.beliefs.points)) - on_nodes
        seen = (np.abs(shifts) > _UNRESOLVED * np.array([variances**0.5, variances])).any(axis=0)
        means, variances = np.array([means, variances]) + (not constrained) * seen * shifts
        return {
            "marginals": masses,
            "grid": nodes,
            "widths": widths,
            "densities": masses / widths,
            "means": means,
            "standard_deviations": np.sqrt(variances),
            "discretisation_error": self.error,
        }


def _extrapolated(history: Sequence[Level]) -> tuple[float, float]:
    """The least estimated error, and the correction to the last value that has it.

    Smooth potentials need no correction. The mass that the grid missed can be added, to first
    order. A kink along x = y, or an averaged table, leaves an error of order 2 in the spacing,
    which Richardson's rule removes if the changes follow it.
    """
    last = history[-1]
    if len(history) < 3:
        return math.inf, float(last.beliefs.totals.sum())
    points = np.array([each.points for each in history])
    values = np.array([each.answer.value for each in history])
    mended = values + [each.beliefs.totals.sum() for each in history]
    # Levels by different rules follow no common law, and may agree by chance.
    alike = len(
        list(takewhile(lambda each: (each.averaged == last.averaged).all(), reversed(history)))
    )
    missed = float(np.abs(last.beliefs.totals).sum())
    estimates = []
    # An averaged table's cells are not quite the nodes' weights, which only `mended` makes up for.
    plain = math.inf if last.averaged.any() else missed
    second_order = last.beliefs.totals @ last.beliefs.totals if alike > 2 else missed
    for series, unseen in ((values, plain), (mended, second_order)):
        found = [(_from_changes(series, smooth=alike > 2 and not last.averaged.any()), series[-1])]
        if alike > 3:
            found.append(_richardson(series[-alike:], points[-alike:]))
        estimates += [
            (float(error + unseen), float(limit - last.answer.value)) for error, limit in found
        ]
    return min(estimates)


def _from_changes(series: Floats, smooth: bool) -> float:
    """Twice the last change covers an error of order 1, and the one before guards against luck."""
    before, change = np.abs(np.diff(series[-3:]))
    return max(2 * change, before / _FAST if smooth and change < before / _FAST else before)


def _richardson(series: Floats, points: Ints) -> tuple[float, float]:
    """The error and the limit of a series that errs by the square of the spacing, if it does."""
    limits = series[1:] + np.diff(series) / (((points[1:] + 0.5) / (points[:-1] + 0.5)) ** 2 - 1)
    changes, step = np.abs(np.diff(limits[-3:])), abs(limits[-1] - series[-1])
    if changes[-1] >= _REGULAR * step:
        return math.inf, series[-1]
    return max(2 * changes[-1], changes[0] / 2), limits[-1]


def judged(history: Sequence[Level], floor: float) -> Level:
    """The last level with its error, from the values so far and from its beliefs' integrals."""
    level, (error, correction) = history[-1], _extrapolated(history)
    errors, cause = level.beliefs.errors, "the values on successive grids still differ"
    if len(history) > 1 and (moves := _belief_changes(*history[-2:])).max() > error:
        error, cause = moves.max(), f"the belief of variable {moves.argmax()} has not settled"
    if level.averaged.any():
        cause = f"a factor of variable {np.argmax(level.averaged)} has a step or a narrow ridge"
    if errors.sum() > error / 1000:
        cause = f"the potential of variable {np.argmax(errors)} has a pole or is noisy"
    if not level.placement.resolves(level.points):
        error, cause = math.inf, "there are more narrow modes than the nodes can follow"
    error += floor + level.answer.gap + RESOLUTION * abs(level.answer.value)
    error += float(_AVERAGING_ERROR * level.averaged.sum() + 10 * errors.sum())
    return level._replace(correction=correction, error=error, cause=cause)


def _belief_changes(before: Level, level: Level) -> Floats:
    """How far each belief has moved, as an error: a change of 1% counts as 1e-3.

    The value can settle first, where averaging blurs the beliefs or two modes nearly tie. But tied
    fixed points may take turns on successive grids, and then either is right.
    """
    unique = level.answer.envelope is None
    if not (unique or level.averaged.any()):
        return np.zeros(1)
    (old_means, old), (means, new) = (  # of the windows' coordinate, since x may have no moments
        panels.moments(level.placement.windows.take(panels.line).coordinate(panels.points.T).T)
        for panels in (before.beliefs, level.beliefs)
    )
    changes = unique * (means - old_means) ** 2 / new + (np.sqrt(old / new) - 1) ** 2
    return ACCURACY * changes / 0.01**2


def too_coarse(level: Level, result: Any, remedy: str = "") -> ConvergenceError:
    """The error to raise when the last level misses its goal."""
    size = "no estimate of its error"
    if level.error < math.inf:
        size, remedy = f"an estimated error of {level.error:.1e}", f"loosen accuracy=, {remedy}"
    if seconds_left() <= 0:
        return ConvergenceError(
            f"max_seconds ran out at a grid of {level.points} points, which has {size}", result
        )
    return ConvergenceError(
        f"the finest grid tried, of {level.points} points, has {size}, because {level.cause}; "
        f"{remedy}give tighter boxes, or change to variables in which the density is smoother",
        result,
    )
