"""Orders in which the nodes of the leading side may take their turns. No one order suits all."""

import math
from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import reverse_cuthill_mckee

from betheopt.foundations.arrays import Floats, Ints
from betheopt.stable.messages.certificate import Point

_LIKELY = 5.0  # Edges with logits beyond this hardly tie their nodes together.
_URGENCY_NODES = 10_000
_URGENCY_PAIRS = 1_000_000


def orders(guide: Point, leader: int) -> Iterator[Ints]:
    """Priorities for the nodes of side `leader`, of which the least goes first.

    The order that is most often the best comes first.
    """
    lead, follow = (guide.core.left, guide.core.right)[:: 1 - 2 * leader]
    distances = np.abs(guide.left.logits)
    variances = 1 / (1 + np.cosh(np.minimum(distances, 50)))
    likely = distances < _LIKELY + math.log(len(distances)) / 4
    totals, shape = lead.reduce(np.add, variances), (len(lead.ranks), len(follow.ranks))
    by_variance = np.argsort(np.argsort(-totals.round(3), kind="stable"))
    if 2 * likely.sum() >= math.prod(shape) or len(totals) == 1:
        # Where all nodes compete, the least choosy go last, since any leftovers suit them.
        yield by_variance.max() - by_variance
        if len(totals) > 1:
            yield by_variance
        return
    rows, columns = lead.owner[likely], follow.owner[likely]
    graph = sp.csr_array((variances[likely], (rows, shape[0] + columns)), (sum(shape),) * 2)
    banded = np.argsort(reverse_cuthill_mckee(graph))[: shape[0]]
    if np.square(np.bincount(columns)).sum() < _URGENCY_PAIRS and len(totals) <= _URGENCY_NODES:
        yield _by_urgency(graph[: shape[0], shape[0] :], totals, int(np.argmin(banded)))
    yield by_variance
    yield banded


def _by_urgency(links: sp.csr_array, totals: Floats, node: int) -> Ints:
    """Next comes the node whose neighbours have been used the most, before it runs out of them."""
    overlaps = sp.csr_array((links / (links.sum(axis=0) + 1e-100)) @ links.T)
    priorities, urgency = np.empty(len(totals), np.int64), np.zeros(len(totals))
    for turn in range(len(totals)):
        priorities[node], urgency[node] = turn, -np.inf
        row = slice(overlaps.indptr[node], overlaps.indptr[node + 1])
        urgency[overlaps.indices[row]] += overlaps.data[row] / totals[overlaps.indices[row]]
        node = int(np.argmax(urgency))
    return priorities
