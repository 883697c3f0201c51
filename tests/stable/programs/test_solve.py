import math
from concurrent.futures import ThreadPoolExecutor

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from random_models import random_model
from scipy.special import logsumexp

import betheopt as bo
from betheopt.conic import solvers
from betheopt.models import contingency_table, permanent
from betheopt.stable.messages.sweeps import converge
from betheopt.stable.programs import solve as solving

WAYS = {
    "warm": bo.solve,
    "cold": lambda model: bo.solve(model, warm_start=False),
    "unpolished": lambda model: bo.solve(model, warm_start=False, polish=False, tol=1e-4),
    "clarabel": lambda model: bo.solve(model, solver="clarabel"),
    "scs": lambda model: bo.solve(model, solver="SCS", warm_start=False),
    "dual": lambda model: bo.solve(model, "dual", warm_start=False),
    "warm dual": lambda model: bo.solve(model, "dual"),
    "spa": bo.spa,
}
FINCH_ROWS = [14, 13, 14, 10, 12, 2, 10, 1, 10, 11, 6, 2, 17]  # Sanderson (2000)
FINCH_COLUMNS = [4, 4, 11, 10, 10, 8, 9, 10, 8, 9, 3, 10, 4, 7, 9, 3, 3]


def regular(n, r):
    """log Z_B for n x n tables with all margins r: by symmetry, β = r/n everywhere."""
    entropy = -r * math.log(r / n) - (n - r) * math.log(1 - r / n)
    return 2 * n * math.log(math.comb(n, r)) - n * entropy


def cycle(diagonal):
    n = len(diagonal)
    return sp.diags_array(diagonal) + sp.eye_array(n, k=1) + sp.eye_array(n, k=1 - n)


CLOSED_FORMS = {
    "regular table": (contingency_table([2] * 6, [2] * 6), regular(6, 2)),
    "vertex": (permanent([[5, 1], [1, 1]]), math.log(5)),
    "tie": (permanent(np.ones((2, 2))), 0.0),
    "near tie": (permanent([[1 + 1e-6, 1], [1, 1]]), math.log1p(1e-6)),
    "critical diagonal": (permanent(np.ones((5, 5)) + 3 * np.eye(5)), 5 * math.log(4)),
    "long cycle": (
        permanent(cycle(np.linspace(1, 1.01, 40))),
        np.log(np.linspace(1, 1.01, 40)).sum(),
    ),
    "600 orders": (
        permanent(np.outer([1e-150, 1, 1e150], [1e150, 1e-150, 10.0])),
        regular(3, 1) + math.log(10),
    ),
}


def holds(result, truth):
    slack = 1e-12 * max(1, abs(truth))
    return result.log_z_bethe - slack <= truth <= result.log_z_bethe + result.gap + slack


def random_permanent(n, seed=0):
    return permanent(np.random.default_rng(seed).random((n, n)))


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("case", CLOSED_FORMS)
def test_the_bracket_holds_the_closed_form(case, way):
    model, truth = CLOSED_FORMS[case]
    result = WAYS[way](model)
    assert result.status == "optimal"
    assert holds(result, truth)
    assert result.gap <= (1e-4 if way == "unpolished" else 1e-8) * max(1, abs(truth))


@settings(max_examples=40)
@given(seed=st.integers(0, 10**6), spread=st.sampled_from([0, 1, 5, 300]))
def test_primal_dual_and_spa_agree_and_stay_below_z(seed, spread):
    """Theorems 11, 14 and 22."""
    model, _, log_weights = random_model(seed, spread=spread)
    results = [way(model) for way in WAYS.values()]
    lower = max(result.log_z_bethe for result in results)
    assert lower <= min(result.log_z_bethe + result.gap for result in results) + 1e-12
    assert log_weights.max() - 1e-7 * max(1, abs(lower)) <= lower <= logsumexp(log_weights) + 1e-11


