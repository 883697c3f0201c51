"""Comparisons that hide nothing, and the programs of a solve."""

import clarabel
import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
import pytest
import scs

import betheopt as bo
from betheopt.comparison import Trial

MODEL = bo.models.permanent(np.random.default_rng(0).random((5, 5)))
BOTH = ["CLARABEL", "SCS"]


@pytest.fixture
def scs_calls(monkeypatch):
    """The settings and the iterations of each call that really reaches SCS."""
    calls, real = [], scs.solve

    def heard(data, cones, verbose, **settings):
        answer = real(data, cones, verbose=verbose, **settings)
        calls.append((settings, answer["info"]["iter"]))
        return answer

    bo.compare(MODEL, solvers="CLARABEL", tol=0.1)
    monkeypatch.setattr(scs, "solve", heard)
    return calls


def test_every_way_agrees_with_the_spa():
    frame = bo.compare(MODEL, tol=1e-6).to_frame()
    ways = set(zip(frame.method, frame.solver, strict=True))
    assert {("primal", "SCS"), ("dual", "CLARABEL")} <= ways
    assert set(frame.status) == {"optimal"} and set(frame.start.dropna()) == {"cold"}
    assert frame.from_spa.abs().max() < 1e-5


@pytest.mark.parametrize("tuned", [False, True])
@pytest.mark.parametrize("options", [{}, {"max_iters": 3}])
def test_a_row_has_every_setting_and_all_the_work_even_of_a_failure(tuned, options, scs_calls):
    row = bo.compare(MODEL, "dual", "SCS", tuned=tuned, solver_opts=options)[-1]
    assert (row.error is None) == (not options) and row.version == scs.__version__
    assert row.iterations == sum(iterations for _, iterations in scs_calls) > 0
    assert set(row.options) == {key for settings, _ in scs_calls for key in settings}
    assert (set(row.options) == {"eps_abs", "eps_rel", *options}) != tuned


def test_only_the_tuned_solver_gets_a_second_try(monkeypatch):
    calls, real = [], clarabel.DefaultSolver
    bo.compare(MODEL, "primal", "SCS", tol=0.1)
    monkeypatch.setattr(clarabel, "DefaultSolver", lambda *data: calls.append(1) or real(*data))
    for tuned, tries in (False, 1), (True, 3):
        calls.clear()
        row = bo.compare(MODEL, "primal", "CLARABEL", tuned=tuned, solver_opts={"max_iter": 1})[-1]
        assert len(calls) == row.iterations == tries * row.programs > 0


def test_only_a_run_without_iterations_is_marked_as_confirming():
    _, *trials = bo.compare(MODEL, "primal", BOTH, starts=["cold", "warm"], tuned=True)
    assert [trial.confirmed for trial in trials] == [False, False, False, True]
    assert [trial.iterations == 0 for trial in trials] == [False, False, False, True]
    assert all(0 < trial.solver_seconds < trial.seconds for trial in trials)


def test_named_models_and_each_solvers_options_make_one_table_for_a_profile():
    models = {"random": MODEL, ("ones", 3): bo.models.permanent(np.ones((3, 3)))}
    table = bo.compare(models, "primal", BOTH, repeats=2, solver_opts={"scs": {"scale": 0.5}})
    assert [row.model for row in table] == [name for name in models for _ in range(3)]
    assert [row.options.get("scale") for row in table if row.solver] == [None, 0.5] * 2
    assert all(abs(row.from_spa) < 1e-6 and row.spread >= 0 for row in table)
    ax = bo.plot.performance_profile(table)
    plt.close(ax.figure)
    assert [len(line.get_xdata()) for line in ax.lines] == [4, 4]
    with pytest.raises(bo.ModelError, match="two rows"):
        bo.plot.performance_profile([*table, *bo.compare(models, "primal", "SCS")])


def test_a_problem_reaches_each_solver_as_cvxpy_would_send_it_and_is_left_alone():
    p, X = cp.Variable(3), cp.Variable((2, 2), PSD=True)
    objective = cp.Maximize(cp.sum(cp.entr(p)) - cp.sum_squares(X - np.diag([1, -2])))
    problem = cp.Problem(objective, [cp.sum(p) == 1, cp.norm(p) <= 1])
    table = bo.compare(problem, solvers=BOTH)
    assert problem.status is None and p.value is None
    for row in table:
        assert row.status == "optimal" and row.value == pytest.approx(np.log(3) - 4, abs=1e-6)
        problem.solve(row.solver, **row.options)
        assert row.iterations == problem.solver_stats.num_iters


@pytest.mark.parametrize(("vector", "column"), [("x", "primal_residual"), ("y", "dual_residual")])
def test_a_solver_is_judged_by_its_points_and_not_by_its_word(vector, column, monkeypatch):
    problem, real = bo.programs(MODEL)[0], scs.solve

    def boasting(*data, **settings):
        answer = real(*data, **settings)
        return answer | {vector: answer[vector] * 1.01}

    monkeypatch.setattr(scs, "solve", boasting)
    honest, row = bo.compare(problem, solvers=BOTH)
    assert (honest.status, row.status) == ("optimal", "inaccurate")
    assert getattr(honest, column) < 1e-7 < 1e-4 < getattr(row, column)


