"""Permanents and partial matchings: what their methods share, and the case of equal weights."""

import math
from fractions import Fraction
from typing import Any

import numpy as np
from scipy.special import gammaln, logsumexp

from betheopt.foundations.arrays import Floats
from betheopt.foundations.residues import product_seconds
from betheopt.stable.counting.method import UNAFFORDABLE, Advance, Method, PricedCount, Sum, Task
from betheopt.stable.counting.parts import Part, log_binomial


class Matching(Method):
    """A matrix whose lines take one cell each, or at most one. Its rows are the shorter side."""

    def __init__(self, task: Task) -> None:
        self.part, self.log_weights, self.rationals, self.marginals = task
        nodes, cells = task.part.nodes, task.part.cells
        assert cells is not None
        self.row_side = int(len(nodes[0]) > len(nodes[1]))
        self.cells = cells.T if self.row_side else cells
        self.rows, self.columns = nodes[self.row_side], nodes[1 - self.row_side]

    @staticmethod
    def applies(part: Part) -> bool:
        return all((nodes.ranks == 1).all() for nodes in part.nodes) and part.cells is not None

    def logs(self) -> tuple[Floats, Floats, Floats]:
        """The log-weights of the cells, of the unmatched rows and of the unmatched columns."""
        matrix = np.where(self.cells >= 0, self.log_weights[self.cells], -np.inf)
        return matrix, self.rows.log_empty, self.columns.log_empty

    def exact_weights(self) -> tuple[Any, Any, Any]:
        """The same weights as exact numbers."""
        rationals = self.rationals
        return (
            np.where(self.cells >= 0, rationals.weights(self.part.edges)[self.cells], 0),
            rationals.empties(self.row_side, self.rows.numbers),
            rationals.empties(1 - self.row_side, self.columns.numbers),
        )

    def by_edge(self, chances: Floats) -> Floats:
        """A matrix of probabilities, in the order of the part's edges."""
        marginals, present = np.empty(len(self.log_weights)), self.cells >= 0
        marginals[self.cells[present]] = chances[present]
        return np.clip(marginals, 0, 1)


class Rooks(Matching):
    """Z = Σ_k C(m, k) C(n, k) k! w^k r^(m-k) c^(n-k), for a full matrix with equal weights.

    Cells weigh w, unmatched rows r and unmatched columns c.
    """

    name = "rook numbers"

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        if all(logs.min() == logs.max() for logs in self.logs()):
            self.seconds = 1e-4 + 2e-8 * self.cells.size

    def evaluate(self, advance: Advance) -> Sum:
        (m, n), (w, r, c) = self.cells.shape, (logs.flat[0] for logs in self.logs())
        k = np.arange(m + 1)
        terms = log_binomial(m, k) + log_binomial(n, k) + gammaln(k + 1) + k * w
        terms[:m] += (m - k[:m]) * r
        terms[:n] += (n - k[:n]) * c
        shares = np.exp(terms - terms.max())
        chance = k @ shares / shares.sum() / (m * n)
        return Sum(logsumexp(terms), np.full(m * n, chance) if self.marginals else None)

    def count(self, found: Sum, limit: float) -> PricedCount:
        (m, n), distinct = self.cells.shape, [set(own.flat) for own in self.exact_weights()]
        w, r, c = (Fraction(own.pop()) for own in distinct)
        if any(distinct):  # Huge integers can differ and still have one logarithm.
            return UNAFFORDABLE

        def run(advance: Advance) -> Fraction | int:
            return sum(
                math.comb(m, k) * math.perm(n, k) * w**k * r ** (m - k) * c ** (n - k)
                for k in range(0 if r and c else m, m + 1)
            )

        bits = n * sum(math.log2(1 + x.numerator * x.denominator) for x in (w, r, c, Fraction(n)))
        return PricedCount(m * (1e-5 + 3 * product_seconds(bits)), run)


def dual_scaled(logs: Floats) -> tuple[Floats, float]:
    """A square matrix, shifted by lines so that its heaviest matching is 0 and no entry is more.

    Also the weight that this matching had. The shifts are the assignment problem's dual solution.
    """
    from scipy.optimize import linear_sum_assignment

    matched = linear_sum_assignment(logs, maximize=True)[1]
    heaviest = logs[np.arange(len(logs)), matched]
    gains, potentials = logs - heaviest[:, None], np.zeros(len(logs))
    for _ in logs:
        before, potentials = potentials, (potentials[matched, None] + gains).max(axis=0)
        if np.array_equal(before, potentials):
            break
    return np.minimum(gains + (potentials[matched, None] - potentials), 0), heaviest.sum()
