"""`estimate` and `sample` for factor graphs: choose a way to move particles, and check it.

An error bar cannot show weight that no particle met. Guided weights never exceed the upper bound,
so if that is near, enough particles rule this out. If it is far, two unrelated methods are tried,
and the answer must not fall below what either has seen, nor below the lower bound.
"""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from betheopt.foundations.arrays import Floats, Ints, Seed, as_count
from betheopt.foundations.errors import ConvergenceError, ModelError, TooLargeError
from betheopt.foundations.frames import is_pandas
from betheopt.foundations.montecarlo.estimation import Estimate, estimate_z
from betheopt.foundations.montecarlo.sampler import Job, Proposal, Sampler, generator
from betheopt.foundations.montecarlo.samples import Samples, checked_size, draw
from betheopt.graphs.counting.contraction import MAX_TABLE, NO_WEIGHT
from betheopt.graphs.counting.elimination import summed_out
from betheopt.graphs.counting.passes import Elimination
from betheopt.graphs.estimates.bounds import EXACT_SECONDS, lower_end
from betheopt.graphs.estimates.mini_buckets import mini_buckets
from betheopt.graphs.estimates.particles import guided, state_type, tempered
from betheopt.graphs.model.factor_graph import FactorGraph
from betheopt.graphs.presolve.core import Core, presolved
from betheopt.graphs.presolve.support import Infeasible

# Nominal nanoseconds.
_GUIDE_WORK, _LOWER_WORK = 2e9, 2e8
_GLANCE_WORK, _TRIAL_WORK = 5e7, 3e9
_TRIAL_ISLANDS = 16
_NEAR = 7.0  # a gap below the upper bound that enough particles can make up for
_SIGHTINGS = 5  # expected of any region whose share of Z is `rtol`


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


class _Choice(NamedTuple):
    """The proposals to use, the best first; a floor under log Z; and the gap, if that is near."""

    proposals: list[Proposal]
    lower: float = -math.inf
    gap: float = -math.inf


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
    rng = generator(rng, max_particles, rtol)
    try:
        core = presolved(model)
        if max_table is None:
            with suppress(TooLargeError):
                return _exactly(summed_out(core, max_seconds=EXACT_SECONDS)[0])
        buckets = _guide(core, max_table)
        if not buckets.tree.split.any():
            return _exactly(buckets.value)
        choice, errors = _choose(core, buckets, rng), []
    except Infeasible:
        return _exactly(-math.inf)
    for proposal in choice.proposals:
        sampler = Sampler([proposal], rng, max_particles, Job.estimating(rtol))
        sampler.variance = max(sampler.variance, _SIGHTINGS * rtol * math.exp(choice.gap))
        try:
            return estimate_z(sampler, rtol, choice.lower)
        except ConvergenceError as error:
            errors.append(error)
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
    try:
        core = presolved(model)
        choice = _choose(core, _guide(core, max_table), rng)
    except Infeasible as reason:
        raise ModelError(f"no configuration has positive weight. {reason}") from None
    sampler = Sampler(choice.proposals[:1], rng, max_particles, Job.drawing(size))
    log_weights, states = draw(sampler, size)
    log_mean, spread = _mean(log_weights)
    if log_mean + 6 * max(spread, size**-0.5) < choice.lower:
        raise ConvergenceError("the particles missed most of the weight; try a larger max_table")
    return GraphSamples(model=model, log_weights=log_weights, states=states)


def _exactly(log_z: float) -> Estimate:
    return Estimate(log_z=log_z, stderr=0.0, size=0, ess=0.0)


def _guide(core: Core, max_table: int | None) -> Elimination:
    room = MAX_TABLE if max_table is None else min(as_count(max_table, "max_table"), MAX_TABLE)
    buckets, upper = mini_buckets(core, room, _GUIDE_WORK, fill=max_table is not None)
    if upper == -math.inf:
        raise Infeasible(NO_WEIGHT)
    return buckets


def _choose(core: Core, buckets: Elimination, rng: np.random.Generator) -> _Choice:
    first = guided(buckets)
    if first.is_exact:
        return _Choice([first])
    lower = lower_end(core, buckets, _LOWER_WORK)[0]
    gap = buckets.value - max(_trial(first, _GLANCE_WORK, rng)[0], lower)
    if gap < _NEAR:
        return _Choice([first], lower, gap)
    if (second := tempered(core, buckets)) is None:
        return _Choice([first], lower)
    trials = {proposal: _trial(proposal, _TRIAL_WORK, rng) for proposal in (first, second)}
    seen = (mean + math.log1p(-3 * error) for mean, error in trials.values() if 3 * error < 1)
    return _Choice(sorted(trials, key=lambda proposal: trials[proposal][1]), max([lower, *seen]))


def _trial(proposal: Proposal, work: float, rng: np.random.Generator) -> tuple[float, float]:
    """A rough estimate of log Z and its standard error, from about so much work."""
    sampler = Sampler([proposal], rng, max_particles=math.ceil(work))
    size = int(np.clip(work / (_TRIAL_ISLANDS * proposal.cost), 1, sampler.largest))
    logs = sampler.run(_TRIAL_ISLANDS, size, lambda islands: islands.log_z[:, 0])
    return _mean(np.concatenate(logs) + proposal.log_scale)


def _mean(logs: Floats) -> tuple[float, float]:
    """The logarithm of the mean of exp(logs), and the relative standard error of that mean."""
    if (peak := logs.max()) == -math.inf:
        return -math.inf, math.inf
    weights = np.exp(logs - peak)
    return peak + math.log(weights.mean()), weights.std() / weights.mean() / math.sqrt(len(logs))
