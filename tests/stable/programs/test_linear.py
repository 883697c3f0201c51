"""`solve` under linear constraints: right values, true multipliers, and witnesses that name."""

import cvxpy as cp
import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import xlogy

import betheopt as bo
from betheopt.conic import solvers
from betheopt.stable.messages import fields
from betheopt.stable.programs import pricing

NOISE = np.random.default_rng(0)
both_starts = pytest.mark.parametrize("warm_start", [True, False], ids=["warm", "cold"])


def permanent(n, spread=1.0, seed=0):
    return bo.models.permanent(log_weights=spread * np.random.default_rng(seed).normal(size=(n, n)))


def reviews(papers, reviewers, temperature, most):
    scores = np.random.default_rng(0).beta(1, 6, (papers, reviewers))
    return bo.models.assignment(log_weights=scores / temperature, rows=3, cols=(0, most))


def capped(beta):
    return [beta <= 0.5]


@both_starts
def test_bounds_and_rows_agree_with_a_general_optimiser(warm_start):
    model, n = permanent(5, 2.0), 5
    result = bo.solve(
        model,
        constraints=lambda b: [b <= 0.4, b >= 0.02, cp.trace(b) == 1.5],
        warm_start=warm_start,
    )
    rows = np.vstack([np.kron(np.eye(n), np.ones(n)), np.tile(np.eye(n), n)[1:], np.eye(n).ravel()])
    truth = minimize(
        lambda x: (xlogy(x, x) - xlogy(1 - x, 1 - x)).sum() - model.log_weights @ x,
        np.full(n * n, 1 / n),
        bounds=[(0.02, 0.4)] * n * n,
        constraints={"type": "eq", "fun": lambda x: rows @ x - np.append(np.ones(2 * n - 1), 1.5)},
        options={"ftol": 1e-13, "maxiter": 500},
    )
    assert result.log_z_bethe == pytest.approx(-truth.fun, abs=1e-7)
    np.testing.assert_allclose(result.edge_marginals, truth.x, atol=1e-4)


@both_starts
def test_the_multipliers_of_caps_are_prices_that_keep_them(warm_start):
    model = reviews(30, 15, 0.05, 7)
    result = bo.solve(model, constraints=capped, warm_start=warm_start)
    prices = result.problem.constraints[0].dual_value
    free = bo.spa(model.with_weights(log_weights=model.log_weights - prices.ravel()))
    assert prices.min() >= 0 and prices.max() > 1
    assert result.log_z_bethe == pytest.approx(free.log_z_bethe + prices.sum() / 2, abs=1e-5)
    np.testing.assert_allclose(result.marginals, free.marginals, atol=1e-5)
    assert result.history[0].confirmed == warm_start and len(result.history) <= 3


def test_sharp_scores_are_swept_on_few_edges_and_polished(monkeypatch):
    sizes, runs = [], pricing._runs
    monkeypatch.setattr(
        pricing, "_runs", lambda core, *rest: sizes.append(core.left.size) or runs(core, *rest)
    )
    result = bo.solve(reviews(40, 20, 0.002, 7), constraints=capped)
    assert result.marginals.max() <= 0.5 + 1e-7 and min(sizes) < 0.6 * max(sizes)


def test_the_atom_with_a_linear_cost_takes_the_same_way():
    model, costs = permanent(6), np.random.default_rng(1).normal(size=(6, 6))
    beta, found = model.variable(), []
    for extra in [], [cp.norm(beta, "fro") <= 10]:  # The second never binds, but is not linear.
        cap = beta <= 0.3
        objective = cp.Maximize(7 - 2 * bo.free_energy(model, beta) - cp.vdot(costs, beta))
        problem = cp.Problem(objective, [cap, *extra])
        found.append((problem.solve(method="bethe"), objective.value, beta.value, cap.dual_value))
        assert problem.solver_stats.extra_stats["history"][0].confirmed == (not extra)
    for ours, general in zip(*found, strict=True):
        np.testing.assert_allclose(ours, general, atol=2e-3 if np.ndim(ours) else 1e-5)


