"""How the minimum of F answers a change of the log-weights.

The marginals are the gradient of log Z_B, so their derivative is its Hessian: the Bethe estimate
of the edges' covariance. It follows from differentiating the conditions for a minimum.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.sparse.linalg import LinearOperator, gmres
from scipy.special import expit

from betheopt.foundations.arrays import Floats, as_floats
from betheopt.foundations.errors import ConvergenceError
from betheopt.stable.messages.certificate import Point
from betheopt.stable.messages.fields import fixed_point_equation
from betheopt.stable.messages.matchings.covariance import matching_covariance
from betheopt.stable.messages.matchings.sweeps import is_matching
from betheopt.stable.messages.newton import (
    NUDGE,
    derivative,
    least_damping,
    linearised,
    preconditioner,
)
from betheopt.stable.model.stable_model import StableModel
from betheopt.stable.nodes.side import Side

_ACCURACY = 1e-7  # of a solve; the derivatives behind it have about ten digits
_MEMORY = 60  # of GMRES
_CONFIDENT = 3.0  # the logit of 0.95
_ROUND_TRIPS = 8
# Two rows whose nudges come back with this gain can swap with the relative weight 0.4².
_ECHO = 0.4**_ROUND_TRIPS


def covariance_operator(model: StableModel, point: Point) -> LinearOperator:
    """The covariance at the minimum, over the edges that the user sees."""
    (left, right, *_), layout, reduction = point.core, model.layout, model.reduction
    product = None
    if is_matching(point.core) and left.size:
        structure = left.owner, right.owner, left.optional[None], right.optional[None]
        product = matching_covariance(*structure, expit(point.left.logits)[None])
    on_free_edges = product or _by_messages(point)

    def apply(x: Floats) -> Floats:
        x = reduction.restrict(layout.padded(as_floats(x, "the vector").ravel(), 0.0))
        return reduction.extend(on_free_edges(x) if len(x) else x, one=0.0)[: layout.shown]

    return LinearOperator((layout.shown, layout.shown), apply, apply, dtype=float)


def _by_messages(point: Point) -> Callable[[Floats], Floats]:
    """The product with the covariance of the free edges, for any families of nodes.

    With S for minus the Jacobian of a side's messages, a change x of the log-weights moves the left
    fields by δ, where (I - S_right S_left) δ = x - S_right x. At a vertex the fields have no fixed
    point. Their drift is then the multiplier that holds the beliefs there, and joins the diagonal.
    """
    core, u = point.core, point.left.fields
    v, logits = core.log_weights + point.left.messages, point.left.logits
    variances = expit(logits) * expit(-logits)
    drift, jacobian_at = fixed_point_equation(core)
    damping = np.abs(drift(u)) + least_damping(u)
    if (variances / damping).max(initial=0) < _ACCURACY**2:  # No step could move a belief.
        return np.zeros_like
    system, inverses = linearised(drift, u, damping), [None]

    # Large fields leave fewer digits for the differences behind each derivative.
    accuracy = max(_ACCURACY, 100 * np.spacing(np.abs([u, v]).max(initial=1)) / NUDGE)

    def product(x: Floats) -> Floats:
        change, size = x - _answer(core.right, v, x), np.linalg.norm(x)
        solve = partial(gmres, b=change, rtol=accuracy, atol=size * accuracy / 10, restart=_MEMORY)
        while True:
            inverse = inverses[-1]
            solution, failed = solve(
                system @ inverse if inverse else system, maxiter=len(inverses) ** 4
            )
            if not failed:
                step = inverse @ solution if inverse else solution
                return variances * (step - _answer(core.left, u, step))
            if len(inverses) > 1:
                raise ConvergenceError(
                    "the free energy is too nearly flat at its minimum to give a covariance; "
                    "if two configurations tie, a little noise in the log-weights will part them"
                )
            inverses.append(preconditioner(jacobian_at(u), damping))

    return product


def is_near_vertex(point: Point) -> bool:
    """Whether some beliefs are near 1 because they hear their own messages back.

    We nudge the fields of all the confident edges, and follow the nudge through them alone. On a
    tree, or where the evidence is real, it soon dies out. Around a vertex it never does.
    """
    core, is_confident = point.core, point.left.logits > _CONFIDENT
    nudge = is_confident.astype(float)
    for _ in range(_ROUND_TRIPS):
        if not nudge.max(initial=0) > _ECHO:
            return False
        across = _answer(core.left, point.left.fields, nudge)
        nudge = is_confident * _answer(core.right, point.right.fields, across)
    return bool(nudge.max() > _ECHO)


def _answer(side: Side, fields: Floats, change: Floats) -> Floats:
    """S times a change of the fields."""
    return -derivative(lambda x: side.messages(x)[0], fields, change)
