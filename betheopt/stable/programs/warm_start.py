"""The warm start of `solve`: sweeps of the sum-product algorithm, stopped when they crawl."""

import math

import numpy as np

from betheopt.foundations.arrays import Floats
from betheopt.foundations.clock import seconds_left
from betheopt.foundations.settings import Settings
from betheopt.stable.messages.certificate import Point
from betheopt.stable.messages.matchings.sweeps import DAMPING
from betheopt.stable.messages.sweeps import LAST_DIGITS, RUN, sweep
from betheopt.stable.presolve.core import StableCore

_CRAWL = 2_000  # sweeps, which cost about as much as one program
_DIVERGED = 1e8  # Without stability, log-messages may grow exponentially.


def warm_start(core: StableCore, u: Floats, settings: Settings) -> Point:
    """The last point of sweeps from the left fields u, converged or not.

    Sweeps that have closed the bracket get one more run for the last digits, if they need it.
    """
    goal, last_distance, sweeps = min(settings.tol / 4, LAST_DIGITS), math.inf, 0
    while True:
        point, count = sweep(core, u, RUN, DAMPING if sweeps else 0.0, goal)
        sweeps, distance = sweeps + count, point.bracket.distance(settings.tol)
        if distance <= 0:
            is_exact = point.bracket.gap <= settings.allowed_gap(point.bracket.lower) / 1000
            is_done = is_exact or count < RUN or last_distance <= 0
        else:
            is_done = distance * count > (last_distance - distance) * max(_CRAWL - sweeps, 0)
        if is_done or not np.abs(u).max() < _DIVERGED or seconds_left() <= 0:
            return point
        last_distance = distance
