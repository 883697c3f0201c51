"""`estimate` and `sample` for factor graphs, by sequential Monte Carlo."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from betheopt.foundations.arrays import Floats, Ints, Seed
from betheopt.foundations.errors import ConvergenceError, ModelError, TooLargeError
from betheopt.foundations.frames import is_pandas
from betheopt.foundations.montecarlo.estimation import Estimate, estimate_z
from betheopt.foundations.montecarlo.sampler import Job, generator
from betheopt.foundations.montecarlo.samples import Samples, checked_size, draw
from betheopt.graphs.counting.elimination import summed_out
from betheopt.graphs.estimates.bounds import EXACT_SECONDS
from betheopt.graphs.estimates.modes import Guide, SamplingTask
from betheopt.graphs.estimates.particles import state_type
from betheopt.graphs.model.factor_graph import FactorGraph
from betheopt.graphs.presolve.core import presolved
from betheopt.graphs.presolve.support import Infeasible


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class GraphSamples(Samples):
    """Weighted configurations of a factor graph. `samples[k]` is an array, or a dict by name.

    Attributes:
        model: The model that was sampled.
        states: A row for each sample, with the number of each variable's state.

    Example:
        >>> import betheopt as bo
        >>> samples = bo.sample(bo.FactorGraph([2, 2], [((0, 1), [[1, 0], [0, 4]])]), 10_000)
        >>> samples.marginals.round(1).tolist()
        [[0.2, 0.8], [0.2, 0.8]]
    """

    model: FactorGraph
    log_weights: Floats
    states: Ints

    def _configuration(self, number: int) -> Any:
        return self.model.configuration(self.states[number].astype(np.int64))

    def _imitator(self, observed: Any) -> Callable[[int], Any]:
        if self.model.log_weight(observed) == -math.inf:
            raise ModelError("the observed configuration has weight 0 under the model")
        labels = list(self.model.names.all_labels)
        if isinstance(observed, Mapping):
            return lambda k: dict(zip(labels, self._values(k), strict=True))
        if is_pandas(observed, "Series"):
            return lambda k: type(observed)(self._values(k), labels)[observed.index]
        form = np.array if isinstance(observed, np.ndarray) else list
        return lambda k: form(self._values(k))

    def _values(self, number: int) -> list[Any]:
        sample = self._configuration(number)
        return list(sample.values()) if isinstance(sample, dict) else sample.tolist()

    @property
    def _entries(self) -> int:
        return self.states.shape[1]

    @cached_property
    def configurations(self) -> Any:
        """An array of samples x variables, or a DataFrame if the variables have names."""
        self._check_entries(len(self))
        return self.model.configuration(self.states.astype(np.int64))

    @property
    def marginals(self) -> Any:
        """The weighted share of each state of each variable, laid out as a result's marginals."""
        weights, sizes = self.weights, self.model.cardinalities
        shares = map(np.bincount, self.states.T, [weights] * len(sizes), sizes)
        return self.model.by_variable(np.concatenate([np.empty(0), *shares]))


def estimate(
    model: FactorGraph,
    rtol: float = 0.01,
    rng: Seed = 0,
    *,
    max_table: int | None = None,
    max_particles: float | None = None,
) -> Estimate:
    """Z of a factor graph to the relative standard error `rtol`, by sequential Monte Carlo.

    The particles follow weighted mini-buckets or, if those fit badly, are annealed.

    See `betheopt.estimate` for the options.
    """
    rng, errors = generator(rng, max_particles, rtol), []
    try:
        core, task = presolved(model), SamplingTask(Job.estimating(rtol), rtol, rng, max_particles)
        if max_table is None:
            with suppress(TooLargeError):
                return _exactly(summed_out(core, max_seconds=EXACT_SECONDS)[0])
        if (guide := Guide.of(core, task, max_table).improved()).sampler.proposal.is_exact:
            return _exactly(guide.buckets.value)
        for sampler, lower in guide.trusted_samplers():
            try:
                return estimate_z(sampler, rtol, lower)
            except ConvergenceError as error:
                errors.append(error)
    except Infeasible:
        return _exactly(-math.inf)
    raise ConvergenceError(f"{errors[0]}. A larger max_table also helps", errors[0].result)


def sample(
    model: FactorGraph,
    size: int,
    rng: Seed = 0,
    *,
    max_table: int | None = None,
    max_particles: float | None = None,
) -> GraphSamples:
    """Independent configurations of a factor graph, with importance weights.

    If the model is narrow enough for elimination, the samples are exact and the weights equal.

    See `betheopt.sample` for the options.
    """
    sizes, rng = model.cardinalities, generator(rng, max_particles)
    size = checked_size(size, len(sizes) * state_type(sizes).itemsize)
    task = SamplingTask(Job.drawing(size), min(size**-0.5, 0.1), rng, max_particles)
    try:
        guide = Guide.of(presolved(model), task, max_table).improved()
        sampler, lower = next(guide.trusted_samplers())
    except Infeasible as reason:
        raise ModelError(f"no configuration has positive weight. {reason}") from None
    log_weights, states = draw(sampler, size)
    weights = np.exp(log_weights - (peak := log_weights.max()))
    error = max(weights.std() / weights.mean(), 1) / math.sqrt(size)
    if peak + math.log(weights.mean()) + 6 * error < lower:
        raise ConvergenceError("the particles missed most of the weight; try a larger max_table")
    return GraphSamples(model=model, log_weights=log_weights, states=states)


def _exactly(log_z: float) -> Estimate:
    return Estimate(log_z=log_z, stderr=0.0, size=0, ess=0.0)
