"""Put the bounds together. Independent parts multiply, so each takes its own best theorem."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np
from scipy.special import expit

from betheopt.foundations.arrays import Floats
from betheopt.foundations.result import Bounds, Result
from betheopt.stable.estimates.bethe_point import BethePoint, recentring
from betheopt.stable.estimates.chain_rule import chain_rule
from betheopt.stable.estimates.entropy_bound import MARGIN, best_shifts, entropy_bound
from betheopt.stable.estimates.parts import Parts
from betheopt.stable.estimates.permanent_bounds import anari_rezaei, bregman, matching_parts
from betheopt.stable.messages.certificate import Point
from betheopt.stable.messages.result import settled
from betheopt.stable.model.stable_model import StableModel


@recentring(lambda *answer: shifted(*answer))
def bounds(model: StableModel, *, bethe: Result | None = None) -> Bounds:
    """Guaranteed bounds lower <= log Z <= upper.

    The lower one is log Z_B. For the upper, each independent part takes the least of the entropy
    bound, Z = Z_B on a tree, the chain rule for matchings, and for permanents the bounds of Bregman
    and of Anari and Rezaei.

    See `betheopt.bounds` for the options.
    """
    if known := settled(model):
        value = known.log_z_bethe
        reason = "only one configuration is valid" if value > -np.inf else str(known.witness)
        return Bounds(lower=value, upper=value, lower_theorem=reason, upper_theorem=reason)
    optimum = BethePoint.of(model, bethe)
    return bracket(optimum, *upper_bounds(optimum))


def shifted(inner: Bounds, model: StableModel, offset: float) -> Bounds:
    """The bounds for a model, from those for its `simplified` form, rounded outwards."""
    slack, lost = float(MARGIN * abs(offset)), model.simplified.lost if model.simplified else 0.0
    theorem = inner.upper_theorem + "; the negligible edges by their reduced costs" * (lost > 0)
    lower, upper = inner.lower + offset - slack, inner.upper + offset + slack + 2 * lost
    return replace(inner, lower=lower, upper=upper, upper_theorem=theorem)


def bracket(optimum: BethePoint, ceilings: Floats, theorems: str) -> Bounds:
    """The model's bounds, given an upper bound for each part."""
    terms = np.append(ceilings, optimum.point.core.log_constant)
    upper = float(terms.sum() + MARGIN * np.abs(terms).sum())
    lower, theorem = max(_lower_bounds(optimum), key=lambda bound: bound[0])
    return Bounds(
        lower=min(lower, upper), upper=upper, lower_theorem=theorem, upper_theorem=theorems
    )


def upper_bounds(optimum: BethePoint) -> tuple[Floats, str]:
    """The least upper bound on the log Z of each part, and the theorems that gave them."""
    _, parts, point, result = optimum
    core, ceilings = point.core, bethe_ceilings(point, parts)
    nodes = sum(parts.sum_nodes(side, np.ones(len(parts.nodes[side]))) for side in (0, 1))
    is_tree = (nodes > np.bincount(parts.edges)) & (result is not None)
    candidates = [("Z = Z_B on a tree", np.where(is_tree, ceilings, np.inf))]
    if not is_tree.all():
        matchings, permanents = matching_parts(core, parts)
        candidates.append(anari_rezaei(ceilings, parts, permanents))
        for side in 0, 1:
            shifts = best_shifts(point, side, ceilings.sum() if result else 0.0)
            values = entropy_bound(core, parts, side, shifts)
            candidates.append(("the entropy bound, at a dual point", values))
            if permanents.any():
                candidates += [
                    bregman(core, parts, permanents, side, s) for s in (0 * shifts, shifts)
                ]
            if (matchings & ~(permanents & bool(side))).any():  # A square gains little by turning.
                candidates.append(chain_rule(core, parts, matchings, side, shifts, ceilings))
    names, table = zip(*candidates, strict=True)
    # Theorems that tie up to round-off go to the first.
    winners = np.argmax(table <= np.min(table, axis=0) + 1e-12, axis=0)
    used = dict.fromkeys(names[winner] for winner in np.unique(winners))
    least = np.array(table)[winners, np.arange(parts.total)]
    return least, ("part by part: " if len(used) > 1 else "") + "; ".join(used)


def bethe_ceilings(point: Point, parts: Parts) -> Floats:
    """The certificate's upper bound on the log Z_B of each part, which holds at any point."""
    logits, slopes = point.edge_logits, point.slopes
    softplus = np.logaddexp(0, logits)
    excess = np.abs(slopes) * expit(np.where(slopes > 0, -logits, logits))
    sizes = np.abs(point.left.fields) + np.abs(point.right.fields) + 1
    ceilings = parts.sum_edges(excess - softplus + MARGIN * sizes * expit(logits))
    for side, response in enumerate((point.left, point.right)):
        ceilings += parts.sum_nodes(side, response.log_p + MARGIN * np.abs(response.log_p))
    return ceilings + MARGIN * parts.sum_edges(softplus + 0.25)


def _lower_bounds(optimum: BethePoint) -> Iterator[tuple[float, str]]:
    """Z_B where its theorem applies. Otherwise, the weight of any valid configuration."""
    model, _, point, result = optimum
    if result and result.bound:
        since = "" if result.bound.startswith("if ") else "since "
        yield result.log_z_bethe, f"Z_B <= Z, {since}{result.bound}"
        if result.status == "optimal":
            return
    yield -np.inf, "no valid configuration is known, and Z_B is no bound without stability"
    core, reduction = point.core, model.reduction
    sides = core.left, core.right
    guesses = (side.greedy(point.left.logits) for side in sides)
    for chosen in chain([reduction.restrict(reduction.base)], guesses):
        values = [side.log_values(chosen) for side in sides]
        terms = np.concatenate([*values, core.log_weights[chosen], [core.log_constant]])
        value = terms.sum() - MARGIN * np.abs(terms).sum()
        yield float(value), "the weight of one valid configuration"
