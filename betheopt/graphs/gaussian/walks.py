"""Walk-summability, and the Bethe variances of a Gaussian model.

With R the matrix of partial correlations, the walk radius is the spectral radius of |R|.
"""

from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp

from betheopt.foundations.arrays import Floats, Ints
from betheopt.foundations.errors import ModelError
from betheopt.graphs.gaussian.cholesky import factorise
from betheopt.graphs.gaussian.model import GaussianModel
from betheopt.graphs.model.supermodularity import Attractiveness, Violation, two_colouring

_PLAIN_SWEEPS = 100
_NEWTON_STEPS = 60


def walk_radius(model: GaussianModel) -> float:
    """The spectral radius of |I - D^(-1/2) A D^(-1/2)|, where D is the diagonal of A.

    Z_B is finite just when it is at most 1.

    Args:
        model: A Gaussian model, with precision matrix A.

    Returns:
        The radius, which is 0 if the variables are independent.

    Raises:
        ModelError: If the model is of another kind.

    Example:
        >>> import betheopt as bo
        >>> round(bo.graphs.walk_radius(bo.models.gaussian([[2, 1], [1, 2]])), 6)
        0.5
    """
    walks = _absolute_correlations(model)
    if not walks.nnz:
        return 0.0
    start = np.ones(walks.shape[0])
    return float(sp.linalg.eigsh(walks, 1, which="LA", v0=start, ncv=40, tol=1e-10)[0][0])


def walk_summable(model: GaussianModel, radius: float = 1.0) -> bool:
    """Whether the walk radius is below `radius`, by one factorisation and no eigenvalues.

    Args:
        model: A Gaussian model.
        radius: The limit. Below 1, Gaussian belief propagation converges.

    Returns:
        True if the walk radius is strictly below `radius`.

    Raises:
        ModelError: If the model is of another kind.

    Example:
        >>> import numpy as np
        >>> import betheopt as bo
        >>> bo.graphs.walk_summable(bo.models.gaussian(0.4 * np.eye(3) + 0.6))
        False
    """
    walks = _absolute_correlations(model)
    root = np.sqrt(model.precision.diagonal())
    if (walks @ root < (radius - 1e-13) * root).all():  # A is diagonally dominant.
        return True
    return factorise(radius * sp.eye_array(len(root)) - walks) is not None


def _absolute_correlations(model: GaussianModel) -> sp.csr_array:
    if not isinstance(model, GaussianModel):
        raise ModelError(f"walks are for Gaussian models, not a {type(model).__name__}")
    ends, correlations = model.edges
    half = sp.coo_array((np.abs(correlations), ends.T), shape=model.precision.shape)
    return sp.csr_array(half + half.T)


def objective(ends: Ints, correlations: Floats, variances: Floats) -> float:
    """The Bethe objective of the model with a unit diagonal, at each pair's best covariance.

    That is Σ_i ½ [log(2π v_i) + 1 - v_i] + Σ_ij [d - log(1 + d)/2], d = (√(1 + 4r²v_i v_j) - 1)/2.
    """
    squares = correlations**2 * variances[ends].prod(axis=1)
    d = 2 * squares / (1 + np.sqrt(1 + 4 * squares))
    return float(
        (np.log(2 * np.pi * variances) + 1 - variances).sum() / 2 + (d - np.log1p(d) / 2).sum()
    )


def rising_variances(model: GaussianModel) -> Iterator[tuple[Floats, float]]:
    """Variances that rise to the Bethe optimum, each with its messages' relative residual.

    An edge takes the precision p = r² / (1 - Σ other p at its far end) from each end. This map is
    monotone and convex, so from 0 both its iterates and Newton's rise to its least fixed point.
    """
    size, (ends, correlations) = len(model.shift), model.edges
    squares, taken = correlations[:, None] ** 2, np.zeros(ends.shape)
    for step in range(_PLAIN_SWEEPS + _NEWTON_STEPS):
        precisions = 1 - np.bincount(ends.ravel(), taken.ravel(), size)
        if not (precisions > 0).all():
            return
        cavities = (precisions[ends] + taken)[:, ::-1]
        residual = squares / cavities - taken
        yield 1 / precisions, float(np.abs(residual / precisions[ends]).max(initial=0))
        plain = step < _PLAIN_SWEEPS
        taken += residual if plain else _newton(size, ends, squares / cavities**2, residual)


def _newton(size: int, ends: Ints, slopes: Floats, residual: Floats) -> Floats:
    """Solve dp = residual + slope · (dP - dp) at the far end, through the variables' totals dP."""
    loop = slopes.prod(axis=1, keepdims=True)
    constant = (residual - slopes * residual[:, ::-1]) / (1 - loop)
    far, near = slopes / (1 - loop), np.broadcast_to(loop / (1 - loop), ends.shape)
    rows = ends.ravel()
    system = sp.diags_array(1 + np.bincount(rows, near.ravel(), size))
    system -= sp.coo_array((far.ravel(), (rows, ends[:, ::-1].ravel())), shape=(size, size))
    totals = sp.linalg.splu(system.tocsc(), "MMD_AT_PLUS_A").solve(
        np.bincount(rows, constant.ravel(), size)
    )
    return constant + far * totals[ends[:, ::-1]] - near * totals[ends]


def by_signs(model: GaussianModel) -> Attractiveness:
    """A pair is log-supermodular just when A_ij <= 0."""
    ends, correlations = model.edges
    repulsive = ends[correlations < 0]
    violation = None
    if len(repulsive):
        scope = tuple(repulsive[0].tolist())
        violation = Violation(scope, (1.0, 0.0), (0.0, 1.0), float(model.precision[scope]))
    return Attractiveness(
        two_colouring(len(model.shift), ends[correlations > 0], repulsive), violation
    )
