"""A matching model's Bethe minimum from its few edges that matter, with a bound on all of them.

What is negligible in Z need not be so in Z_B, where a fraction of a unit may flow round a long
cycle. So here the proof comes afterwards: it is the Lagrangian bound of the whole model.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, wraps
from typing import Any, ClassVar, Self, TypeVar, cast

import numpy as np

from betheopt.foundations.arrays import Floats, Ints
from betheopt.foundations.errors import ConvergenceError
from betheopt.foundations.kernels import kernel
from betheopt.foundations.settings import Settings
from betheopt.stable.messages.certificate import AT_REST, NEGLIGIBLE, TERM_ERROR, Point
from betheopt.stable.messages.matchings.sweeps import is_matching
from betheopt.stable.messages.prices import lagrangian_bound
from betheopt.stable.messages.result import Messages, StableResult, given_messages
from betheopt.stable.model.layout import Layout
from betheopt.stable.model.pruning import near_share
from betheopt.stable.model.stable_model import StableModel
from betheopt.stable.presolve.min_cost import FlowNetwork
from betheopt.stable.presolve.negligible import DEPTH, WORTHWHILE, Residual, cut
from betheopt.stable.presolve.recentring import WIDE
from betheopt.stable.presolve.reduction import Reduction, presolve

Verb = TypeVar("Verb", bound=Callable[..., StableResult])

_FEW_EDGES = 20_000  # So few take less time to solve than to prune.
_FEW_NEAR = 1 / 4  # of the edges. The heaviest flow costs as much as dozens of sweeps.
_REACH = 2 * DEPTH  # It leaves the Bethe prices room to differ from the flow's.
_LARGEST_POTENTIAL = 1e6  # Its round-off moves no marginal by more than 1e-9.
_SHARED = "log_z_bethe", "status", "history", "bound", "get_problem", "pseudo_dual"


def pruning(verb: Verb) -> Verb:
    """Make a verb leave out the edges that it can, and go on with all of them if it was wrong."""

    @wraps(verb)
    def on_pruned(model: StableModel, settings: Settings, **options: Any) -> StableResult:
        is_plain = settings.working_set and settings.method == "primal" and not settings.constraints
        applies = model.layout.size > _FEW_EDGES and is_plain and options.get("accelerate", True)
        applies = applies and is_matching(model) and near_share(model.all_log_weights) < _FEW_NEAR
        if not (applies and (residual := model.residual)):
            return verb(model, settings, **options)
        kept = residual.within(_REACH)
        is_few = len(kept) <= WORTHWHILE * residual.core.left.size
        if not (is_few and abs(residual.potentials).max() < _LARGEST_POTENTIAL):
            return verb(model, settings, **options)
        thin, start = _thinned(residual, kept), settings.warm_start
        if (given := given_messages(model, start)) is not None:
            skews = sum(residual.at_ends(kept)) / 2
            start = given[:, model.reduction.free[kept]] + [-skews, skews]
        try:
            inner = verb(thin, replace(settings, warm_start=start), **options)
        except ConvergenceError as error:
            error.result = error.result and PrunedResult.of(error.result, model, residual, kept)
            raise
        result = PrunedResult.of(inner, model, residual, kept)
        if cast(float, result.gap) <= settings.allowed_gap(result.log_z_bethe):
            return result
        start = settings.warm_start is not False and result.messages
        return verb(model, replace(settings, warm_start=start), **options)

    return cast(Verb, on_pruned)


def _thinned(residual: Residual, kept: Ints) -> StableModel:
    """A model of the kept edges alone, with each node's potential moved to presolve's constant."""
    left, right, _, constant, _ = residual.core
    at_rows, at_columns = np.split(residual.potentials[:-1], [len(left.ranks)])
    sides = (
        cut(left, kept).with_empty(left.log_empty - at_rows),
        cut(right, kept).with_empty(right.log_empty + at_columns),
    )
    thin = StableModel.assemble(*sides, Layout(len(kept)), None, -residual.costs(kept))
    reduction = cast(Reduction, presolve(thin.matroids, np.isin(kept, residual.taken)))
    noise = TERM_ERROR * abs(residual.potentials).sum()
    constant = math.fsum([constant, reduction.log_constant, *at_rows, *-at_columns, -noise])
    reduction = replace(reduction, log_constant=constant)
    return thin.replaced(presolved=reduction, residual=None, recentred=None)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class PrunedResult(StableResult):
    """The point of a thin model as a result of the whole, whose free edges `_kept` it has."""

    _thin: StableResult
    _kept: Ints
    _log_q: Floats

    @classmethod
    def of(cls, thin: StableResult, model: StableModel, residual: Residual, kept: Ints) -> Self:
        at_columns = residual.potentials[len(residual.core.left.ranks) : -1]
        log_q = _column_totals(thin.model, thin._point()) - at_columns
        marginals = np.zeros(residual.core.left.size)
        marginals[kept] = thin.edge_marginals
        marginals = model.reduction.extend(marginals)
        return cls(
            model=model,
            marginals=model.layout.wrap(marginals),
            edge_marginals=marginals,
            gap=max(lagrangian_bound(residual.core, log_q - 1) - thin.log_z_bethe, 0.0),
            _thin=thin,
            _kept=kept,
            _log_q=log_q,
            **{name: getattr(thin, name) for name in _SHARED},
        )

    def _messages(self) -> Messages:
        """Finite on every free edge. They are many, so they are found only if asked for."""
        (left, right, w, *_), reduction = self.model.core, self._thin.model.reduction
        u = w - self._log_q[right.owner]  # A column sends 1 / (q (1 - β)).
        u[self._kept[reduction.fixed_ones]] += DEPTH
        u[self._kept[reduction.free]] += np.logaddexp(0, self._thin._point().right.logits)
        pair = u - w / 2, left.messages(u)[0] + w / 2
        return Messages(*(self.model.reduction.extend(m, -np.inf, np.inf) for m in pair))

    messages: ClassVar[Any] = cached_property(_messages)  # type: ignore[misc]
    at_vertex: ClassVar[Any] = property(lambda self: self._thin.at_vertex)  # type: ignore[misc]


def _column_totals(thin: StableModel, point: Point) -> Floats:
    """log q of every right node: as good on the thin model as its point's, but near 0.

    Near a vertex the point's own may drift far, and bring in the edges that were left out. The
    bound grows with the odds of each arc against the one that its tail takes, and with nothing
    else. So any totals will do that raise no odds, except into a row's room below a sum of 1.
    """
    network, flow = FlowNetwork.of(thin.left, thin.right, thin.reduction.base)
    scores = FlowNetwork.scores(thin.left, thin.right, thin.all_log_weights)
    tails, heads, lefts, outside = network
    free, core = thin.reduction.free, point.core
    found = np.concatenate([np.zeros(lefts), thin.right.log_empty.clip(-WIDE), [0.0]])
    found[heads[free]] = point.right.log_p[core.right.owner]
    is_optional, is_own = np.zeros(outside + 1, dtype=bool), flow & (tails < lefts)
    for ends, side in (tails, core.left), (heads, core.right):
        is_optional[ends[free[side.first_edges]]] = side.optional
    is_free = flow | np.where(tails == outside, is_optional[heads], is_optional[tails])
    is_free[: thin.layout.size] = thin.reduction.extend(np.ones(len(free), bool), False, False)

    # Each row joins the vertex that it takes.
    places, levels = np.arange(outside + 1), np.zeros(outside + 1)
    places[tails[is_own]], levels[tails[is_own]] = heads[is_own], scores[is_own]
    gains, starts = scores - levels[tails], places[tails]
    odds = np.exp(np.where(is_free & ~is_own, gains - found[heads] + found[starts], -np.inf))
    rooms = (1 - np.bincount(tails, odds)).clip(0)[tails] / np.bincount(tails)[tails]
    gains -= np.log(np.where(is_own, 1, odds + rooms * (starts < outside) + np.exp(-NEGLIGIBLE)))
    idle = flow & (tails == outside)  # Such a column keeps its total.
    arcs = (np.append(*pair) for pair in [(starts, heads[idle]), (heads, starts[idle])])
    potentials = _raised(*arcs, np.append(gains, -gains[idle]), np.zeros(outside + 1))
    return potentials[-1] - potentials[lefts:-1]


@kernel
def _raised(tails: Ints, heads: Ints, gains: Floats, potentials: Floats) -> Floats:
    """The least potentials above these with π[tail] >= gain + π[head] (Bellman and Ford)."""
    for _ in range(len(potentials)):
        is_done = True
        for arc in range(len(gains)):
            needed = gains[arc] + potentials[heads[arc]]
            if needed > potentials[tails[arc]] + AT_REST:
                potentials[tails[arc]], is_done = needed, False
        if is_done:
            break
    return potentials
