"""Determinantal point processes under partition constraints."""

import math
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lapack

from betheopt.foundations.arrays import Floats, as_array, as_floats, refuse
from betheopt.foundations.errors import ModelError
from betheopt.foundations.frames import aligned, canonical, cells_of, is_pandas
from betheopt.foundations.residues import exact_type, exactly
from betheopt.models.names import Counts, Labels, counts_for, in_order, numbered
from betheopt.stable.model.layout import EdgeValues, Matrix, Named, refuse_non_array
from betheopt.stable.model.point_process import PointProcess
from betheopt.stable.model.stable_model import StableModel
from betheopt.stable.nodes.determinantal import check_size

_FACTOR_NOISE = 1e-13  # An entry of a computed factor that is so small, relative to its row, is 0.
_WIDEST_SCALES = 3e7  # A rotation would take half the digits of a feature so much smaller.
_LARGE_WHOLE = 1e4
_MISFIT = 1e-9  # of a kernel's correlations, in double precision
_CLEAR = 1e3  # times its noise, a pivot is surely not round-off
_EXACT_ITEMS = 60
_ADVICE = "lower the quotas, give the features, or add a small multiple of the identity"


def partition_dpp(
    features: "Matrix | None" = None,
    groups: "Labels | None" = None,
    quotas: "Counts | None" = None,
    weights: "EdgeValues | None" = None,
    *,
    kernel: "Matrix | None" = None,
    log_weights: "EdgeValues | None" = None,
) -> StableModel:
    """Z = Σ_S det(L_S) ∏_{i in S} weights[i], over the sets S with `quotas[g]` items of group g.

    Args:
        features: A matrix F with one row for each item, so that L = FF'. A DataFrame's index
            names the items; otherwise they are numbered.
        groups: Each item's group label. None puts them all in one group, which gives a k-DPP.
        quotas: One number for every group, a mapping from labels, or a list in sorted label order.
        weights: One for each item, 1 by default.
        kernel: The positive semidefinite matrix L, in place of `features`.
        log_weights: In place of `weights`.

    Returns:
        A model whose edges are the items. Marginals come back in a dict.

    Raises:
        ModelError: If the kernel is not positive semidefinite, or if round-off cannot tell
            whether its rank reaches the total of the quotas.

    Example:
        >>> import betheopt as bo
        >>> dpp = bo.models.partition_dpp([[1, 0, 0], [1, 1, 0], [0, 1, 3]], quotas=2)
        >>> bo.exact(dpp).count, bo.map_state(dpp).configuration
        (30, {0: 0, 1: 1, 2: 1})
    """
    if (features is None) == (kernel is None) or quotas is None:
        raise ModelError("give quotas, and either features or kernel")
    given: Any = features if kernel is None else kernel
    name = "features" if kernel is None else "kernel"
    refuse_non_array(given, name)
    labelled = is_pandas(given, "DataFrame")
    if labelled and kernel is not None:
        given = aligned(given.T, given.index, "the kernel's columns").T
    if sp.issparse(given):
        check_size(*given.shape[::-1])
        given = canonical(given).toarray()
    entries = cells_of(given) if labelled else as_array(given, name)
    matrix = as_floats(entries, name)
    if matrix.ndim != 2:
        raise ModelError(f"{name} must have one row for each item, but has shape {matrix.shape}")
    refuse(~np.isfinite(matrix), name, "must be finite", matrix)
    items = given.index.tolist() if labelled else list(range(len(matrix)))
    if len(set(items)) < len(items):
        raise ModelError(f"{name} has a repeated label")
    memberships = [0] * len(items) if groups is None else in_order(items, groups, "groups")
    labels, owners = _groups(memberships, quotas)
    ranks = counts_for(labels, quotas, "quotas")
    total, whole = int(ranks.sum()), entries.copy() if exact_type(entries) else None
    is_rounded = kernel is not None and (whole is None or len(items) > _EXACT_ITEMS)
    if kernel is not None:
        rows, whole = _factor(matrix, entries, not is_rounded, total), None
    else:
        rows = matrix if whole is None else whole
    if rows.shape[1] > total and _can_rotate(rows, whole is not None):
        rows = _principal_coordinates(rows.astype(float))
    layout = Named(items, [("determinant", [name]), ("group", labels)])
    whole = None if whole is rows else whole
    model = PointProcess.of(rows, owners, ranks, layout, weights, log_weights, whole)
    # Z = 0 is certain only if a group has too few items, since round-off may hide a volume.
    usable = np.bincount(owners, rows.any(axis=1) & (model.log_weights > -np.inf), len(ranks))
    if is_rounded and rows.shape[1] < len(rows) and (usable >= ranks).all() and model.witness:
        raise ModelError(
            f"the kernel has rank {rows.shape[1]} up to round-off, which leaves no set with these "
            f"quotas any weight that it can resolve; {_ADVICE}"
        )
    return model


