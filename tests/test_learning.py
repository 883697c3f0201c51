from itertools import combinations, permutations

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from random_models import random_model
from scipy.optimize import minimize
from scipy.special import logsumexp

import betheopt as bo


@given(st.integers(0, 10**6))
def test_the_gradient_matches_finite_differences(seed):
    model, configurations, log_weights = random_model(seed)
    likelihood = bo.log_likelihood(model, configurations[:3], verb=bo.spa)
    w, direction = model.log_weights, np.random.default_rng(seed).normal(size=9)
    value, gradient = likelihood(w)
    assert value == pytest.approx((log_weights[:3] - bo.spa(model).log_z_bethe).sum(), abs=1e-6)
    ahead, behind = (likelihood(w + step * direction)[0] for step in (1e-3, -1e-3))
    assert gradient @ direction == pytest.approx((ahead - behind) / 2e-3, abs=1e-3)


def test_the_fit_reproduces_the_observed_frequencies():
    rng = np.random.default_rng(0)
    observations = np.array([np.eye(4)[rng.permutation(4)] for _ in range(40)])
    model = bo.models.permanent(np.ones((4, 4)))
    fit = minimize(bo.log_likelihood(model, observations).negative, np.zeros(16), jac=True)
    marginals = bo.solve(model.with_weights(log_weights=fit.x)).marginals
    np.testing.assert_allclose(marginals, observations.mean(axis=0), atol=1e-4)


def test_an_invalid_observation_is_named():
    model = bo.models.permanent(np.ones((2, 2)))
    with pytest.raises(bo.ModelError, match=r"observations\[1\] is not a config.* column 0"):
        bo.log_likelihood(model, [np.eye(2), [[1, 0], [1, 0]]])


def test_the_exact_likelihood_is_the_log_of_the_probabilities():
    w = np.random.default_rng(0).normal(size=(4, 4))
    rankings, shares = [[2, 0, 1, 3], [0, 1, 2, 3]], [2.5, 1]
    log_z = logsumexp([w[range(4), ranking].sum() for ranking in permutations(range(4))])
    model = bo.models.permanent(np.ones((4, 4)))
    value, gradient = bo.log_likelihood(model, rankings, bo.exact, weights=shares)(w)
    assert value == pytest.approx(shares @ (w[range(4), rankings].sum(axis=1) - log_z))
    np.testing.assert_allclose(gradient.sum(axis=0), 0, atol=1e-12)


@pytest.mark.parametrize("kind", [np.array, sp.csr_array])
def test_indices_stand_for_matrices(kind):
    model = bo.models.matching(kind([[1.0, 1, 1], [1, 1, 1]]))
    likelihood = bo.log_likelihood(model, np.array([[2, 0], [-1, 0]]), bo.spa)
    assert likelihood.counts.tolist() == [0, 0, 1, 2, 0, 0]
    with pytest.raises(bo.ModelError, match=r"observations\[0\]\[1\] must be a column"):
        bo.log_likelihood(model, [[0, 3]])


@pytest.mark.parametrize("verb", [bo.exact, bo.spa])
def test_a_point_process_is_fitted_on_its_items(verb):
    features = np.random.default_rng(0).normal(size=(5, 4))
    model, observed = bo.models.partition_dpp(features, quotas=2), [1, 0, 1, 0, 0]
    value, gradient = bo.log_likelihood(model, [observed], verb)(np.zeros(5))
    volumes = [np.linalg.det(f @ f.T) for f in map(np.array, combinations(features, 2))]
    assert value == pytest.approx(
        np.log(volumes[1] / sum(volumes)), abs=1e-9 if verb is bo.exact else 1
    )
    assert gradient.shape == (5,) and gradient.sum() == pytest.approx(0, abs=1e-7)


def test_the_verb_may_be_any_function_that_gives_marginals():
    model, w = bo.models.permanent([[1, 1]]), np.log([3, 1])
    likelihood = bo.log_likelihood(model, [[0]], lambda model: bo.spa(model, tol=1e-9))
    assert [likelihood(w)[0], likelihood(w)[0]] == pytest.approx([np.log(0.75)] * 2)
    with pytest.raises(bo.ModelError, match="must give marginals"):
        bo.log_likelihood(model, [[0]], bo.estimate)(w)


def test_an_assignment_gives_its_tables_chances_that_sum_to_one():
    model = bo.models.assignment(np.ones((3, 2)), rows=1, cols=(0, 3))
    w = np.random.default_rng(0).normal(size=(3, 2))
    logs = [bo.log_likelihood(model, [list(x)], bo.exact)(w)[0] for x in np.ndindex(2, 2, 2)]
    assert np.exp(logs).sum() == pytest.approx(1)
