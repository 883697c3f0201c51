"""Whether every quadratic derivative of a polynomial has at most one positive eigenvalue."""

from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components

from betheopt.foundations.arrays import Floats, Ints, Mask
from betheopt.foundations.errors import TooLargeError
from betheopt.stable.nodes.stability.exchange import hashes, members_of

ENTRIES_LIMIT = 20_000_000  # in all the quadratics' matrices together
_CLOSE = 1e-4


class Quadratic(NamedTuple):
    """The matrix f(fixed + i + j) e^(log_scales[i] + log_scales[j]), for i and j in `positions`.

    `excess` is its second eigenvalue over its first. No smaller relative change in f can make
    that eigenvalue nonpositive.
    """

    excess: float
    fixed: Ints
    positions: Ints
    log_scales: Floats


class NotLorentzian(NamedTuple):
    """The matrix f(fixed + i + j), for i ≠ j in `edges`, has two positive eigenvalues.

    With `complement`, f is taken at the complement of each such set. Multiplying the rows and
    columns by exp(log_scales) keeps the eigenvalues' signs, and brings them clear of round-off.
    """

    fixed: tuple[Any, ...]
    edges: tuple[Any, ...]
    complement: bool
    log_scales: Floats

    def __str__(self) -> str:
        derivative = f"its derivative by the edges {self.fixed}" if self.fixed else "it"
        return (
            f"{'its complement' if self.complement else 'it'} is not Lorentzian, as the Hessian "
            f"of {derivative} has two positive eigenvalues on the edges {self.edges}"
        )


def worst_quadratic(bases: Mask, log_f: Floats) -> Quadratic:
    """Of all the derivatives of degree 2, the one furthest from Lorentzian."""
    members, size = members_of(bases), bases.shape[1]
    rank = members.shape[1]
    width = size - rank + 2
    _check_entries(len(bases) * rank * (rank - 1))
    pairs = np.array(list(combinations(range(rank), 2)))
    keys = hashes(size)[members]
    rests = keys.sum(axis=1, keepdims=True) - keys[:, pairs].sum(axis=2)
    _, firsts, labels = np.unique(rests.ravel(), return_index=True, return_inverse=True)
    _check_entries(len(firsts) * width**2)
    # A pair's places among the edges outside the rest of its base.
    i, j = (members[:, pairs] - pairs + [0, 1]).reshape(-1, 2).T
    logs = np.full((len(firsts), width, width), -np.inf)
    logs[labels, i, j] = logs[labels, j, i] = np.repeat(log_f, len(pairs))
    excess, which, kept, log_scales = _worst(logs)
    row, pair = divmod(firsts[which], len(pairs))
    fixed = np.delete(members[row], pairs[pair])
    return Quadratic(excess, fixed, np.delete(np.arange(size), fixed)[kept], log_scales)


def _worst(logs: Floats) -> tuple[float, int, Ints, Floats]:
    """The greatest excess in a stack of matrices, its matrix, the rows used, and their scales.

    Once one row is scaled to ones, a Lorentzian matrix holds squared distances between points.
    Round-off hides the shape of a tight cluster, so each cluster is examined at its own scale.
    """
    references, log_scales = _scaled_to_reference(logs)
    matrices = np.exp(logs + log_scales[:, :, None] + log_scales[:, None, :])
    eigenvalues = np.linalg.eigvalsh(matrices)
    excesses, width = eigenvalues[:, -2] / eigenvalues[:, -1], logs.shape[1]
    which = int(excesses.argmax())
    worst = float(excesses[which]), which, np.arange(width), log_scales[which]
    close = (matrices < _CLOSE) & (logs > -np.inf)
    for which in np.flatnonzero(close.sum(axis=(1, 2)) > 2).tolist():
        points = logs[which, references[which]] > -np.inf
        near = (matrices[which] < _CLOSE) & points & points[:, None]
        clusters = connected_components(near, directed=False)[1]
        for cluster in np.flatnonzero(np.bincount(clusters) > 2):
            rows = np.append(references[which], np.flatnonzero(clusters == cluster))
            if len(rows) < width:
                excess, _, kept, scales = _worst(logs[which][np.ix_(rows, rows)][None])
                if excess > worst[0]:
                    worst = excess, which, rows[kept], scales
    return worst


def _scaled_to_reference(logs: Floats) -> tuple[Ints, Floats]:
    """Each matrix's fullest row, and scales that make it ones and no other entry larger."""
    references = (logs > -np.inf).sum(axis=2).argmax(axis=1)
    row = logs[np.arange(len(logs)), references]
    points = row > -np.inf
    scales = np.where(points, -row, -np.inf)
    diameters = (logs + scales[:, :, None] + scales[:, None, :]).max(axis=(1, 2))
    scales -= np.nan_to_num(diameters, neginf=0.0)[:, None] / 2
    # The other rows are the reference row, those parallel to it, and empty ones.
    others = np.nan_to_num((logs + scales[:, None, :]).max(axis=2), neginf=0.0)
    return references, np.where(points, scales, -others)


def _check_entries(count: int) -> None:
    if count > ENTRIES_LIMIT:
        raise TooLargeError(
            f"checking this table takes {count:,} matrix entries, and the limit is "
            f"{ENTRIES_LIMIT:,}; use a structured node such as Determinantal, or check=False"
        )
