"""Newton's method as the finish of both `solve` and `spa`."""

from collections.abc import Callable
from itertools import islice
from typing import Any

import numpy as np

from betheopt.settings import Settings
from betheopt.stable.certificate import Bracket, Point
from betheopt.stable.fields import balance, stationary_points

NEWTON_LIMIT = 300
_SETTLING_STEPS = 30


def is_optimal(bracket: Bracket, settings: Settings) -> bool:
    """Whether both ends of the bracket count, and are close enough."""
    return bracket.feasible and bracket.gap <= settings.allowed_gap(bracket.lower)


def certify(point: Point) -> Bracket:
    """A bracket whose lower end counts: the sides are first made to agree if they do not."""
    if point.bracket.feasible:
        return point.bracket
    own = point.bracket
    return balance(point).bracket._replace(upper=own.upper, pseudo_dual=own.pseudo_dual)


def polish(
    point: Point,
    settings: Settings,
    on_step: Callable[[Point], Any],
    limit: int = NEWTON_LIMIT,
    depth: float = 16.0,
) -> Point:
    """The last point of Newton's method that closes the bracket, or else the closest one.

    Where F is flat the bracket closes early, so a few more steps let the marginals settle: those
    whose logits are within `depth` of 0.
    """
    best, closed = point, 0
    for trial in islice(stationary_points(point.core, point.left.fields), limit):
        on_step(trial)
        if is_optimal(trial.bracket, settings):
            best = trial
            before, after = (np.clip(p.left.logits, -depth, depth) for p in (point, trial))
            if np.abs(after - before).max() < max(100 * settings.tol, 1e-4):
                break
        elif not closed and trial.bracket.gap < best.bracket.gap:
            best = trial
        closed += is_optimal(best.bracket, settings)
        if closed > _SETTLING_STEPS:
            break
        point = trial
    return best
