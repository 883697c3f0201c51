"""One determinantal node against groups of edges that each give a fixed number of them.

Z is the coefficient of ∏ y_g^(r_g) in det(V diag(w y) V'), a mixed discriminant. With one group
it is the determinant itself, which for spanning trees is Kirchhoff's theorem.
"""

import math
from fractions import Fraction
from typing import Any

import numpy as np
from flint import fmpz_mat
from scipy.special import expit

from betheopt.foundations import residues
from betheopt.foundations.arrays import Floats, Ints
from betheopt.foundations.errors import ConvergenceError
from betheopt.stable.counting.method import Advance, Method, PricedCount, Sum, Task
from betheopt.stable.counting.parts import Part
from betheopt.stable.nodes.determinantal import Determinantal
from betheopt.stable.nodes.elimination import whole_rows

_CHUNK_ENTRIES = 500_000
_WORST_CANCELLATION = 1e6  # It leaves ten digits.


def lone_node(part: Part, side: int) -> Determinantal | None:
    """The part's only node on this side, if it is determinantal and faces only counters."""
    own, other = part.nodes[side], part.nodes[1 - side]
    batch = part.sides[side].batch_of(own.numbers[0])[0]
    alone = len(own) == 1 and other.counters.all()
    return batch if alone and isinstance(batch, Determinantal) else None


