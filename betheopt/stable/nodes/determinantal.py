"""Nodes with f(S) = det(V_S)², evaluated by linear algebra."""

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from betheopt.foundations.arrays import Floats, Ints, Mask, as_array, as_floats, refuse
from betheopt.foundations.errors import ModelError, TooLargeError
from betheopt.foundations.kernels import finite_kernel, one_blas_thread
from betheopt.foundations.residues import exact_type, exactly, logarithm
from betheopt.foundations.simd import exp
from betheopt.stable.nodes import elimination
from betheopt.stable.nodes.listing import BASES_LIMIT, Listing, subsets
from betheopt.stable.nodes.protocol import Exchanges, Node

ENTRIES_LIMIT = 25_000_000  # rank x edges
_FEW_SUBSETS = 100  # Smaller minors are cheaper as rows of one batch of tables.
_SUBSETS_LIMIT = 10 * BASES_LIMIT  # Up to here every subset is tried, and no walk is needed.
# Minors below the first size cannot cancel past the floats' reach. Exact elimination takes
# rank² x edges steps: it is afforded for few, and for more if the entries themselves are large.
_LARGE_MINOR, _LARGE_ENTRY = 1e5, 1e4
_FEW_STEPS, _MANY_STEPS = 2e4, 2e6
_FORCE = 1e9


class Tableau(NamedTuple):
    """V_B⁻¹ V for the base B = `pivots`, and log det(V_B)², which is -inf if there is no base."""

    matrix: Floats
    pivots: Ints
    log_value: float


