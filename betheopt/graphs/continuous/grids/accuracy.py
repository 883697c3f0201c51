"""The limit of the values on ever finer grids, its error, and the goal for that error."""

import math
from itertools import takewhile
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from betheopt.foundations.arrays import Floats, Ints, Mask
from betheopt.foundations.clock import seconds_left
from betheopt.foundations.errors import ConvergenceError, ModelError
from betheopt.foundations.settings import Settings
from betheopt.graphs.continuous.grids.cells import entries
from betheopt.graphs.continuous.grids.levels import (
    Level,
)
from betheopt.graphs.continuous.lines import ROUNDING
from betheopt.graphs.continuous.potentials import Integrand

ACCURACY = 1e-3
FEW_VARIABLES = 10
_CHEAP_ENTRIES = 2**20
_AVERAGING_ERROR = 5e-6
_FAST = 30.0  # A change that falls by this much is no accident, unless a factor is rough.
_REGULAR = 0.25  # how closely the changes must follow Richardson's law


class Goal(NamedTuple):
    """The error to aim at, and the error to settle for once the grids grow large."""

    aim: float
    acceptable: float

    @classmethod
    def of(cls, model: Integrand, accuracy: float | None, aim: float = ACCURACY) -> "Goal":
        """The user's goal, or one that scales as log Z and its error do: with the variables."""
        if accuracy is None:
            variables = len(model.boxes)
            return cls(aim, ACCURACY * (variables if variables > FEW_VARIABLES else 1))
        if not (isinstance(accuracy, Real) and float(accuracy) > 0):
            raise ModelError(f"accuracy must be a positive number, not {accuracy!r}")
        return cls(accuracy, accuracy)

    def met(self, model: Integrand, level: Level, cost: int) -> bool:
        """Whether to stop, if the method costs so many times what the sum-product does."""
        large = cost * entries(model, level.points) > _CHEAP_ENTRIES
        return level.error <= (self.acceptable if large else self.aim)


class GridValue(NamedTuple):
    """A grid's value, and the log-mass that it missed in each variable's own potentials.

    A variable is `flat` if it is in an averaged table.
    """

    points: int
    value: float
    missed: Floats
    flat: Mask


def _extrapolated(history: list[GridValue]) -> tuple[float, float]:
    """The least estimated error, and the correction to the last value that has it.

    Smooth potentials need no correction. The mass that the grid missed can be added, to first
    order. A kink along x = y, or an averaged table, leaves an error of order 2 in the spacing,
    which Richardson's rule removes if the changes follow it.
    """
    last = history[-1]
    if len(history) < 3:
        return math.inf, float(last.missed.sum())
    points = np.array([each.points for each in history])
    values = np.array([each.value for each in history])
    mended = values + [each.missed.sum() for each in history]
    # Levels by different rules follow no common law, and may agree by chance.
    alike = len(list(takewhile(lambda each: (each.flat == last.flat).all(), reversed(history))))
    missed = float(np.abs(last.missed).sum())
    estimates = []
    # An averaged table's cells are not quite the nodes' weights, which only the scan makes up for.
    plain = math.inf if last.flat.any() else missed
    for series, unseen in (
        (values, plain),
        (mended, last.missed @ last.missed if alike > 2 else missed),
    ):
        found = [(_from_changes(series, smooth=alike > 2 and not last.flat.any()), series[-1])]
        if alike > 3:
            found.append(_richardson(series[-alike:], points[-alike:]))
        estimates += [(float(error + unseen), float(limit - last.value)) for error, limit in found]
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


def judged(level: Level, before: Level | None, history: list[GridValue], floor: float) -> Level:
    """The level with its error, from the values so far and from the scan of its beliefs."""
    beliefs = level.beliefs
    history.append(GridValue(level.points, level.answer.value, beliefs.missed, level.flat))
    error, correction = _extrapolated(history)
    doubts, trouble = beliefs.panels.doubts, "the values on successive grids still differ"
    if before and (unrest := _unrest(before, level)).max() > error:
        error, trouble = unrest.max(), f"the belief of variable {unrest.argmax()} has not settled"
    if level.flat.any():
        trouble = f"a factor of variable {np.argmax(level.flat)} has a step or a narrow ridge"
    if doubts.sum() > error / 1000:
        trouble = f"the potential of variable {np.argmax(doubts)} has a pole or is noisy"
    if not level.placement.resolves(level.points):
        error, trouble = math.inf, "there are more narrow modes than the nodes can follow"
    error += (
        floor
        + level.answer.gap
        + _AVERAGING_ERROR * int(level.flat.sum())
        + 10 * float(doubts.sum())
        + ROUNDING * abs(level.answer.value)
    )
    return level._replace(correction=correction, error=error, trouble=trouble)


def _unrest(before: Level, level: Level) -> Floats:
    """How far each belief has moved, as an error: a change of 1% counts as 1e-3.

    The value can settle first, where averaging blurs the beliefs or two modes nearly tie. But tied
    fixed points may take turns on successive grids, and then either is right.
    """
    unique = level.answer.rivals is None
    if not (unique or level.flat.any()):
        return np.zeros(1)
    (old_means, old), (means, new) = (
        each.beliefs.moments(level.placement.windows) for each in (before, level)
    )
    changes = unique * (means - old_means) ** 2 / new + (np.sqrt(old / new) - 1) ** 2
    return ACCURACY * changes / 0.01**2


def too_coarse(level: Level, result: Any, settings: Settings, remedy: str = "") -> ConvergenceError:
    """The error to raise when the last level misses its goal."""
    size = "no estimate of its error"
    if level.error < math.inf:
        size, remedy = f"an estimated error of {level.error:.1e}", f"loosen accuracy=, {remedy}"
    if seconds_left() <= 0:
        return ConvergenceError(
            f"max_seconds ran out at a grid of {level.points} points, which has {size}", result
        )
    return ConvergenceError(
        f"the finest grid tried, of {level.points} points, has {size}, because {level.trouble}; "
        f"{remedy}give tighter boxes, or change to variables in which the density is smoother",
        result,
    )