@pytest.mark.parametrize("no_limit", [1e9, 1e15, np.inf])
def test_a_bound_that_cannot_bind_changes_nothing(no_limit):
    def constraints(beta):
        return [cp.diag(beta) <= np.array([0.01] + [no_limit] * 4), cp.trace(beta) >= -no_limit]

    same = bo.solve(permanent(5), constraints=lambda beta: [beta[0, 0] <= 0.01]).log_z_bethe
    assert bo.solve(permanent(5), constraints=constraints).log_z_bethe == pytest.approx(same)


@both_starts
def test_the_witness_names_only_the_constraints_that_clash(warm_start):
    def constraints(beta):
        return [beta[0, 1] >= 0.1, beta <= 0.5, cp.sum(beta[:2, 3]) <= 0.9, cp.trace(beta) >= 3]

    result = bo.solve(permanent(5), constraints=constraints, warm_start=warm_start)
    assert result.status == "infeasible" and result.log_z_bethe == -np.inf
    assert [f"number {k} " in result.witness for k in range(4)] == [False, True, False, True]
    assert "[0, 0], [1, 1]" in result.witness


def test_a_clash_that_the_sweeps_miss_is_still_named_in_full(monkeypatch):
    monkeypatch.setattr(pricing, "_check_drift", lambda *_: None)
    result = bo.solve(permanent(4), constraints=lambda b: [cp.trace(b) >= 4, b[0, 1] >= 0.05])
    assert "number 0 " in result.witness and "number 1 " in result.witness


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.integers(3, 6), st.booleans())
def test_constraints_that_force_a_face_equal_forbidding_its_other_edges(seed, n, warm_start):
    rng = np.random.default_rng(seed)
    model, allowed = permanent(n, rng.choice([0, 1, 8]), seed), np.zeros((n, n))
    for _ in range(rng.integers(1, 4)):
        allowed[np.arange(n), rng.permutation(n)] = 1
    result = bo.solve(
        model, constraints=lambda b: [cp.vdot(allowed, b) >= n] * 2, warm_start=warm_start
    )
    logs = np.where(allowed, model.log_weights.reshape(n, n), -np.inf)
    truth = bo.spa(bo.models.permanent(log_weights=logs)).log_z_bethe
    assert result.log_z_bethe == pytest.approx(truth, rel=1e-7, abs=1e-7)


def trees():
    weights = np.random.default_rng(0).uniform(1, 9, 15)
    return bo.models.rainbow_spanning_trees(nx.complete_graph(6), np.arange(15) % 7, weights)


def costs_shifted(problem, solver, options, start, run=solvers._run):
    noise = sum(NOISE.normal(0, 0.3, x.size) @ x for x in problem.variables())
    other = cp.Problem(cp.Minimize(problem.objective.expr + noise), problem.constraints)
    outcome = run(other, solver, options | ({"max_iters": 200} if solver == cp.SCS else {}), None)
    if other.solution:
        solvers.publish(problem, other.solution, outcome.solver)
    return outcome


def side_rows_dropped(problem, solver, options, start, run=solvers._run):
    """The solver ignores the side constraints, and says that they have no price."""
    dropped, *kept = problem.constraints
    other = cp.Problem(problem.objective, kept)
    outcome = run(other, solver, options, None)
    other.solution.dual_vars[dropped.id] = np.zeros(dropped.size)
    solvers.publish(problem, other.solution, outcome.solver)
    return outcome


