"""The cheapest method for a part."""

import math
from collections.abc import Iterator

from betheopt.arrays import Floats
from betheopt.stable.counting.arborescences import Arborescences
from betheopt.stable.counting.discriminant import Discriminant
from betheopt.stable.counting.frontier import STATE_SECONDS, Frontier
from betheopt.stable.counting.glynn import Glynn
from betheopt.stable.counting.histogram import Histogram
from betheopt.stable.counting.ordering import Search, small_schedule
from betheopt.stable.counting.parts import Method, Part
from betheopt.stable.counting.rationals import Rationals
from betheopt.stable.counting.schedule import Graph

_SEARCH_SHARE = 0.3  # of the time that the best order so far would take
_SEARCH_BUDGET_SHARE = 0.02
_BEYOND_SEARCH = 3000  # Annealing has not been seen to save a larger factor.
_NO_SEARCH_SECONDS = 0.003


def cheapest(
    part: Part, log_weights: Floats, rationals: Rationals, marginals: bool, budget: float
) -> Method | None:
    """The method of least predicted cost, if any applies. Its search is a share of `budget`."""
    if part.small_side is not None:
        if "small" not in part.plans:
            part.plans["small"] = small_schedule(Graph(part), part.small_side)
        frontier = Frontier(part.plans["small"], log_weights, rationals, marginals)
        if frontier.seconds < _NO_SEARCH_SECONDS or not part.connected:
            return frontier
    methods = list(formulas(part, log_weights, rationals, marginals, budget))
    rival = min([budget, *(method.seconds for method in methods)])
    if rival > _NO_SEARCH_SECONDS or not methods:
        key = "search", rival
        if key not in part.plans:
            part.plans[key] = _search(Graph(part), rival, budget)
        if schedule := part.plans[key].best:
            methods.append(Frontier(schedule, log_weights, rationals, marginals))
    return min(methods, key=lambda method: method.seconds, default=None)


def formulas(
    part: Part, log_weights: Floats, rationals: Rationals, marginals: bool, budget: float
) -> Iterator[Method]:
    """The methods that need a special structure."""
    if Glynn.applies(part):
        yield (glynn := Glynn(part, log_weights, rationals, marginals))
        budget = min(budget, glynn.seconds)
    for side in (0, 1):
        if arcs := Arborescences.arcs_of(part, side, rationals):
            yield Arborescences(part, arcs, log_weights, rationals, marginals)
        elif Discriminant.applies(part, side):
            yield Discriminant(part, side, log_weights, rationals, marginals)
        if Histogram.applies(part, log_weights):
            yield Histogram(part, side, log_weights[0], rationals, marginals, budget)


def _search(graph: Graph, rival: float, budget: float) -> Search:
    search = Search(graph)
    hopeful = search.states * STATE_SECONDS < _BEYOND_SEARCH * rival
    complete = len(graph.ends) == math.prod(map(len, graph.part.nodes))
    if hopeful and not complete and graph.listing_seconds < rival:
        limit = min(_SEARCH_SHARE * rival, _SEARCH_BUDGET_SHARE * budget)
        search.improve(_SEARCH_SHARE * STATE_SECONDS, limit)
    return search
