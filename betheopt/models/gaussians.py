"""Gaussian models."""

from typing import Any

from betheopt.graphs.gaussian_model import GaussianModel


def gaussian(precision: Any, shift: Any = None) -> GaussianModel:
    """f(x) = exp(-x'Ax/2 + b'x), with a factor for each variable and each nonzero A_ij.

    Args:
        precision: A, symmetric and positive definite, dense or sparse.
        shift: b, zero by default.
    """
    return GaussianModel(precision, shift)
