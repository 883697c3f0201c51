"""Sufficient conditions for the stability of a table whose support is a matroid."""

import math

import numpy as np
from scipy.special import logsumexp

from betheopt.foundations.arrays import Floats, Mask
from betheopt.foundations.sparse import components
from betheopt.stable.nodes.stability.exchange import members_of
from betheopt.stable.nodes.stability.lorentzian import worst_quadratic
from betheopt.stable.nodes.stability.rayleigh import balancing_fields

_LOG_RANGE = 60.0  # Beyond, floating-point determinants cannot confirm the values.


def is_provably_stable(bases: Mask, log_f: Floats, tol: float) -> bool:
    """Whether p is a product of these kinds, up to relative errors `tol` and rescaled variables.

    They are: linear forms, Lorentzian quadratics, elementary symmetric polynomials, real
    determinantal polynomials, and the complements of all those.
    """
    bases = bases[:, bases.any(axis=0) & ~bases.all(axis=0)]
    size = bases.shape[1]
    bases = ~bases if 2 * bases[0].sum() > size else bases
    rank = int(bases[0].sum())
    if rank <= 1:
        return True
    if rank == 2:
        return worst_quadratic(bases, log_f).excess <= tol
    log_f = log_f + bases @ balancing_fields(bases, log_f)
    if len(bases) == math.comb(size, rank) and np.ptp(log_f) <= tol:
        return True
    # From here on the heaviest base comes first, and has the value 1.
    order = np.argsort(-log_f, kind="stable")
    bases, log_f = bases[order], log_f[order] - log_f.max()
    changes = bases != bases[0]
    swaps = members_of(changes[changes.sum(axis=1) == 2])
    labels = components(swaps[:, 0], swaps[:, 1], size)
    if (part := labels == labels[0]).all():  # Single exchanges link all the edges.
        return log_f.min() > -_LOG_RANGE and _is_determinantal(bases, log_f, tol)
    factors = [(own, ~changes[:, ~own].any(axis=1)) for own in (part, ~part)]
    product = sum(
        _look_up(bases[rows][:, own], log_f[rows], bases[:, own]) for own, rows in factors
    )
    return bool(np.abs(product - log_f).max() <= tol) and all(
        is_provably_stable(bases[rows][:, own], log_f[rows], tol) for own, rows in factors
    )


def _look_up(sets: Mask, log_f: Floats, wanted: Mask) -> Floats:
    """The log-value of each wanted set; -inf if it is not listed."""
    known = dict(zip(map(bytes, sets), log_f.tolist(), strict=True))
    return np.array([known.get(bytes(row), -np.inf) for row in wanted])


def _is_determinantal(bases: Mask, log_f: Floats, tol: float) -> bool:
    """Rebuild V with f(S) = det(V_S)², if there is one, and compare every value."""
    vectors = _vectors(bases, log_f)
    minors = np.linalg.det(vectors.T[members_of(bases)])
    # Determinants are known to an absolute error, hence the roots.
    if np.abs(np.abs(minors) - np.exp(log_f / 2)).max() > tol / 100:
        return False
    # By the Cauchy-Binet formula, no weight is then left for sets outside the table.
    return bool(np.linalg.slogdet(vectors @ vectors.T)[1] <= logsumexp(log_f) + tol)


def _vectors(bases: Mask, log_f: Floats) -> Floats:
    """V is the identity on the first base, and single exchanges give the other entries' sizes.

    Those entries link the edges in a bipartite graph. Signs on a spanning forest are arbitrary.
    Each other entry closes a chordless cycle, whose minor has two terms and so fixes its sign.
    """
    first, size = bases[0], bases.shape[1]
    swaps = np.flatnonzero((bases != first).sum(axis=1) == 2)
    drops, adds = (first & ~bases[swaps]).argmax(axis=1), (bases[swaps] & ~first).argmax(axis=1)
    matrix, lengths = np.eye(size), np.where(np.eye(size), 0.0, np.inf)
    matrix[drops, adds] = np.exp(log_f[swaps] / 2)
    known, pending = {bytes(row): k for k, row in enumerate(bases)}, list(range(len(swaps)))
    while pending:
        swap = pending.pop(int(lengths[drops[pending], adds[pending]].argmin()))
        drop, add = drops[swap], adds[swap]
        if lengths[drop, add] < np.inf:
            subset = first.copy()
            subset[_shortest_path(lengths, drop, add)] ^= True
            value = np.exp(log_f[known[bytes(subset)]]) if bytes(subset) in known else 0.0
            misses = []
            for _ in range(2):
                matrix[drop, add] *= -1
                misses.append(abs(np.linalg.det(matrix[first][:, subset]) ** 2 - value))
            matrix[drop, add] *= -1 if misses[0] < misses[1] else 1
        through = lengths[:, [drop]] + 1 + lengths[add]
        lengths = np.minimum(lengths, np.minimum(through, through.T))
    return matrix[first]


def _shortest_path(lengths: Floats, start: int, end: int) -> list[int]:
    path = [start]
    while path[-1] != end:
        path.append(int(np.where(lengths[path[-1]] == 1, lengths[end], np.inf).argmin()))
    return path
