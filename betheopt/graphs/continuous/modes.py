"""A search for the modes of each variable's belief, before any grid is laid.

Each factor's own space is searched at many scales. Each peak is then propagated through the
factors: where would a neighbour be, if this variable were here? The grids keep nodes at all
these modes until the beliefs show them to be negligible.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from betheopt.foundations.arrays import Floats, Ints
from betheopt.foundations.progress import progress
from betheopt.graphs.continuous.lines import integrate
from betheopt.graphs.continuous.peaks import (
    JOINT_REACH,
    LINE_REACH,
    SEARCH_TOL,
    WIDE,
    Peak,
    first_edges,
    isolated_maxima,
    lattice,
    lattice_maxima,
    line_peaks,
)
from betheopt.graphs.continuous.potentials import Integrand

_MAX_MODES = 24  # for each variable; more only widen its window
_BROAD = 1 / 40  # of a finite box: any grid sees such a peak
_LARGE = 90  # factors. A larger model's joint factors are searched without the unary ones.
_LINE_VALUES = 2**17  # first samples of each kind of search, shared among its lines
# By arity: the values of all the lattices, and the fewest points on a narrow and on a wide axis.
_LATTICES = {1: (2**17, 400, 400), 2: (2**19, 32, 96), 3: (144**3, 28, 42)}
_HINTS = 8  # maxima of a lattice that each line is made to sample
_LINES, _TRIPLES = 2**12, 64  # at once


class _Source(NamedTuple):
    """A new mode, and the factor that it came through, or -1."""

    variable: int
    peak: Peak
    factor: int = -1


def find_modes(model: Integrand) -> list[list[Peak]]:
    """The places where each variable may have mass."""
    known: list[list[Peak]] = [[] for _ in model.boxes]
    widths = np.diff(model.boxes).ravel()
    broad = (widths * (_BROAD if widths.max() < np.inf else np.inf)).tolist()
    found = [*_unary_peaks(model), *_joint_peaks(model)]
    with progress("searching for modes", "steps") as advance:
        for _ in range(len(known) + 1):  # A cycle could carry a mode on for ever.
            fresh = [
                source
                for source in found
                if source.peak.scale < broad[source.variable]
                and _add(known[source.variable], source.peak)
            ]
            if not fresh:
                break
            found = list(_propagated(model, fresh, known))
            advance()
    return known


def _add(known: list[Peak], new: Peak) -> bool:
    """Record a peak, and say whether it is new."""
    for index, old in enumerate(known):
        if abs(new.centre - old.centre) < 3 * old.scale and 1 / 4 < new.scale / old.scale < 4:
            known[index] = old._replace(low=min(old.low, new.low), high=max(old.high, new.high))
            return False
    if len(known) < _MAX_MODES:
        known.append(new)
        return True
    low, high = min(peak.low for peak in known), max(peak.high for peak in known)
    known[-1] = known[-1]._replace(low=min(low, new.low), high=max(high, new.high))
    return not low <= new.centre <= high


def _panels(load: int, arity: int) -> int:
    """How many panels of each kind a line can afford, if its search evaluates `load` factors."""
    return int(np.clip((_LINE_VALUES / load) ** (1 / arity) / 15, 2, 500 if arity == 1 else 5))


def _lattices(boxes: Floats, load: int) -> Floats:
    """The axes for boxes of shape (factors, variables, 2), which share with `load` factors."""
    values, narrow, wide = _LATTICES[arity := boxes.shape[1]]
    count = max(
        wide if np.diff(boxes).max() > WIDE else narrow, round((values / load) ** (1 / arity))
    )
    return np.array([lattice(own, count) for own in boxes.swapaxes(0, 1)])


def _unary_peaks(model: Integrand) -> Iterator[_Source]:
    """The peaks of the unary factors. One far from the origin gets a second search around it."""
    variables, load = np.flatnonzero(model.unary_counts), model.unary_counts.sum()
    centres = dict(zip(variables.tolist(), np.clip(0, *model.boxes[variables].T), strict=True))

    def f(lines: Ints, x: Floats) -> Floats:
        return model.unary(variables[lines], x)

    for _ in range(2):
        if not centres:
            return
        variables, at = np.array([*centres]), np.array([*centres.values()])
        boxes = model.boxes[variables]
        axes = np.clip(_lattices((boxes - at[:, None])[:, None], load) + at, *boxes.T)
        hints = lattice_maxima(lambda rows, x: f(rows, x[0]), axes, _HINTS)[0, 0]
        peaks = line_peaks(f, boxes, first_edges(boxes, _panels(load, 1), LINE_REACH), hints)
        found = [_Source(i, peak) for i, own in zip(centres, peaks, strict=True) for peak in own]
        yield from found
        centres = {i: peak.centre for i, peak, _ in found if abs(peak.centre - centres[i]) > WIDE}


def _joint_peaks(model: Integrand) -> Iterator[_Source]:
    """The peaks in the space of each factor of two or three variables."""
    for arity, find in ((2, _pair_peaks), (3, _triple_peaks)):
        factors, scopes = model.of_arity(arity)
        if not len(factors):
            continue
        large = len(factors) + model.unary_counts[scopes].sum() > _LARGE
        unaries = Integrand(model.boxes, ()) if large else model
        # Factors that differ in nothing are searched once.
        traits = np.hstack([model.traits(factors), unaries.kinds[scopes]])
        _, distinct, copies = np.unique(traits, True, True, axis=0)
        found = find(model, unaries, factors[distinct])
        for scope, copy in zip(scopes.tolist(), copies.tolist(), strict=True):
            for variable, own in zip(scope, found[copy], strict=True):
                yield from (_Source(variable, peak) for peak in own)


def _with_unaries(
    model: Integrand,
    unaries: Integrand,
    factors: Ints,
    rows: Ints,
    points: Sequence[Floats] | Floats,
) -> Floats:
    """The sum of some joint log-potentials and their variables' unary ones."""
    total = model.joint(factors[rows], points)
    for variables, x in zip(model.scope_table[factors[rows]].T, points, strict=False):
        total = total + unaries.unary(variables, x.reshape(-1, len(rows))).reshape(x.shape)
    return total