@both_starts
@pytest.mark.parametrize("model", [reviews(12, 6, 0.05, 7), trees()], ids=["assignment", "trees"])
def test_a_misled_solver_ends_in_an_error(model, warm_start, monkeypatch):
    options = {"constraints": lambda beta: [beta <= 0.55], "warm_start": warm_start}
    truth = bo.solve(model, **options).log_z_bethe
    monkeypatch.setattr(solvers, "_run", costs_shifted)
    with pytest.raises(bo.ConvergenceError) as caught:
        bo.solve(model, max_iters=8, **options)
    best = caught.value.result
    assert best.log_z_bethe <= truth + 1e-6
    assert best.marginals is None or truth <= best.log_z_bethe + best.gap + 1e-6


def test_a_solver_that_ignores_the_constraints_earns_no_answer(monkeypatch):
    monkeypatch.setattr(solvers, "_run", side_rows_dropped)
    with pytest.raises(bo.ConvergenceError):
        bo.solve(permanent(5, 2.0), constraints=capped, warm_start=False, max_iters=2)


def test_a_multiplier_of_the_wrong_sign_earns_no_answer(monkeypatch):
    def as_an_equation(problem, solver, options, start, run=solvers._run):
        row, *others = problem.constraints
        other = cp.Problem(problem.objective, [tight := row.expr == 0, *others])
        outcome = run(other, solver, options, None)
        other.solution.dual_vars[row.id] = tight.dual_value
        solvers.publish(problem, other.solution, outcome.solver)
        return outcome

    monkeypatch.setattr(solvers, "_run", as_an_equation)
    options = {"warm_start": False, "polish": False, "tol": 1e-3, "max_iters": 3}
    with pytest.raises(bo.ConvergenceError):
        bo.solve(permanent(5, 0.0), constraints=lambda beta: [cp.trace(beta) <= 3], **options)


def test_without_polish_the_point_is_the_last_programs(monkeypatch):
    programs, run = [], solvers._run
    monkeypatch.setattr(solvers, "_run", lambda *given: programs.append(given[0]) or run(*given))
    result = bo.solve(permanent(6, 2.0), constraints=capped, warm_start=False, polish=False)
    own = programs[-1].var_dict["beta"].value[:36]
    np.testing.assert_allclose(result.edge_marginals, own, atol=1e-6, rtol=0)


def test_conflicts_written_as_huge_penalties_are_forbidden_cells():
    scores = np.random.default_rng(0).normal(size=(8, 6))
    values = [
        bo.solve(
            bo.models.assignment(
                log_weights=np.where(np.eye(8, 6), bad, scores), rows=2, cols=(0, 4)
            ),
            constraints=capped,
        ).log_z_bethe
        for bad in (-np.inf, -1e9, -1e30)
    ]
    assert values == pytest.approx([values[0]] * 3, abs=1e-6)


def test_a_solve_that_is_out_of_time_begins_no_newton_step(monkeypatch):
    monkeypatch.setattr(fields, "newton_steps", lambda *_: map(pytest.fail, ["a Newton step"]))
    arcs = list(nx.complete_graph(12, nx.DiGraph).edges)
    model = bo.models.arborescences(
        arcs, 0, log_weight=9 * np.random.default_rng(0).normal(size=132)
    )
    assert not model.witness  # This presolves it, off the clock.
    with pytest.raises(bo.ConvergenceError, match="max_seconds") as caught:
        bo.solve(model, max_seconds=1e-6)
    assert bo.polytope.contains(model, caught.value.result.marginals, 1e-6)


@both_starts
def test_the_history_shows_the_problems_own_objective(warm_start):
    model = bo.models.permanent(np.random.default_rng(0).random((5, 5)))
    beta = model.variable()
    cost = 2 * bo.free_energy(model, beta) + beta[0, 1] + 7
    for objective in cp.Minimize(cost), cp.Maximize(-cost):
        problem = cp.Problem(objective, [cp.trace(beta) >= 2])
        problem.solve(method="bethe", warm_start=warm_start)
        last = problem.solver_stats.extra_stats["history"][-1]
        assert last.value == pytest.approx(problem.value, abs=1e-3)
