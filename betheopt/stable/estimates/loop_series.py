"""The series -log det′(I - M) = Σ_k t_k / k, with t_k = tr(M^k) - λ^k for the top eigenvalue λ.

M = S_right S_left is the linearised message passing, where S is minus the Jacobian of a side's
messages. It is found by nudging the fields, which works for every family of nodes.

tr(M^k) weighs the loops of length 2k. Where the correction is reliable the terms fall fast, so a
few give the determinant and its diagnostics together. They are exact as far as the powers of M
are cheap, and come from random probes beyond, where M's spread makes those precise.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from betheopt.foundations.arrays import Floats, has_twin
from betheopt.stable.estimates.parts import Parts
from betheopt.stable.messages.certificate import Point
from betheopt.stable.messages.newton import block_matrix, derivative

ORDERS = 8
_DENSE_EDGES = 500
_PRODUCT_WORK = 5_000_000, 40  # multiplications for one sparse product: a base, and for each edge
_PROBE_WORK = 2e6  # probes x edges
_PROBES = 4, 200
_PRECISION = 0.004  # the goal for the probes' standard error in the series
_NOISY = 0.2  # A term's standard error beyond which its probes say less than its predecessor.


class Series(NamedTuple):
    """For each part: Σ β(1 - β), λ, and by order the terms t_k and their standard errors."""

    variances: Floats
    top: Floats
    terms: Floats
    errors: Floats


class _Mode(NamedTuple):
    """Each part's top eigenvalue of M, with eigenvectors scaled so that <left, right> = 1."""

    values: Floats
    left: Floats
    right: Floats


def trace_series(point: Point, parts: Parts) -> Series:
    """The first `ORDERS` terms, for all the parts at once."""
    variances = expit(point.left.logits) * expit(-point.left.logits)
    mode = _top_mode(point, parts, variances + 1e-200)
    terms, errors = np.zeros((2, ORDERS, parts.total))
    known = 0
    for known, diagonal in enumerate(_diagonals(point), 1):
        terms[known - 1] = parts.sum_edges(diagonal) - mode.values**known
    if known < ORDERS:
        means, spreads = _probed(point, parts, mode, variances, known)
        prior = np.maximum(np.abs(terms[known - 1]), _NOISY) if known > 1 else np.inf
        for order in range(known, ORDERS):
            telling = (spreads[order] < prior) | (np.abs(means[order]) > 10 * spreads[order])
            terms[order] = means[order] * telling
            errors[order] = np.where(telling, spreads[order], prior / 2 ** (order + 1 - known))
    return Series(parts.sum_edges(variances), mode.values, terms, errors)


def _linearised(point: Point, number: int, vector: Floats) -> Floats:
    """S @ vector, for the left side if `number` is 0."""
    side, heard = (point.core.left, point.core.right)[number], (point.left, point.right)[number]
    return -derivative(lambda fields: side.messages(fields)[0], heard.fields, vector)


def _top_mode(point: Point, parts: Parts, variances: Floats) -> _Mode:
    """Homogeneous nodes give λ = 1 exactly. At-most-one nodes lower it: we iterate to find it."""
    right, sides = np.ones(len(variances)), (point.core.left, point.core.right)
    leaks = sum(parts.sum_nodes(k, side.optional) for k, side in enumerate(sides)) > 0
    values, left = np.ones(parts.total), variances
    for _ in range(30 if np.any(leaks) else 0):
        halfway = _linearised(point, 0, right)
        image, left = _linearised(point, 1, halfway), variances * halfway
        overlaps = np.maximum(parts.sum_edges(left * right), 1e-300)
        last, values = values, np.clip(parts.sum_edges(left * image) / overlaps, 0, 1)
        if (np.abs(values - last) < 1e-3 * (1 - values) + 1e-8).all():
            break
        right = image / np.maximum(values, 1e-3)[parts.edges]
    overlaps = np.maximum(parts.sum_edges(left * right), 1e-300)
    return _Mode(np.where(leaks, values, 1.0), left / overlaps[parts.edges], right)


def _diagonals(point: Point) -> Iterator[Floats]:
    """The diagonals of M, M², ... for as long as they are cheap. Each power gives two."""
    sides, size = (point.core.left, point.core.right), point.core.left.size
    budget, dense = _PRODUCT_WORK[0] + _PRODUCT_WORK[1] * min(size, 500_000), size <= _DENSE_EDGES
    others = [np.diff(side.starts)[side.owner] - 1 for side in sides]
    if not dense and max(others[0].sum(), others[1].sum(), others[0] @ others[1]) > budget:
        # Only parallel edges make a loop of length 2.
        if not len(has_twin(sides[0].owner, sides[1].owner)):
            yield np.zeros(size)
        return
    left, right = (
        block_matrix(s, partial(_linearised, point, k), s.edges, s.starts[:-1], others[k].max() + 1)
        for k, s in enumerate(sides)
    )
    matrix: Any = right.toarray() @ left.toarray() if dense else right @ left
    power = matrix
    yield matrix.diagonal()
    yield (power * power.T).sum(axis=1)
    for _ in range(ORDERS // 2 - 1):
        if not dense and np.diff(matrix.indptr)[power.indices].sum() > budget:
            return
        lower, power = power, power @ matrix
        yield (lower * power.T).sum(axis=1)
        yield (power * power.T).sum(axis=1)


def _probed(
    point: Point, parts: Parts, mode: _Mode, variances: Floats, known: int
) -> tuple[Floats, Floats]:
    """Hutchinson's estimates of the terms, and their standard errors. The seed is fixed.

    High orders vary the least, so later probes stop short of those that are precise already.
    """
    rng, scales = np.random.default_rng(0), np.sqrt(np.maximum(variances, 1e-8))
    weights, samples = 1 / np.arange(known + 1, ORDERS + 1)[:, None], []
    (means, spreads), depth = np.zeros((2, ORDERS, parts.total)), ORDERS
    for count in range(1, int(np.clip(_PROBE_WORK / len(scales), *_PROBES)) + 1):
        signs = 2.0 * rng.integers(2, size=len(scales), dtype=np.int8) - 1
        vector, sample, first = signs / scales, np.zeros((ORDERS, parts.total)), 0.0
        top = mode.right * parts.sum_edges(mode.left * vector)[parts.edges]
        for order in range(depth):
            vector = _linearised(point, 1, _linearised(point, 0, vector))
            top *= mode.values[parts.edges]
            rest = scales * (vector - top)
            sample[order] = parts.sum_edges(signs * rest)
            # These lengths estimate Frobenius norms, whose product bounds the next term.
            length = np.sqrt(np.square(rest).sum())
            first = first or length
            if first * length < _PRECISION:
                break
        samples.append(sample)
        means[:depth] = np.mean(samples, axis=0)[:depth]
        spreads[:depth] = np.std(samples, axis=0)[:depth] / np.sqrt(max(count - 1, 1))
        # The standard error of the series from each order onward.
        onward = np.linalg.norm(np.cumsum((weights * spreads[known:])[::-1], axis=0), axis=1)[::-1]
        if count >= _PROBES[0]:
            if onward[0] < _PRECISION:
                break
            depth = known + int(np.count_nonzero(onward > _PRECISION / 4))
    return means, spreads