def _triple_peaks(model: Integrand, unaries: Integrand, factors: Ints) -> list[list[list[Peak]]]:
    """The maxima of each triple, whose marginals would cost too much."""
    found = []
    for some in np.split(factors, range(_TRIPLES, len(factors), _TRIPLES)):
        f = partial(_with_unaries, model, unaries, some)
        boxes = model.boxes[model.scope_table[some]]
        found += isolated_maxima(f, _lattices(boxes, len(factors)), boxes)
    return found


def _pair_peaks(model: Integrand, unaries: Integrand, factors: Ints) -> list[list[list[Peak]]]:
    """The peaks of each pair's two marginals. A ridge, whose marginals are flat, has none."""
    scopes, best = model.scope_table[factors, :2], np.full(len(factors), -np.inf)
    boxes = model.boxes[scopes]
    panels = _panels(scopes.size + unaries.unary_counts[scopes].sum(), 2)
    whole = partial(_with_unaries, model, unaries, factors)
    hints = lattice_maxima(whole, _lattices(boxes, len(factors)), _HINTS)[0]

    def integrals(axis: int, pairs: Ints, x: Floats, unary: Floats) -> Floats:
        def f(rows: Ints, y: Floats) -> Floats:
            joint = model.joint(factors[pairs[rows]], [y, x[rows]] if axis else [x[rows], y])
            return joint + unaries.unary(scopes[pairs[rows], 1 - axis], y)

        edges = first_edges(boxes[pairs, 1 - axis], panels, LINE_REACH, x)
        if best[pairs].min() == -np.inf:
            np.maximum.at(best, pairs, unary + f(np.arange(len(x)), edges.T).max(axis=0))
        references = np.maximum(best[pairs], -1e300) - np.maximum(unary, -1e300)
        totals = (
            unary + integrate(f, edges, SEARCH_TOL, hints[1 - axis, pairs], 8.0, references).totals
        )
        np.maximum.at(best, pairs, totals)
        return totals

    def marginal(axis: int, lines: Ints, x: Floats) -> Floats:
        columns = np.broadcast_arrays(lines, x, unaries.unary(scopes[lines, axis], x))
        batches = (np.split(each.ravel(), range(_LINES, x.size, _LINES)) for each in columns)
        return np.concatenate([*map(partial(integrals, axis), *batches)]).reshape(x.shape)

    found = (
        line_peaks(partial(marginal, axis), own, first_edges(own, panels, JOINT_REACH), hints[axis])
        for axis, own in enumerate(boxes.swapaxes(0, 1))
    )
    return list(map(list, zip(*found, strict=True)))


def _propagated(
    model: Integrand, fresh: list[_Source], known: list[list[Peak]]
) -> Iterator[_Source]:
    """The peaks of each neighbour's conditional density, widened by the spread of the source."""
    for arity in (2, 3):
        lines: list[tuple[Any, ...]] = []
        for variable, peak, came_through in fresh:
            for factor, scope in model.incident[variable]:
                if len(scope) != arity or factor == came_through:
                    continue
                for target in set(scope) - {variable}:
                    choices = [[peak] if i in (variable, target) else known[i] for i in scope]
                    for given in itertools.product(*choices):
                        lines.append((factor, target, *(each.centre for each in given)))
                        lines.append(
                            (factor, target, *(each.centre + each.scale for each in given))
                        )
        found = _conditional_peaks(model, np.array(lines)) if lines else []
        for (factor, target, *_), here, there in zip(
            lines[::2], found[::2], found[1::2], strict=True
        ):
            for centre, scale, low, high in here:
                shift = min((abs(other.centre - centre) for other in there), default=0.0)
                below, above = (math.hypot(centre - end, 7 * shift) for end in (low, high))
                widened = Peak(centre, math.hypot(scale, shift), centre - below, centre + above)
                yield _Source(target, widened, factor)


def _conditional_peaks(model: Integrand, lines: Floats) -> list[list[Peak]]:
    """Each line is a factor, its variable to vary, and a value for each of its variables."""
    factors, targets = lines[:, :2].T.astype(np.int64)
    scopes = model.scope_table[factors, : lines.shape[1] - 2].T
    values, varied = np.minimum(lines[:, 2:].T, model.boxes[scopes, 1]), targets == scopes

    def f(lines: Ints, x: Floats) -> Floats:
        return model.along(factors, values, varied, lines, x) + model.unary(targets[lines], x)

    load = max(len(lines) + model.unary_counts[targets].sum(), 16 * len(model.boxes))
    boxes, centres = model.boxes[targets], (values * varied).sum(axis=0)
    return line_peaks(f, boxes, first_edges(boxes, _panels(load, 1), LINE_REACH, centres), None)
