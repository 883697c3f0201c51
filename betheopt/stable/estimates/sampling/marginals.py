"""`true_marginals` for real-stable models: count the parts that are cheap, and sample the rest."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from betheopt.foundations.arrays import Floats, Mask, Seed, as_generator
from betheopt.foundations.clock import seconds_left
from betheopt.foundations.errors import ConvergenceError, ModelError
from betheopt.foundations.montecarlo.marginals import Method, TrueMarginals, check_options
from betheopt.foundations.settings import EXACT_SECONDS
from betheopt.stable.counting.plan import affordable_marginals, exact
from betheopt.stable.estimates.bethe_point import BethePoint, recentring
from betheopt.stable.estimates.sampling.chains import Walk, estimates
from betheopt.stable.estimates.sampling.cycles import cycle_walk
from betheopt.stable.estimates.sampling.swaps import swap_walk
from betheopt.stable.estimates.sampling.tempering import tempered
from betheopt.stable.estimates.sampling.worms import worm_walk
from betheopt.stable.messages.certificate import Point
from betheopt.stable.model.stable_model import StableModel

_COUNTING_SECONDS = 0.5  # An exact answer is worth so much more than the chain would take.


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class EdgeMarginals(TrueMarginals):
    """The `TrueMarginals` of a real-stable model.

    Attributes:
        model: The model that was asked about.
        edge_marginals, edge_stderr: The same as flat arrays, in the order of `model.edges`.

    Example:
        >>> import betheopt as bo
        >>> bo.true_marginals(bo.models.matching([[3, 1]])).unmatched_cols.round(3)
        array([0.4, 0.8])
    """

    model: StableModel
    edge_marginals: Floats
    edge_stderr: Floats

    @classmethod
    def of(cls, model: StableModel, means: Floats, errors: Floats) -> "EdgeMarginals":
        """From flat arrays, which may run on over hidden edges."""
        means, errors = means[: model.layout.shown], errors[: model.layout.shown]
        return cls(
            model=model,
            marginals=model.layout.wrap(means),
            stderr=model.layout.wrap(errors),
            max_stderr=float(errors.max(initial=0)),
            method="chain" if errors.any() else "exact",
            edge_marginals=means,
            edge_stderr=errors,
        )

    @property
    def unmatched_rows(self) -> Any:
        """For each row (left node), the chance that it takes no edge. It meets `atol` too."""
        return self.model.unmatched(0, self.edge_marginals)

    @property
    def unmatched_cols(self) -> Any:
        """The same for each column (right node)."""
        return self.model.unmatched(1, self.edge_marginals)


def _for_model(inner: EdgeMarginals, model: StableModel, _: float) -> EdgeMarginals:
    return EdgeMarginals.of(model, inner.edge_marginals, inner.edge_stderr)


@recentring(_for_model)
def true_marginals(
    model: StableModel, atol: float = 0.01, rng: Seed = 0, *, method: Method | None = None
) -> EdgeMarginals:
    """Each edge's chance under the model, to the standard error `atol`.

    See `betheopt.true_marginals` for the options.
    """
    check_options(atol, method)
    rng, reduction = as_generator(rng), model.reduction
    if method == "exact" or (method is None and not model.has_matroids):
        seconds = EXACT_SECONDS if seconds_left() == np.inf else max(seconds_left(), 1e-9)
        means = exact(model, marginals=True, max_seconds=seconds).edge_marginals
        if means is None:
            raise ModelError("no configuration has positive weight")
        return EdgeMarginals.of(model, means, np.zeros(len(means)))
    means, errors, rest = reduction.base.astype(float), np.zeros(model.layout.size), model
    if method is None:
        seconds = _COUNTING_SECONDS + 1e-9 * chain_work(model, 0.25 / atol**2)
        means = affordable_marginals(model, min(seconds, EXACT_SECONDS, seconds_left() / 2))
        rest = held(model, ~np.isnan(reduction.restrict(means)))
    if not len(free := rest.reduction.free):
        return EdgeMarginals.of(model, means, errors)
    walk = walk_on(rest, rng)
    cells = np.flatnonzero(walk.edges >= 0)
    try:
        for shares, stderrs, unseen in estimates(walk, atol, rng):
            means[free], errors[free], edges = 0.0, unseen, free[walk.edges[cells]]
            means[edges], errors[edges] = shares[cells], stderrs[cells]
    except ConvergenceError as error:
        error.result = EdgeMarginals.of(model, means, errors) if errors.any() else None
        raise
    return EdgeMarginals.of(model, means, errors)


def walk_on(model: StableModel, rng: np.random.Generator) -> Walk:
    """The Markov chain on a model's free edges."""
    if not model.has_matroids:
        raise ModelError("the chain needs each table's sets to be a matroid's bases; use bo.exact")
    core, reduction = model.core, model.reduction
    if core.left.flat and core.right.flat:
        return swap_walk(core, rng) or worm_walk(core, reduction.restrict(reduction.base), rng)
    if model.stability == "unchecked":  # Sweeps would settle in one mode of several.
        return cycle_walk(BethePoint.of(model, None).point, rng)
    return cycle_walk(tempered(Point.at(core, core.log_weights / 2, core.log_weights / 2)), rng)


def chain_work(model: StableModel, size: float) -> float:
    """Roughly the nanoseconds that the chain takes for so many independent draws."""
    left, right = model.reduction.left, model.reduction.right
    rank = max(side.ranks.max(initial=0) for side in (left, right))
    step = 10 if left.flat and right.flat else 1000 + 150 * float(rank)
    setup = left.size * (1500 if np.diff(model.core.log_weights).any() else 100)  # for scaling
    return setup + (1000 + 5 * size) * float(left.ranks.sum()) * step + 5000 * size


def held(model: StableModel, marks: Mask) -> StableModel:
    """The model with the marked free edges fixed as in its base."""
    if not marks.any():
        return model
    is_held, base = model.reduction.extend(marks, False, False), model.reduction.base
    forced, excluded = model.forced | (is_held & base), model.excluded | (is_held & ~base)
    return model.replaced(forced=forced, excluded=excluded)
