"""Programs hold only the edges that matter, and the certificate covers the rest."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import betheopt as bo
from betheopt.stable.programs.primal import working_set


def kernel(n, width, seed=0):
    x, y = np.random.default_rng(seed).random((2, n, 2))
    return -np.square(x[:, None] - y).sum(axis=2) / width


RECIPES = {
    "permanent": lambda w: bo.models.permanent(log_weights=w),
    "rectangle": lambda w: bo.models.permanent(log_weights=w[:30]),
    "matching": lambda w: bo.models.matching(log_weights=w + 8),
    "table": lambda w: bo.models.contingency_table([2] * 36, [2] * 36, log_weights=w),
}


@pytest.mark.parametrize("recipe", RECIPES)
@settings(max_examples=2)
@given(seed=st.integers(0, 10**6))
def test_a_kernel_needs_a_fraction_of_its_cones(recipe, seed):
    model = RECIPES[recipe](kernel(36, 3e-3, seed))
    result, truth = bo.solve(model, warm_start=False), bo.spa(model)
    assert result.log_z_bethe == pytest.approx(truth.log_z_bethe, abs=result.gap + truth.gap)
    every = bo.solve(model, warm_start=False, working_set=False).history[-1].cones
    assert every >= len(model.edges) and result.history[-1].cones < every / 2


def test_the_multipliers_price_in_what_a_poor_first_guess_leaves_out(monkeypatch):
    guess = working_set._reduced_costs

    def stingy(*arguments):
        vertex, log_shares, guide = guess(*arguments)
        return vertex, 30 * log_shares, guide

    monkeypatch.setattr(working_set, "_reduced_costs", stingy)
    model = bo.models.permanent(log_weights=kernel(30, 2e-2))
    result = bo.solve(model, warm_start=False, polish=False, tol=1e-6)
    assert result.history[-1].cones > 2 * result.history[0].cones
    assert result.log_z_bethe == pytest.approx(bo.spa(model).log_z_bethe, abs=result.gap + 1e-7)


@pytest.mark.parametrize("demand", [1.0, 6.0], ids=["among near edges", "only on far ones"])
def test_side_constraints_price_in_their_edges_too(demand):
    model = bo.models.permanent(log_weights=kernel(46, 4e-3))
    few, every = (
        bo.solve(model, constraints=lambda b: [b.trace() >= demand], working_set=k, tol=1e-7)
        for k in (True, False)
    )
    assert few.log_z_bethe == pytest.approx(every.log_z_bethe, abs=few.gap + every.gap)
    assert few.history[0].cones < every.history[0].cones


def test_a_converged_start_is_confirmed_on_a_neighbourhood():
    model = bo.models.permanent(np.random.default_rng(0).random((50, 50)))
    (few,), (every,) = (bo.solve(model, working_set=k).history for k in (True, False))
    assert few.confirmed and every.confirmed and few.cones <= 256 < every.cones == 2500
    assert not bo.solve(model, warm_start=False).history[0].confirmed


def test_parts_that_the_sweeps_have_solved_are_held():
    easy = np.random.default_rng(0).uniform(1, 2, (100, 4, 4))
    critical = np.ones((5, 5)) + 2.99 * np.eye(5)
    model = bo.models.permanent(sp.block_diag([sp.csr_array(b) for b in (*easy, critical)]))
    result = bo.solve(model)
    assert not result.history[0].confirmed and result.history[-1].cones <= 25
    assert result.log_z_bethe == pytest.approx(bo.spa(model).log_z_bethe, abs=1e-6)


def test_a_solve_that_runs_out_of_time_carries_a_feasible_point():
    model = bo.models.permanent(log_weights=kernel(40, 1e-3))
    with pytest.raises(bo.ConvergenceError, match="max_seconds") as caught:
        bo.solve(model, warm_start=False, max_seconds=1e-9)
    best = caught.value.result
    assert bo.polytope.contains(model, best.marginals, 1e-6)
    assert best.log_z_bethe <= bo.spa(model).log_z_bethe + 1e-6 <= best.log_z_bethe + best.gap


def test_a_board_shares_variables_among_its_mirror_images():
    cells = np.indices((24, 24)).reshape(2, -1).T
    black = cells.sum(axis=1) % 2 == 0
    model = bo.models.permanent(abs(cells[black, None] - cells[~black]).sum(axis=2) == 1)
    result = bo.solve(model, warm_start=False)
    assert result.history[0].cones == 2 * 24 * 23 // 4
    assert result.log_z_bethe == pytest.approx(bo.spa(model).log_z_bethe, rel=1e-8)


@pytest.mark.parametrize("constraints", [None, lambda beta: [beta <= 0.25]])
def test_a_matching_that_is_best_left_empty_still_has_a_program(constraints):
    model = bo.models.matching(log_weights=np.full((2, 3), -1000.0) * [1, 1.1, 1.2])
    result = bo.solve(model, constraints=constraints, warm_start=False)
    assert result.log_z_bethe == pytest.approx(0, abs=1e-8)
