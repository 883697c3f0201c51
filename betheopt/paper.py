"""The functions of Huang and Vontobel's paper, at any point, each with its gradient.

Points are laid out as the model's marginals are, or flat in the order of `model.edges`. Half of
each log-weight belongs to each side. Except for `bethe_free_energy`, the functions are those of
the presolved model: the edges that presolve fixes carry no messages and have a gradient of 0.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import entr, expit, log_expit, logit, xlogy

from betheopt.foundations.arrays import Floats, as_floats, refuse
from betheopt.foundations.errors import ModelError
from betheopt.stable.messages.certificate import Point
from betheopt.stable.model.layout import EdgeValues
from betheopt.stable.model.stable_model import StableModel
from betheopt.stable.nodes.side import Side
from betheopt.stable.polytope.separation import require_stable
from betheopt.stable.programs.energy import OUTSIDE, Evaluation, evaluate

if TYPE_CHECKING:
    import cvxpy as cp

__all__ = ["bethe_free_energy", "dual_objective", "dual_program", "edge_free_energy", "pseudo_dual"]

NodeBeliefs = Sequence[Mapping[tuple[Any, ...], float]]

_TINY = np.finfo(float).tiny


def edge_free_energy(model: StableModel, beta: EdgeValues) -> Evaluation:
    """F_{B,E}(β) = -<w, β> + Σ_nodes φ(β) + H(β) (Definition 12), which is convex on L_E.

    φ is the conjugate of a node's log p, and H is the sum of the edges' binary entropies. The
    gradient counts only along L_E, and on its boundary is that of a point just inside. Further
    than 1e-6 from L_E, the value is inf and the gradient is None.

    Args:
        model: A real-stable model.
        beta: A number for each edge, laid out as marginals are.

    Returns:
        The pair (value, gradient). The gradient is laid out as marginals are.

    Raises:
        ModelError: If `beta` has the wrong shape or is not finite.

    Example:
        >>> import numpy as np, betheopt as bo
        >>> model = bo.models.permanent(np.ones((3, 3)))
        >>> round(bo.paper.edge_free_energy(model, np.full((3, 3), 1 / 3)).value, 4)
        -0.863
    """
    value, gradient = evaluate(model, _vector(model, beta, "beta"))
    return Evaluation(value, None if gradient is None else model.layout.wrap(gradient))


def dual_program(model: StableModel, beta: EdgeValues) -> "cp.Problem":
    """The supremum of `dual_objective` over free L and R, as one exponential-cone program.

    Its value is F(β) (Theorem 14). Each log p is a log-sum-exp over the node's bases or, for a
    cardinality node, a recursion over its trellis.

    Args:
        model: A real-stable model.
        beta: Marginals, which may lie on the boundary of L_E.

    Returns:
        An unsolved `cp.Problem`, with the variables "L" and "R" over the free edges. It is
        unbounded if β lies outside L_E. On the boundary the supremum is not attained, so L and R
        grow as far as the solver's accuracy needs.

    Raises:
        ModelError: If β leaves [0, 1], or differs from a fixed edge's value.
        TooLargeError: If the nodes have too many bases.

    Example:
        >>> import numpy as np, betheopt as bo
        >>> model, beta = bo.models.permanent(np.ones((3, 3))), np.full((3, 3), 1 / 3)
        >>> print(round(bo.paper.dual_program(model, beta).solve(solver="CLARABEL"), 4))
        -0.863
    """
    from betheopt.stable.programs.dual import supremum  # CVXPY is slow to import.

    marginals = _vector(model, beta, "beta")
    free = model.reduction.restrict(marginals)
    misplaced = np.abs(model.reduction.extend(free) - marginals) > OUTSIDE
    refuse(misplaced, "beta", "is at an edge that is fixed at another value", marginals)
    refuse(np.abs(marginals - 0.5) > 0.5 + OUTSIDE, "beta", "must lie in [0, 1]", marginals)
    return supremum(model.core, free.clip(0, 1))


def dual_objective(
    model: StableModel, beta: EdgeValues, L: EdgeValues, R: EdgeValues
) -> Evaluation:
    """-Σ log p̃(β, L) - Σ log q̃(β, R) + <β, L + R> (Definition 13), for β in [0, 1].

    It is convex in β and concave in (L, R) (Theorem 15).

    Args:
        model: A real-stable model.
        beta: A number in [0, 1] for each edge, laid out as marginals are.
        L, R: The dual variables of the left and the right nodes, laid out likewise.

    Returns:
        The pair (value, gradients), with one gradient for each of β, L and R.

    Raises:
        ModelError: If an argument has the wrong shape or is not finite, or β leaves [0, 1].

    Example:
        >>> import numpy as np, betheopt as bo
        >>> model = bo.models.permanent(np.ones((3, 3)))
        >>> saddle = bo.solve(model, method="dual").saddle
        >>> round(bo.paper.dual_objective(model, *saddle).value, 4)  # -log Z_B
        -0.863
    """
    core, restrict = model.core, model.reduction.restrict
    marginals = _vector(model, beta, "beta")
    refuse((marginals < 0) | (marginals > 1), "beta", "must lie in [0, 1]", marginals)
    marginals = restrict(marginals)
    left, right = restrict(_vector(model, L, "L")), restrict(_vector(model, R, "R"))
    log_one, log_zero = (np.log(np.maximum(x, _TINY)) for x in (marginals, 1 - marginals))
    half = core.log_weights / 2
    point = Point.at(core, half + left + log_one, half + right - log_zero)
    log_p = point.left.log_p.sum() + point.right.log_p.sum() + log_zero.sum() + core.log_constant
    a, b = point.left.logits, point.right.logits
    in_beta = left + right - np.exp(log_expit(a) - log_one) + np.exp(log_expit(-b) - log_zero)
    gradients = in_beta, marginals - expit(a), marginals - expit(b)
    value = marginals @ (left + right) - log_p
    return Evaluation(float(value), tuple(_wrap(model, gradient) for gradient in gradients))


def pseudo_dual(model: StableModel, to_left: EdgeValues, to_right: EdgeValues) -> Evaluation:
    """F_# = -Σ log p(V←) - Σ log q(V→) + Σ log(1 + V← V→) (Lemma 20), at V = exp(messages).

    Its stationary points are the fixed points of the sum-product algorithm (Proposition 21).

    Args:
        model: A real-stable model.
        to_left, to_right: The log-messages along each edge, as in a result's `messages`.

    Returns:
        The pair (value, gradients), with one gradient for each direction of the messages.

    Raises:
        ModelError: If the messages have the wrong shape, or are not finite on a free edge.

    Example:
        >>> import numpy as np, betheopt as bo
        >>> model = bo.models.permanent(np.ones((3, 3)))
        >>> round(bo.paper.pseudo_dual(model, *bo.spa(model).messages).value, 4)  # -log Z_B
        -0.863
    """
    core = model.core
    u = _vector(model, to_left, "to_left", free_only=True) + core.log_weights / 2
    v = _vector(model, to_right, "to_right", free_only=True) + core.log_weights / 2
    point = Point.at(core, u, v)
    beta = expit(point.edge_logits)
    gradients = (beta - expit(side.logits) for side in (point.left, point.right))
    return Evaluation(point.bracket.pseudo_dual, tuple(_wrap(model, g) for g in gradients))


def bethe_free_energy(
    model: StableModel, left: NodeBeliefs, right: NodeBeliefs, beta: EdgeValues
) -> Evaluation:
    """F_B = Σ_nodes Σ_S b(S) log(b(S) / f(S)) + H(β) (Definition 9).

    Args:
        model: A real-stable model.
        left, right: One belief `{(edge, ...): probability}` for each node of that side, as
            `result.node_beliefs` gives them. They need not agree with β.
        beta: A number in [0, 1] for each edge, laid out as marginals are.

    Returns:
        The pair (value, gradients), with one gradient for each of `left`, `right` and β.

    Raises:
        ModelError: If a belief is missing or negative, or β leaves [0, 1].

    Example:
        >>> import numpy as np, betheopt as bo
        >>> model = bo.models.permanent(np.ones((3, 3)))
        >>> result = bo.spa(model)
        >>> left = [result.node_beliefs("left", k) for k in range(3)]
        >>> right = [result.node_beliefs("right", k) for k in range(3)]
        >>> round(bo.paper.bethe_free_energy(model, left, right, result.marginals).value, 4)
        -0.863
    """
    marginals = _vector(model, beta, "beta")
    refuse((marginals < 0) | (marginals > 1), "beta", "must lie in [0, 1]", marginals)
    value = (entr(marginals) + entr(1 - marginals)).sum()
    gradients = []
    for side, beliefs, name in ((model.left, left, "left"), (model.right, right, "right")):
        if len(beliefs) != len(side.ranks):
            raise ModelError(f"{name} must hold {len(side.ranks)} beliefs, one for each node")
        slopes: list[dict[Any, float]] = [{} for _ in beliefs]
        for node, belief in zip(np.argsort(side.numbers), beliefs, strict=True):
            for key, chance in belief.items():
                if not chance >= 0:
                    raise ModelError(f"the belief in {key!r} on the {name} is {chance}")
                log_f = _log_value(model, side, node, key)
                value += xlogy(chance, chance) - (chance * log_f if chance else 0)
                slopes[side.numbers[node]][key] = float(np.log(max(chance, _TINY)) + 1 - log_f)
        gradients.append(slopes)
    return Evaluation(float(value), (*gradients, model.layout.wrap(-logit(marginals))))


def _log_value(model: StableModel, side: Side, node: int, key: tuple[Any, ...]) -> float:
    chosen, own = np.zeros(side.size, dtype=bool), side.owner == node
    chosen[[model.layout.number(edge) for edge in key]] = True
    if (chosen & (model.forbidden | ~own)).any() or (model.forced & own & ~chosen).any():
        return -np.inf
    return side.log_values(chosen)[node] + model.log_weights[chosen].sum() / 2


def _vector(model: StableModel, values: Any, name: str, free_only: bool = False) -> Floats:
    require_stable(model)
    if model.layout.hidden:
        raise ModelError(
            "this function needs a value at every edge, and a kernel whose rank exceeds the "
            "quotas adds hidden ones; use bo.free_energy, which minimises over them"
        )
    vector = as_floats(model.layout.unwrap(values, name), name).ravel()
    vector = model.reduction.restrict(vector) if free_only else vector
    refuse(~np.isfinite(vector), name, "must be finite", vector)
    return vector


def _wrap(model: StableModel, gradient: Floats) -> Any:
    return model.layout.wrap(model.reduction.extend(gradient, 0.0, 0.0))
