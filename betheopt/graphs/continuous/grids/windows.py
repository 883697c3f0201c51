"""Where each variable's quadrature nodes lie: on its belief, and at each mode that may matter."""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import roots_legendre

from betheopt.foundations.arrays import Floats, Ints, Mask
from betheopt.foundations.kernels import kernel
from betheopt.graphs.continuous.lines import Panels
from betheopt.graphs.continuous.peaks import Peak

_FIRST_REACH = 100.0  # of a window on an infinite box, if no mode is known
_SPREAD = 2.56  # standard deviations from a Gaussian's 10% quantile to its 90% quantile
_RESOLVED = 3.0  # the widest spacing of nodes, in a peak's scales, that cannot miss it
_MOST_CENTRES = 9
_RIM = np.array([-0.98, 0.98])  # where the last 1% of a window begins
_TYPICAL = np.array([0.5, -0.02, 0.2, -0.2, 0.02, -1e-4, 1e-4])  # Minus is from the right.
_NORMAL = np.array([0.0, 2.05, -0.84, 0.84, -2.05, 3.72, -3.72])  # a Gaussian's such quantiles


class Windows(NamedTuple):
    """For each variable, an interval [low, high] and the map u = Σ_k asinh((x - c_k) / s_k).

    A Gauss rule in u has evenly spaced nodes near each centre c_k, and geometrically spaced ones
    in the tails and the gaps. `centres` and `scales` have a row for each variable, and an unused
    entry has the scale inf.
    """

    low: Floats
    high: Floats
    centres: Floats
    scales: Floats

    def take(self, rows: Ints) -> "Windows":
        return Windows(*(field[rows] for field in self))

    def coordinate(self, x: Floats) -> Floats:
        """u at a row of points for each variable."""
        return np.arcsinh((x[..., None] - self.centres[:, None]) / self.scales[:, None]).sum(axis=2)

    def stretch(self, x: Floats) -> Floats:
        """dx/du at a row of points for each variable."""
        distances = np.hypot(x[..., None] - self.centres[:, None], self.scales[:, None])
        return 1 / (1 / distances).sum(axis=2)

    @property
    def ends(self) -> Floats:
        return np.column_stack([self.low, self.high])

    @property
    def spans(self) -> Floats:
        """The length of each window in u, as a column."""
        return np.diff(self.coordinate(self.ends))

    def at(self, places: Floats) -> Floats:
        """x at places in [-1, 1], with a row for each variable."""
        u = self.coordinate(self.ends[:, :1]) + self.spans * (places + 1) / 2
        return _inverse(u, *map(np.ascontiguousarray, self))

    def rule(self, points: int) -> tuple[Floats, Floats]:
        """Gauss-Legendre nodes, and their weights."""
        places, weights = legendre(points)
        nodes = self.at(places)
        return nodes, self.stretch(nodes) * self.spans * weights / 2

    def cells(self, points: int) -> Floats:
        """The edges of the cell about each node, whose width is close to the node's weight."""
        return self.at(np.concatenate([[-1], np.cumsum(legendre(points)[1][:-1]) - 1, [1]]))


@cache
def legendre(points: int) -> tuple[Floats, Floats]:
    """The Gauss-Legendre rule on [-1, 1]."""
    return roots_legendre(points)


@kernel
def _inverse(u: Floats, low: Floats, high: Floats, centres: Floats, scales: Floats) -> Floats:
    """x from u: in closed form for one centre, and else by Newton's method within a bracket."""
    x = np.empty(u.shape)
    for i, j in np.ndindex(u.shape):
        left, right = low[i], high[i]
        at = min(max(centres[i, 0] + scales[i, 0] * np.sinh(u[i, j]), left), right)
        several = centres.shape[1] > 1 and scales[i, 1] < np.inf
        for _ in range(300 if several else 0):
            excess, slope = -u[i, j], 0.0
            for centre, scale in zip(centres[i], scales[i]):  # noqa: B905
                excess += np.arcsinh((at - centre) / scale)
                slope += 1 / np.hypot(at - centre, scale)
            left, right = (left, at) if excess > 0 else (at, right)
            step = at - excess / slope
            if abs(excess) < 1e-13 or step == at:
                break
            at = step if abs(excess) < 0.5 and left < step < right else (left + right) / 2
        x[i, j] = at
    return x


