"""The true partition function of a real-stable model."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from betheopt.foundations.arrays import Floats
from betheopt.foundations.clock import check_time, checked_seconds
from betheopt.foundations.errors import ConvergenceError, TooLargeError
from betheopt.foundations.progress import progress
from betheopt.foundations.residues import logarithm, product
from betheopt.foundations.result import Exact, MaybeNone
from betheopt.foundations.settings import EXACT_SECONDS
from betheopt.stable.counting.determinants.arborescences import Arborescences
from betheopt.stable.counting.determinants.discriminant import Discriminant
from betheopt.stable.counting.frontier.ordering import best_schedule, small_schedule
from betheopt.stable.counting.frontier.recursion import EDGE_SECONDS, Frontier
from betheopt.stable.counting.frontier.schedule import NodeGraph
from betheopt.stable.counting.frontier.small import FEW_ROWS, small_sums
from betheopt.stable.counting.matrices.glynn import Glynn
from betheopt.stable.counting.matrices.histogram import Histogram
from betheopt.stable.counting.matrices.matchings import Matching, Rooks
from betheopt.stable.counting.matrices.subsets import Subsets
from betheopt.stable.counting.method import Advance, Method, Sum, Task
from betheopt.stable.counting.parts import Part, parts_of
from betheopt.stable.counting.rationals import Rationals, number_type
from betheopt.stable.model.padding import Recentred
from betheopt.stable.model.stable_model import StableModel
from betheopt.stable.presolve.reduction import Reduction

_ACCIDENT_SECONDS = 0.05  # What an integer may cost when only huge floats make it one.
_SMALL_SECONDS, _SMALL_CELLS = 0.02, 100_000  # the most that a small model costs, and holds
_WHOLE_SECONDS = 0.1  # what a small model may spend on the marginals of its negligible edges
_SEARCH_SHARE = 0.03  # of the budget, for the order of one part
_SEARCH_SECONDS = 0.003  # the least that a search for an order costs

_Answer = tuple[float, int | Fraction | None, Any, str]  # log Z, the count, marginals, the method


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class StableExact(Exact):
    """The true partition function of a real-stable model.

    Attributes:
        model: The model that was counted.
        edge_marginals: `marginals` as a flat array, in the order of `model.edges`.

    Example:
        >>> import betheopt as bo
        >>> bo.exact(bo.models.permanent([[1, 2], [3, 4]]), marginals=True).edge_marginals.round(3)
        array([0.4, 0.6, 0.6, 0.4])
    """

    model: StableModel
    edge_marginals: Floats | MaybeNone = None

    @property
    def unmatched_rows(self) -> Any:
        """For each row (left node), the chance that it takes no edge; None without marginals."""
        return None if self.marginals is None else self.model.unmatched(0, self.edge_marginals)

    @property
    def unmatched_cols(self) -> Any:
        """The same for each column (right node)."""
        return None if self.marginals is None else self.model.unmatched(1, self.edge_marginals)


def exact(
    model: StableModel, marginals: bool = False, max_seconds: float = EXACT_SECONDS
) -> StableExact:
    """Z = c ∏ Z_K over the independent parts K, each by the cheapest method that applies.

    See `betheopt.exact` for the options.
    """
    checked_seconds(max_seconds)
    simple = model.simplified
    if marginals and simple and simple.lost and _is_small(model):
        with suppress(TooLargeError):
            return _exact(model, model.recentred, True, min(max_seconds, _WHOLE_SECONDS))
    return _exact(model, simple, bool(marginals), float(max_seconds))


def _exact(
    model: StableModel, centred: Recentred | None, marginals: bool, seconds: float
) -> StableExact:
    summed = centred.model if centred else model.countable
    found = _small(summed, marginals, seconds)
    log_z, count, chances, method = found or _by_parts(summed, marginals, seconds)
    flat = chances[: model.layout.shown] if marginals and log_z > -math.inf else None
    return StableExact(
        model=model,
        log_z=log_z + centred.offset if centred else log_z,
        count=count,
        marginals=None if flat is None else model.layout.wrap(flat),
        edge_marginals=flat,
        method=method,
    ).noted(model.note)


def affordable_marginals(model: StableModel, seconds: float) -> Floats:
    """The true marginals of all the edges of a feasible model, with NaN on the parts that are dear.

    The parts share the nominal `seconds` by their sizes, and the small ones pass on what they save.
    """
    if found := _small(model, True, seconds):
        return found[2]
    reduction, parts = parts_of(model.reduction)
    rationals, log_weights = Rationals(model, reduction), reduction.restrict(model.all_log_weights)
    chances, edges = np.full(len(log_weights), np.nan), len(log_weights)
    for part in sorted(parts, key=lambda part: len(part.edges)):
        share, edges = seconds * len(part.edges) / edges, edges - len(part.edges)
        if share > EDGE_SECONDS * len(part.edges):  # No method is quicker than that.
            method = cheapest(Task(part, log_weights[part.edges], rationals, True), share)
            if method and method.seconds <= share:
                seconds -= method.seconds
                with suppress(ConvergenceError):  # A mixed discriminant may cancel too much.
                    chances[part.edges] = method.evaluate(lambda _: check_time()).marginals
        check_time()
    return reduction.extend(chances)


def _is_small(model: StableModel) -> bool:
    """Whether it has cardinality nodes only, few cells, and either few rows or few in each line."""
    left, right = model.left.flat, model.right.flat
    if not (left and right) or model.layout.size > _SMALL_CELLS:
        return False
    fewer, more = sorted((len(left[2]), len(right[2])))
    return fewer <= FEW_ROWS or int(np.count_nonzero(~model.forbidden)) <= FEW_ROWS * more


def _small(model: StableModel, marginals: bool, seconds: float) -> _Answer | None:
    """The sums in one compiled call, if the model is small and has no count."""
    if seconds <= _SMALL_SECONDS or not _is_small(model) or number_type(model):
        return None
    sides, logs = (model.left.flat, model.right.flat), model.all_log_weights
    log_z, chances, by_subsets = small_sums(*sides, logs, model.forced, model.excluded, marginals)
    method = Subsets if by_subsets else Frontier
    return None if math.isnan(log_z) else (log_z, None, chances, method.name)


def _by_parts(model: StableModel, marginals: bool, max_seconds: float) -> _Answer:
    if not isinstance(model.presolved, Reduction):
        return -math.inf, 0, None, "presolve"
    reduction, parts = parts_of(model.presolved)
    rationals, budget = Rationals(model, reduction), min(max_seconds, 1e15)
    methods = _plan(parts, rationals, marginals, budget)
    seconds = sum(method.seconds for method in methods)
    names = ", ".join(dict.fromkeys(method.name for method in methods)) or "presolve"

    with _advancing("exact", seconds) as advance:
        sums = [method.evaluate(advance) for method in methods]
    logs, chances = [found.log_z for found in sums], np.empty(len(reduction.free))
    for part, found in zip(parts, sums, strict=True):
        chances[part.edges] = found.marginals
    if -math.inf in logs:  # Presolve cannot rule this out if some table is not a matroid.
        return -math.inf, 0, None, names
    log_z = math.fsum(
        [*logs, reduction.log_constant, model.all_log_weights[reduction.fixed_ones].sum()]
    )
    count = _count(rationals, methods, sums, seconds, budget) if rationals.kind else None
    return log_z if count is None else logarithm(count), count, reduction.extend(chances), names


def _plan(parts: list[Part], rationals: Rationals, marginals: bool, budget: float) -> list[Method]:
    log_weights = rationals.reduction.restrict(rationals.model.all_log_weights)
    methods, seconds = [], 0.0
    for part in parts:
        check_time()
        method = cheapest(Task(part, log_weights[part.edges], rationals, marginals), budget)
        seconds += method.seconds if method else math.inf
        if method is None or seconds > budget:
            cost = (
                f"about {seconds:.2g} seconds or more, past max_seconds={budget:g}"
                if seconds < math.inf
                else f"too much memory, or far more than max_seconds={budget:g}"
            )
            raise TooLargeError(
                f"counting exactly would take {cost}; bo.estimate gives Z with an error bar, "
                "bo.bounds a guaranteed bracket, and bo.true_marginals the marginals"
            )
        methods.append(method)
    return methods


def cheapest(task: Task, budget: float) -> Method | None:
    """The method of least predicted cost, if any applies. Its search is a share of `budget`."""
    part = task.part
    if part.small_side is not None:
        frontier = Frontier(task, small_schedule(NodeGraph(part), part.small_side))
        if frontier.seconds < _SEARCH_SECONDS or not part.connected:
            return frontier
    methods = [method for method in formulas(task, budget) if method.seconds < math.inf]
    rival = min([budget, *(method.seconds for method in methods)])
    is_dear = rival > max(_SEARCH_SECONDS if methods else 0, EDGE_SECONDS * len(part.edges))
    if is_dear and (schedule := best_schedule(NodeGraph(part), rival, _SEARCH_SHARE * budget)):
        methods.append(Frontier(task, schedule))
    return min(methods, key=lambda method: method.seconds, default=None)


def formulas(task: Task, budget: float) -> Iterator[Method]:
    """The methods that need a special structure."""
    if Matching.applies(task.part):
        for kind in (Rooks, Glynn, Subsets):
            yield (method := kind(task))
            budget = min(budget, method.seconds)
    for side in (0, 1):
        if arcs := Arborescences.arcs_of(task.part, side, task.rationals):
            yield Arborescences(task, arcs)
        elif Discriminant.applies(task.part, side):
            yield Discriminant(task, side)
        if Histogram.applies(task.part, task.log_weights):
            yield Histogram(task, side, budget)


def _count(
    rationals: Rationals, methods: list[Method], sums: list[Sum], spent: float, budget: float
) -> int | Fraction | None:
    """Z in exact arithmetic, if that is affordable."""
    if rationals.whole_by_accident:
        budget = min(budget, _ACCIDENT_SECONDS + 5 * spent)
    jobs, seconds = [], rationals.seconds()
    for method, found in zip(methods, sums, strict=True):
        if seconds <= budget:
            jobs.append(method.count(found, budget - seconds))
            seconds += jobs[-1].seconds
    if seconds > budget:
        return None
    with _advancing("exact count", seconds) as advance:
        factors = [*rationals.factors(), *(job.run(advance) for job in jobs)]
    top, bottom = product(f.numerator for f in factors), product(f.denominator for f in factors)
    return top // bottom if rationals.kind is int else Fraction(top, bottom)


@contextmanager
def _advancing(label: str, seconds: float) -> Iterator[Advance]:
    """A way to report nominal seconds, which moves a progress bar and reads the clock."""
    with progress(label, "nominal seconds", seconds) as move:

        def advance(spent: float) -> None:
            move(spent)
            check_time()

        yield advance