def test_a_claim_that_there_is_no_optimum_is_checked(monkeypatch):
    x, real = cp.Variable(), scs.solve
    problems = [cp.Problem(cp.Maximize(x), rows) for rows in ([x >= 1, cp.exp(x) <= 1], [x >= 1])]
    table = bo.compare(problems, solvers="SCS")
    assert [(r.status, r.value) for r in table] == [("infeasible", -np.inf), ("unbounded", np.inf)]

    def lying(*data, **settings):
        answer = real(*data, **settings)
        return answer | {"info": answer["info"] | {"status_val": scs.INFEASIBLE}}

    monkeypatch.setattr(scs, "solve", lying)
    assert bo.compare(cp.Problem(cp.Maximize(x), [x <= 1]), solvers="SCS")[0].status == "failed"


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (MODEL, {}),
        (MODEL, {"method": "dual"}),
        (MODEL, {"constraints": lambda beta: [cp.trace(beta) >= 3]}),
        (MODEL, {"constraints": lambda beta: [cp.norm(beta[0]) <= 0.46]}),
        (bo.models.ising(np.argwhere(np.tri(4, k=-1)).tolist(), 0.3, 0.1), {}),
    ],
)
def test_each_program_keeps_its_own_data_and_solution(model, options):
    programs = bo.programs(model, tol=1e-6, **options)
    bare = {"warm_start": False, "polish": False, "working_set": False}
    assert len(programs) >= len(bo.solve(model, tol=1e-6, **bare, **options).history) > 1
    first, last = ({v.id for v in programs[k].variables()} for k in (0, -1))
    assert not first & last
    for problem in programs[0], programs[-1]:
        recorded = problem.value
        assert recorded == pytest.approx(problem.objective.value) and not problem.parameters()
        assert problem.solve(solver="CLARABEL") == pytest.approx(recorded, abs=1e-4)


def test_every_cone_is_kept_unless_a_working_set_is_asked_for():
    model = bo.models.permanent(log_weights=-np.square(np.subtract.outer(range(20), range(20))))
    whole, part = (
        bo.compare(model, "primal", "CLARABEL", starts="warm", **options)[1]
        for options in ({}, {"working_set": True})
    )
    assert part.cones < 20 * 20 <= whole.cones
    assert part.value == pytest.approx(whole.value, rel=1e-7)


def test_a_failure_is_a_row():
    table = bo.compare(MODEL, "primal", ["CLARABEL", "<B>"], max_iters=1)
    assert [row.status for row in table] == ["optimal", "unconverged", "failed"]
    assert "<B>" in repr(table) and "<B>" not in table._repr_html_()


@pytest.mark.parametrize(
    "options",
    [{"starts": "hot"}, {"starts": []}, {"tol": -1}, {"repeats": 0}, {"solver_opts": {"scale": 1}}],
)
def test_senseless_options_are_refused(options):
    with pytest.raises(bo.ModelError, match=next(iter(options))):
        bo.compare(MODEL, **options)


def test_a_graphical_model_is_compared_by_its_primal():
    table = bo.compare(bo.models.ising([(0, 1), (1, 2)], 0.5, 0.1))
    assert {row.method for row in table} == {"spa", "primal"}
    assert max(abs(row.from_spa) for row in table) < 1e-6


def test_the_suite_is_feasible_and_straddles_a_vertex():
    results = {name: bo.spa(model) for name, model in bo.models.suite(6).items()}
    assert {result.status for result in results.values()} == {"optimal"}
    assert results["near-vertex: just at it"].at_vertex
    assert not results["near-vertex: just inside"].at_vertex
    with pytest.raises(bo.ModelError, match="even"):
        bo.models.suite(5)


def test_a_profile_gives_the_ratios_to_the_best_and_never_counts_a_failure():
    def table(a, b, error=None):
        return [
            Trial("spa", None, None, seconds=1e-3),
            Trial("primal", "A", "cold", seconds=a),
            Trial("primal", "B", "cold", seconds=b, error=error),
        ]

    ax = bo.plot.performance_profile([table(1, 2), table(9, 3), table(5, 1, "stalled")])
    a, b = (line.get_xydata() * [1, 3] for line in ax.lines)
    plt.close(ax.figure)
    np.testing.assert_allclose(a, [[1, 0], [1, 1], [1, 2], [3, 3], [6, 3]])
    np.testing.assert_allclose(b, [[1, 0], [1, 1], [2, 2], [6, 2]])


def test_under_constraints_the_solvers_agree_and_the_spa_is_left_out():
    table = bo.compare(MODEL, starts="cold", constraints=lambda beta: [beta[0, 0] >= 0.9])
    assert {(row.method, row.status) for row in table} == {("primal", "optimal")}
    assert np.ptp([row.value for row in table]) < 1e-6
    assert table[0].value < bo.spa(MODEL).log_z_bethe - 0.1


def test_a_continuous_model_is_compared_on_one_grid():
    model = bo.ContinuousModel([(0, 1)] * 2, [([0, 1], lambda x, y: -abs(x - y))])
    table = bo.compare(model, solvers="CLARABEL", cells=9)
    assert max(abs(row.from_spa) for row in table) < 1e-6
    with pytest.raises(bo.ModelError, match="Gaussian"):
        bo.compare(bo.models.gaussian(np.eye(2)))


def test_a_constant_that_no_solver_sees_does_not_change_its_verdict():
    x = cp.Variable(3)
    costs = [1e4 * cp.sum(cp.exp(x)) + constant for constant in (0, -3e4)]
    table = bo.compare(
        [cp.Problem(cp.Minimize(cost), [x >= 0]) for cost in costs], solvers="CLARABEL"
    )
    assert [(row.model, row.status) for row in table] == [(0, "optimal"), (1, "optimal")]


def test_an_unknown_method_is_refused_before_any_trial():
    with pytest.raises(bo.ModelError, match="method must be"):
        bo.compare(bo.models.permanent([[1, 2], [3, 4]]), ["primal", "simplex"])