@given(seed=st.integers(0, 10**6), spread=st.sampled_from([3, 30, 690]))
def test_wide_weights_end_optimal_with_the_right_margins(seed, spread):
    rng = np.random.default_rng(seed)
    ones = rng.random((7, 9)) < 0.4
    log_weights = rng.uniform(-spread, spread, ones.shape)
    model = contingency_table(ones.sum(axis=1), ones.sum(axis=0), log_weights=log_weights)
    warm, cold = bo.solve(model), bo.solve(model, warm_start=False)
    assert abs(warm.log_z_bethe - cold.log_z_bethe) <= max(warm.gap, cold.gap)
    np.testing.assert_allclose(cold.marginals.sum(axis=0), ones.sum(axis=0), atol=1e-7)


def test_darwins_finches():
    model = contingency_table(FINCH_ROWS, FINCH_COLUMNS)
    assert len(model.reduction.free) == 13 * 17 - 17
    assert bo.solve(model).log_z_bethe == pytest.approx(36.717474366, abs=6e-10)


def test_small_marginals_keep_their_relative_accuracy():
    for way in ("warm", "cold", "spa"):
        marginals = WAYS[way](permanent([[1, 1e-200, 3e-200]])).marginals
        np.testing.assert_allclose(marginals, [[1, 1e-200, 3e-200]], rtol=1e-6)


def test_a_vertex_is_flagged():
    result = bo.solve(CLOSED_FORMS["near tie"][0])
    assert result.at_vertex and "overconfident" in repr(result)
    np.testing.assert_allclose(result.marginals, np.eye(2), atol=1e-6)
    assert not bo.solve(random_permanent(8)).at_vertex


@pytest.mark.parametrize("method", ["primal", "dual"])
def test_scs_accepts_the_warm_start_at_once(method):
    weights = np.random.default_rng(0).random((8, 8))
    result = bo.solve(contingency_table([3] * 8, [3] * 8, weights), method)
    assert [(step.solver, step.iterations) for step in result.history] == [("SCS", 0)]
    assert result.problem.is_dcp() and result.problem.status == "optimal"
    assert any(isinstance(constraint, cp.ExpCone) for constraint in result.problem.constraints)


def test_a_cold_start_runs_no_sweeps_and_the_programs_do_the_work(monkeypatch):
    monkeypatch.delattr(solving, "converge")
    result = bo.solve(random_permanent(10), warm_start=False)
    assert len(result.history) > 1
    assert result.history[-1].value == pytest.approx(result.log_z_bethe, rel=1e-4)


def test_symmetric_rows_and_columns_share_their_cones():
    result = bo.solve(contingency_table([2] * 200, [2] * 200), warm_start=False)
    assert holds(result, regular(200, 2))
    assert sum(variable.size for variable in result.problem.variables()) == 2


def test_a_problem_that_the_user_holds_is_never_reused():
    model = random_permanent(5)
    problem = bo.solve(model).problem
    before = [variable.value.copy() for variable in problem.variables()]
    bo.solve(model.with_weights(np.ones((5, 5))))
    np.testing.assert_equal([variable.value for variable in problem.variables()], before)


@pytest.mark.parametrize("fault", ["raises", "lies"])
def test_the_default_recovers_from_a_solver_but_a_named_one_is_kept(monkeypatch, fault):
    run = solvers._run

    def faulty(problem, solver, options, start):
        outcome = run(problem, solver, options, start)
        if solver == cp.CLARABEL and fault == "raises":
            raise cp.SolverError("stalled")
        for variable in problem.variables() if solver == cp.CLARABEL else ():
            variable.value = variable.value + 1
        return outcome

    monkeypatch.setattr(solvers, "_run", faulty)
    model = random_permanent(6)
    result = bo.solve(model, warm_start=False)
    assert {step.solver for step in result.history} == {"SCS"}
    assert result.log_z_bethe == pytest.approx(bo.spa(model).log_z_bethe)
    with pytest.raises(bo.ConvergenceError):
        bo.solve(model, solver="CLARABEL", warm_start=False)


