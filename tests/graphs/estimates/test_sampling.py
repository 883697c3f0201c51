"""Estimates and samples of factor graphs, against exact values."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from random_graphs import grid_edges, log_joint, random_factors, switches, true_marginals
from scipy.special import logsumexp

import betheopt as bo
from betheopt.graphs.counting.buckets import bucket_tree
from betheopt.graphs.counting.passes import Elimination
from betheopt.graphs.estimates import modes
from betheopt.graphs.estimates.particles import guided, tempered
from betheopt.graphs.presolve.core import Core


@pytest.fixture
def quick(monkeypatch):
    """Smaller guides and trials, with which small models are as hard as large ones."""
    monkeypatch.setattr(modes, "_LEAST_WORK", 5e6)
    monkeypatch.setattr(modes, "_MOST_WORK", 2e8)


def dense(zeros):
    """Every pair of six variables, with a dead state, and perhaps with zeros."""
    rng, sizes = np.random.default_rng(0), [2, 3, 2, 4, 3, 2]
    factors = [((3,), np.array([0, -np.inf, 1, 0])), ((), np.array(2.0))]
    for i, j in itertools.combinations(range(6), 2):
        table = rng.normal(size=(sizes[i], sizes[j]))
        factors.append(((i, j), np.where(zeros & (table < -1.2), -np.inf, table)))
    return bo.FactorGraph(sizes, log_factors=factors), log_joint(sizes, factors)


@pytest.mark.parametrize("record", [False, True])
@pytest.mark.parametrize(
    "method", ["guided", "guided with zeros", "tempered", "tempered with zeros"]
)
def test_small_islands_are_unbiased_and_properly_weighted(method, record):
    model, joint = dense(zeros="zeros" in method)
    core = Core(model)
    buckets = Elimination(core.flat, bucket_tree(core.flat, core.order.variables, 1))
    upper = buckets.upward()
    proposal = tempered(core, buckets.tree, 1e9) if "tempered" in method else guided(buckets)
    islands = proposal.run(np.arange(1, 20_001), 4, record)
    weights = np.exp(islands.log_z[:, 0] + proposal.log_scale - logsumexp(joint))
    assert islands.variance.max() > 0.5  # Some islands resampled.
    assert abs(weights.mean() - 1) < 4 * weights.std() / len(weights) ** 0.5 < 0.06
    assert "tempered" in method or weights.max() <= np.exp(upper - logsumexp(joint))
    for states, truth in zip(islands.samples.T, true_marginals(joint) * record, strict=record):
        found = np.bincount(states, weights, len(truth)) / weights.sum()
        assert found == pytest.approx(truth, abs=0.03)


@pytest.mark.parametrize("seed", range(20))
def test_awkward_models_against_enumeration(seed):
    sizes, factors = random_factors(seed)
    model, joint = bo.FactorGraph(sizes, log_factors=factors), log_joint(sizes, factors)
    result = bo.estimate(model, 0.02, max_table=1)
    assert result.log_z == pytest.approx(logsumexp(joint), abs=4 * result.stderr + 1e-9)
    if result.log_z == -np.inf:
        with pytest.raises(bo.ModelError, match="no configuration"):
            bo.sample(model, 5)
        return
    samples = bo.sample(model, 4000)
    assert samples.log_weights == pytest.approx(np.full(4000, logsumexp(joint)))
    assert np.isfinite(joint[*samples.configurations.T]).all()
    for found, truth in zip(samples.marginals, true_marginals(joint), strict=True):
        assert found == pytest.approx(truth, abs=0.04)


def test_a_dense_model_that_misleads_the_guide(quick):
    rng, edges = np.random.default_rng(0), list(itertools.product(range(12), range(12, 26)))
    model = bo.models.ising(edges, rng.normal(size=len(edges)), 0.3 * rng.normal(size=26))
    log_z = bo.exact(model).log_z
    assert bo.bounds(model, upper="mini-buckets", max_table=4).upper > log_z + 20
    result = bo.estimate(model, 0.1, max_table=4)
    assert abs(result.log_z - log_z) < 4 * result.stderr < 0.4


@pytest.mark.parametrize("clash", [-np.inf, -60.0])
def test_no_mode_is_missed(clash, quick):
    model, log_z, truth = switches([12, 12, 12], [8, 8, 8], clash)
    result = bo.estimate(model, 0.1, max_table=4)
    assert abs(result.log_z - log_z) < 4 * result.stderr
    assert bo.sample(model, 300, max_table=4).marginals == pytest.approx(truth, abs=0.15)


@pytest.mark.parametrize("left_out", ["_MODES", "_PROBES"])
def test_a_mode_that_no_sampler_reaches_is_refused(left_out, quick, monkeypatch):
    """Mean field finds it, and so does clamping."""
    monkeypatch.setattr(modes, left_out, 0)
    monkeypatch.setattr(modes, "tempered", lambda *_: None)
    model, *_ = switches([20, 20, 20], [8, 8, 8])
    with pytest.raises(bo.ConvergenceError, match="missed a mode"):
        bo.estimate(model, 0.1, max_table=4)
    with pytest.raises(bo.ConvergenceError, match="missed a mode"):
        bo.sample(model, 300, max_table=4)


def test_particles_that_fall_below_the_lower_bound_are_refused(monkeypatch):
    model, joint = dense(zeros=False)
    monkeypatch.setattr(modes, "lower_end", lambda *_: (logsumexp(joint) + 1, ""))
    with pytest.raises(bo.ConvergenceError, match="missed"):
        bo.estimate(model, max_table=4)
    with pytest.raises(bo.ConvergenceError, match="missed"):
        bo.sample(model, 1000, max_table=4)


def test_a_short_budget_is_refused_and_a_seed_repeats():
    model = bo.models.ising(grid_edges(6), np.resize([1, 1, -1], 60))
    with pytest.raises(bo.ConvergenceError, match="out of reach"):
        bo.estimate(model, 1e-3, max_table=4, max_particles=1000)
    first, again, other = (bo.estimate(model, 0.1, seed, max_table=8).log_z for seed in (1, 1, 2))
    assert first == again != other


def test_samples_by_name():
    states = {"rain": ["yes", "no"], "grass": ["wet", "dry"]}
    model = bo.FactorGraph(states, [(("rain", "grass"), [[1, 0], [1, 2]])])
    samples = pickle.loads(pickle.dumps(bo.sample(model.condition({"grass": "wet"}), 2000)))
    assert samples[0]["grass"] == "wet" and list(samples.configurations) == ["rain", "grass"]
    assert samples.marginals["rain"]["yes"] == pytest.approx(0.5, abs=0.04)
    observed = {"grass": "wet", "rain": "yes"}
    for form in (observed, pd.Series(observed)):
        test = samples.test(lambda x: x["rain"] == "yes", form, "greater")
        assert test.p_value == pytest.approx(0.5, abs=0.04)
    with pytest.raises(bo.ModelError, match="weight 0"):
        samples.test(len, {"grass": "dry", "rain": "yes"})
