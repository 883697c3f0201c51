"""A pair of fields, and the bracket on log Z_B that it certifies.

With fields u at the left nodes and v at the right, let a and b be the two sides' marginals and
β = σ(u + v - w). The pseudo-dual is F_# = Σ softplus(u + v - w) - log p(e^u) - log q(e^v).

From above, the dual objective is convex in β (Theorem 15), so for any u and v

    log Z_B <= -F_# + max over β' of <g, β' - β>,    g = a/β - (1 - b)/(1 - β).

From below, where a = b the point is feasible and its fields are exact, so log Z_B >= -F(a). What is
left of a - b is paid for by a penalty.
"""

from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from betheopt.foundations.arrays import Floats
from betheopt.foundations.kernels import inline_kernel, kernel, vector_kernel
from betheopt.foundations.simd import exp, from_ordinal, log, ordinal
from betheopt.stable.nodes.side import Side
from betheopt.stable.presolve.core import StableCore

# Sides that agree to this relative accuracy leave an error in F, of second order, below round-off.
AGREEMENT = 4e-9
AT_REST = 1e-12  # Newton's method leaves alone a part whose sides agree this well.
NEGLIGIBLE = 30.0  # Log-odds this far below those of their rivals change no digit of a message.
TERM_ERROR = 4 * np.finfo(float).eps  # the relative error of each term that a bracket adds up


class Response(NamedTuple):
    """What one side makes of its fields: its messages, and log p for each node."""

    fields: Floats
    messages: Floats
    log_p: Floats

    @classmethod
    def of(cls, side: Side, fields: Floats) -> Self:
        return cls(fields, *side.messages(fields))

    @property
    def logits(self) -> Floats:
        return self.fields + self.messages


class Bracket(NamedTuple):
    """lower <= log Z_B <= upper, where `lower` counts only if the sides agree."""

    lower: float
    upper: float
    pseudo_dual: float
    disagreement: float
    marginals: Floats
    round_off: float = 0.0

    @property
    def gap(self) -> float:
        return max(self.upper - self.lower, 0.0)

    @property
    def feasible(self) -> bool:
        return self.disagreement <= AGREEMENT

    def distance(self, tol: float) -> float:
        """See `distance_to_goal`."""
        errors = self.disagreement, self.round_off
        return distance_to_goal(self.lower, self.upper, *errors, len(self.marginals), tol)

    def is_closed(self, tol: float) -> bool:
        """Whether the messages have converged, with a gap that is within the tolerance."""
        return self.distance(tol) <= 0 and self.gap <= tol * max(1.0, abs(self.lower))


@kernel
def distance_to_goal(
    lower: float, upper: float, disagreement: float, round_off: float, edges: int, tol: float
) -> float:
    """The log of the factor by which a bracket's gap or disagreement has yet to shrink.

    A constant in log Z_B changes no marginal, so a huge value earns no more than `tol` an edge.
    A gap that is all round-off can shrink no further, even if it is above `tol`.
    """
    allowed = max(tol * max(1.0, min(abs(lower), edges)), 3 * round_off)
    ratios = disagreement / AGREEMENT, (upper - lower) / allowed
    return (
        np.log(max(ratios[0], ratios[1], TERM_ERROR)) if ratios[0] + ratios[1] < np.inf else np.inf
    )


