"""The marginals of a stack of models, Bethe or exact, and the products with their Jacobians.

Each array has a row for each model, which holds its edges and then any unmatched rows and columns.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp

from betheopt import verbs
from betheopt.batch.compiled import is_plain_matching
from betheopt.batch.driver import solve_stack
from betheopt.batch.layers.subsets import UNDERFLOW, by_subsets
from betheopt.batch.results import stack_covariance
from betheopt.batch.stacks import Stack
from betheopt.foundations.arrays import Floats
from betheopt.foundations.errors import TooLargeError
from betheopt.foundations.settings import EXACT_SECONDS
from betheopt.stable.messages.newton import derivative
from betheopt.stable.model.cells import Dense
from betheopt.stable.model.stable_model import StableModel

_QUICK = 1.0  # the most seconds that one count of one model may be forecast to take
_RARE = 1e-4  # A count's absolute errors would show in the logarithm of a smaller marginal.


def bethe(stack: Stack) -> tuple[Floats, Floats]:
    """log Z_B and the Bethe marginals."""
    results = solve_stack(stack, verbs.spa, -1, {})
    log_z, beta = results.log_z_bethe, results.marginals.reshape(len(stack), -1)
    return log_z, np.maximum(_with_unmatched(stack, beta, log_z[:, None] > -np.inf), 0)


def bethe_product(stack: Stack, marginals: Floats, x: Floats) -> Floats:
    """The Bethe covariance times x. A matching's needs only its marginals, and no new solve."""
    x = _on_edges(stack, x)
    product = stack_covariance(stack, marginals[:, : x.shape[1]])
    product = product or solve_stack(stack, verbs.spa, -1, {}).covariance.matvec
    return _with_unmatched(stack, product(x.ravel()).reshape(x.shape), 0)


def exact(
    stack: Stack, log: bool, x: Floats | None = None, transposed: bool = False
) -> tuple[Floats, Floats]:
    """log Z, and the true marginals or their logs. Given x, their Jacobian's product instead."""
    size = sum(part[0].size for part in (stack.items, *(stack.log_empty or ())))
    if (model := stack.template()) and isinstance(model.layout, Dense) and is_plain_matching(model):
        theta = np.hstack([stack.log_weights(), *stack.unmatched(model)])
        along = x if x is None else np.hstack([x, np.zeros_like(theta[:, size:])])
        log_z, found = by_subsets(theta, model.layout.shape, log, along, transposed)
        found = found[:, :size]
    else:
        log_z, found = np.full(len(stack), np.nan), np.empty((len(stack), size))
    for k in np.flatnonzero(np.isnan(log_z)).tolist():
        log_z[k], found[k] = _by_counting(
            stack.part([k]), log, x if x is None else x[k], transposed
        )
    return log_z, found


def _by_counting(single: Stack, log: bool, x: Any, transposed: bool) -> tuple[float, Floats]:
    """`exact` for one model of any kind, by `bo.exact`.

    A rare event e is counted alone. Its log-marginal is log Z(e) - log Z, and the gradient of that
    is the marginals given e less the marginals.
    """
    original, theta = single[0], np.hstack([single.log_weights(), *(single.log_empty or ())])[0]
    model, offset = (original.recentred or (original, 0.0))[:2]

    def count(model: StableModel, seconds: float = _QUICK) -> tuple[float, Floats]:
        try:
            result = verbs.exact(model, marginals=True, max_seconds=min(seconds, _QUICK))
        except TooLargeError as error:
            advice = "use the Bethe layer, which is log_z_bethe and marginals"
            raise TooLargeError(f"this model is too large for an exact layer; {advice}") from error
        if result.log_z == -np.inf:
            return -np.inf, np.zeros(len(theta))
        return result.log_z, _with_unmatched(single, result.edge_marginals[None], 1)[0].clip(0)

    def marginals_at(w: Floats) -> Floats:
        """`with_weights` would reset the hidden edges, which recentring gives weights too."""
        return count(model.replaced(all_log_weights=w, presolved=model.presolved))[1]

    def covariance(x: Floats) -> Floats:
        along = model.layout.padded(_on_edges(single, x[None])[0], 0.0)
        return derivative(marginals_at, model.all_log_weights, along)

    log_z, marginals = count(model)
    if not log:
        return log_z + offset, marginals if x is None else covariance(x)
    is_rare = marginals < _RARE
    found, scales = np.log(marginals + is_rare), ~is_rare / (marginals + is_rare)
    if x is None:
        found[is_rare] = -np.inf
    else:
        found = covariance(x * scales) if transposed else covariance(x) * scales
    events = np.flatnonzero(is_rare & (theta > -np.inf) & (log_z > -np.inf))
    for event in (events[x[events] != 0] if transposed else events).tolist():
        log_part, given = count(_given(model, event), EXACT_SECONDS / len(events))
        if model is not original and log_part - log_z < UNDERFLOW:  # Recentring forbids such edges.
            log_part, given = count(_given(original, event))
            log_part -= offset
        slopes = (given - marginals) * (log_part > -np.inf)
        if transposed:
            found += x[event] * slopes
        else:
            found[event] = log_part - log_z if x is None else x @ slopes
    return log_z + offset, found


def _given(model: StableModel, event: int) -> StableModel:
    """The model given that an edge is taken or, past the edges, that a node takes none."""
    node = event - model.layout.shown
    edges = np.array([event]) if node < 0 else _incidence(model)[[node]].indices
    return model.condition(dict.fromkeys(model.layout.keys(edges), int(node < 0)))


def _incidence(model: StableModel) -> Any:
    """The edges of each row, and then of each column."""
    left, right = model.left, model.right
    edges, starts = np.append(left.edges, right.edges), (left.starts, left.size + right.starts[1:])
    shape = len(left.ranks) + len(right.ranks), left.size
    return sp.csr_array((np.ones(len(edges)), edges, np.concatenate(starts)), shape)


def _with_unmatched(stack: Stack, values: Floats, total: Any) -> Floats:
    """The edges' values, and then what they leave of `total` at each line that may be unmatched."""
    if not stack.log_empty:
        return values
    rests = total - values @ _incidence(stack.template() or stack[0]).T
    return np.hstack([values, np.where(np.hstack(stack.log_empty) > -np.inf, rests, 0.0)])


def _on_edges(stack: Stack, x: Floats) -> Floats:
    """The transpose: to favour a line's staying unmatched is to disfavour all its edges."""
    if not stack.log_empty:
        return x
    size = stack.items[0].size
    return x[:, :size] - x[:, size:] @ _incidence(stack.template() or stack[0])