class Placement(NamedTuple):
    """Windows, with what is known of where the mass is. Each array has a row for each variable.

    Attributes:
        support: The box, less any ends on which the variable's unary potentials vanish.
        modes: The centres of the modes that may still matter, and otherwise NaN.
        sizes: Their scales, which are a Gaussian's standard deviation.
        typical: Some quantiles of the belief.
        pinned: Whether to keep even the modes at which the beliefs vanish.
    """

    windows: Windows
    support: Floats
    modes: Floats
    sizes: Floats
    typical: Floats
    pinned: bool = False

    def spacings(self, points: int) -> Floats:
        """The most that nodes are apart at each mode, in its scales."""
        windows = self.windows
        return windows.stretch(self.modes) * windows.spans * (np.pi / 2 / points) / self.sizes

    def resolves(self, points: int) -> bool:
        """Whether no mode can slip between the nodes."""
        return not (self.spacings(points) > _RESOLVED).any()

    def reaching(self, ends: Floats) -> "Placement":
        """The same, with each window widened or cut to its row of `ends`, within the support."""
        low, high = np.clip(ends, self.support[:, :1], self.support[:, 1:]).T
        return self._replace(windows=self.windows._replace(low=low, high=high))

    def widened(self, reach: float | Floats = _FIRST_REACH) -> "Placement":
        """The same, reaching further each way, with no place more typical than others."""
        wider = self.reaching(self.windows.ends + np.outer(reach, [-1, 1]))
        return wider._replace(typical=wider.windows.at(_NORMAL / 4))


def first_placement(boxes: Floats, found: list[list[Peak]]) -> Placement:
    """A finite box as it is, and the part of an infinite one that holds the modes."""
    table = np.full((len(boxes), max(1, *map(len, found)), 4), np.nan)
    for row, own in zip(table, found, strict=True):
        row[: len(own)] = np.reshape(sorted(own, key=lambda peak: -peak.scale), (-1, 4))
    modes, sizes, lows, highs = table.transpose(2, 0, 1)
    finite, known = np.isfinite(boxes[:, 1] - boxes[:, 0]), ~np.isnan(modes[:, 0])
    centre = np.where(known, modes[:, 0], np.clip(0, *boxes.T))
    scale = np.where(known, _SPREAD * sizes[:, 0], 1)
    held = np.column_stack([np.fmin.reduce(lows, axis=1), np.fmax.reduce(highs, axis=1)])
    held += np.outer(scale, [-0.5, 0.5])
    held[~known] = centre[~known, None] + [-_FIRST_REACH, _FIRST_REACH]
    low, high = np.where(finite[:, None], boxes, np.clip(held, boxes[:, :1], boxes[:, 1:])).T
    centre, scale = np.where(finite, [(low + high) / 2, high - low], [centre, scale])
    windows = _with_modes(Windows(low, high, centre[:, None], scale[:, None]), modes, sizes)
    near = np.clip(modes[:, :1] + sizes[:, :1] * _NORMAL, low[:, None], high[:, None])
    typical = np.where(known[:, None], near, windows.at(_NORMAL / 4))
    return Placement(windows, boxes, modes, sizes, typical)


def _with_modes(windows: Windows, modes: Floats, sizes: Floats) -> Windows:
    """More centres, at the modes where the nodes would be too sparse, the worst first."""
    rows = np.arange(len(modes))
    for _ in range(_MOST_CENTRES - 1):
        sparseness = windows.stretch(modes) / sizes * np.minimum(1, windows.spans / 5)
        worst = np.nan_to_num(sparseness).argmax(axis=1)
        needed = sparseness[rows, worst] > 8
        if not needed.any():
            break
        centre = np.where(needed, modes[rows, worst], 0)
        scale = np.where(needed, _SPREAD * sizes[rows, worst], np.inf)
        windows = windows._replace(
            centres=np.column_stack([windows.centres, centre]),
            scales=np.column_stack([windows.scales, scale]),
        )
    return windows