class Point:
    """Fields at both sides of a core."""

    def __init__(self, core: StableCore, left: Response, right: Response) -> None:
        self.core, self.left, self.right = core, left, right

    @classmethod
    def at(cls, core: StableCore, u: Floats, v: Floats) -> Self:
        return cls(core, Response.of(core.left, u), Response.of(core.right, v))

    @classmethod
    def across(cls, core: StableCore, u: Floats) -> Self:
        """The point whose right fields are the left nodes' messages."""
        left = Response.of(core.left, u)
        return cls(core, left, Response.of(core.right, core.log_weights + left.messages))

    @property
    def edge_logits(self) -> Floats:
        return self.left.fields + self.right.fields - self.core.log_weights

    @cached_property
    def bracket(self) -> Bracket:
        """The bounds, with β' ranging over the unit box."""
        return self._bracket(slopes=np.empty(0))

    @cached_property
    def slopes(self) -> Floats:
        """g, the slope in β of minus the dual objective."""
        slopes = np.empty(len(self.left.fields))
        self._bracket(slopes)
        return slopes

    def _bracket(self, slopes: Floats) -> Bracket:
        marginals = np.empty(len(self.left.fields))
        core = self.core
        *ends, noise = assess(
            core.log_weights, *self.left, *self.right, core.log_constant, marginals, slopes
        )
        return Bracket._make((*ends, marginals, noise))

    def tightened(self) -> Bracket:
        """The bounds, with β' ranging over one side's polytope, where greedy finds the maximum."""
        bracket, slopes = self.bracket, self.slopes
        saving = max(
            np.abs(slopes[side.greedy(slopes) != (slopes > 0)]).sum()
            for side in (self.core.left, self.core.right)
        )
        return bracket._replace(upper=bracket.upper - saving * (1 - 1e-12))


@vector_kernel
def assess(
    w: Floats,
    u: Floats,
    from_left: Floats,
    log_p: Floats,
    v: Floats,
    from_right: Floats,
    log_q: Floats,
    constant: float,
    marginals: Floats,
    slopes: Floats,
) -> tuple[float, float, float, float, float]:
    """Fill in a, and g if there is room, and return the numbers of the bracket."""
    total, magnitude = 0.0, abs(constant) + len(w) / 4
    for values in (log_p, log_q):
        for node in range(len(values)):
            total, magnitude = total + values[node], magnitude + abs(values[node])
    edge_terms, edge_entropy, excess, penalty, worst = 0.0, 0.0, 0.0, 0.0, 0
    floor, leads = max(len(w), 1) ** -0.5, 0
    for e in range(len(w)):
        leads += v[e] != w[e] + from_left[e]
    for e in range(len(w)):
        left_lead, right_lead = from_left[e] + w[e] - v[e], from_right[e] + w[e] - u[e]
        left_logit, right_logit = u[e] + from_left[e], v[e] + from_right[e]
        logit = left_logit - left_lead
        one, zero, softplus, tail = _coin(logit)
        a, not_a, left_softplus, left_ratio = one, zero, softplus, 1.0
        if leads:  # Just after a sweep there are none, and a = β.
            a, not_a, left_softplus, _ = _coin(left_logit)
            left_ratio = 1.0 / max(exp(-softplus - left_lead) + one, 1e-250)
        b, not_b, _, _ = _coin(right_logit)
        right_ratio = 1.0 / max(exp(min(logit, 0.0) - tail + right_lead) + zero, 1e-250)
        slope = left_ratio - right_ratio
        residual = abs(a - b) if a < 0.5 else abs(not_a - not_b)
        marginals[e] = a
        if len(slopes):
            slopes[e] = slope
        edge_terms += softplus
        edge_entropy += left_softplus - a * left_lead
        excess += slope * zero if slope > 0 else -slope * one
        penalty += residual * (1.0 + abs(left_lead) + abs(left_logit - right_logit))
        worst = max(worst, ordinal(residual / (a + floor)))
    total, noise = total + constant, TERM_ERROR * (magnitude + edge_terms)
    lower, upper = total - edge_entropy - penalty - noise, total - edge_terms + excess + noise
    return lower, upper, edge_terms - total, from_ordinal(worst), noise


@inline_kernel
def _coin(logit: float) -> tuple[float, float, float, float]:
    """σ(logit), σ(-logit), softplus(logit) and softplus(-|logit|)."""
    small = exp(-abs(logit))
    large, tail = 1.0 / (1.0 + small), log(1.0 + small)
    one, zero = (large, small * large) if logit > 0 else (small * large, large)
    return one, zero, max(logit, 0.0) + tail, tail
