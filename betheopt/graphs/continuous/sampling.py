"""`estimate` and `sample` for continuous models: draw cells of a grid, and then points in them.

The points are weighed by the true density over the cells' tables, so the grid's coarseness adds
to the variance and not to the bias.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp

from betheopt.foundations.arrays import Floats, Ints, Seed, frozen
from betheopt.foundations.errors import ConvergenceError, ModelError
from betheopt.foundations.montecarlo.estimation import Estimate
from betheopt.foundations.montecarlo.sampler import generator
from betheopt.foundations.montecarlo.samples import Samples, checked_size
from betheopt.foundations.progress import progress
from betheopt.graphs.continuous.grids.averages import averaged, rough_axes
from betheopt.graphs.continuous.grids.cells import MAX_ENTRIES, midpoint, tabulate
from betheopt.graphs.continuous.grids.densities import moments
from betheopt.graphs.continuous.grids.refinement import affordable, starting_placement, survey
from betheopt.graphs.continuous.grids.windows import Placement
from betheopt.graphs.continuous.model import ContinuousModel
from betheopt.graphs.estimates import sampling as discrete
from betheopt.graphs.model.factor_graph import FactorGraph

_EVEN = 0.1  # the relative variance that is left in the weights of samples
_FIRST_DRAWS = 256
_SIGHTINGS = 50  # expected of any region whose share of Z is `rtol`
_GRID_SHARE = 0.8  # of `rtol`; the points have the rest of the variance
_PILOT = 64  # draws of cells
_GOOD_VARIANCE = 1.0  # of log-weights, below which no finer grid is needed
_WORST_VARIANCE = 6.0  # above which the weights are of no use
_MAX_VALUES = 2**28  # of the potentials, in all
_BATCH = 2**19  # values


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ContinuousSamples(Samples):
    """Weighted points of a continuous model. `samples[k]` has a value for each variable.

    Attributes:
        model: The model that was sampled.
        points: A row for each sample.
        edges: For each variable, the ends of the cells on which `marginals` are counted.

    Example:
        >>> import numpy as np
        >>> import betheopt as bo
        >>> model = bo.ContinuousModel([(-np.inf, np.inf)], [([0], lambda x: -((x - 3) ** 2) / 8)])
        >>> samples = bo.sample(model, 10_000)
        >>> samples.points.shape, samples.means.round()
        ((10000, 1), array([3.]))
    """

    model: ContinuousModel
    log_weights: Floats
    points: Floats
    edges: Floats

    def _configuration(self, number: int) -> Floats:
        return self.points[number].copy()

    def _imitator(self, observed: Any) -> Callable[[int], Any]:
        if np.ndim(observed) != 1 or self.model.log_weight(observed) == -math.inf:
            raise ModelError("the observed point must be one at which the density is positive")
        return self._configuration

    @property
    def _entries(self) -> int:
        return self.points.shape[1]

    @property
    def configurations(self) -> Floats:
        """An array of samples x variables."""
        return self.points

    @property
    def marginals(self) -> Floats:
        """The weighted share of the samples in each cell, with a row for each variable."""
        count = partial(np.histogram, weights=self.weights)
        return np.array([masses for masses, _ in map(count, self.points.T, self.edges)])

    @property
    def grid(self) -> Floats:
        """The middle of each cell."""
        return (self.edges[:, :-1] + self.edges[:, 1:]) / 2

    @property
    def densities(self) -> Floats:
        """Each variable's histogram."""
        return self.marginals / np.diff(self.edges)

    @property
    def means(self) -> Floats:
        """Each variable's weighted mean."""
        return self.weights @ self.points

    @property
    def standard_deviations(self) -> Floats:
        """Each variable's weighted standard deviation."""
        return np.sqrt(moments(self.points.T, self.weights)[1])


