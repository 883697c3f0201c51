"""Newton's method for x = T(x), where T's Jacobian J is a substochastic matrix.

Every equation between log-messages has this form, since messages are monotone (Lemma 46) and
homogeneous. A step solves (Σ + I - J) δ = R for the residual R = T(x) - x, with Σ = |R| / radius.
By the maximum principle |δ| stays within the radius, even at a vertex, where I - J is singular
and x has to run off to infinity. Near a solution Σ vanishes, and convergence is quadratic.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator, gmres, spilu

from betheopt.foundations.arrays import Floats, Ints, owners
from betheopt.foundations.clock import check_time
from betheopt.foundations.errors import ConvergenceError
from betheopt.stable.nodes.side import Side

NUDGE = 3e-5  # balances the truncation and the round-off of central differences
_ALWAYS_FACTORISE = 300  # unknowns
_SPARSE_ROW = 12
_NEVER_FACTORISE = 1_000_000
_KRYLOV_FLOATS = 10**8


class Equation(NamedTuple):
    """x = T(x), by its residual T(x) - x and its Jacobian.

    The Jacobian may be approximate: it is the preconditioner, used only where GMRES needs one.
    """

    residual_at: Callable[[Floats], Floats]
    jacobian_at: Callable[[Floats], sp.csr_array]


def newton_steps(
    equation: Equation,
    x: Floats,
    focus: Callable[[Floats], tuple[Floats, Ints | slice, Equation]] | None = None,
) -> Iterator[Floats]:
    """Yield the iterates, which the caller may improve in place, until the time is up.

    `focus` gives the residual that needs mending, and the unknowns that the others only follow,
    with their own equation.
    """
    radius, last_step, factorise = np.full(len(x), 2.0), np.zeros(len(x)), False
    while True:
        residual, own, narrow = (
            focus(x) if focus else (equation.residual_at(x), slice(None), equation)
        )
        damping = np.abs(residual) / radius + least_damping(x)
        step = np.zeros(len(x))
        try:
            step[own], factorise = _solve(narrow, x[own], damping[own], residual[own], factorise)
            if not isinstance(own, slice):
                followed = (residual + derivative(equation.residual_at, x, step)) / (1 + damping)
                followed[own] = step[own]
                step = followed
        except ConvergenceError:
            return
        step = np.clip(step, -radius.max(), radius.max())
        turned, long = step * last_step < 0, np.abs(step) > radius / 3
        radius[long & ~turned] *= 2
        radius[turned] = np.maximum(np.minimum(radius, np.abs(last_step))[turned] / 2, 0.5)
        x, last_step = x + step, np.where(np.abs(step) > 0.1, step, 0.0)
        yield x


def _solve(
    equation: Equation, x: Floats, damping: Floats, residual: Floats, factorise: bool
) -> tuple[Floats, bool]:
    """A step, and whether it took a factorisation."""
    system = linearised(equation.residual_at, x, damping)
    if not factorise and len(x) > _ALWAYS_FACTORISE:
        step = _krylov(system, residual)
        shortfall = np.linalg.norm(system @ step - residual) / (np.linalg.norm(residual) or 1)
        if shortfall <= 2e-3 or len(x) > _NEVER_FACTORISE:
            return step, False
        # A dense Jacobian is dear to factorise, so there a rough step will do.
        if shortfall <= 0.03 and equation.jacobian_at(x).nnz >= _SPARSE_ROW * len(x):
            return step, False
    return _krylov(system, residual, preconditioner(equation.jacobian_at(x), damping)), True


def least_damping(x: Floats) -> Floats:
    """What keeps I - J, which is singular along each part's constant, above its round-off."""
    return 1e-9 + 1e-11 * np.abs(x)


def sensitivity(side: Side, fields: Floats) -> sp.csr_array:
    """Minus the Jacobian of a side's messages: a substochastic matrix with one block a node.

    Of a large node we take only the columns of the edges that are closest to being swapped, since
    they move its messages most.
    """
    degrees = np.diff(side.starts)
    width = min(int(degrees.max()), max(8, 20_000 // side.size))
    logits = fields + side.messages(fields)[0]
    by_belief = side.edges[np.lexsort((-logits[side.edges], owners(side.starts)))]
    first = side.starts[:-1] + np.clip(side.ranks - width // 2, 0, np.maximum(degrees - width, 0))

    def apply(direction: Floats) -> Floats:
        slopes = -derivative(lambda x: side.messages(x)[0], fields, direction)
        return np.where(np.abs(slopes) > 1e-10, slopes, 0.0)

    matrix = block_matrix(side, apply, by_belief, first, width)
    # The slow modes depend on the rows' true sums, so those columns stand in for the rest.
    sums, true_sums = matrix.sum(axis=1), apply(np.ones(side.size))
    return (
        sp.csr_array(
            matrix * np.divide(true_sums, sums, out=np.ones(side.size), where=sums > 1e-3)[:, None]
        )
        if width < degrees.max()
        else matrix
    )


def block_matrix(
    side: Side, apply: Callable[[Floats], Floats], edges: Ints, first: Ints, width: int
) -> sp.csr_array:
    """Columns `edges[first[k]:][:width]` of each node k's block of a linear map, off the diagonal.

    Nodes do not interact, so one product gives a column of every block.
    """
    degrees, entries = np.diff(side.starts), []
    for offset in range(width):
        columns = edges[first + np.minimum(offset, degrees - 1)]
        direction = np.zeros(side.size)
        direction[columns[offset < degrees]] = 1
        values = apply(direction)
        rows = np.flatnonzero((values != 0) & (direction == 0) & (offset < degrees)[side.owner])
        entries.append((values[rows], rows, columns[side.owner[rows]]))
    values, rows, columns = map(np.concatenate, zip(*entries, strict=True))
    return sp.csr_array((values, (rows, columns)), shape=(side.size, side.size))


def derivative(function: Callable[[Floats], Floats], x: Floats, direction: Floats) -> Floats:
    """The derivative of a function of log-messages along a direction, to about ten digits."""
    check_time()
    scale = NUDGE / max(np.abs(direction).max(), 1e-290)
    return (function(x + scale * direction) - function(x - scale * direction)) / (2 * scale)


def linearised(
    residual_at: Callable[[Floats], Floats], x: Floats, damping: Floats
) -> LinearOperator:
    """Σ + I - J."""

    def apply(direction: Floats) -> Floats:
        return damping * direction - derivative(residual_at, x, direction)

    return LinearOperator((len(x), len(x)), apply, dtype=float)


def preconditioner(jacobian: sp.csr_array, damping: Floats) -> LinearOperator | None:
    """Roughly the inverse of Σ + I - J."""
    matrix = sp.csc_array(sp.diags_array(1 + damping) - jacobian)
    try:
        factors = spilu(matrix, drop_tol=1e-12, fill_factor=30, diag_pivot_thresh=0)
    except RuntimeError:  # singular, which the matrix of an unstable table may be
        return None
    return LinearOperator(matrix.shape, factors.solve, dtype=float)


def _krylov(
    system: LinearOperator, residual: Floats, inverse: LinearOperator | None = None
) -> Floats:
    """GMRES, preconditioned on the right so that it minimises the true residual."""
    memory = int(np.clip(_KRYLOV_FLOATS // len(residual), 8, 60))
    operator = system if inverse is None else system @ inverse
    solution, _ = gmres(operator, residual, rtol=1e-3, restart=memory, maxiter=1)
    return solution if inverse is None else inverse @ solution