def test_running_out_of_programs_raises_with_a_valid_bracket():
    model = random_permanent(6)
    with pytest.raises(bo.ConvergenceError, match="max_iters") as caught:
        bo.solve(model, warm_start=False, max_iters=1)
    assert caught.value.result.status == "unconverged"
    assert holds(caught.value.result, bo.spa(model).log_z_bethe)


def test_a_disagreement_with_the_spa_is_an_error(monkeypatch):
    def overrated(*arguments):
        point = converge(*arguments)
        point.bracket = point.bracket._replace(upper=point.bracket.lower - 1, disagreement=1.0)
        return point

    monkeypatch.setattr(solving, "converge", overrated)
    with pytest.raises(bo.ConvergenceError, match="differ by more than both gaps"):
        bo.solve(permanent(np.ones((4, 4))))


def test_the_dual_returns_a_saddle_point():
    model = contingency_table([2] * 5, [2] * 5, np.random.default_rng(1).random((5, 5)))
    result = bo.solve(model, "dual", warm_start=False)
    value, gradients = bo.paper.dual_objective(model, *result.saddle)
    assert value == pytest.approx(-result.log_z_bethe, abs=1e-7)
    np.testing.assert_allclose(gradients, 0, atol=1e-6)


def test_a_dual_without_a_small_cone_form_points_to_the_primal():
    vectors = np.random.default_rng(0).normal(size=(10, 60))
    model = bo.StableModel([bo.Determinantal(range(60), vectors)], [bo.Cardinality(range(60), 10)])
    with pytest.raises(bo.TooLargeError, match="primal"):
        bo.solve(model, "dual")


@pytest.mark.parametrize("warm_start", [True, False])
def test_an_unchecked_table_claims_nothing(warm_start):
    table = bo.Table(range(4), {(0, 1): 1, (2, 3): 2}, check=False)
    model = bo.StableModel([table], [bo.Cardinality([0, 2], 1), bo.Cardinality([1, 3], 1)])
    result = bo.solve(model, warm_start=warm_start)
    assert (result.status, result.gap, result.bound) == ("stationary", None, None)
    assert result.log_z_bethe == pytest.approx(math.log(2), abs=1e-7)


def test_threads_may_solve_one_structure_at_once():
    models = [random_permanent(6, seed) for seed in range(24)]
    with ThreadPoolExecutor(4) as pool:
        values = [result.log_z_bethe for result in pool.map(bo.solve, models)]
    assert values == pytest.approx([bo.spa(model).log_z_bethe for model in models], abs=1e-7)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"solver": "OSQP"}, "exponential cone"),
        ({"method": "newton"}, "method"),
        ({"tol": 0}, "tol"),
        ({"max_iters": 0}, "max_iters"),
        ({"solver_opts": {"eps": 1}}, "name it"),
        ({"warm_start": np.zeros(3)}, "warm_start"),
    ],
)
def test_bad_options_are_refused(options, cause):
    with pytest.raises(bo.ModelError, match=cause):
        bo.solve(random_permanent(3), **options)


def test_scs_takes_cvxpys_option_eps_and_refuses_a_misspelt_one():
    model = random_permanent(4)
    assert bo.solve(model, solver="SCS", solver_opts={"eps": 1e-7}).status == "optimal"
    for solver in ("SCS", "CLARABEL"):
        with pytest.raises(bo.ModelError, match="max_itres"):
            bo.solve(model, solver=solver, solver_opts={"max_itres": 5})


def test_transport_on_a_line_ends_optimal_despite_its_ties():
    x, y = np.random.default_rng(3).random((2, 40))
    model = permanent(log_weights=-1000 * np.abs(x[:, None] - y))
    results = [bo.spa(model), bo.solve(model), bo.solve(model, warm_start=False)]
    values = [result.log_z_bethe for result in results]
    assert np.ptp(values) <= max(result.gap for result in results)
    assert min(values) > -1000 * np.abs(np.sort(x) - np.sort(y)).sum()
