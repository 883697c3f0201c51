"""From a certified point to the result that the user sees."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, wraps
from itertools import product
from typing import Any, ClassVar, Concatenate, Literal, NamedTuple, ParamSpec

import numpy as np
from scipy.sparse.linalg import LinearOperator
from scipy.special import softmax

from betheopt.foundations.arrays import Floats, as_floats, refuse
from betheopt.foundations.errors import ConvergenceError, ModelError, TooLargeError
from betheopt.foundations.report import Rows
from betheopt.foundations.result import MaybeNone, Result
from betheopt.foundations.settings import Settings
from betheopt.stable.messages.certificate import Bracket, Point
from betheopt.stable.messages.covariance import covariance_operator, is_near_vertex
from betheopt.stable.model.stable_model import StableModel
from betheopt.stable.nodes.listing import BASES_LIMIT
from betheopt.stable.presolve.core import StableCore
from betheopt.stable.presolve.reduction import Reduction

Options = ParamSpec("Options")

THEOREMS = {
    "proved": "every node is real stable (Straszak and Vishnoi)",
    "not refuted": "if every table is real stable, which is not refuted but not proved",
    "unchecked": None,
}


class Messages(NamedTuple):
    """Log-likelihood ratios, in the order of `model.edges`, with half of each weight at each side.

    An edge's belief is σ(to_left + to_right). Fixed edges have infinite messages. A point process
    or an assignment may have more messages than edges: the rest go to axes or to spare places.
    """

    to_left: Floats
    to_right: Floats


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class StableResult(Result):
    """The result of `solve` or `spa` for a real-stable model.

    Attributes:
        model: The model that was solved.
        edge_marginals: `marginals` as a flat array, in the order of `model.edges`.
        pseudo_dual: F_# at `messages`. At a fixed point it is -log Z_B (Theorem 22).

    Example:
        >>> import betheopt as bo
        >>> result = bo.spa(bo.models.matching([[0.6, 0.3]], unmatched_rows=0.1))
        >>> result.marginals.round(6), result.unmatched_rows.round(6)
        (array([[0.6, 0.3]]), array([0.1]))
    """

    model: StableModel
    edge_marginals: Floats | MaybeNone = None
    pseudo_dual: float | None = None
    # The result for `model.recentred`, if there is one, whose messages have kept their digits.
    _recentred: "StableResult | None" = field(default=None)

    def _is_near_vertex(self) -> bool:
        """Whether some marginals are at or near a vertex, where they are overconfident."""
        return self.messages is not None and is_near_vertex(self._point())

    # Not a field here: it would cost more than solving a small model does.
    at_vertex: ClassVar[Any] = cached_property(_is_near_vertex)  # type: ignore[misc]

    @cached_property
    def covariance(self) -> LinearOperator:
        """The derivative of `edge_marginals` in the log-weights, which is the Hessian of log Z_B.

        It is a symmetric operator over `model.edges`, and estimates the edges' covariance. Fixed
        edges and parts at a vertex have none. Where two vertices tie, the marginals jump and have
        no derivative. It is then 0 on a lone cycle of a permanent, and may be huge elsewhere.

        Raises:
            ModelError: If the model is infeasible, or was solved under side constraints.

        Example:
            >>> import betheopt as bo
            >>> result = bo.spa(bo.models.permanent([[3, 1]]))
            >>> (result.covariance @ [1, 0]).round(6)
            array([ 0.1875, -0.1875])
        """
        if self._recentred:
            return self._recentred.covariance
        if self.pseudo_dual is None:
            raise ModelError(
                f"there is no covariance: {self.witness or 'side constraints were given'}"
            )
        return covariance_operator(self.model, self._point())

    @property
    def is_constrained(self) -> bool:
        """Whether the marginals obey side constraints."""
        return self.pseudo_dual is None and self.marginals is not None

    @property
    def unmatched_rows(self) -> Any:
        """For each row (left node), the chance that it takes no edge; 0 unless it may."""
        return None if self.marginals is None else self.model.unmatched(0, self.edge_marginals)

    @property
    def unmatched_cols(self) -> Any:
        """The same for each column (right node)."""
        return None if self.marginals is None else self.model.unmatched(1, self.edge_marginals)

    def node_beliefs(
        self, side: Literal["left", "right"], node: int
    ) -> dict[tuple[Any, ...], float]:
        """One node's distribution over the sets of edges that it may take.

        Args:
            side: The side that the node is on; rows are on the left.
            node: Its number there.

        Returns:
            `{(edge, ...): probability}`.

        Raises:
            TooLargeError: If the node has too many such sets to list.

        Example:
            >>> import betheopt as bo
            >>> beliefs = bo.spa(bo.models.permanent([[3, 1]])).node_beliefs("left", 0)
            >>> round(beliefs[((0, 1),)], 6)
            0.25
        """
        exact = self._recentred or self
        return _node_beliefs(exact.model, exact.messages, side, node)

    def lines(self) -> Iterator[str]:
        yield from super().lines()
        if self.model.note:
            yield f"  {self.model.note}"
        if self.is_constrained:
            yield "  The marginals obey side constraints, so this is no bound on Z."
        if self.model.stability == "unchecked":
            yield "  A table was not checked: this is no bound on Z, and may be a local minimum."

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in super().__getstate__().items() if key != "covariance"}

    def _point(self) -> Point:
        exact = self._recentred or self
        core, restrict = exact.model.core, exact.model.reduction.restrict
        return Point.at(core, *(restrict(m) + core.log_weights / 2 for m in exact.messages))


def recentring_minimum(
    verb: Callable[Concatenate[StableModel, Settings, Options], StableResult],
) -> Callable[Concatenate[StableModel, Settings, Options], StableResult]:
    """Make a verb work on `model.recentred`, where huge constants would swallow every digit."""

    @wraps(verb)
    def on_recentred(
        model: StableModel, settings: Settings, /, *args: Options.args, **options: Options.kwargs
    ) -> StableResult:
        if not (centred := model.recentred) or settings.constraints:
            return verb(model, settings, *args, **options)

        def restored(result: StableResult) -> StableResult:
            result = replace(result, model=model, _recentred=result, witness=model.witness)
            if result.messages is None or result.pseudo_dual is None:
                return result
            to_left, to_right = result.messages
            return replace(
                result,
                log_z_bethe=result.log_z_bethe + centred.offset,
                pseudo_dual=result.pseudo_dual - centred.offset,
                history=Rows(s._replace(value=s.value + centred.offset) for s in result.history),
                messages=Messages(to_left + centred.skew, to_right - centred.skew),
            )

        if not isinstance(settings.warm_start, bool | Result):
            settings = replace(settings, warm_start=True)
        try:
            inner = verb(centred.model, settings, *args, **options)
            # The offset may cancel most of the value, to which the tolerance is relative.
            allowed = settings.allowed_gap(inner.log_z_bethe + centred.offset)
            if inner.gap and inner.gap > allowed:
                tol = settings.tol * allowed / settings.allowed_gap(inner.log_z_bethe) / 2
                inner = verb(centred.model, replace(settings, tol=tol), *args, **options)
            return restored(inner)
        except ConvergenceError as error:
            error.result = error.result and restored(error.result)
            raise

    return on_recentred


def settled(model: StableModel, kind: type[StableResult] = StableResult) -> StableResult | None:
    """The result, if presolve has left nothing to solve."""
    reduction = model.presolved
    if not isinstance(reduction, Reduction):
        return kind(
            model=model,
            log_z_bethe=-np.inf,
            marginals=None,
            gap=0.0,
            status="infeasible",
            witness=model.witness,
        )
    if len(reduction.free):
        return None
    value, none = model.core.log_constant, np.zeros(0)
    return result_of(model, Bracket(value, value, -value, 0.0, none), none, none, kind=kind)


def answer(
    model: StableModel,
    point: Point,
    bracket: Bracket,
    converged: bool = True,
    kind: type[StableResult] = StableResult,
    **fields: Any,
) -> StableResult:
    """The result at a point."""
    to_left = point.core.log_weights * -0.5
    to_right = to_left + point.right.fields
    to_left += point.left.fields
    return result_of(model, bracket, to_left, to_right, converged, kind, **fields)


def result_of(
    model: StableModel,
    bracket: Bracket,
    to_left: Floats,
    to_right: Floats,
    converged: bool = True,
    kind: type[StableResult] = StableResult,
    **fields: Any,
) -> StableResult:
    """The result of the messages on the free edges, or on all of them.

    Without stability, a closed bracket shows only stationarity.
    """
    marginals, stability = bracket.marginals, model.stability
    if not bracket.feasible:  # Any configuration still gives a lower bound.
        left, right, w, constant, _ = model.core
        base = model.reduction.restrict(model.reduction.base)
        value = left.log_values(base).sum() + right.log_values(base).sum() + w[base].sum()
        bracket = bracket._replace(lower=value + constant)
    if len(marginals) < model.layout.size:
        marginals = model.reduction.extend(marginals)
        to_left, to_right = (
            model.reduction.extend(m, -np.inf, np.inf) for m in (to_left, to_right)
        )
    marginals, convex = marginals[: model.layout.shown], stability != "unchecked"
    return kind(
        model=model,
        log_z_bethe=float(bracket.lower),
        marginals=model.layout.wrap(marginals),
        edge_marginals=marginals,
        gap=float(bracket.gap) if convex else None,
        status=("optimal" if convex else "stationary") if converged else "unconverged",
        bound=THEOREMS[stability],
        messages=Messages(to_left, to_right),
        pseudo_dual=bracket.pseudo_dual,
        **fields,
    )


def first_fields(model: StableModel, core: StableCore, warm_start: Any) -> Floats:
    """The left fields to start from: those of earlier messages, or else the weights."""
    if (pair := given_messages(model, warm_start)) is None:
        return core.log_weights.copy()
    to_left = model.reduction.restrict(pair[0])
    return np.where(np.abs(to_left) < 1e100, to_left, core.log_weights / 2) + core.log_weights / 2


def given_messages(model: StableModel, warm_start: Any) -> Floats | None:
    """The messages that `warm_start` holds, if any, as the two rows of an array."""
    if isinstance(warm_start, StableResult):
        warm_start = warm_start._recentred or warm_start
    given = warm_start.messages if isinstance(warm_start, Result) else warm_start
    if given is None or isinstance(given, bool):
        return None
    pair = as_floats(given, "warm_start")
    if pair.shape != (2, model.layout.size):
        raise ModelError(
            f"warm_start must hold two messages for each of {model.layout.size} edges, "
            f"but has shape {pair.shape}"
        )
    refuse(np.isnan(pair), "warm_start", "is NaN")
    return pair


def _node_beliefs(
    model: StableModel, messages: Any, side: str, node: int
) -> dict[tuple[Any, ...], float]:
    """b(S) ∝ f(S) exp(Σ_S fields): a product over the pieces that presolve cut the node into."""
    if side not in ("left", "right"):
        raise ModelError(f"side must be 'left' or 'right', not {side!r}")
    reduction, whole = model.reduction, getattr(model, side)
    if node not in range(model.node_count(side == "right")):
        raise ModelError(f"the {side} side has no node {node!r}")
    own = whole.numbers[whole.owner] == node
    fields = reduction.restrict(getattr(messages, f"to_{side}") + model.all_log_weights / 2)
    pieces = getattr(reduction, side).minors(
        reduction.restrict(reduction.base), reduction.restrict(own) - 1, outside=0
    )
    factors = [[(reduction.fixed_ones[own[reduction.fixed_ones]], 1.0)]]
    for table in (piece.tabulate() for piece in pieces):
        for positions, rows, bases in table.each():
            edges = table.edges[positions]
            chances = softmax(table.log_f[rows] + bases @ fields[edges])
            chosen = [reduction.free[edges[base]] for base in bases]
            factors.append(list(zip(chosen, chances, strict=True)))
    if math.prod(map(len, factors)) > BASES_LIMIT:
        raise TooLargeError(f"the node has more than {BASES_LIMIT:,} bases to list")
    beliefs: dict[tuple[Any, ...], float] = {}
    for choice in product(*factors):
        edge_sets, shares = zip(*choice, strict=True)
        edges = np.sort(np.concatenate(edge_sets))
        key = tuple(model.layout.keys(edges[edges < model.layout.shown]))
        beliefs[key] = beliefs.get(key, 0.0) + float(math.prod(shares))
    return beliefs
