"""A cone model of one side's Σ φ(β), less the entropy of independent edges.

Near a facet of a node's polytope, φ behaves as σ log σ in that facet's slack σ. So each rank
inequality that matters enters as an entropy, which also enforces it. Where φ is still much more
curved than the model, a quadratic makes up the difference.
"""

from collections.abc import Iterator

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from scipy.special import expit

from betheopt.arrays import Floats, Ints
from betheopt.stable.atom.curvature import excess_curvature
from betheopt.stable.certificate import Reading
from betheopt.stable.fields import fit
from betheopt.stable.side import Side

_NEARLY_TIGHT = 0.02
_ROUND_OFF = 1e-14


class SideModel:
    """Σ σ log σ + |W(β - origin)|² / 2 under the margins, with σ = bounds - sets @ β.

    `reading` holds the exact fields at the point where the model was last made tangent to φ.
    """

    def __init__(self, side: Side) -> None:
        self.side = side
        incidence = side.incidence()
        self.margins, self.ranks = incidence[~side.optional], side.ranks[~side.optional]
        self.sets, self.bounds = incidence[side.optional], np.ones(side.optional.sum())
        self.known: set[bytes] = set()
        self.rank_one = side.ranks[side.owner] == 1
        self.reading = Reading.of(side, np.zeros(side.size))
        self.centre = self.origin = _centre(side, self.reading)
        self.W = sp.csr_array((0, side.size))

    def violation(self, beta: Floats) -> float:
        """How far β is from the inequalities and margins that the model knows."""
        errors = np.abs(self.margins @ beta - self.ranks), self.sets @ beta - self.bounds
        return float(np.concatenate(errors).max(initial=0))

    def add_cut(self, edges: Ints, bound: float) -> bool:
        """Take in β(edges) <= bound, and say whether it is new."""
        edges = np.sort(edges)
        if edges.tobytes() in self.known:
            return False
        self.known.add(edges.tobytes())
        row = sp.csr_array((np.ones(len(edges)), edges, [0, len(edges)]), (1, self.side.size))
        self.sets, self.bounds = sp.vstack([self.sets, row], "csr"), np.append(self.bounds, bound)
        return True

    def touch(self, beta: Floats, inset: float) -> None:
        """Find the fields a share `inset` of the way from β to the centre, where they are finite."""
        side, room = self.side, (self.bounds - self.sets @ self.centre).min(initial=1.0)
        inset = min(inset + (3 * self.violation(beta) + _ROUND_OFF) / max(room, 1e-3), 1.0)
        ones = (1 - inset) * beta + inset * self.centre
        logits = np.log(ones) - np.log((1 - inset) * (1 - beta) + inset * (1 - self.centre))
        # At a node that takes one edge, or at most one, these fields need no correction.
        slacks = np.maximum(1 - side.reduce(np.add, ones), _ROUND_OFF)
        log_p = np.where(side.optional, side.log_empty - np.log(slacks), 0.0)
        guess = np.where(
            self.rank_one, np.log(ones) + log_p[side.owner], logits - self.reading.messages
        )
        self.reading = fit(side, logits, guess)

    def refine(self) -> None:
        """Match the curvature of φ at `reading`. Cardinality nodes need nothing but entropies."""
        self.origin = expit(self.reading.logits)
        if not self.side.cardinalities:
            for edges, rank in _tight_flats(self.side, self.reading):
                self.add_cut(edges, rank)
            scaled = sp.diags_array(self._slacks() ** -0.5) @ self.sets
            self.W = excess_curvature(self.side, self.reading, sp.csc_array(scaled))

    def remainder(self) -> Floats:
        """∇φ - logit β - ∇(this model) at `reading`, centred at each node with a fixed total."""
        side, beta = self.side, expit(self.reading.logits)
        slope = (np.log(self._slacks()) + 1) @ self.sets - self.reading.messages
        slope -= self.W @ (beta - self.origin) @ self.W
        weights = expit(-np.abs(self.reading.logits)) + 1e-300
        means = side.reduce(np.add, weights * slope) / side.reduce(np.add, weights)
        return slope - np.where(side.optional, 0.0, means)[side.owner]

    def program(self, beta: cp.Expression) -> tuple[cp.Expression, list[cp.Constraint]]:
        """The model as a cost and constraints."""
        cost, self._totals, self._cones = cp.Constant(0.0), None, None
        if len(self.ranks):
            self._totals = self.margins @ beta == self.ranks
        if len(self.bounds):
            cost, self._cones = negative_entropy(self.bounds - self.sets @ beta)
        if self.W.nnz:
            cost += cp.sum_squares(self.W @ beta - self.W @ self.origin) / 2
        return cost, [part for part in (self._totals, self._cones) if part is not None]

    def domain(self, beta: cp.Expression) -> list[cp.Constraint]:
        """The margins and the known inequalities."""
        totals = [self.margins @ beta == self.ranks] if len(self.ranks) else []
        return totals + ([self.sets @ beta <= self.bounds] if len(self.bounds) else [])

    def fields(self, multiple: float) -> Floats:
        """The fields that the multipliers of a program with `multiple` times the model suggest."""
        pull = np.zeros(self.side.size)
        if self._totals is not None:
            pull += self._totals.dual_value @ self.margins
        if self._cones is not None:
            prices = np.ravel(self._cones.dual_value[1])
            pull += prices @ self.sets[: len(prices)]
        return self.reading.logits + self.remainder() + pull / multiple

    def _slacks(self) -> Floats:
        return np.maximum(self.bounds - self.sets @ expit(self.reading.logits), _ROUND_OFF)


def negative_entropy(masses: cp.Expression) -> tuple[cp.Expression, cp.ExpCone]:
    """Σ m log m, as Σ t under t >= m log m."""
    bounds = cp.Variable(masses.size)
    return cp.sum(bounds), cp.ExpCone(-bounds, masses, np.ones(masses.size))


def _centre(side: Side, neutral: Reading) -> Floats:
    """A point well inside the polytope. A lopsided node's own marginals are near a facet."""
    marginals = expit(neutral.logits)
    if side.cardinalities and not side.optional.any():
        return marginals
    rng = np.random.default_rng(0)
    bases = [side.greedy(rng.normal(size=side.size)) for _ in range(16)]
    return (np.clip(marginals, 1e-12, 1 - 1e-12) + np.mean(bases, axis=0)) / 2


def _tight_flats(side: Side, reading: Reading) -> Iterator[tuple[Ints, int]]:
    """Nearly tight sets with their ranks, among each node's edges of the highest fields."""
    order = np.lexsort((-reading.fields, side.owner))
    base = side.greedy(side.size - np.argsort(order).astype(float))
    marginals = expit(reading.logits)
    for edges in np.split(order, side.starts[1:-1]):
        taken = base[edges]
        slacks = np.cumsum(taken - marginals[edges])
        # Any other set's inequality follows from one of these and from 0 <= β <= 1.
        for last in np.flatnonzero(~taken[:-1] & taken[1:] & (slacks[:-1] < _NEARLY_TIGHT)):
            yield edges[: last + 1], taken[: last + 1].sum()
