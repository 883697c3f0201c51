"""The proposals that suit a model, with the most promising first. Each is built on demand."""

from collections.abc import Iterator
from functools import cached_property, partial

import numpy as np

from betheopt.foundations.arrays import Ints, has_twin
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
from betheopt.stable.estimates.sampling.orders import orders
from betheopt.stable.estimates.sampling.plan import planned_proposal
from betheopt.stable.estimates.tempering import tempered
from betheopt.stable.messages.certificate import Point
from betheopt.stable.model.stable_model import StableModel

_SETUP = 1e6, 1e3  # nanoseconds to build a proposal: a base, and for each edge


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

    @cached_property
    def guide(self) -> Point:
        return tempered(self.optimum)

    def __iter__(self) -> Iterator[Proposal]:
        for proposal, order in [(self.spectral, None)] if self.spectral else self._on_free_edges():
            run = partial(self._packed, proposal, order)
            yield proposal._replace(run=run, log_scale=proposal.log_scale + self.log_factor)

    def _packed(
        self, proposal: Proposal, order: Ints | None, seeds: Ints, size: int, record: bool
    ) -> Islands:
        islands = proposal.run(seeds, size, record)
        if not record:
            return islands
        values = islands.samples
        if order is not None:
            values = np.tile(self.model.reduction.base, (len(seeds), 1))
            values[:, self.model.reduction.free[order]] = islands.samples
        return islands._replace(samples=np.packbits(values[:, : self.model.layout.shown], axis=1))

    def _on_free_edges(self) -> Iterator[tuple[Proposal, Ints]]:
        core, found = self.model.core, False
        for proposal in self._fast_paths():
            yield proposal
            found = True
        guide, refusal = self.guide, None
        for leader in np.argsort([len(core.left.ranks), len(core.right.ranks)], kind="stable"):
            try:
                for priorities in orders(guide, leader):
                    yield planned_proposal(guide, self.optimum.parts, leader, priorities)
                    found = True
            except TooLargeError as error:
                refusal = error
        if refusal and not found:
            raise refusal

    def _fast_paths(self) -> Iterator[tuple[Proposal, Ints]]:
        core = self.model.core
        left, right = core.left, core.right
        is_rank_one = left.is_rank_one and right.is_rank_one
        if sides := determinantal_sides(core):
            groups = sides[1]
            shown = int(np.searchsorted(self.model.reduction.free, self.model.layout.shown))
            point = self.guide
            tilts = typical_messages(groups, point.left if groups is left else point.right)
            yield determinantal_proposal(core, sides, tilts, shown)
        elif is_rank_one and (core.is_dense or not len(has_twin(left.owner, right.owner))):
            yield matching_proposal(self.guide, self.optimum.parts)
