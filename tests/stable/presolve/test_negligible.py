"""Dropping negligible edges, against the same sums with every edge in place."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

import betheopt as bo
from betheopt.models import assignment, matching, permanent
from betheopt.stable.messages import pruning
from betheopt.stable.presolve import negligible
from betheopt.stable.presolve.negligible import DEPTH, Residual

seeds = st.integers(0, 10**6)


def kernel(n, width, seed=0, dimensions=2):
    """Log-weights between points of unit density and their noisy copies."""
    rng = np.random.default_rng(seed)
    points = rng.random((n, dimensions)) * n ** (1 / dimensions)
    copies = points + width * rng.normal(size=points.shape)
    return -np.square(points[:, None] - copies).sum(axis=2) / (2 * width**2)


def whole(model):
    return model.replaced(residual=None)


FAMILIES = {
    "square": lambda w: permanent(log_weights=w),
    "wide": lambda w: permanent(log_weights=w[2:]),
    "misses": lambda w: matching(log_weights=w[2:], log_unmatched_rows=-9, log_unmatched_cols=-2),
    "conditioned": lambda w: permanent(log_weights=w).condition({(0, 1): 1, (2, 2): 0}),
    "ranges": lambda w: assignment(log_weights=w, rows=2, cols=(1, 3)),
}


@given(seeds, st.sampled_from(list(FAMILIES)))
def test_no_edge_is_likelier_than_its_reduced_cost_allows(seed, family):
    w = kernel(7, 0.15, seed, 1) + np.random.default_rng(seed).normal(size=(7, 7))
    model = FAMILIES[family](w)
    if residual := Residual.of(model.core):
        chances = model.completed(bo.exact(model, True).edge_marginals, evenly=True)
        chances, others = model.reduction.restrict(chances), np.arange(model.core.left.size)
        others = np.setdiff1d(others[model.reduction.free < model.layout.shown], residual.taken)
        limits = np.exp(np.minimum(residual.surplus - residual.costs(others), 0))
        assert (chances[others] <= limits * (1 + 1e-9) + 1e-300).all()


def test_many_light_paths_can_make_a_costly_edge_likely(monkeypatch):
    """The corner closes 2^(n - 2) cycles, each as heavy as itself, against one diagonal."""
    monkeypatch.setattr(negligible, "_BALANCING_STEPS", 0)  # Any potentials must do.
    n = 120
    w = np.where(np.eye(2 * n, dtype=bool), 0.0, -1e4)
    w[np.triu_indices(n)], w[n - 1, 0] = 0.0, -(n - 2) * np.log(2)
    model = permanent(log_weights=w)
    corner = np.searchsorted(model.reduction.free, [(n - 1) * 2 * n])
    assert model.residual.costs(corner) > DEPTH
    thin = model.simplified.model.log_weights.reshape(w.shape)
    assert thin[n - 1, 0] == w[n - 1, 0] and thin[n - 1, 1] == -np.inf


@pytest.mark.parametrize("family", list(FAMILIES)[:4])
def test_exact_sums_keep_every_digit(family):
    places = np.arange(24) + np.random.default_rng(0).uniform(-0.4, 0.4, (2, 24))
    w = -np.square(places[0, :, None] - places[1]) / 0.12
    model, band = FAMILIES[family](w), FAMILIES[family](np.where(w > -220, w, -np.inf))
    found, truth = bo.exact(model, True), bo.exact(whole(band), True)
    assert model.simplified.lost > 0
    assert found.log_z == pytest.approx(truth.log_z, abs=1e-12)
    np.testing.assert_allclose(found.marginals, truth.marginals, atol=1e-13)


def test_every_verb_answers_a_kernel_that_is_too_large_to_count_whole():
    w = kernel(200, 0.3, 0, 1)
    w[:2] = -1500  # Two rows want one column, so one of them needs a tiny cell.
    w[:2, 0], w[0, 5], w[1, 7] = 0, -200, -200
    model = permanent(log_weights=w)
    truth, bounds, estimate = bo.exact(model, True), bo.bounds(model), bo.estimate(model, 0.05)
    assert truth.marginals[0, 5] + truth.marginals[1, 7] == pytest.approx(1)
    assert bounds.lower <= truth.log_z <= bounds.upper and "negligible" in bounds.upper_theorem
    assert abs(estimate.log_z - truth.log_z) < 4 * estimate.stderr + 1e-9
    np.testing.assert_allclose(bo.true_marginals(model).marginals, truth.marginals, atol=0.05)
    draws = bo.sample(model, 3)
    assert draws.model is model and (draws.configurations.sum(axis=1) == 1).all()


def test_a_count_in_whole_numbers_drops_nothing():
    a = np.eye(21, dtype=object) * 10**40 + np.tri(21, k=1, dtype=int)
    assert permanent(a).simplified is None


@settings(max_examples=10)
@given(seeds, st.sampled_from(list(FAMILIES)[:4]), st.sampled_from([0.05, 0.1, 0.25]))
def test_the_bethe_minimum_is_certified_on_the_whole_model(seed, family, width):
    model = FAMILIES[family](kernel(160, width, seed, 1 + seed % 2))
    found, truth = bo.spa(model), bo.spa(whole(model))
    assert isinstance(found, pruning.PrunedResult)
    assert found.log_z_bethe - truth.gap <= truth.log_z_bethe <= found.log_z_bethe + found.gap
    np.testing.assert_allclose(found.marginals, truth.marginals, atol=1e-5)
    np.testing.assert_allclose(expit(sum(found.messages)), found.edge_marginals, atol=1e-8)


@pytest.mark.parametrize("family", ["square", "misses"])
def test_a_pruned_result_does_all_that_others_do(family):
    model = FAMILIES[family](kernel(150, 0.3))
    found, truth = pickle.loads(pickle.dumps(bo.spa(model))), bo.spa(whole(model))
    x = np.random.default_rng(0).normal(size=model.layout.size)
    np.testing.assert_allclose(found.covariance @ x, truth.covariance @ x, atol=1e-5)
    assert found.at_vertex == truth.at_vertex
    again = bo.solve(model, warm_start=found)
    assert isinstance(again, pruning.PrunedResult) and again.problem.status == "optimal"
    assert again.log_z_bethe == pytest.approx(truth.log_z_bethe, abs=1e-6)
    with pytest.raises(bo.ConvergenceError) as caught:
        bo.spa(model, max_iters=3)
    short = caught.value.result
    assert short.model is model and short.status == "unconverged"
    assert short.log_z_bethe <= truth.log_z_bethe <= short.log_z_bethe + short.gap


def test_too_few_edges_are_noticed(monkeypatch):
    monkeypatch.setattr(pruning, "_REACH", 2.0)
    model = permanent(log_weights=kernel(150, 0.3))
    assert bo.spa(model).log_z_bethe == pytest.approx(bo.spa(whole(model)).log_z_bethe, abs=1e-6)


@pytest.mark.parametrize("verb", [bo.spa, bo.solve])
def test_a_kernel_may_leave_one_configuration(verb):
    w = -300.0 * np.square(np.subtract(*np.indices((150, 150)))) + np.arange(150)
    result = verb(permanent(log_weights=w))
    assert isinstance(result, pruning.PrunedResult) and "optimal" in str(result)
    assert result.log_z_bethe == pytest.approx(np.trace(w), abs=1e-8)
    assert np.array_equal(result.marginals, np.eye(150)) and np.isfinite(result.messages).all()