class Discriminant(Method):
    """At-most-one nodes on single edges only change weights, and count as one more group."""

    def __init__(self, task: Task, side: int) -> None:
        part, log_weights, _, marginals = self.task = task
        self.side = side
        node = lone_node(part, side)
        assert node is not None
        self.node = node
        self.positions = np.searchsorted(part.edges, self.node.edges)
        other, rank = part.nodes[1 - side], int(self.node.ranks[0])
        owner = other.owner[self.positions]
        self.lone = other.optional[owner]
        log_empty = np.where(self.lone, other.log_empty[owner], 0)
        self.fields, self.log_empty = log_weights[self.positions] - log_empty, log_empty.sum()
        nodes, self.groups = np.unique(np.where(self.lone, -1, owner), return_inverse=True)
        self.ranks = np.where(
            nodes < 0, rank - other.ranks[~other.optional].sum(), other.ranks[nodes]
        )
        self.name = "determinant" if len(nodes) == 1 else "mixed discriminant"
        # Homogeneity fixes the power of one variable, if no other group could take its share.
        self.implied = int(np.argmin(self.ranks))
        points = math.exp(min(np.log1p(np.delete(self.ranks, self.implied)).sum(), 100))
        self.point_seconds = (1e-6 + 1.5e-8 * rank**2 + 3e-10 * rank**3) * (4 if marginals else 1)
        self.seconds = 3e-4 + 4e-10 * rank**2 * len(owner)
        if len(nodes) > 1:
            self.seconds = 0.2 + 50 * self.seconds + points * self.point_seconds

    @staticmethod
    def applies(part: Part, side: int) -> bool:
        other = part.nodes[1 - side]
        return bool(lone_node(part, side)) and (other.degrees[other.optional] == 1).all()

    def evaluate(self, advance: Advance) -> Sum:
        shifts = self._balancing_shifts()
        fields = self.fields + shifts[self.groups]
        messages, log_p = self.node.messages(fields)
        chance, marginals = 1.0, expit(fields + messages)
        if len(self.ranks) > 1:
            chance, marginals = self._conditioned(self.node.frame(fields), advance)
        log_z = log_p[0] - shifts @ self.ranks + math.log(chance) + self.log_empty
        return Sum(log_z, marginals[np.argsort(self.positions)] if self.task.marginals else None)

    def _balancing_shifts(self) -> Floats:
        """Fields for the groups at which each takes its rank on average, so little cancels."""
        if len(self.ranks) == 1:
            return np.zeros(1)
        from scipy.optimize import minimize

        def log_capacity(shifts: Floats) -> tuple[float, Floats]:
            fields = self.fields + shifts[self.groups]
            messages, log_p = self.node.messages(fields)
            means = np.bincount(self.groups, expit(fields + messages))
            return log_p[0] - shifts @ self.ranks, means - self.ranks

        shifts = -np.bincount(self.groups, self.fields) / np.bincount(self.groups)
        for _ in range(20):  # Widely spread weights leave corners, at which BFGS needs a restart.
            found = minimize(log_capacity, shifts, jac=True, options={"gtol": 1e-3})
            shifts = found.x
            if found.success:
                break
        return shifts

    def _conditioned(self, frame: Floats, advance: Advance) -> tuple[float, Floats]:
        """The chance that every group takes its rank, and the marginals if so.

        This is a Fourier coefficient of det(Q diag(y) Q'), for Q with orthonormal rows. Turning
        each group's roots of unity by its own angle keeps the matrices invertible.
        """
        members = np.arange(len(self.ranks))[:, None] == self.groups
        grams = np.array([(frame[:, own] @ frame[:, own].T).ravel() for own in members])
        sizes = self.ranks + 1
        sizes[self.implied] = 1
        rank, adjugates, chance, magnitude = len(frame), 0j * grams, 0j, 0.0
        total, step = sizes.prod(), _CHUNK_ENTRIES // rank**2 + 1
        for first in range(0, total, step):
            indices = np.transpose(np.unravel_index(np.r_[first : min(first + step, total)], sizes))
            angles = 2 * np.pi * indices / sizes + np.sqrt(np.arange(len(sizes)) + 0.5)
            points = np.exp(1j * angles)
            matrices = (points @ grams).reshape(-1, rank, rank)
            terms = np.linalg.det(matrices) * np.exp(-1j * (angles @ self.ranks)) / sizes.prod()
            chance, magnitude = chance + terms.sum(), magnitude + np.abs(terms).sum()
            if self.task.marginals:
                adjugates += (points.T * terms) @ np.linalg.inv(matrices).reshape(len(terms), -1)
            advance(self.point_seconds * len(terms))
        if not chance.real * _WORST_CANCELLATION > magnitude > math.exp(-2 * rank - 10):
            raise ConvergenceError("the weights are too widely spread to count; try bo.estimate")
        by_edge = adjugates.real.reshape(-1, rank, rank)[self.groups]
        shares = np.einsum("ie,eij,je->e", frame, by_edge, frame)
        return chance.real, np.clip(shares / chance.real, 0, 1)

    def count(self, found: Sum, limit: float) -> PricedCount:
        vectors, border, scale, weights = self._exact_terms()
        rank, extra = border.shape
        # Central differences of order r read off the coefficient of y^r, and of y^(r + 2), ...
        orders = self.ranks.tolist()
        if len(orders) == 1 or orders[self.implied] == 1:
            orders[self.implied] = 0

        def run(advance: Advance) -> Fraction:
            def difference(matrix: fmpz_mat, group: int) -> Any:
                if group == len(orders):
                    advance(point_seconds)
                    return matrix.det()
                r, gram = orders[group], grams[group]
                return sum(
                    (-1) ** k * math.comb(r, k) * difference(matrix + y * gram, group + 1)
                    for k, y in enumerate(range(r, -r - 1, -2) if r else [1])
                )

            padded, grams = np.pad(vectors, ((0, extra), (0, 0))), []
            for own in np.arange(len(orders))[:, None] == self.groups:
                weighted = fmpz_mat((padded[:, own].astype(object) * weights[own]).tolist())
                grams.append(weighted * fmpz_mat(padded[:, own].T.tolist()))
            # Bordering by the columns C keeps the bases that hold them, with the sign (-1)^|C|.
            bordered = np.zeros((rank + extra,) * 2, dtype=object)
            bordered[:rank, rank:], bordered[rank:, :rank] = border, -border.T
            divisor = math.prod(2**order * math.factorial(order) for order in orders)
            return scale * int(difference(fmpz_mat(bordered.tolist()), 0)) / divisor

        bits = 2 + 2 * math.log2(np.abs(vectors).max()) + math.log2(weights.max())
        point_seconds = 5e-6 + residues.determinant_seconds(rank + extra, bits)
        gram_seconds = vectors.size * (3e-7 + 1e-11 * rank * bits)
        return PricedCount(gram_seconds + point_seconds * np.prod(np.add(orders, 1.0)), run)

    def _exact_terms(self) -> tuple[Ints, Ints, Fraction, Ints]:
        """Whole V, C, and w, with a factor s, such that a base weighs s det(V_S, C)² w^S."""
        rationals, part, edges = self.task.rationals, self.task.part, self.node.edges
        number = part.nodes[self.side].numbers[0]
        origin, _, positions, rest = rationals.origin(self.side, number, edges)
        vectors, factor = whole_rows(origin.vectors)
        other = part.nodes[1 - self.side]
        empties = rationals.empties(1 - self.side, other.numbers[other.owner[self.positions]])
        empties[~self.lone] = 1
        ratios = np.frompyfunc(Fraction, 2, 1)(rationals.weights(edges), empties)
        weights, denominator = residues.cleared(ratios, np.array([0, len(edges)]))
        divisor = factor**2 * denominator ** int(self.ranks.sum())
        scale = Fraction(residues.product(empties), divisor)
        return vectors[:, positions], vectors[:, rest], scale, weights