def _groups(memberships: list[Any], quotas: Any) -> tuple[list[Any], Any]:
    """The groups in the order of their quotas, empty ones too, and each item's group number."""
    labels = numbered(memberships, "group")[0]
    if isinstance(quotas, Mapping) or is_pandas(quotas, "Series"):
        labels = list(dict(quotas))
    elif np.ndim(quotas):
        try:
            labels = sorted(labels)
        except TypeError as error:
            raise ModelError(
                "the groups' labels have no order, so quotas must be a mapping"
            ) from error
    listed, numbers = numbered(labels + memberships, "group")
    return listed, numbers[len(labels) :]


def _factor(kernel: Floats, entries: Any, is_exact: bool, total: int) -> Floats:
    """F of least width with FF' = kernel, by pivoted Cholesky on the kernel's correlations."""
    if kernel.shape[0] != kernel.shape[1]:
        raise ModelError(f"kernel must be square, but has shape {kernel.shape}")
    if (kernel.diagonal() < 0).any():
        refuse(np.diag(kernel.diagonal() < 0), "kernel", "must be nonnegative", kernel)
    lengths = np.sqrt(kernel.diagonal())
    divisors = np.maximum(lengths, 1e-160)
    with np.errstate(over="ignore"):
        correlations = np.clip(kernel / divisors / divisors[:, None], -2, 2)
    # A kernel from single precision need not have kept its type, so that is tried next.
    for precision in (np.float32,) if entries.dtype == np.float32 else (float, np.float32):
        noise = 10 * math.sqrt(len(kernel)) * float(np.finfo(precision).eps)
        allowed = max(100 * noise, _MISFIT)
        factor, order, rank, _ = lapack.dpstrf(correlations, tol=noise, lower=True)
        rows = np.tril(factor[:, :rank])[np.argsort(order)]
        misfit = np.abs(rows @ rows.T - correlations) > allowed
        if not misfit.any():
            break
    refuse(np.abs(correlations - correlations.T) > allowed, "kernel", "must equal its transpose")
    refuse(misfit, "kernel", "keeps the matrix from being positive semidefinite")
    pivots = factor.diagonal()[: min(rank, total)] ** 2
    is_faint = len(pivots) and pivots[-1] < min(_CLEAR * noise, math.sqrt(noise))
    if (is_faint or rank < total) and is_exact:
        return _exact_factor(exactly(entries))
    if is_faint and rank < len(kernel) and total > rank - 2:
        raise ModelError(
            f"the kernel's eigenvalues fade into round-off at about rank {rank}, so it cannot "
            f"decide the weights of sets of {total}; {_ADVICE}"
        )
    return np.where(np.abs(rows) > _FACTOR_NOISE, rows, 0.0) * lengths[:, None]


def _exact_factor(kernel: Any) -> Floats:
    """The same in Fractions, which are rounded only at the end."""
    columns = []
    while (pivot := kernel.diagonal().max()) > 0:
        column = kernel[:, kernel.diagonal().argmax()] * (1 / Fraction(pivot))
        columns.append(column.astype(float) * math.sqrt(pivot))
        kernel = kernel - np.outer(column, column) * pivot
    refuse(kernel != 0, "kernel", "keeps the matrix from being positive semidefinite")
    return np.reshape(columns, (len(columns), len(kernel))).T


def _can_rotate(rows: Any, is_whole: bool) -> bool:
    """Whether round-off in a rotation is harmless. Large whole numbers may cancel exactly."""
    sizes = np.abs(rows.astype(float))
    if is_whole and sizes.max(initial=0) > _LARGE_WHOLE:
        return False
    scales = (sizes / sizes.max(axis=1, initial=1e-300)[:, None]).max(axis=0, initial=0)
    return bool((scales[scales > 0] > 1 / _WIDEST_SCALES).all())


def _principal_coordinates(rows: Floats) -> Floats:
    """The same kernel on its principal axes, where the hidden edges interact least."""
    if rows.shape[1] > len(rows):
        rows = np.linalg.qr(rows.T).R.T
    axes = np.linalg.svd(rows, full_matrices=False)[2].T
    rotated = rows @ axes
    rotated[np.abs(rotated) <= _FACTOR_NOISE * np.abs(rows).max(axis=1, initial=0)[:, None]] = 0.0
    return rotated[:, rotated.any(axis=0)]
