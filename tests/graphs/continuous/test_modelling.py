"""Constrained free energies of continuous models, against tilted densities in closed form."""

import cvxpy as cp
import numpy as np
import pytest
from integrals import HALF, INTEGRALS, LINE, UNIT, chain, factor, mixture, normal
from random_graphs import cubic_triangle

import betheopt as bo

GAUSSIAN = factor(LINE, 1, normal)
WALK = chain(3, normal, lambda x, y: normal(y, x))
# Each: a model, constraints, the greatest log Z_B under them, and the means there.
CASES = {
    "a mean": (GAUSSIAN, lambda b: [b.means >= 1], -0.5, [1]),
    "a slack mean": (GAUSSIAN, lambda b: [b.means <= 1], 0, [0]),
    "a mean beyond the window": (GAUSSIAN, lambda b: [b.means == 300], -45_000, [300]),
    "the end of a walk": (WALK, lambda b: [b.means[2] >= 6], -6, [2, 4, 6]),
    "a second moment": (GAUSSIAN, lambda b: [b.moment(2) == 4], np.log(2) - 1.5, [0]),
    "the greatest entropy": (
        bo.ContinuousModel([HALF]),
        lambda b: [b.means == 2],
        1 + np.log(2),
        [2],
    ),
    "a pair's expectation": (
        chain(2, normal, lambda x, y: normal(y)),
        lambda b: [b.expectation(np.multiply, (0, 1)) == 2 / 3],
        np.log(4 / 3) / 2 - 1 / 3,
        [0, 0],
    ),
    "a probability": (
        bo.ContinuousModel([UNIT]),
        lambda b: [b.probability(high=0.3) == 0.6],
        0.6 * np.log(0.3 / 0.6) + 0.4 * np.log(0.7 / 0.4),
        [0.35],
    ),
    "a mode that had no weight": (
        factor(LINE, 1, lambda x: mixture(normal(x), normal(x, 100) - 200)),
        lambda b: [b.means >= 103],
        -204.5,
        [103],
    ),
}


@pytest.mark.parametrize(("model", "constraints", "value", "means"), CASES.values(), ids=CASES)
def test_solve_under_constraints(model, constraints, value, means):
    result = bo.solve(model, constraints=constraints)
    assert (result.status, result.bound) == ("approximate", None)
    assert "no bound on Z" in repr(result)
    assert abs(result.log_z_bethe - value) <= result.discretisation_error <= 1e-3
    assert result.means == pytest.approx(means, abs=2e-3)


def test_constraints_that_cannot_be_met():
    with pytest.raises(bo.ModelError, match="meet the constraints"):
        bo.solve(INTEGRALS["kinks"].model, constraints=lambda b: [b.means[0] >= 2])


def test_the_free_energy_with_a_parameter_and_its_multiplier():
    b, least = WALK.variable(), cp.Parameter()
    pull = b.means[2] >= least
    problem = cp.Problem(cp.Minimize(bo.free_energy(WALK, b)), [pull])
    for least.value in (1.0, 3.0):
        assert problem.solve() == pytest.approx(least.value**2 / 6, abs=1e-3)
        assert pull.dual_value == pytest.approx(least.value / 3, abs=1e-3)
        assert b.means.value == pytest.approx(least.value * np.arange(1, 4) / 3, abs=1e-3)
    assert (b.densities.value * b.widths).sum(axis=1) == pytest.approx(1, abs=1e-6)


def test_a_window_and_a_second_model_on_the_same_beliefs():
    b, other = GAUSSIAN.variable(window=(-10, 40)), factor(LINE, 1, lambda x: normal(x, 30))
    energy = bo.free_energy(GAUSSIAN, b) + bo.free_energy(other, b)
    assert cp.Problem(cp.Minimize(energy)).solve() == pytest.approx(225, abs=1e-2)
    assert b.means.value == pytest.approx(15, abs=1e-2)


def test_a_loopy_model_needs_the_reweighted_entropy():
    pairs = [(i, j) for i in range(4) for j in range(i)]
    model = bo.ContinuousModel([UNIT] * 4, [(pairs, lambda x, y: 2 * x * y)])
    b = model.variable(cells=12)
    with pytest.raises(bo.ModelError, match="not convex"):
        bo.free_energy(model, b)
    upper = -cp.Problem(cp.Minimize(bo.free_energy(model, b, "reweighted"))).solve()
    assert 0 < upper - bo.exact(model).log_z < 0.05
    held = bo.solve(model, constraints=lambda b: [cp.sum(b.means) == 2], cells=12)
    assert held.means == pytest.approx(0.5, abs=1e-4)
    assert held.log_z_bethe < bo.solve(model).log_z_bethe


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda b: bo.free_energy(WALK, b), "model.variable"),
        (lambda b: bo.free_energy(GAUSSIAN, cp.Variable(3)), "model.variable"),
        (lambda b: bo.free_energy(factor(UNIT, 1, normal), b), "box"),
        (lambda b: b.probability(2, 1), "at most"),
        (lambda b: b.moment(-1), "order"),
        (lambda b: GAUSSIAN.variable(window=(1, 0)), "low < high"),
    ],
)
def test_misuse(call, message):
    with pytest.raises(bo.ModelError, match=message):
        call(GAUSSIAN.variable(cells=10))


def test_every_setting_works_or_is_refused():
    model = cubic_triangle(1)
    whole, working = bo.solve(model, working_set=False), bo.solve(model)
    assert whole.log_z_bethe == pytest.approx(working.log_z_bethe, abs=1e-7)
    assert whole.factor_marginals[3].sum(axis=1) == pytest.approx(whole.marginals[0], abs=1e-6)
    gaussian = bo.models.gaussian(1.3 * np.eye(4) - 0.3)
    with pytest.raises(bo.ConvergenceError, match="max_seconds") as failure:
        bo.solve(gaussian, max_seconds=1e-9)
    assert failure.value.result.marginals is not None
    with pytest.raises(bo.ModelError, match="ContinuousModel"):
        bo.solve(gaussian, constraints=lambda b: [])