class Determinantal(Node):
    """p(x) = det(V diag(x) V') = Σ_S det(V_S)² x^S, with V = `vectors` of shape rank x edges.

    Whole numbers and Fractions are eliminated exactly wherever round-off leaves a doubt. Other
    vectors count as dependent if elimination cancels them to a relative 1e-11.

    Args:
        edges: The numbers of the node's edges in the model.
        vectors: One column for each edge.

    Raises:
        ModelError: If the rows are so nearly dependent that round-off cannot tell.
        TooLargeError: If rank x edges is past 25 million.

    Example:
        >>> import betheopt as bo
        >>> node = bo.Determinantal(range(3), [[1, 0, 1], [0, 1, 2]])
        >>> bo.exact(bo.StableModel([node], [bo.Cardinality(range(3), 2)])).count
        6
    """

    _quick_subsets = 3_000
    _is_unimodular = False  # Then every base has one value, and floats eliminate exactly.

    def __init__(self, edges: ArrayLike, vectors: ArrayLike) -> None:
        matrix = as_floats(vectors, "vectors")
        super().__init__(edges, len(matrix) if matrix.ndim else 0)
        if matrix.ndim != 2 or matrix.shape[1] != len(self.edges):
            raise ModelError(
                f"vectors has shape {matrix.shape}, but must be rank x {len(self.edges)}: "
                "one column for each edge"
            )
        check_size(*matrix.shape)
        refuse(~np.isfinite(matrix), "vectors", "must be finite", matrix)
        self.vectors = self.given = as_array(vectors, "vectors").copy()
        # Powers of two scale exactly. They move the columns' lengths into the fields.
        column_powers = np.frexp(np.abs(matrix).max(axis=0, initial=0))[1]
        matrix = np.ldexp(matrix, -column_powers)
        row_powers = np.frexp(np.abs(matrix).max(axis=1, initial=0))[1]
        self._scaled = np.ldexp(matrix, -row_powers[:, None])
        self.log_lengths = math.log(4) * column_powers
        self._log_factor = math.log(4) * row_powers.sum()
        self._powers = column_powers, row_powers

    @property
    def equal_values(self) -> bool:
        return self._is_unimodular

    @cached_property
    def _exact(self) -> Any:
        """The scaled matrix as Fractions, if exact arithmetic is possible, needed and afforded."""
        sizes = np.abs(self.vectors.astype(float)).max(axis=1, initial=1)
        is_large = self.vectors.dtype == object or sizes.max(initial=0) > _LARGE_ENTRY
        afforded = len(sizes) * self.vectors.size <= (_MANY_STEPS if is_large else _FEW_STEPS)
        needed = is_large or np.log(sizes**2 * len(sizes)).sum() > 2 * math.log(_LARGE_MINOR)
        if self._is_unimodular or not (afforded and needed and exact_type(self.vectors)):
            return None
        columns, rows = (
            np.array([Fraction(2) ** -k for k in own.tolist()]) for own in self._powers
        )
        return exactly(self.vectors) * columns * rows[:, None]

    def tableau(self, scores: Floats, volume: bool = True) -> Tableau:
        """At the base of greatest score or, with `volume`, of nearly the greatest weight."""
        matrix = self._scaled.copy()
        pivots, log_value, in_doubt = elimination.eliminate(matrix, scores, float(volume))
        if in_doubt and self._exact is not None:
            exact, pivots, log_value = elimination.eliminate_exactly(self._exact, scores, volume)
            matrix = exact.astype(float)
        elif log_value == -np.inf and np.linalg.matrix_rank(self._scaled) == len(pivots):
            raise ModelError(
                "the vectors are so nearly dependent that round-off cannot tell whether any "
                "determinant is positive; give whole numbers or Fractions, or lower the rank"
            )
        log_value += self._log_factor + self.log_lengths[pivots[pivots >= 0]].sum()
        return Tableau(matrix, pivots, log_value)

    def tableau_at(self, base: Mask) -> Tableau:
        """The tableau that pivots on as much of `base` as is independent."""
        return self.tableau(_FORCE * base)

    def messages(self, fields: Floats) -> tuple[Floats, Floats]:
        """With T the weighted tableau at a heavy base, p = f(B) x^B det(I + TT').

        T is of moderate size however wide the fields, so I + TT' is well conditioned. An edge
        leaves its value in B with chance t'(I + TT')⁻¹t for a column t of T, and
        t(I + T'T)⁻¹t' for a row. Each t is scaled first, so the chances cannot underflow.
        """
        scaled_fields = fields + self.log_lengths
        matrix, pivots, log_value = self.tableau(scaled_fields)
        matrix[:, pivots] = 0
        rows, row_logs, columns, column_logs = _weigh(matrix, scaled_fields / 2, pivots)
        with one_blas_thread():
            products = rows @ rows.T
            lengths = np.exp(row_logs)
            factor = np.linalg.cholesky(np.eye(len(pivots)) + lengths[:, None] * products * lengths)
            whiten = np.linalg.inv(factor)
            columns[:, pivots] = lengths[:, None] * products
            images = whiten @ columns
        chances = np.einsum("ij,ij->j", images, images)
        chances[pivots] = products.diagonal() - chances[pivots]
        column_logs[pivots] = row_logs
        with np.errstate(divide="ignore"):
            log_chances = np.log(chances) + 2 * column_logs
        logits = log_chances - np.log1p(-np.exp(log_chances))
        logits[pivots] *= -1
        log_p = log_value + fields[pivots].sum() + 2 * np.log(factor.diagonal()).sum()
        return logits - fields, np.array([log_p])

    def frame(self, fields: Floats) -> Floats:
        """Orthonormal rows Q with P(S) = det(Q_S)². A heavy base keeps wide fields well scaled."""
        scores = fields + self.log_lengths
        matrix, pivots, _ = self.tableau(scores)
        ratios = np.where(matrix != 0, scores - scores[pivots, None], 0)
        return np.linalg.qr((matrix * np.exp(ratios / 2)).T)[0].T

    def log_values(self, chosen: Mask) -> Floats:
        _, pivots, log_value = self.tableau_at(chosen)
        is_base = np.array_equal(np.sort(pivots), np.flatnonzero(chosen))
        return np.array([log_value if is_base else -np.inf])

    def greedy(self, scores: Floats) -> Mask:
        return np.isin(np.arange(len(scores)), self.tableau(scores, volume=False).pivots)

    def completed(self, chosen: Mask, spare: Mask) -> Mask:
        """A base of great volume that prefers the `chosen` edges, and then the `spare` ones."""
        scores = _FORCE * np.where(chosen, 1, np.where(spare, 0, -1))
        return np.isin(np.arange(len(chosen)), self.tableau(scores).pivots)

    def exchanges(self, base: Mask) -> Exchanges:
        matrix, pivots, _ = self.tableau_at(base)
        rows, adds = np.nonzero((matrix != 0) & ~base)
        return Exchanges(pivots[rows], adds)

    def minors(self, base: Mask, parts: Ints, outside: int) -> Sequence[Node | Listing]:
        pieces, minors = self.pieces(base, parts), []
        if self._exact is None:
            matrix, pivots, _ = self.tableau_at(base)
        else:
            matrix, pivots, _ = elimination.eliminate_exactly(self._exact, _FORCE * base, 1.0)
        for piece in range(pieces.max(initial=-1) + 1):
            inside = pieces == piece
            minor = Determinantal(self.edges[inside], matrix[pieces[pivots] == piece][:, inside])
            minor.log_lengths += self.log_lengths[inside]
            minor._is_unimodular = self._is_unimodular
            minors.append(minor.tabulate() if minor.subsets(0) <= _FEW_SUBSETS else minor)
        return minors

    def tabulate(self) -> Listing:
        if self.subsets(0) > _SUBSETS_LIMIT:
            # Most subsets may be dependent, so walk over the bases, unless they are surely many.
            _, pivots, heaviest = self.tableau(np.zeros(len(self.edges)))
            heaviest -= self.log_lengths[pivots].sum()
            if self.messages(-self.log_lengths)[1][0] - heaviest > math.log(BASES_LIMIT):
                raise TooLargeError(f"{self!r} has more than {BASES_LIMIT:,} bases to list")
            return super().tabulate()
        positions, bases = subsets(len(self.edges), int(self.ranks[0]))
        log_f, doubts = elimination.log_minors(self._scaled, positions)
        if doubts.any() and self._exact is not None:
            values = elimination.squared_minors(self._exact, positions[doubts])
            log_f[doubts] = [logarithm(value) if value else -np.inf for value in values]
        log_f += bases @ self.log_lengths + self._log_factor
        return Listing(self.edges, bases[log_f > -np.inf], log_f[log_f > -np.inf], self.stability)

    def listing_cost(self, node: int) -> tuple[float, float]:
        if (count := self.subsets(0)) > _SUBSETS_LIMIT:
            return super().listing_cost(node)
        return count, 2e-4 + count * (1e-6 + 3e-8 * len(self.edges) + 2e-9 * self.ranks[0] ** 3)

    def exact_values(self, node: int, chosen: Mask) -> Any:
        if self._is_unimodular or not chosen.any():
            return super().exact_values(node, chosen)
        positions = np.nonzero(chosen)[1].reshape(len(chosen), -1)
        return elimination.squared_minors(self.vectors, positions)

    def exact_seconds(self, bases: int) -> float:
        if self._is_unimodular:
            return super().exact_seconds(bases)
        rank, largest = len(self.vectors), np.abs(elimination.whole_rows(self.vectors)[0]).max()
        words = 1 + rank * int(largest).bit_length() / 64  # of a minor
        return bases * (3e-6 + 1e-7 * rank**2 + 1e-8 * rank**3 * words**1.5)


