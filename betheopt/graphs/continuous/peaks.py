"""The local maxima of functions of one to three variables that can only be sampled.

Along a line, adaptive integration shows them. A scan of a lattice adds those that stand out from a
slow tail or a plateau only near their tops. In three variables a compass search climbs from there.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from betheopt.foundations.arrays import Floats, Ints, Mask, offsets
from betheopt.foundations.kernels import kernel
from betheopt.graphs.continuous.lines import DEPTH, RESOLUTION, LineFunction, integrate
from betheopt.graphs.continuous.potentials import crossed

SEARCH_TOL = 1e-2  # of a line's integral: enough to place a peak
LINE_REACH = 1e12
JOINT_REACH = 1e6  # of a joint factor's modes, so that lines across them still meet a steep ridge
WIDE = 1e3  # A wider box may only stand in for an infinite one.
_BATCH = 2**19  # values

_PROMINENCE = 0.2  # the least rise and fall of f that make a peak
_TAIL = 1e-12  # the share of a peak's mass that lies beyond its extent
_PLATEAU = 20.0  # the most that a plateau lies below its peak
_POLE = 1e-30  # A narrower peak is a pole, whose top was never reached.
_FAINT = 1e-6  # the least share of a peak's mass near its top; a mild pole has less

_MOVES = np.array(list(itertools.product((0, -1, 1), repeat=3))).T
_ALONG = np.array([np.flatnonzero((axis == np.abs(_MOVES).T).all(axis=1)) for axis in np.eye(3)])
_DROP = 0.5  # in f, over a step of one standard deviation
_ASIDE = 6  # steps, over which a maximum is seen to fall or to be a ridge
_LEVEL = 0.05  # a difference in f that may be the climb's own error

# f(rows, points): some functions at an array for each variable, whose last axis runs over `rows`.
Functions = Callable[[Ints, Sequence[Floats] | Floats], Floats]


class Peak(NamedTuple):
    """A mode on a line, with its mass in [low, high]. A Gaussian's `scale` is its deviation."""

    centre: float
    scale: float
    low: float
    high: float


def first_edges(boxes: Floats, panels: int, reach: float, centres: Floats | None = None) -> Floats:
    """Edges that are even near 0, or across a finite box, and geometric about 0 and the centres."""
    low, high = boxes[:, :1], boxes[:, 1:]
    origin, finite = np.clip(0, low, high), np.isfinite(high - low)
    start, stop = np.where(finite, low, origin - 50), np.where(finite, high, origin + 50)
    steps = np.geomspace(1e-2, reach, panels + 2)
    steps = np.concatenate([-steps, [0], steps])
    edges = [start + (stop - start) * np.linspace(0, 1, panels + 1), origin + steps]
    if centres is not None:
        edges.append(centres[:, None] + steps[::2])
    return np.sort(np.clip(np.hstack(edges), low, high), axis=1)


def line_peaks(
    f: LineFunction, boxes: Floats, edges: Floats, hints: Floats | None
) -> list[list[Peak]]:
    """Each line's peaks. Where its box is open, f must be seen to fall before the last edge."""
    panels = integrate(f, edges, SEARCH_TOL, hints).in_order()
    points, logs = panels.points[:-1].T.ravel(), panels.logs[:-1].T.ravel()
    widths = np.repeat(panels.width / 4, 4)
    starts = 4 * offsets(np.bincount(panels.line, minlength=len(boxes)))
    found: list[list[Peak]] = [[] for _ in boxes]
    for line, *peak in _peaks(starts, points, widths, logs, np.isinf(boxes), panels.totals):
        found[line].append(Peak(*peak))
    return found


