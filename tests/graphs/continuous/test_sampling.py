import numpy as np
import pytest
from integrals import INTEGRALS, LINE, normal
from scipy import stats

import betheopt as bo

NAMES = ["pair modes", "a drift", "a hole", "a pole", "a disc", "a band", "kinks", "no factors"]


@pytest.mark.parametrize("name", NAMES)
def test_estimates_and_samples_match_the_integrals(name):
    model, z, mean, deviation = INTEGRALS[name]
    estimate, samples = bo.estimate(model), bo.sample(model, 2000)
    assert abs(estimate.log_z - np.log(z)) < 4 * estimate.stderr <= 0.04
    assert np.exp(samples.log_weights).mean() == pytest.approx(z, rel=0.05)
    assert samples.configurations.shape == (2000, len(model.boxes))
    assert min(map(model.log_weight, samples[:50])) > -np.inf
    spread = samples.standard_deviations[-1]
    assert mean is None or abs(samples.means[-1] - mean) < 4 * spread / np.sqrt(samples.ess)
    assert deviation is None or spread == pytest.approx(deviation, rel=0.15)


def test_samples_fill_the_space_between_the_nodes():
    samples = bo.sample(INTEGRALS["a drift"].model, 4000)
    assert len(np.unique(samples.points)) == samples.points.size
    draws = samples.resample(1000)
    assert stats.kstest(draws[:, 3] - draws[:, 2] - 30, "norm").pvalue > 1e-3
    assert samples.marginals.sum(axis=1) == pytest.approx(1)
    assert samples.test(lambda x: x[0], 30 * np.arange(5) + 6.0, "greater").p_value < 0.01


def test_a_loopy_gaussian():
    edges, precision = np.array([(i, j) for i in range(4) for j in range(i)]), np.eye(4)
    precision[*edges.T] = precision[*edges.T[::-1]] = -0.2
    factors = [(np.arange(4)[:, None], lambda x: -(x**2) / 2), (edges, lambda x, y: 0.2 * x * y)]
    estimate = bo.estimate(bo.ContinuousModel([LINE] * 4, factors))
    assert abs(estimate.log_z - bo.exact(bo.models.gaussian(precision)).log_z) < 4 * estimate.stderr


def test_both_phases_count_although_the_bethe_beliefs_keep_one():
    pairs = [(i, j) for i in range(4) for j in range(i)]
    wells = np.arange(4)[:, None], lambda x: np.logaddexp(normal(x, -40), normal(x, 40))
    model = bo.ContinuousModel(
        [LINE] * 4, [wells, (pairs, lambda x, y: 9 * np.tanh(x / 4) * np.tanh(y / 4) - 9)]
    )
    assert bo.spa(model).log_z_bethe == pytest.approx(0, abs=1e-3)
    estimate = bo.estimate(model)
    assert abs(estimate.log_z - np.log(2)) < 4 * estimate.stderr


def test_a_ridge_too_narrow_for_any_cell_is_refused():
    with pytest.raises(bo.ConvergenceError, match="narrow ridge"):
        bo.sample(INTEGRALS["a tiny step"].model, 10)
