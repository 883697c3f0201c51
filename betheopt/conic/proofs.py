"""Proofs that a problem is infeasible or unbounded. A solver finds them, and we check them."""

import textwrap
from typing import Any

import cvxpy as cp
import numpy as np

from betheopt.conic.cone_form import ConeBlock, ConeForm
from betheopt.conic.solvers import solve_program
from betheopt.foundations.arrays import Floats, Ints
from betheopt.foundations.errors import ConvergenceError
from betheopt.foundations.settings import Settings

# A sum counts as 0 if it is this small beside its own terms. No change of units affects that test.
_CANCELLED = 1e-9
_NOISE = 1e-9  # in a solver's point, beside its largest entry
_LEAST_DESCENT = 1e-7
_NAMED = 4  # constraints in a witness, and entries of each
_FAINT = 1e-6  # in a solver's proof of infeasibility, beside its largest multiplier


def is_infeasible(
    constraints: list[cp.Constraint], x: cp.Variable, marginals: Ints, settings: Settings
) -> bool:
    """Whether multipliers z turn up with A'z = 0 and b'z < 0 (Farkas).

    They come from the least shift of b that allows a point. The `marginals` among x lie in [0, 1].
    A proof is left in the constraints' `dual_value`.
    """
    form = ConeForm(cp.Problem(cp.Minimize(0), constraints))
    shift = cp.Variable(len(form.b))
    blocks = form.blocks(form.x, form.b + shift)
    if not _solved(cp.Minimize(cp.norm1(shift)), [block.constraint for block in blocks], settings):
        return False
    sizes = _largest_sizes(form, blocks)
    sizes[form.columns(x)[marginals]] = 1
    bounded = np.flatnonzero(sizes < np.inf)
    z = cancelling(form, _without_noise(form, blocks), bounded)
    left_over = np.abs(z @ form.A)[bounded] @ sizes[bounded]
    if is_proof := bool(left_over + _CANCELLED * np.abs(form.b) @ np.abs(z) < -form.b @ z):
        form.set_dual_values(z)
    return is_proof


def _without_noise(form: ConeForm, blocks: list[ConeBlock]) -> Floats:
    """The multipliers, still in the dual cone, without the noise that would cancel nowhere."""
    z = form.multipliers(blocks)
    noise = _NOISE * np.abs(z).max(initial=0)
    for constraint, rows, _ in blocks:
        if isinstance(constraint, cp.ExpCone):  # Its dual cone holds (0, v, w) for v, w >= 0.
            faint = np.array(rows)[:, np.abs(z[rows[0]]) <= noise]
            z[faint] = np.where(z[faint] > noise, z[faint], 0.0)
    return z


def _largest_sizes(form: ConeForm, blocks: list[ConeBlock]) -> Floats:
    """A bound on each |x|, or inf. It finds nonnegative variables with a bounded sum."""
    is_zero, is_sign = form.is_equation.copy(), np.zeros(len(form.b), dtype=bool)
    for _, rows, _ in blocks:  # They leave out the rows whose bound is infinite.
        is_sign[rows[0]] = form.is_inequality[rows[0]]
    A = form.A.tocoo()
    alone = is_sign & (np.diff(form.A.indptr) == 1) & (form.b <= 0)
    signed = np.isin(np.arange(A.shape[1]), A.col[alone[A.row] & (A.data < 0)])
    is_zero[A.row[~signed[A.col]]] = False
    kept = is_zero[A.row] & (A.data != 0)
    row, col, data = A.row[kept], A.col[kept], A.data[kept]
    sizes = np.full(A.shape[1], np.inf)
    for _ in range(2):  # a variable's beliefs, and then a factor's
        for side in (data > 0, data < 0):
            others = np.bincount(row[~side], np.abs(data * sizes[col])[~side], len(form.b))
            np.minimum.at(sizes, col[side], ((np.abs(form.b) + others)[row] / np.abs(data))[side])
    return sizes


def cancelling(form: ConeForm, z: Floats, bounded: Ints, share: float = _CANCELLED) -> Floats:
    """z without the cones that keep A'z from vanishing outside the `bounded` columns.

    However little is left over in a column, a large enough variable would outweigh the proof.
    """
    sizes = abs(form.A)
    while True:
        uncancelled = np.abs(z @ form.A) > share * (np.abs(z) @ sizes)
        uncancelled[bounded] = False
        if not uncancelled.any():
            return z
        z = np.where(np.isin(form.cone_of_row, form.cone_of_row[sizes @ uncancelled > 0]), 0.0, z)


def has_descent_ray(form: ConeForm, held: Ints, settings: Settings) -> bool:
    """Whether the objective falls for ever in a feasible direction that leaves `held` alone."""
    direction = cp.Variable(form.x.size, bounds=[-1, 1])
    blocks = form.blocks(direction, 0 * form.b)
    constraints = [block.constraint for block in blocks]
    constraints += [direction[held] == 0, form.P @ direction == 0]
    # Costs of the held entries play no part, and must not set the scale.
    costs = np.where(np.isin(np.arange(form.x.size), held), 0.0, form.c)
    costs /= np.abs(costs).max() or 1.0
    if not _solved(cp.Minimize(costs @ direction), constraints, settings):
        return False
    ray = np.where(np.abs(direction.value) > _NOISE, direction.value, 0.0)
    direction.value, terms = ray, abs(form.A) @ np.abs(ray)
    if (np.abs(form.P @ ray) > _CANCELLED * (abs(form.P) @ np.abs(ray))).any():
        return False
    for constraint, rows, _ in blocks:
        with np.errstate(all="ignore"):
            errors = np.ravel(constraint.violation())
        sizes = terms[rows[0]].ravel() if len(rows) == 1 else terms[np.vstack(rows)].max(axis=0)
        if not (errors <= _CANCELLED * (sizes if len(errors) > 1 else sizes.max(initial=0))).all():
            return False
    return bool(costs @ ray < -_LEAST_DESCENT)


def _solved(objective: cp.Minimize, constraints: list[cp.Constraint], settings: Settings) -> bool:
    try:
        return solve_program(cp.Problem(objective, constraints), settings, accuracy=1e-12).solved
    except ConvergenceError:
        return False


def clashing(constraints: list[cp.Constraint]) -> str:
    """A sentence on the constraints whose dual values combine into a contradiction."""
    duals, named = [_sizes(constraint.dual_value) for constraint in constraints], []
    noise = _FAINT * max(dual.max(initial=0) for dual in duals)
    for number, (constraint, dual) in enumerate(zip(constraints, duals, strict=True)):
        if len(entries := np.argwhere(dual > noise).tolist()):
            text = textwrap.shorten(str(constraint), 70, placeholder=" ...")
            is_partly = dual.shape == constraint.shape and len(entries) < dual.size
            named.append(f"number {number} ({text})" + is_partly * f" at {_first(entries, ', ')}")
    return f" These cannot all hold: {_first(named, '; ')}." if named else ""


def _sizes(dual: Any) -> Any:
    """The absolute multipliers of a constraint. A cone has a list of arrays."""
    parts = np.hstack([*map(np.ravel, dual)]) if isinstance(dual, list) else dual
    return np.abs(np.asarray(0.0 if parts is None else parts))


def _first(items: list[Any], separator: str) -> str:
    more = f"{separator}and {len(items) - _NAMED:,} more" if len(items) > _NAMED else ""
    return separator.join(map(str, items[:_NAMED])) + more
