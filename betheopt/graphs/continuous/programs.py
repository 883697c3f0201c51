"""Grids that cone programs solve one after another: from a cold start, or under constraints."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from betheopt.foundations.errors import ConvergenceError, ModelError
from betheopt.foundations.settings import Settings
from betheopt.graphs.continuous.grids import cells
from betheopt.graphs.continuous.grids.accuracy import ACCURACY, Answer
from betheopt.graphs.continuous.grids.refinement import affordable, on_grid, starting_placement
from betheopt.graphs.continuous.grids.windows import Placement
from betheopt.graphs.continuous.modelling import GridBeliefs
from betheopt.graphs.continuous.potentials import Integrand
from betheopt.graphs.model.factor_graph import FactorGraph
from betheopt.graphs.presolve.support import Infeasible
from betheopt.graphs.programs import solve as discrete
from betheopt.graphs.programs.program import MAX_CONES

_SOLVER_NOISE = 1e-8  # in a belief
_TRIAL_ENTRIES = 2**12
_WIDENINGS = 10  # of an infinite box's windows, each to five times their width


def most_entries(model: Integrand, settings: Settings) -> int:
    """The size of the finest grid. A working set needs only the largest table to fit a program."""
    if settings.warm_start is False or settings.constraints or not settings.working_set:
        return MAX_CONES
    widest = model.arities.max(initial=1)
    return min(cells.MAX_ENTRIES, cells.entries(model, int(MAX_CONES ** (1 / widest))))


@dataclass
class ByPrograms:
    """The method that answers for a grid with the factor graph's `solve`."""

    model: Integrand
    settings: Settings
    aim: float
    size: float = 1.0  # of the last value

    def __call__(self, graph: FactorGraph, placement: Placement) -> Answer:
        try:
            result = discrete.solve(graph, self._on(placement))
        except ConvergenceError as error:
            if error.result is None:
                raise
            result = error.result
        if result.marginals is None:
            raise Infeasible(result.witness)
        with np.errstate(divide="ignore"):
            logs = np.log(result.marginals)
        self.size = max(1.0, abs(result.log_z_bethe))
        if result.constrained and result.gap is not None and result.gap <= self.aim / 10:
            result = replace(result, status="optimal")
        envelope = logs if result.gap is None else None
        return Answer(result.log_z_bethe, logs, result, envelope, _SOLVER_NOISE, result.gap or 0.0)

    def first_placement(self) -> Placement:
        """Windows in which the constraints can be met.

        Raises:
            ModelError: If there are none.
        """
        model, settings = self.model, self.settings
        placement = starting_placement(model)
        if not settings.constraints:
            return placement
        # Constraints may give weight to a mode that has none without them.
        placement = placement._replace(pinned=True)
        ladder = affordable(model, _TRIAL_ENTRIES)
        for attempt in range(_WIDENINGS):
            ends = placement.windows.ends
            # Finer nodes also come nearer to the ends of a finite box.
            points = max(ladder[min(attempt, len(ladder) - 1)], int(placement.windows.spans.max()))
            with suppress(Infeasible):
                self(on_grid(model, placement, points), placement)
                return placement
            if (ends == placement.support).all() and points >= ladder[-1]:
                break
            placement = placement.widened(2 * np.diff(ends)[:, 0])
        raise ModelError(
            "no beliefs on any grid tried meet the constraints: they contradict each other or the "
            "model's support, or leave only beliefs that collapse to a point"
        )

    def _on(self, placement: Placement) -> Settings:
        """The settings, with constraints that see the beliefs on this placement's nodes."""
        settings = replace(self.settings, warm_start=self.settings.warm_start is not False)
        if (given := settings.constraints) is None:
            return settings
        # Nothing polishes a constrained point, and digits far below the grid's error are of no use.
        return replace(
            settings,
            constraints=lambda beliefs: given(GridBeliefs(beliefs, placement, self.model)),
            tol=max(settings.tol, min(self.aim, ACCURACY) / 50 / self.size),
        )
