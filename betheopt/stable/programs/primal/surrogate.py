"""The two sides' models as one convex function F̂, and its two forms as a cone program.

    F̂(x) = <linear, x> + Σ weight · z log(z / q) + constant

under the equations. `Minimand` writes it for CVXPY, and `Conjugate` writes max <w, β> - F̂.
"""

from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from betheopt.conic.start import Start
from betheopt.foundations.arrays import Floats, Ints, offsets
from betheopt.foundations.errors import TooLargeError
from betheopt.stable.programs.primal.side_model import NONE, Cones, SideModel

CONE_LIMIT = 1_500_000
_LEAST_UNIT = 1e-2  # Smaller units would magnify a solver's residuals more than they help.


class Slopes(NamedTuple):
    """A solution's multipliers: each cone's slopes in z and q, and the equations'."""

    in_z: Floats
    in_q: Floats
    equations: Floats


class Surrogate:
    """F̂ without the log-weights. x holds the `width` working edges, then auxiliary variables."""

    def __init__(self, left: SideModel, right: SideModel) -> None:
        self.sides, self.size, self.width = (left, right), right.size, len(left.gradient)
        self._linears = [-s.cones.pull_back(*s.cones.slopes(), self.size) for s in self.sides]
        for linear, side in zip(self._linears, self.sides, strict=True):
            linear[: self.width] += side.gradient
        self.linear = self._linears[0] + self._linears[1]
        self.origin = np.append(left.x, right.x[left.size :])
        self._entries = [np.append(*pair) for pair in zip(left.entries, right.entries, strict=True)]
        self._entries[0][len(left.entries[0]) :] += len(left.totals)
        self.totals, self.cuts = np.append(left.totals, right.totals), left.cuts + right.cuts

        # Terms in the same z and q share one cone.
        every = Cones.joined([left.cones, right.cones])
        keys = (2 * every.columns.astype(np.int64) + (every.signs > 0)) * (self.size + 1)
        _, firsts, self._merged = np.unique(keys + every.references, True, True)
        self.cones = every.only(firsts)._replace(weights=np.bincount(self._merged, every.weights))
        weights = every.weights + 1e-300
        self._fractions = weights / np.bincount(self._merged, weights)[self._merged]
        self.is_cone = self.cones.weights > 0  # The others are only bounds.
        if (count := self.is_cone.sum()) > CONE_LIMIT:
            raise TooLargeError(
                f"the cone program would have {count:,} cones, and the limit is {CONE_LIMIT:,}; "
                "keep the default warm_start and working_set, or use bo.spa"
            )

    @property
    def constant(self) -> float:
        """Makes F̂ equal F at the tangent point, if no edge is held."""
        value = 0.0
        for side, linear in zip(self.sides, self._linears, strict=True):
            cones = side.cones
            value += side.value - linear[: side.size] @ side.x
            value -= (cones.weights * np.exp(cones.log_z)) @ (cones.log_z - cones.log_q)
        return value

    def equations(self, places: Ints, width: int) -> sp.csr_array:
        """Their matrix, for a vector of length `width` that holds our variables at `places`."""
        rows, columns, values = self._entries
        return sp.csr_array((values, (rows, places[columns])), shape=(len(self.totals), width))

    def residuals(self, beta: Floats) -> Floats:
        """By how much the working edges miss each equation, whose slack may be anything >= 0."""
        rows, columns, values = self._entries
        is_edge = columns < self.width
        terms = values[is_edge] * beta[columns[is_edge]].clip(0, 1)
        misses = np.bincount(rows[is_edge], terms, len(self.totals)) - self.totals
        misses[rows[~is_edge]] = misses[rows[~is_edge]].clip(0)
        return np.abs(misses)

    def side_gradients(self, slopes: Slopes) -> list[Floats]:
        """Each side's gradient in the working edges at the solution. They add up to the weights."""
        gradients, cone, equation = [], 0, 0
        for side, linear in zip(self.sides, self._linears, strict=True):
            own = slice(cone, cone := cone + len(side.cones.columns))
            fractions, merged = self._fractions[own], self._merged[own]
            parts = fractions * slopes.in_z[merged], fractions * slopes.in_q[merged]
            rows, columns, values = side.entries
            prices = slopes.equations[equation : (equation := equation + len(side.totals))]
            gradient = linear + side.cones.pull_back(*parts, self.size)
            gradient += np.bincount(columns, values * prices[rows], self.size)
            gradients.append(gradient[: self.width])
        return gradients