@kernel
def _peaks(
    starts: Ints, points: Floats, widths: Floats, logs: Floats, open_ends: Mask, totals: Floats
) -> list[tuple[int, float, float, float, float]]:
    """Walk along each line from valley to valley, ignoring ripples below `_PROMINENCE`."""
    found = []
    for line in range(len(open_ends)):
        start, stop = starts[line], starts[line + 1]
        left = at = start
        while at < stop:
            # Past a closed end f is -inf, and past an open one it is unknown.
            rise = -np.inf if left == start and not open_ends[line, 0] else logs[left]
            top = at
            while at < stop and not logs[at] < logs[top] - _PROMINENCE:
                top = at if logs[at] > logs[top] else top
                at += 1
            right = min(at, stop - 1)
            while at < stop and not logs[at] > logs[right] + _PROMINENCE:
                right = at if logs[at] <= logs[right] else right
                at += 1
            fall = (
                -np.inf
                if at == stop and right == stop - 1 and not open_ends[line, 1]
                else logs[right]
            )
            prominence = logs[top] - max(rise, fall)
            if prominence > _PROMINENCE > RESOLUTION * abs(logs[top]):
                masses = widths[left : right + 1] * np.exp(logs[left : right + 1] - logs[top])
                mass = masses.sum()
                first = last = top
                level = logs[top] - min(0.5, prominence / 2)
                while first > left and logs[first - 1] > level:
                    first -= 1
                while last < right and logs[last + 1] > level:
                    last += 1
                centre = (points[first] + points[last]) / 2
                scale = (points[last] - points[first] + widths[top]) / 2
                low = points[left + (np.cumsum(masses)[1:] < _TAIL * mass).sum()]
                high = points[right - (np.cumsum(masses[::-1])[1:] < _TAIL * mass).sum()]
                # A plateau that runs off an open end is for other factors to cut.
                if open_ends[line, 0] and logs[start] > logs[top] - _PLATEAU:
                    low, mass = max(low, centre - 10 * scale), scale
                if open_ends[line, 1] and logs[stop - 1] > logs[top] - _PLATEAU:
                    high, mass = min(high, centre + 10 * scale), scale
                if (
                    scale > max(_FAINT * mass, _POLE)
                    and logs[top] + np.log(mass) > totals[line] - DEPTH
                ):
                    found.append((line, centre, scale, low, high))
            left = right
    return found


