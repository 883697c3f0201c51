"""`estimate`, `sample` and `true_marginals`: the verbs that draw random configurations."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, overload

from betheopt.foundations.clock import timed
from betheopt.foundations.errors import ModelError
from betheopt.foundations.kinds import Kind
from betheopt.verbs.checks import check_model, only_for, unsupported

if TYPE_CHECKING:
    from betheopt.foundations.arrays import Seed
    from betheopt.foundations.montecarlo.estimation import Estimate
    from betheopt.foundations.montecarlo.marginals import Method, TrueMarginals
    from betheopt.foundations.montecarlo.samples import Samples
    from betheopt.foundations.result import Result
    from betheopt.graphs.continuous.model import ContinuousModel
    from betheopt.graphs.continuous.sampling import ContinuousSamples
    from betheopt.graphs.estimates.sampling import GraphSamples
    from betheopt.graphs.model.factor_graph import FactorGraph
    from betheopt.stable.estimates.sampling.marginals import EdgeMarginals
    from betheopt.stable.estimates.sampling.samples import EdgeSamples
    from betheopt.stable.model.stable_model import StableModel
    from betheopt.verbs.types import Model


@overload
def estimate(
    model: StableModel,
    rtol: float = 0.01,
    rng: Seed = 0,
    *,
    max_particles: float | None = None,
    max_seconds: float | None = None,
    bethe: Result | None = None,
) -> Estimate: ...
@overload
def estimate(
    model: FactorGraph | ContinuousModel,
    rtol: float = 0.01,
    rng: Seed = 0,
    *,
    max_particles: float | None = None,
    max_seconds: float | None = None,
    max_table: int | None = None,
) -> Estimate: ...
@timed
def estimate(
    model: Model,
    rtol: float = 0.01,
    rng: Seed = 0,
    *,
    max_particles: float | None = None,
    max_seconds: float | None = None,
    bethe: Result | None = None,
    max_table: int | None = None,
) -> Estimate:
    """The true Z to a relative standard error of your choice, by sequential importance sampling.

    Configurations x are drawn one variable at a time from a proposal q, so that

        Z = E_q[f(x) / q(x)].

    The proposal follows the Bethe messages of a real-stable model, and weighted mini-buckets or
    annealing for a factor graph. A continuous model is sampled through the factor graph of a grid.
    Independent islands of particles each estimate Z without bias, and their spread gives the error
    bar. The work grows as 1 / rtol².

    Args:
        model: A real-stable model, a factor graph or a continuous model.
        rtol: The goal for `stderr`, the standard error of Z relative to Z.
        rng: A seed or a NumPy generator. None draws afresh each time.
        max_particles: The budget for the main run. None allows a minute or two of work.
        max_seconds: A limit on the time.
        bethe: For a real-stable model, an earlier result of `solve` or `spa`, to save finding the
            messages again.
        max_table: For a factor graph or a continuous model, the entries in a table of the proposal.
            Larger tables take longer to build and need fewer particles. None chooses, and gives
            the exact value if that is quick.

    Returns:
        An `Estimate`, with `log_z` and its `stderr`, which is 0 if no sampling was needed.

    Raises:
        ModelError: If an option is bad, or does not apply to this kind of model.
        TooLargeError: If even the fewest particles would exceed the default budget.
        ConvergenceError: If the goal is out of reach. Its `result` is the estimate so far.

    Example:
        Ten letters have 1,334,961 derangements, and the logarithm of that is 14.104.

        >>> import numpy as np, betheopt as bo
        >>> result = bo.estimate(bo.models.permanent(1 - np.eye(10)))
        >>> round(result.log_z, 1), result.stderr <= 0.01
        (14.1, True)
    """
    check_model(model, "estimate")
    if model.kind is Kind.GAUSSIAN:
        raise unsupported(model, "estimate", "bo.exact gives their Z")
    only_for(model, Kind.STABLE, bethe=bethe)
    only_for(model, Kind.DISCRETE, Kind.CONTINUOUS, max_table=max_table)
    if model.kind is Kind.STABLE:
        import betheopt.stable.estimates.sampling as stable

        return stable.estimate(model, rtol, rng, max_particles=max_particles, bethe=bethe)
    if model.kind is Kind.DISCRETE:
        import betheopt.graphs.estimates.sampling as discrete

        return discrete.estimate(model, rtol, rng, max_particles=max_particles, max_table=max_table)
    import betheopt.graphs.continuous.sampling as continuous

    return continuous.estimate(model, rtol, rng, max_particles=max_particles, max_table=max_table)


@overload
def sample(
    model: StableModel,
    size: int,
    rng: Seed = 0,
    *,
    method: Literal["importance", "chain"] | None = None,
    max_particles: float | None = None,
    max_seconds: float | None = None,
    bethe: Result | None = None,
) -> EdgeSamples: ...
@overload
def sample(
    model: FactorGraph,
    size: int,
    rng: Seed = 0,
    *,
    max_particles: float | None = None,
    max_seconds: float | None = None,
    max_table: int | None = None,
) -> GraphSamples: ...
@overload
def sample(
    model: ContinuousModel,
    size: int,
    rng: Seed = 0,
    *,
    max_particles: float | None = None,
    max_seconds: float | None = None,
    max_table: int | None = None,
) -> ContinuousSamples: ...
@timed
def sample(
    model: Model,
    size: int,
    rng: Seed = 0,
    *,
    method: Literal["importance", "chain"] | None = None,
    max_particles: float | None = None,
    max_seconds: float | None = None,
    bethe: Result | None = None,
    max_table: int | None = None,
) -> Samples:
    """Random configurations of the model, each with an importance weight.

    The samples x_k come from the proposals of `estimate`, and their weights w_k correct for that:

        E[h(x)] ≈ Σ w_k h(x_k) / Σ w_k.

    So averages over the samples need their `weights`, and `resample` gives unweighted draws. Those
    from a k-DPP, or from a factor graph that is narrow enough for elimination, are exact and have
    equal weights. Where that would be slow, a real-stable model turns to the Markov chains of
    `true_marginals`, whose draws weigh alike and are nearly independent.

    Args:
        model: A real-stable model, a factor graph or a continuous model.
        size: The number of samples.
        rng: A seed or a NumPy generator. None draws afresh each time.
        method: For a real-stable model, "importance" or "chain". None chooses.
        max_particles: The budget for importance sampling. None allows a minute or two of work.
        max_seconds: A limit on the time.
        bethe: For a real-stable model, an earlier result of `solve` or `spa`, to save finding the
            messages again.
        max_table: For a factor graph or a continuous model, the entries in a table of the proposal,
            as for `estimate`.

    Returns:
        The `Samples`, each in the shape and kind that went in, with their `weights`, their
        effective number `ess` and their `marginals`. `independent` is False for a chain's draws.
        Their `test` sets a statistic of your data against them.

    Raises:
        ModelError: If no configuration has positive weight, an option does not apply, or `bethe`
            was found under constraints. `bo.polytope.lottery` draws with such marginals.
        TooLargeError: If the samples could not be stored, or drawn within the default budget.
        ConvergenceError: If the budget does not allow usable weights, or the chains disagree.

    Example:
        Every sample of a table has the table's margins.

        >>> import betheopt as bo
        >>> samples = bo.sample(bo.models.contingency_table([2, 1, 1], [2, 2]), 10)
        >>> samples[0].sum(axis=1).tolist(), samples[0].sum(axis=0).tolist()
        ([2, 1, 1], [2, 2])
    """
    check_model(model, "sample")
    if model.kind is Kind.GAUSSIAN:
        raise unsupported(model, "sample", "bo.exact gives their true marginals")
    only_for(model, Kind.STABLE, bethe=bethe, method=method)
    only_for(model, Kind.DISCRETE, Kind.CONTINUOUS, max_table=max_table)
    if model.kind is Kind.STABLE:
        import betheopt.stable.estimates.sampling as stable

        found: Any = bethe  # A pickled result has lost its problem; an empty list binds nothing.
        if getattr(found, "is_constrained", False) and getattr(found.problem, "constraints", True):
            raise ModelError(
                "bethe was found under constraints, which the model's samples would not obey; "
                "bo.polytope.lottery(model, bethe.marginals, size) draws with those marginals"
            )
        return stable.sample(
            model, size, rng, method=method, max_particles=max_particles, bethe=bethe
        )
    if model.kind is Kind.DISCRETE:
        import betheopt.graphs.estimates.sampling as discrete

        return discrete.sample(model, size, rng, max_particles=max_particles, max_table=max_table)
    import betheopt.graphs.continuous.sampling as continuous

    return continuous.sample(model, size, rng, max_particles=max_particles, max_table=max_table)


@overload
def true_marginals(
    model: StableModel,
    atol: float = 0.01,
    rng: Seed = 0,
    *,
    method: Method | None = None,
    max_seconds: float | None = None,
) -> EdgeMarginals: ...
@overload
def true_marginals(
    model: FactorGraph,
    atol: float = 0.01,
    rng: Seed = 0,
    *,
    method: Method | None = None,
    max_seconds: float | None = None,
) -> TrueMarginals: ...
@timed
def true_marginals(
    model: Model,
    atol: float = 0.01,
    rng: Seed = 0,
    *,
    method: Method | None = None,
    max_seconds: float | None = None,
) -> TrueMarginals:
    """The chance of each choice under the model itself, P(x_e = 1) = Σ_x x_e f(x) / Z.

    The Bethe marginals only approximate these. Independent parts that are cheap to count are
    counted. The others are sampled: a real-stable model by Markov chains on cycles of exchanges,
    and a factor graph by Gibbs chains or as by `sample`. The errors come from the spread of
    independent runs, and the work grows as 1 / atol².

    Args:
        model: A real-stable model or a factor graph.
        atol: The goal for every standard error.
        rng: A seed or a NumPy generator. None draws afresh each time.
        method: "exact" counts every part, and "chain" samples every part. None chooses.
        max_seconds: The time to try for. None gives up early on a job that would take very long.

    Returns:
        A `TrueMarginals`, with `marginals` and `stderr` in the shape and kind that went in. A
        real-stable model adds `unmatched_rows` and `unmatched_cols`.

    Raises:
        ModelError: If no configuration has positive weight, or an option is bad.
        TooLargeError: If `method` is "exact" and counting would take too long.
        ConvergenceError: If independent runs disagree, or the goal is out of reach. Its `result`
            is the estimate so far, or None if they never agreed.

    Example:
        Two tracks cross. The Bethe marginals are nearly sure which is which, and the truth is not.

        >>> import betheopt as bo
        >>> model = bo.models.matching([[0.6, 0.4], [0.5, 0.5]], unmatched_rows=0.002)
        >>> bo.spa(model).marginals[0].round(1), bo.true_marginals(model).marginals[0].round(1)
        (array([0.9, 0.1]), array([0.6, 0.4]))
    """
    check_model(model, "true_marginals")
    if model.kind is Kind.STABLE:
        import betheopt.stable.estimates.sampling as stable

        return stable.true_marginals(model, atol, rng, method=method)
    if model.kind is Kind.DISCRETE:
        import betheopt.graphs.estimates.marginals as discrete

        return discrete.true_marginals(model, atol, rng, method=method)
    raise unsupported(model, "true_marginals", "bo.exact(model, marginals=True) gives them")
