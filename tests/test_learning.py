import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from random_models import random_model
from scipy.optimize import minimize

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