class _Cells(NamedTuple):
    """A grid as a factor graph. One point in a draw of its cells has this relative `variance`."""

    model: ContinuousModel
    edges: Floats
    graph: FactorGraph
    variance: float = 0.0

    @property
    def factors(self) -> int:
        return len(self.model.boxes) + len(self.model.group_of)

    def tries(self, size: int, variance: float) -> int:
        """How many points in each of `size` draws bring their mean weight to this variance."""
        most = min(2**10, _MAX_VALUES // 2 // (size * self.factors))
        return max(1, min(most, math.ceil(self.variance / variance)))

    def points_in(
        self, states: Ints, tries: int, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        """For each row of cells, a pick among uniform points, and the log of their mean weight."""
        picks, log_means = np.empty(states.shape), np.empty(len(states))
        variables, step = np.arange(states.shape[1]), max(1, _BATCH // (tries * self.factors))
        with progress("points", "samples", len(states)) as advance:
            for rows in np.split(np.arange(len(states)), range(step, len(states), step)):
                cells = states[rows].astype(np.int64)
                low, high = self.edges[variables, cells], self.edges[variables, cells + 1]
                points = low + (high - low) * rng.random((tries, *cells.shape))
                logs = self.model.log_density(points.reshape(-1, len(variables))).reshape(tries, -1)
                logs += np.log(high - low).sum(axis=1)
                for group in self.graph.groups:
                    at = cells[:, group.scopes].transpose(2, 0, 1)
                    logs -= group.each_table[np.arange(len(group.scopes)), *at].sum(axis=1)
                chosen = (logs + rng.gumbel(size=logs.shape)).argmax(axis=0)
                picks[rows] = points[chosen, np.arange(len(rows))]
                log_means[rows] = np.logaddexp.reduce(logs) - math.log(tries)
                advance(len(rows))
        return picks, log_means


def _cells(model: ContinuousModel, placement: Placement, points: int) -> _Cells:
    """Tables that are positive on each cell that has mass."""
    rough, edges = rough_axes(model, placement, points), placement.windows.cells(points)
    rules = [
        (partial(averaged, rough.get(k, 0)) if k in rough or group.arity == 1 else midpoint, edges)
        for k, group in enumerate(model.groups)
    ]
    return _Cells(model, edges, tabulate(model, np.diff(edges), rules))


def _proposal(model: ContinuousModel, rng: np.random.Generator, options: dict[str, Any]) -> _Cells:
    """The coarsest grid on whose cells the density is even enough."""
    # The true marginals may have modes that no Bethe fixed point has.
    level = survey(model, starting_placement(model)._replace(pinned=True))
    points, ladder = level.points, affordable(model, MAX_ENTRIES // 8)
    while level.error < math.inf:
        cells = _cells(model, level.placement, points)
        pilot = discrete.sample(cells.graph, _PILOT, rng, **options).states
        logs = cells.points_in(pilot.repeat(8, axis=0), 1, rng)[1]
        alive = logs[logs > -np.inf]
        variance = float(alive.var() + np.log(len(logs) / len(alive))) if len(alive) else 100
        # It falls with the square of the spacing, or across a ridge with its fourth power.
        if variance * min(1, points / ladder[-1]) ** 4 > _WORST_VARIANCE:
            break
        if variance <= _GOOD_VARIANCE or points >= ladder[-1]:
            return cells._replace(variance=math.expm1(variance))
        wanted = points * (variance / _GOOD_VARIANCE) ** (1 / 4)
        points = next((count for count in ladder if count >= wanted), ladder[-1])
    raise ConvergenceError(
        "the density varies too much within the cells of any grid that fits: it has a narrow "
        "ridge, or very many variables; try bo.exact or bo.solve"
    )


def estimate(
    model: ContinuousModel,
    rtol: float = 0.01,
    rng: Seed = 0,
    *,
    max_table: int | None = None,
    max_particles: float | None = None,
) -> Estimate:
    """Z to the relative standard error `rtol`: that of a grid, times its points' mean weight.

    Args:
        model: A continuous model.
        rtol: The goal for `stderr`, which covers the grid too.
        rng: A seed or a NumPy generator. None draws afresh each time.
        max_table: The entries in a table of the guide, as for a factor graph.
        max_particles: The budget for each run on the grid.

    Raises:
        ConvergenceError: If the goal is out of reach.

    Example:
        >>> import numpy as np
        >>> import betheopt as bo
        >>> disc = [0, 1], lambda x, y: np.log(x**2 + y**2 < 1)
        >>> result = bo.estimate(bo.ContinuousModel([(-1, 1)] * 2, [disc]), rtol=1e-3)
        >>> round(float(np.exp(result.log_z)), 1)
        3.1
    """
    rng = generator(rng, max_particles, rtol)
    options: dict[str, Any] = {"max_table": max_table, "max_particles": max_particles}
    cells = _proposal(model, rng, options)
    on_grid = discrete.estimate(cells.graph, _GRID_SHARE * rtol, rng, **options)
    goal, size = math.sqrt(max(rtol**2 - on_grid.stderr**2, 0)), _FIRST_DRAWS
    while True:
        drawn = discrete.sample(cells.graph, size, rng, **options)
        tries = max(cells.tries(size, size * goal**2 / 4), math.ceil(_SIGHTINGS / rtol / size))
        ratios = cells.points_in(drawn.states, tries, rng)[1]
        log_mean = float(logsumexp(ratios, b=drawn.weights))
        error = float(np.linalg.norm(drawn.weights * np.expm1(ratios - log_mean)))
        error += 1 / (size * tries)  # for a sliver that no point met
        result = replace(
            on_grid,
            log_z=on_grid.log_z + log_mean,
            stderr=math.hypot(on_grid.stderr, error),
            size=on_grid.size + size,
            ess=on_grid.ess + drawn.ess,
        )
        if error <= goal:
            return result
        size = math.ceil(size * max(2, 1.5 * (error / goal) ** 2))
        if size * cells.factors > _MAX_VALUES // 8:
            raise ConvergenceError(
                f"the points in the grid's cells leave a standard error of {result.stderr:.2g}; "
                "ask for a larger rtol",
                result,
            )


def sample(
    model: ContinuousModel,
    size: int,
    rng: Seed = 0,
    *,
    max_table: int | None = None,
    max_particles: float | None = None,
) -> ContinuousSamples:
    """Independent points of positive density, with importance weights whose mean estimates Z.

    Args:
        model: A continuous model.
        size: How many samples to draw.
        rng: A seed or a NumPy generator. None draws afresh each time.
        max_table: The entries in a table of the guide, as for a factor graph.
        max_particles: The budget for each run on the grid.

    Returns:
        The samples. Averages over them need their `weights`; `resample` gives unweighted draws.

    Raises:
        ConvergenceError: If no grid that fits gives usable weights.

    Example:
        >>> import numpy as np
        >>> import betheopt as bo
        >>> ordered = bo.ContinuousModel([(0, 1)] * 2, [([0, 1], lambda x, y: np.log(x < y))])
        >>> bo.sample(ordered, 5000).means.round(1)
        array([0.3, 0.7])
    """
    rng, size = generator(rng, max_particles), checked_size(size, 8 * len(model.boxes))
    options: dict[str, Any] = {"max_table": max_table, "max_particles": max_particles}
    cells = _proposal(model, rng, options)
    points, logs = np.empty((0, len(model.boxes))), np.empty(0)
    while (missing := size - int((logs > -np.inf).sum())) > 0:
        drawn = discrete.sample(cells.graph, missing + missing // 20 + 8, rng, **options)
        more, ratios = cells.points_in(drawn.states, cells.tries(len(drawn), _EVEN), rng)
        points, logs = np.vstack([points, more]), np.append(logs, drawn.log_weights + ratios)
    # Draws that met only zeros are left out, and the others make up for them.
    kept = np.flatnonzero(logs > -np.inf)
    logs = logs[kept[:size]] + math.log(len(kept) / len(logs))
    return ContinuousSamples(
        model=model, log_weights=logs, points=frozen(points[kept[:size]]), edges=cells.edges
    )