def refit(
    placement: Placement, beliefs: Panels, log_masses: Floats, negligible: float, heavy: float
) -> tuple[Placement, Mask, Mask]:
    """Shrink windows to leave out a `negligible` mass, and grow those whose ends are `heavy`.

    Args:
        log_masses: At each node, the most that any fixed point of about the best value gives it.

    Returns:
        The next placement, the variables whose windows have moved, and those whose have grown.
    """
    windows, points = placement.windows, log_masses.shape[1]
    nodes, width = windows.rule(points)[0], windows.high - windows.low
    alive = log_masses > np.log(negligible)
    modes = _surviving(placement, nodes, log_masses, negligible)
    support = _support(placement, beliefs)

    padded, rows = np.column_stack([windows.low, nodes, windows.high]), np.arange(len(nodes))
    quantiles = beliefs.quantiles(np.array([negligible, -negligible, heavy, -heavy, 0.1, -0.1]))
    low = np.minimum(quantiles[:, 0], padded[rows, alive.argmax(axis=1)])
    high = np.maximum(quantiles[:, 1], padded[rows, -1 - alive[:, ::-1].argmax(axis=1)])
    # The better the nodes resolve a mode, the more the beliefs can be trusted about it.
    unresolved = 1 if placement.pinned else np.minimum(1, placement.spacings(points) / _RESOLVED)
    low = np.fmin(low, np.fmin.reduce(modes - 7 * unresolved * placement.sizes, axis=1))
    high = np.fmax(high, np.fmax.reduce(modes + 7 * unresolved * placement.sizes, axis=1))
    centre, scale = quantiles[:, 4:].mean(axis=1), quantiles[:, 5] - quantiles[:, 4]

    # An end grows if the belief has mass in the last 1%, or any fixed point has at the last node.
    free = np.column_stack([windows.low > support[:, 0], windows.high < support[:, 1]])
    rim = windows.at(_RIM)
    pressed = np.column_stack([quantiles[:, 2] < rim[:, 0], quantiles[:, 3] > rim[:, 1]])
    grow = free & (pressed | (log_masses[:, [0, -1]] > np.log(heavy)))
    step = width * np.clip(width / scale / 8, 0.5, 30)
    spare = (high - low) / 16  # since the beliefs came from a coarser grid than the next
    low = np.where(grow[:, 0], windows.low - step, np.maximum(low - spare, windows.low))
    high = np.where(grow[:, 1], windows.high + step, np.minimum(high + spare, windows.high))
    low, high = np.maximum(low, support[:, 0]), np.minimum(high, support[:, 1])
    fitted = _with_modes(
        Windows(low, high, centre[:, None], scale[:, None]), modes, placement.sizes
    )

    # Alike windows extrapolate better, so a linear map is kept unless it wastes most of its nodes.
    old_centre, old_scale = windows.centres[:, 0], windows.scales[:, 0]
    misfit = (old_scale > 2 * scale) & (width > 10 * scale)
    misfit |= (old_scale < scale / 2) | (np.abs(centre - old_centre) > old_scale)
    misfit |= (fitted.spans < windows.spans / 2)[:, 0]
    change = (high - low < width / 2) | misfit
    if change.mean() < 0.5 and all((field == field[0]).all() for field in windows):
        change &= scale < width / 30  # They also share their tables.
    change |= grow.any(axis=1) | (windows.low < support[:, 0]) | (windows.high > support[:, 1])
    typical = beliefs.quantiles(_TYPICAL)
    placement = placement._replace(
        windows=merged(change, fitted, windows), support=support, modes=modes, typical=typical
    )
    return placement, change, grow.any(axis=1)


def _surviving(
    placement: Placement, nodes: Floats, log_masses: Floats, negligible: float
) -> Floats:
    """The modes, without those at which the grid is fine enough to find no mass."""
    above = (nodes[:, None] < placement.modes[..., None]).sum(axis=2)
    padded = np.pad(log_masses, ((0, 0), (1, 1)), "edge")
    near = np.maximum(*(np.take_along_axis(padded, above + side, axis=1) for side in (0, 1)))
    spacings = placement.spacings(nodes.shape[1])
    # Zeros at the nodes say nothing of a narrow island between them.
    dead = np.maximum(near, -1e4) + spacings**4 < np.log(negligible)
    dead &= (near > -np.inf) | (spacings < 1)
    return np.where(dead & (not placement.pinned), np.nan, placement.modes)


def _support(placement: Placement, panels: Panels) -> Floats:
    """The support, cut to where a belief falls from its full height to zero."""
    low, high = placement.windows.ends.T
    some = np.flatnonzero(panels.logs.max(axis=0) > -np.inf)
    firsts = np.searchsorted(panels.line[some], np.arange(len(low) + 1))
    first, last = some[firsts[:-1]], some[firsts[1:] - 1]
    ends = np.column_stack([panels.low[first], (panels.low + panels.width)[last]])
    sharp = panels.width[np.column_stack([first, last])] < 1e-4 * np.diff(ends)
    inside = np.column_stack([ends[:, 0] - low, high - ends[:, 1]]) > 1e-4 * np.diff(ends)
    return np.where(sharp & inside, ends, placement.support)


def mass_outside(placement: Placement, panels: Panels) -> float:
    """An estimate of the mass beyond the windows: a few times that in their last 1%."""
    free, rim = placement.windows.ends != placement.support, placement.windows.at(_RIM)
    below = free[panels.line, 0] & (panels.low < rim[panels.line, 0])
    above = free[panels.line, 1] & (panels.low + panels.width > rim[panels.line, 1])
    return 4 * float(panels.share[below | above].sum())


def merged(change: Mask, new: Windows, old: Windows) -> Windows:
    def padded(values: Floats, fill: float) -> Floats:
        return np.pad(values, ((0, 0), (0, _MOST_CENTRES - values.shape[1])), constant_values=fill)

    centres = np.where(change[:, None], padded(new.centres, 0), padded(old.centres, 0))
    scales = np.where(change[:, None], padded(new.scales, np.inf), padded(old.scales, np.inf))
    used = np.isfinite(scales).any(axis=0)
    low, high = np.where(change, new[:2], old[:2])
    return Windows(low, high, centres[:, used], scales[:, used])