def lattice(boxes: Floats, count: int) -> Floats:
    """A column of rising points for each box: even if it is narrow, and otherwise at squares.

    Beside an exponential tail, a Gaussian at a distance d stands out over a width of about √d. A
    wide box spends half of its points on even ones or, if it is infinite, on geometric ones.
    """
    narrow = np.diff(boxes)[:, 0] <= WIDE
    low, high = np.where(narrow, boxes.T, 0)
    axes = np.linspace(low, high, count)
    for box in np.unique(boxes[~narrow], axis=0):
        origin = np.clip(0, *box)
        sides = np.abs(box - origin) >= WIDE / 2
        reach = count // 2 / sides.sum()
        steps = np.linspace(-reach * sides[0], reach * sides[1], count // 2)
        squares = steps * np.abs(steps) * min(1, JOINT_REACH / 10 / reach**2)
        finite = np.isfinite(box).all()
        rest = (
            np.linspace(box[0], box[1], count // 2)
            if finite
            else first_edges(box[None], count // 6, JOINT_REACH)
        )
        points = np.union1d(np.clip(origin + squares, *box), rest)
        even = np.linspace(0, len(points) - 1, count)
        axes[:, (boxes == box).all(axis=1)] = np.interp(even, range(len(points)), points)[:, None]
    return axes


def lattice_maxima(f: Functions, axes: Floats, most: int) -> Floats:
    """Each function's highest local maxima on the product of its `axes`, and the spacings there.

    Args:
        axes: Of shape (variables, points, functions).

    Returns:
        The pair (places, spacings), each of shape (variables, functions, most), padded with NaN.
    """
    arity, count, functions = axes.shape
    found, step = np.full((2, arity, functions, most), np.nan), max(1, _BATCH // count**arity)
    variables, zoom = np.arange(arity)[:, None, None], np.linspace(-1, 1, 9)[:, None]
    for rows in np.split(np.arange(functions), range(step, functions, step)):
        *at, column = _highest_first(f(rows, crossed(axes[..., rows], 0)))
        ranks = np.arange(len(column)) - np.searchsorted(column, column)
        if not (kept := ranks < most).any():
            continue
        index, rows = np.array(at)[:, None, kept], rows[column[kept]]
        near, columns = axes[..., rows], np.arange(len(rows))
        spacings = np.gradient(near, axis=1)[variables, index, columns]
        # Ever finer scans between the neighbours turn a faint rise into its top.
        for _ in range(6):
            sides = np.clip(index + np.sign(zoom).astype(int), 0, near.shape[1] - 1)
            here = near[variables, index, columns]
            near = here + np.abs(zoom) * (near[variables, sides, columns] - here)
            best = f(rows, crossed(near, 0)).reshape(-1, len(rows)).argmax(axis=0)
            index = np.array(np.unravel_index(best, [len(zoom)] * arity))[:, None]
        found[:, :, rows, ranks[kept]] = near[variables, index, columns][:, 0], spacings[:, 0]
    return found


def _highest_first(values: Floats) -> Ints:
    """Each function's points with no higher neighbour, and no earlier one that is as high."""
    arity, step = values.ndim - 1, values.shape[-1]
    padded = np.pad(values, [(1, 1)] * arity + [(0, 0)], constant_values=-np.inf)
    flat, strides = padded.ravel(), np.array(padded.strides[:-1]) // padded.itemsize
    inner = flat[step:-step]
    at = step + np.flatnonzero((inner > flat[: -2 * step]) & (inner >= flat[2 * step :]))
    for shift in np.array(list(itertools.product((-1, 0, 1), repeat=arity))) @ strides:
        at = at[flat[at] > flat[at + shift] if shift < 0 else flat[at] >= flat[at + shift]]
    at = at[np.lexsort((-flat[at], at % step))]
    return np.array(np.unravel_index(at, padded.shape)) - np.array([[1]] * arity + [[0]])


def isolated_maxima(f: Functions, axes: Floats, boxes: Floats) -> list[list[list[Peak]]]:
    """For functions of three variables, the peaks of each variable, by climbing from a lattice."""
    # From the lattice's corners and faces, a climb ends at the maximum on that side.
    rim = np.arange(3)[:, None], (_MOVES + 1) * (axes.shape[1] - 1) // 2
    afar = np.array([axes[rim], np.gradient(axes, axis=1)[rim]]).swapaxes(2, 3)
    starts = np.concatenate([lattice_maxima(f, axes, 24), afar], axis=3)
    rows, ranks = np.nonzero(~np.isnan(starts[0, 0]))
    (x, steps), low, high = starts[:, :, rows, ranks], axes[:, :1], axes[:, -1:]

    def climbed(rows: Ints, x: Floats, steps: Floats, rough: bool) -> tuple[Floats, Floats, Floats]:
        """Compass search. A rough one fits its steps to the peak, and a fine one shrinks them."""
        lows, highs = low[..., rows], high[..., rows]
        for _ in range(50 if rough else 30):
            points = np.clip(x[:, None] + _MOVES[..., None] * steps[:, None], lows, highs)
            near = np.maximum(f(rows, points), -1e100)
            best = near.argmax(axis=0)
            x, drops = points[:, best, np.arange(len(best))], near[0] - near[_ALONG].min(axis=1)
            grow = (_MOVES[:, best] != 0) | (rough & (drops < _DROP / 10))
            factor = np.where(grow, 1.5, np.where(drops > _DROP if rough else best == 0, 0.4, 1))
            steps = np.minimum(steps * factor, (highs - lows)[:, 0])
        return x, steps, near.max(axis=0)

    # Hold each variable to either side, and let the others climb again. If they gain, go on there.
    sides = np.hstack([-np.eye(3), np.eye(3)])[..., None]
    for _ in range(4):
        x, steps, _ = climbed(rows, x, steps, True)
        x, _, heights = climbed(rows, x, steps, False)
        wanted = x[:, None] + _ASIDE * sides * steps[:, None]
        aside = np.clip(wanted, low[..., rows], high[..., rows])
        free = ((1 - np.abs(sides)) * steps[:, None]).reshape(3, -1)
        ends, _, reached = climbed(np.tile(rows, 6), aside.reshape(3, -1), free, False)
        falls = np.where((aside == wanted).all(axis=0), heights - reached.reshape(6, -1), np.inf)
        if not (rising := falls.min(axis=0) < -_LEVEL).any():
            break
        x = np.where(rising, ends.reshape(3, 6, -1)[:, falls.argmin(axis=0), range(len(rows))], x)
    least = np.minimum(falls[:3], falls[3:]).clip(_LEVEL, _ASIDE**2 / 2)
    scales = _ASIDE * steps / np.sqrt(2 * least)
    found: list[list[list[Peak]]] = [[[], [], []] for _ in range(axes.shape[2])]
    near = np.abs(x - np.clip(0, *boxes[rows].T)) < JOINT_REACH / 2  # Further out f may still rise.
    near |= np.isfinite(np.diff(boxes)[rows, :, 0].T)
    for k in np.flatnonzero((falls.min(axis=0) > _LEVEL) & (heights > -1e100) & near.all(axis=0)):
        for own, at, scale in zip(found[rows[k]], x[:, k], scales[:, k], strict=True):
            own.append(Peak(at, scale, at - 8 * scale, at + 8 * scale))
    return found
