"""The proposals that suit a model, with the most promising first. Each is built on demand."""

import math
from collections.abc import Iterator
from functools import cached_property, partial

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import reverse_cuthill_mckee

from betheopt.foundations.arrays import Floats, Ints, has_twin
from betheopt.foundations.errors import TooLargeError
from betheopt.foundations.montecarlo.sampler import Islands, Proposal
from betheopt.foundations.result import Result
from betheopt.stable.estimates.bethe_point import BethePoint, typical_messages
from betheopt.stable.estimates.sampling.determinants import (
    determinantal_proposal,
    determinantal_sides,
    k_dpp_proposal,
)
from betheopt.stable.estimates.sampling.matchings import matching_proposal
from betheopt.stable.estimates.sampling.plan import planned_proposal
from betheopt.stable.estimates.sampling.tempering import tempered
from betheopt.stable.messages.certificate import Point
from betheopt.stable.model.stable_model import StableModel

_SETUP = 1e6, 1e3  # nanoseconds to build a proposal: a base, and for each edge
_LIKELY = 5.0  # Edges with logits beyond this hardly tie their nodes together.
_URGENCY_NODES = 10_000
_URGENCY_PAIRS = 1_000_000


class Proposals:
    """The proposals for a model. Their samples are the edges that users see, packed as bits.

    Unless there is a `spectral` one, the model must have free edges.
    """

    def __init__(self, model: StableModel, bethe: Result | None, log_factor: float = 0.0) -> None:
        self.model, self.bethe, self.log_factor = model, bethe, log_factor
        self.setup = _SETUP[0] + _SETUP[1] * model.layout.size
        self.spectral = k_dpp_proposal(model)

    @cached_property
    def optimum(self) -> BethePoint:
        return BethePoint.of(self.model, self.bethe)

    def __iter__(self) -> Iterator[Proposal]:
        for proposal, order in [(self.spectral, None)] if self.spectral else self._on_free_edges():
            run = partial(self._packed, proposal, order)
            yield proposal._replace(run=run, log_scale=proposal.log_scale + self.log_factor)

    def _packed(
        self, proposal: Proposal, order: Ints | None, seeds: Ints, size: int, record: bool
    ) -> Islands:
        islands = proposal.run(seeds, size, record)
        values = islands.samples
        if record and order is not None:
            values = np.tile(self.model.reduction.base, (len(seeds), 1))
            values[:, self.model.reduction.free[order]] = islands.samples
        return islands._replace(samples=np.packbits(values[:, : self.model.layout.shown], axis=1))

    def _on_free_edges(self) -> Iterator[tuple[Proposal, Ints]]:
        core, (_, parts, point, result) = self.model.core, self.optimum
        guide = tempered(point) if result else point
        left, right, refusals = core.left, core.right, []
        is_rank_one = left.is_rank_one and right.is_rank_one
        if sides := determinantal_sides(core):
            shown = int(np.searchsorted(self.model.reduction.free, self.model.layout.shown))
            tilts = typical_messages(sides[1], guide.left if sides[1] is left else guide.right)
            yield determinantal_proposal(core, sides, tilts, shown)
        elif is_rank_one and (core.is_dense or not len(has_twin(left.owner, right.owner))):
            leader = int(len(left.ranks) > len(right.ranks))
            yield matching_proposal(guide, parts, leader, _priorities(guide, leader))
            return
        for leader in np.argsort([len(left.ranks), len(right.ranks)], kind="stable"):
            try:
                yield planned_proposal(guide, parts, leader, _priorities(guide, leader))
            except TooLargeError as error:
                refusals.append(error)
        if len(refusals) == 2 and not sides:
            raise refusals[0]


def _priorities(guide: Point, leader: int) -> Ints:
    """A number for each node of side `leader`, of which the least goes first."""
    lead, follow = (guide.core.left, guide.core.right)[:: 1 - 2 * leader]
    distances = np.abs(guide.left.logits)
    variances = 1 / (1 + np.cosh(np.minimum(distances, 50)))
    likely = distances < _LIKELY + math.log(len(distances)) / 4
    totals, shape = lead.reduce(np.add, variances), (len(lead.ranks), len(follow.ranks))
    if 2 * likely.sum() >= math.prod(shape) or len(totals) == 1:
        # Where all nodes compete, the least choosy go last, since any leftovers suit them.
        return np.argsort(np.argsort(totals.round(3), kind="stable"))
    rows, columns = lead.owner[likely], follow.owner[likely]
    graph = sp.csr_array((variances[likely], (rows, shape[0] + columns)), (sum(shape),) * 2)
    banded = np.argsort(reverse_cuthill_mckee(graph))[: shape[0]]
    if np.square(np.bincount(columns)).sum() < _URGENCY_PAIRS and len(totals) <= _URGENCY_NODES:
        return _by_urgency(graph[: shape[0], shape[0] :], totals, int(np.argmin(banded)))
    return banded


def _by_urgency(links: sp.csr_array, totals: Floats, node: int) -> Ints:
    """Next comes the node whose neighbours have been used the most, before it runs out of them."""
    shares = links.data / (np.bincount(links.indices, links.data)[links.indices] + 1e-100)
    overlaps = sp.csr_array((shares, links.indices, links.indptr), links.shape) @ links.T
    priorities, urgency = np.empty(len(totals), np.int64), np.zeros(len(totals))
    others, starts = overlaps.indices.astype(np.intp), overlaps.indptr.tolist()
    gains = np.rint(1e6 * overlaps.data / totals[others])  # Round-off must not break a tie.
    for turn in range(len(totals)):
        priorities[node], urgency[node] = turn, -np.inf
        row = slice(starts[node], starts[node + 1])
        urgency[others[row]] += gains[row]
        node = int(urgency.argmax())
    return priorities