def check_size(rank: int, edges: int) -> None:
    """Refuse a node whose matrix would be too large."""
    if rank * edges > ENTRIES_LIMIT:
        raise TooLargeError(
            f"a node of rank {rank:,} on {edges:,} edges is past the limit of "
            f"{ENTRIES_LIMIT:,} for rank x edges"
        )


@finite_kernel
def _weigh(matrix: Floats, logs: Floats, pivots: Ints) -> tuple[Floats, Floats, Floats, Floats]:
    """T[f, e] = matrix[f, e] exp(logs[e] - logs[f]) with each row, then each column, scaled."""
    rank, size = matrix.shape
    row_logs, column_logs = np.full(rank, -1e200), np.full(size, -1e200)
    for row in range(rank):
        own, top = logs[pivots[row]], -1e200
        for k in range(size):
            ratio = logs[k] - own if matrix[row, k] != 0 else -1e200
            top, column_logs[k] = max(top, ratio), max(column_logs[k], ratio)
        row_logs[row] = top
    rows, columns = np.empty((rank, size)), np.empty((rank, size))
    for row in range(rank):
        own, top = logs[pivots[row]], row_logs[row]
        for k in range(size):
            rows[row, k] = matrix[row, k] * exp(min(logs[k] - own - top, 0.0))
            columns[row, k] = matrix[row, k] * exp(min(logs[k] - own - column_logs[k], 0.0))
    return rows, row_logs, columns, column_logs
