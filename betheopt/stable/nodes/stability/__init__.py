"""Checks that a table's polynomial p(x) = Σ_S f(S) x^S is real stable.

A stable polynomial has a matroid as its support, is Lorentzian as is its complement, and has no
negative Rayleigh difference. The first two are decided, and the third is searched for.
"""

from collections.abc import Collection
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from betheopt.foundations.arrays import Floats, Mask
from betheopt.foundations.errors import ModelError
from betheopt.stable.nodes.stability.exchange import FailedExchange, exchange_failure
from betheopt.stable.nodes.stability.lorentzian import NotLorentzian, worst_quadratic
from betheopt.stable.nodes.stability.proofs import is_provably_stable
from betheopt.stable.nodes.stability.rayleigh import NegativeRayleigh, negative_rayleigh

__all__ = ["Stability", "check_stability", "exchange_failure", "significant", "weakest"]

Stability = Literal["proved", "not refuted", "unchecked"]

# Relative changes in the values: a proof may make the first, and a refusal must survive the second.
_PROVED, _REFUTED = 1e-10, 1e-7
_LOG_NOISE = np.log([1e-40, 1e-24])  # A vanishing determinant, squared in floating point


def check_stability(edges: NDArray[Any], bases: Mask, log_f: Floats) -> Stability:
    """What is known of the stability of Σ_S f(S) x^S, whose sets S are the rows of `bases`.

    Raises:
        ModelError: If stability is refuted. The witness names edges as `edges` does.
        TooLargeError: If there is no proof, and the table is too large to examine.
    """
    if not len(bases) or min(bases[0].sum(), (~bases[0]).sum()) <= 1:
        return "proved"
    witness: Any
    if failure := exchange_failure(bases):
        first, second = (tuple(edges[bases[row]].tolist()) for row in failure[:2])
        witness = FailedExchange(first, second, edges.tolist()[failure[2]])
    else:
        rounding = 1e-14 * np.abs(log_f).max()
        if is_provably_stable(bases, log_f, _PROVED + rounding):
            return "proved"
        witness = _refutation(edges, bases, log_f, _REFUTED + rounding)
        if witness and not (kept := significant(bases, log_f)).all():
            witness = _refutation(edges, bases[kept], log_f[kept], _REFUTED) and witness
        if witness is None:
            return "not refuted"
    noisy = not significant(bases, log_f).all()
    hint = " If the table's tiny values are round-off, set them to 0." if noisy else ""
    raise ModelError(
        f"the table is not real stable: {witness}. With check=False it can be studied, "
        f"but gives no bound.{hint}",
        witness,
    )


def weakest(claims: Collection[Stability]) -> Stability:
    """What can be said of the stability of several nodes together."""
    doubts: tuple[Stability, ...] = "unchecked", "not refuted"
    return next((doubt for doubt in doubts if doubt in claims), "proved")


def _refutation(
    edges: NDArray[Any], bases: Mask, log_f: Floats, tol: float
) -> NotLorentzian | NegativeRayleigh | None:
    # The side of lower rank has fewer quadratics.
    for complement in (True, False) if bases.mean() > 0.5 else (False, True):
        excess, fixed, free, log_scales = worst_quadratic(bases ^ complement, log_f)
        if excess > tol:
            names = tuple(edges[fixed].tolist()), tuple(edges[free].tolist())
            return NotLorentzian(*names, complement, log_scales)
    return negative_rayleigh(edges, bases, log_f, tol)


def significant(bases: Mask, log_f: Floats) -> Mask:
    """The rows that are not round-off: all, unless some are tiny and the rest form a matroid.

    Values that are tiny by mere rescaling leave a face of the polytope, of a lower dimension.
    """
    least, most = log_f.max() + _LOG_NOISE
    large = log_f > most
    if not (log_f[~large] > least).any():
        return np.ones_like(large)
    dimensions = {np.linalg.matrix_rank(1.0 * sets) for sets in (bases, bases[large])}
    return large | (len(dimensions) > 1 or exchange_failure(bases[large]) is not None)