class Minimand:
    """scale · (F̂ - <w, β>), less a constant, where the surrogate's variables are `x[places]`."""

    def __init__(
        self, surrogate: Surrogate, x: cp.Variable, places: Ints, w: Floats, scale: float = 1.0
    ) -> None:
        self.surrogate, self.x, self._places, self.scale = surrogate, x, places, scale
        is_cone = surrogate.is_cone
        cones, bounds = surrogate.cones.only(is_cone), surrogate.cones.only(~is_cone)
        # In these units the solver starts nearer to the tangent point, and resolves small masses.
        logs = np.array([cones.log_z, cones.log_q])
        self._units = np.exp(np.maximum(logs / 2, logs)).clip(_LEAST_UNIT)
        unit, q_unit = self._units
        self._t = cp.Variable(len(unit), name="t")
        z = _rows(cones.columns, cones.signs / unit, places, x.size) @ x + cones.offsets / unit
        Q, q = _rows(cones.references, 1 / q_unit, places, x.size), cones.shifts / q_unit
        self._cones = cp.ExpCone(-self._t, z, Q @ x + q if Q.nnz else q)
        self._costs, self._rescaling = cones.weights * unit, cones.weights * np.log(unit / q_unit)
        linear = surrogate.linear + cones.pull_back(self._rescaling, 0 * unit, surrogate.size)
        linear[: surrogate.width] -= w
        self.offset = self._rescaling @ cones.offsets
        self.cost = scale * self._costs @ self._t + np.bincount(places, scale * linear, x.size) @ x
        self._equations = surrogate.equations(places, x.size) @ x == surrogate.totals
        self.constraints = [self._equations, self._cones]
        if len(bounds.columns):
            self.constraints.append(
                _rows(bounds.columns, bounds.signs, places, x.size) @ x >= -bounds.offsets
            )

    @property
    def value(self) -> Floats:
        """The surrogate's variables in the solved program."""
        return self.x.value[self._places]

    def start(self) -> Start:
        """The whole primal-dual solution, if the tangent point is the minimum."""
        cones, costs = self.surrogate.cones.only(self.surrogate.is_cone), self.scale * self._costs
        log_z = cones.log_z - np.log(self._units[0])
        ratios = log_z - cones.log_q + np.log(self._units[1])
        multipliers: dict[int, Any] = {row.id: np.zeros(row.size) for row in self.constraints}
        multipliers[self._cones.id] = -costs, -costs * (ratios + 1), costs * np.exp(ratios)
        values = {self.x.id: self.surrogate.origin, self._t.id: np.exp(log_z) * ratios}
        return Start(values, multipliers)

    def slopes(self, multiple: float = 1.0) -> Slopes:
        """The multipliers of the solved program, whose Lagrangian had this multiple of `cost`."""
        is_cone, multiple = self.surrogate.is_cone, multiple * self.scale
        in_z, in_q = np.zeros((2, len(is_cone)))
        _, on_z, on_q = map(np.ravel, self._cones.dual_value)
        in_z[is_cone] = self._rescaling - on_z / (multiple * self._units[0])
        in_q[is_cone] = -on_q / (multiple * self._units[1])
        if not is_cone.all():
            in_z[~is_cone] = -self.constraints[-1].dual_value / multiple
        return Slopes(in_z, in_q, self._equations.dual_value / multiple)


class Conjugate:
    """max <w + x[columns], β> - F̂, plus its constant, as a minimum over the multipliers.

    It rests on z log(z / q) = max a z - b q over b >= exp(a - 1). The multiplier of `link` is the
    maximiser.
    """

    def __init__(self, surrogate: Surrogate, x: cp.Variable, columns: Ints, w: Floats) -> None:
        self.x, weights = x, x[columns] + w
        self.surrogate, size, places = surrogate, surrogate.size, np.arange(surrogate.size)
        cones, bounds = (surrogate.cones.only(k) for k in (surrogate.is_cone, ~surrogate.is_cone))
        sizes = len(cones.columns), len(cones.columns), len(bounds.columns)
        self._firsts = offsets([*sizes, len(surrogate.totals)])
        self._y = y = cp.Variable(self._firsts[-1], name="multipliers")
        a, b, pressures = (y[self._firsts[k] : self._firsts[k + 1]] for k in range(3))
        gradients = [
            _rows(cones.columns, cones.signs * cones.weights, places, size),
            _rows(cones.references, -cones.weights, places, size),
            _rows(bounds.columns, -bounds.signs, places, size),
            surrogate.equations(places, size),
        ]
        costs = -cones.weights * cones.offsets, cones.weights * cones.shifts, bounds.offsets
        self.cost = np.concatenate([*costs, surrogate.totals]) @ y
        gradient = sp.vstack(gradients, format="csr").T @ y + surrogate.linear
        self.link = sp.eye_array(size, surrogate.width) @ weights == gradient
        self.constraints = [self.link, cp.ExpCone(a - 1, np.ones(a.size), b)]
        self.constraints += [pressures >= 0] if pressures.size else []

    def start(self, multiple: float) -> Start:
        """Its part of the solution, with this multiple of `cost`, if the tangent point is β."""
        every, is_cone = self.surrogate.cones, self.surrogate.is_cone
        ratios, masses = (every.log_z - every.log_q)[is_cone], multiple * np.exp(every.log_z)
        costs, y = (every.weights * masses)[is_cone], np.zeros(self._y.size)
        y[: self._firsts[2]] = np.append(ratios + 1, np.exp(ratios))
        on_cones = (
            -costs,
            costs * (ratios - 1),
            multiple * (every.weights * np.exp(every.log_q))[is_cone],
        )
        duals = multiple * self.surrogate.origin, on_cones, masses[~is_cone]
        return Start(
            {self._y.id: y}, {c.id: z for c, z in zip(self.constraints, duals, strict=False)}
        )

    def slopes(self) -> Slopes:
        """The variables of the solved program."""
        a, b, pressures, prices = np.split(self._y.value, self._firsts[1:-1])
        is_cone, weights = self.surrogate.is_cone, self.surrogate.cones.weights
        in_z, in_q = np.zeros((2, len(is_cone)))
        in_z[is_cone], in_q[is_cone] = weights[is_cone] * a, -weights[is_cone] * b
        in_z[~is_cone] = -pressures
        return Slopes(in_z, in_q, prices)


def _rows(columns: Ints, values: Floats, places: Ints, width: int) -> sp.csr_array:
    """A matrix with one entry in each row, or none where the column is `NONE`."""
    kept = columns != NONE
    return sp.csr_array((values[kept], places[columns[kept]], offsets(kept)), (len(kept), width))
