"""The fields of one side at given marginals: the log-weights that give its nodes those marginals.

On the boundary of a node's polytope they are infinite, so we fit them at a point just inside.
"""

from functools import cached_property

import numpy as np
from scipy.special import expit, log_expit

from betheopt.foundations.arrays import Floats
from betheopt.foundations.clock import seconds_left
from betheopt.stable.messages.certificate import Response
from betheopt.stable.messages.fields import LEAST_MASS, scaling
from betheopt.stable.nodes.side import Side
from betheopt.stable.polytope.flats import Facet, affine_hull, flats
from betheopt.stable.polytope.separation import rank_cuts
from betheopt.stable.programs.cuts import Cuts

_ROUNDS = 6  # Each reads the nearly tight inequalities anew,
_STEPS = 30  # and then takes this many steps at most.
_LEAST_ROOM = 1e-3  # between the centre and a facet; on the affine hull there is none


class Fitter:
    """Fits one side's fields, and keeps the rank inequalities that marginals have broken."""

    def __init__(self, side: Side) -> None:
        self.side, self.broken = side, dict[bytes, Facet]()
        if not all(batch.is_matroid for batch in side.batches):
            self.broken = {facet.key: facet for facet in affine_hull(side)}

    @cached_property
    def _centre(self) -> Floats:
        """A lopsided node's own marginals are near a facet, and a few bases make a safer centre."""
        side, rng = self.side, np.random.default_rng(0)
        bases = [side.greedy(rng.normal(size=side.size)) for _ in range(16)]
        return (expit(Response.of(side, np.zeros(side.size)).logits) + np.mean(bases, axis=0)) / 2

    def cuts(self, response: Response) -> Cuts:
        """The inequalities that were broken, and those that are nearly tight at these fields."""
        cuts = Cuts.of(self.side, [*self.broken.values(), *flats(self.side, response.fields)])
        tight = cuts.weights(expit(response.logits)) > 0
        return cuts.only(tight | (np.arange(len(tight)) < len(self.broken)))

    def separate(self, beta: Floats, tolerance: float, *guides: Floats) -> bool:
        """Whether β breaks a new inequality among the `guides`' flats or, with none, any at all."""
        found = [flat for guide in guides for flat in flats(self.side, guide)]
        for node, edges, cut in () if guides else rank_cuts(self.side, beta, tolerance):
            order = np.argsort(edges)
            found.append(Facet(node, edges[order], cut.coefficients[order], cut.bound))
            if (cut.coefficients == 1).all():
                own = np.flatnonzero(self.side.owner == node)
                found[-1] = Facet.of_set(self.side, node, own, np.isin(own, edges), cut.bound)
        count = len(self.broken)
        for facet in found:
            if facet.coefficients @ beta[facet.edges] > facet.bound + tolerance:
                self.broken[facet.key] = facet
        return len(self.broken) > count

    def fields(self, beta: Floats, near: Response, inset: float, rough: float = 0.0) -> Response:
        """The fields at β, starting from `near`, which are for marginals like it.

        A side with rank inequalities first moves the share `inset` of the way to its centre, and
        may miss that point by `rough` in all. If the fit shows β to be outside the polytope,
        `broken` gains an inequality.
        """
        side, ones, zeros = self.side, beta, 1 - beta
        if not side.cardinalities:
            # Round-off may have left β just outside, and the move must make up for that too.
            cuts = Cuts.of(side, [*self.broken.values(), *flats(side, beta)])
            room = np.maximum(cuts.bounds - cuts.matrix @ self._centre, _LEAST_ROOM)
            inset += 2 * ((cuts.matrix @ beta - cuts.bounds) / room).max(initial=0)
            inwards = inset * (self._centre - beta)
            ones, zeros = ones + inwards, zeros - inwards
        log_ones, log_zeros = (np.log(np.maximum(m, LEAST_MASS)) for m in (ones, zeros))
        logits = log_ones - log_zeros
        response = Response.of(side, self._guess(near, log_ones, logits))
        if (rank_one := side.ranks == 1).all():
            return response
        logits = np.where(rank_one[side.owner], response.logits, logits)
        goal = max(inset / 10 + 1e-14 * side.size, 0 if side.cardinalities else rough)
        misfit = np.inf
        for _ in range(_ROUNDS):
            last, (response, misfit) = misfit, self._scale(response, logits, goal)
            if misfit <= goal or seconds_left() <= 0 or self.separate(beta, inset, response.fields):
                return response
            if misfit > last / 2:
                break
        if misfit > 100 * goal:  # So bad a fit suggests an inequality that the fields do not show.
            self.separate(beta, inset)
        return response

    def _guess(self, near: Response, log_ones: Floats, logits: Floats) -> Floats:
        """Fields that are exact at a node that takes one edge, or at most one."""
        side = self.side
        slacks = np.maximum(1 - side.reduce(np.add, np.exp(log_ones)), LEAST_MASS)
        log_p = np.where(side.optional, side.log_empty - np.log(slacks), near.log_p)
        exact = log_ones + log_p[side.owner]
        if not side.cardinalities:  # The node has a value for each edge.
            exact += near.fields - log_expit(near.logits) - near.log_p[side.owner]
        return np.where((side.ranks == 1)[side.owner], exact, logits - near.messages)

    def _scale(self, start: Response, logits: Floats, goal: float) -> tuple[Response, float]:
        """Accelerated steps that match the logits, and the logarithms of the small slacks."""
        side, wanted = self.side, expit(logits)
        cuts = Cuts.of(side, [*self.broken.values(), *flats(side, start.fields)])
        weights = np.maximum(cuts.weights(wanted), cuts.weights(expit(start.logits)))
        log_slacks, normals = cuts.log_slacks(wanted), cuts.matrix.T

        def slow_modes(marginals: Floats) -> Floats:
            return normals @ (weights * (cuts.log_slacks(marginals) - log_slacks))

        steps = scaling(side, logits, start.fields, slow_modes)
        trial = best = next(steps)
        for _ in range(_STEPS):
            if trial.misfit <= goal or seconds_left() <= 0:
                return trial.response, trial.misfit
            trial = next(steps)
            best = trial if trial.objective <= best.objective + 1e-12 else best
        return best.response, best.misfit
