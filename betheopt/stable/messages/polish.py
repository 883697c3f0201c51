"""Newton's method as the finish of both `solve` and `spa`."""

from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np

from betheopt.foundations.clock import seconds_left
from betheopt.foundations.settings import Settings
from betheopt.stable.messages.certificate import Bracket, Point
from betheopt.stable.messages.fields import balance, stationary_points
from betheopt.stable.messages.matchings.newton import minimise
from betheopt.stable.messages.matchings.sweeps import DAMPING, is_matching
from betheopt.stable.messages.stack import NEWTON_COST
from betheopt.stable.messages.sweeps import LAST_DIGITS, RUN, converge, sweep

_NEWTON_LIMIT = 400  # steps
_BARRIER_ATTEMPTS = 3
_SETTLING_STEPS = 20
_QUICK_TO_BALANCE = 5_000  # edges

Record = Callable[[Point, str, int], object]  # a point, the method that gave it, and its steps


def is_optimal(bracket: Bracket, settings: Settings) -> bool:
    """Whether both ends of the bracket count, and are close enough."""
    return bracket.feasible and bracket.gap <= settings.allowed_gap(bracket.lower)


def certify(point: Point) -> Bracket:
    """The bracket of an unfinished point, with its sides made to agree if that is quick."""
    own = point.bracket
    if own.feasible:
        return own
    balanced = balance(point) if len(own.marginals) <= _QUICK_TO_BALANCE else balance(point, 0)
    if not balanced.bracket.feasible:
        return own
    return balanced.bracket._replace(upper=own.upper, pseudo_dual=own.pseudo_dual)


def polish(
    point: Point, settings: Settings, on_step: Callable[[Point], object], depth: float = 16.0
) -> Point:
    """The last digits of a point near the minimum: sweeps while they are fast, then `newton`."""
    swept = converge(point.core, point.left.fields.copy(), settings.tol, int(NEWTON_COST))
    if swept.bracket.distance(settings.tol) <= 0:
        return swept
    start = swept if swept.bracket.disagreement < point.bracket.disagreement / 10 else point
    return newton(start, settings, lambda trial, *_: on_step(trial), _NEWTON_LIMIT, depth)


def newton(
    point: Point, settings: Settings, record: Record, limit: int, depth: float = 16.0
) -> Point:
    """The point where Newton's method closes the bracket, or else the closest that it came.

    Matching models have a method of their own. The general one, on the log-messages, takes over if
    that fails. It lets the beliefs settle whose logits are within `depth` of 0.
    """
    best, limit = point, min(limit, _NEWTON_LIMIT)
    if is_matching(point.core):
        for trial, method, count in _barrier_points(point, limit):
            record(trial, method, count)
            limit -= count * (method == "Newton")
            if trial.bracket.distance(settings.tol) <= 0:
                return trial
            best = _better(best, trial, settings)
    return _on_messages(best, settings, record, limit, depth)


def _barrier_points(point: Point, limit: int) -> Iterator[tuple[Point, str, int]]:
    """The barrier leaves the smallest beliefs too large, and sweeps bring them down."""
    for _ in range(_BARRIER_ATTEMPTS):
        u, count = minimise(point, limit)
        if count == 0:
            return
        point, limit = Point.across(point.core, u.copy()), limit - count
        yield point, "Newton", count
        for run in (RUN, 3 * RUN):
            if seconds_left() <= 0:
                return
            point, count = sweep(point.core, u, run, DAMPING, LAST_DIGITS)
            yield point, "SPA", count


def _on_messages(
    point: Point, settings: Settings, record: Record, limit: int, depth: float
) -> Point:
    """Where F is flat the bracket closes early, so a few more steps let the marginals settle."""
    if seconds_left() <= 0:
        return point
    best, give_up = point, np.inf
    trials = islice(stationary_points(point.core, point.left.fields, depth + 20), limit)
    for step, trial in enumerate(trials):
        record(trial, "Newton", 1)
        before, after = (np.clip(p.left.logits, -depth, depth) for p in (point, trial))
        point, bracket, best = trial, trial.bracket, _better(best, trial, settings)
        is_still = np.abs(after - before).max() < max(100 * settings.tol, 1e-4)
        if (is_still and bracket.distance(settings.tol) <= 0) or seconds_left() <= 0:
            break
        if bracket.gap <= settings.allowed_gap(bracket.lower):
            give_up = min(give_up, step + _SETTLING_STEPS)
        if step == give_up:
            # Along a flat valley the steps never shorten, so the sides never quite agree.
            found = best if best.bracket.feasible else balance(best)
            if is_optimal(found.bracket, settings):
                return found
            give_up = np.inf
    return best


def _better(best: Point, trial: Point, settings: Settings) -> Point:
    if is_optimal(trial.bracket, settings):
        return trial
    is_closer = trial.bracket.gap < best.bracket.gap and not is_optimal(best.bracket, settings)
    return trial if is_closer else best
