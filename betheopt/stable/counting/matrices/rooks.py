"""Matchings of a full matrix with equal weights: Z = Σ_k C(m, k) C(n, k) k! w^k r^(m-k) c^(n-k)."""

import math
from fractions import Fraction

import numpy as np
from scipy.special import gammaln, logsumexp

from betheopt.foundations.residues import product_seconds
from betheopt.stable.counting.matrices.matchings import Matching
from betheopt.stable.counting.method import UNAFFORDABLE, Advance, PricedCount, Sum, Task
from betheopt.stable.counting.parts import log_binomial


class Rooks(Matching):
    """Cells weigh w, unmatched rows r and unmatched columns c."""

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
