"""The free-energy atom behaves as CVXPY users expect, and explains what it cannot do."""

import subprocess
import sys

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.special import xlogy

import betheopt as bo
from betheopt.conic.cone_form import ConeForm

A = np.random.default_rng(0).uniform(0.5, 2, (4, 4))
MODEL = bo.models.permanent(A)
LOG_Z = bo.spa(MODEL).log_z_bethe


def closed_form(beta, weights=A):
    return (xlogy(beta, beta / weights) - xlogy(1 - beta, 1 - beta)).sum()


def atom():
    beta = cp.Variable(A.shape)
    return bo.free_energy(MODEL, beta), beta


def solved(objective, constraints=(), **options):
    problem = cp.Problem(objective, list(constraints))
    problem.solve(method="bethe", **options)
    return problem


def test_a_solve_sets_the_usual_attributes(capsys):
    F, beta = atom()
    penalty, trace = 2 * cp.sum_squares(beta - beta.T), cp.trace(beta) >= 2
    problem = solved(cp.Minimize(F + penalty), [trace], verbose=True)
    assert problem.is_dcp() and problem.status == "optimal"
    assert F.value == pytest.approx(closed_form(beta.value), abs=1e-7)
    assert problem.value == pytest.approx(F.value + penalty.value, abs=1e-12)
    assert np.trace(beta.value) == pytest.approx(2, abs=1e-6) and trace.dual_value > 0
    stats = problem.solver_stats
    history = stats.extra_stats["history"]
    assert stats.solver_name == "CLARABEL"
    assert stats.num_iters == sum(step.iterations for step in history) > 0
    assert len(capsys.readouterr().out.splitlines()) == len(history)


def test_value_gradient_and_domain():
    weights = np.random.default_rng(1).uniform(0.5, 2, (2, 3))
    beta = cp.Variable((2, 3))
    F = bo.free_energy(bo.models.matching(weights), beta)
    assert F.value is None and F.is_convex() and not F.is_concave()

    def truth(b):
        slacks = np.append(1 - b.sum(axis=0), 1 - b.sum(axis=1))
        return closed_form(b, weights) + xlogy(slacks, slacks).sum()

    beta.value = point = np.array([[0.1, 0.2, 0.3], [0.4, 0.15, 0.05]])
    steps = 1e-6 * np.eye(6).reshape(6, 3, 2).transpose(0, 2, 1)  # CVXPY goes column by column.
    slopes = [(truth(point + step) - truth(point - step)) / 2e-6 for step in steps]
    np.testing.assert_allclose(F.grad[beta].toarray().ravel(), slopes, atol=1e-6)
    assert all(constraint.value() for constraint in F.domain)
    for beta.value in (point, np.array([[1, 0, 0], [0, 0.5, 0.5]])):
        assert F.value == pytest.approx(truth(beta.value), abs=1e-9)
    beta.value = 2 * point
    assert F.value == np.inf and F.grad[beta] is None


GAPPY = A * [[1, 1, 1, 0], [1, 1, 1, 0], [1, 1, 1, 0], [1, 0, 1, 1]]
MODELS = {
    "zeros": bo.models.permanent(GAPPY),
    "sparse": bo.models.permanent(sp.csr_array(GAPPY)),
    "labelled": bo.models.permanent(pd.DataFrame(A, list("abcd"), list("wxyz"))),
    "rectangular": bo.models.permanent(A[:3]),
    "table": bo.models.contingency_table([2, 2, 3, 1], [2, 2, 2, 2], A),
    "conditioned": MODEL.condition({(0, 1): 1, (2, 2): 0}),
    "all fixed": bo.models.permanent(np.triu(A)),
    "one edge": bo.models.matching([[2.0]]),
}


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_the_minimum_is_the_bethe_partition_function(model):
    beta, truth = model.variable(), bo.spa(model)
    problem = solved(cp.Maximize(-bo.free_energy(model, beta)))
    assert problem.value == pytest.approx(truth.log_z_bethe, abs=1e-6)
    np.testing.assert_allclose(beta.value.ravel(), truth.edge_marginals, atol=5e-3)
    assert bo.free_energy(model, truth.marginals).value == pytest.approx(-truth.log_z_bethe)


EDGELESS = {
    "dense": (bo.models.matching(np.zeros((2, 0))), 0),
    "sparse": (bo.models.matching(sp.csr_array((2, 3))), 0),
    "no nodes": (bo.models.permanent(np.zeros((0, 0))), 0),
    "weighted": (bo.StableModel([bo.AtMostOne([], 3.0)], []), -np.log(3)),
    "no configuration": (bo.models.permanent(sp.csr_array((2, 2))), np.inf),
}


@pytest.mark.parametrize(("model", "constant"), EDGELESS.values(), ids=EDGELESS)
def test_a_model_without_edges_is_a_constant(model, constant):
    beta, y = model.variable(), cp.Variable()
    F = bo.free_energy(model, beta)
    for cost, constraints, value in [
        (F, [], 0),
        (bo.free_energy(model, 2 * beta), [beta >= 0], 0),
        (F + atom()[0], [], -LOG_Z),
        (F + y, [y >= 2 + cp.sum(beta)], 2),
        (F, [cp.sum(beta) >= 1], np.inf),
    ]:
        problem = solved(cp.Minimize(cost), constraints)
        assert problem.value == pytest.approx(constant + value, abs=1e-6)
        assert problem.status == ("optimal" if problem.value < np.inf else "infeasible")
    assert solved(cp.Minimize(F + y)).status == ("infeasible" if model.witness else "unbounded")


ARGUMENTS = {
    "transpose": lambda: cp.Variable((4, 4)).T,
    "flat": lambda: cp.Variable(16),
    "attribute": lambda: cp.Variable((4, 4), nonneg=True),
    "affine": lambda: A @ cp.Variable((4, 4)) + 3,
}


@pytest.mark.parametrize("argument", ARGUMENTS.values(), ids=ARGUMENTS)
def test_affine_arguments(argument):
    beta = argument()
    assert solved(cp.Minimize(bo.free_energy(MODEL, beta))).value == pytest.approx(-LOG_Z, abs=1e-6)
    np.testing.assert_allclose(beta.value.reshape(4, 4), bo.spa(MODEL).marginals, atol=5e-3)


def test_several_atoms():
    """On one variable, the weights combine as a geometric mean."""
    (F, beta), (apart, _) = atom(), atom()
    G = bo.free_energy(bo.models.permanent(A.T), beta)
    problem = solved(cp.Minimize(np.array([1, 2]) @ cp.hstack([F, G]) + F / 2 + apart + 7))
    mean = bo.spa(bo.models.permanent((A**1.5 * A.T**2) ** (1 / 3.5)))
    assert problem.value == pytest.approx(7 - 3.5 * mean.log_z_bethe - LOG_Z, abs=2e-6)


def test_parameters_and_solving_again():
    F, beta = atom()
    heat, gains = cp.Parameter(nonneg=True), cp.Parameter((4, 4))
    problem = cp.Problem(cp.Maximize(cp.vdot(gains, beta) - heat * F))
    with pytest.raises(cp.error.ParameterError, match="has no value"):
        problem.solve(method="bethe")
    for heat.value, gains.value in (1.0, 0 * A), (0.3, A.T), (4.0, -A):
        truth = bo.spa(MODEL.with_weights(log_weights=np.log(A) + gains.value / heat.value))
        assert problem.solve(method="bethe") == pytest.approx(heat.value * truth.log_z_bethe)


CONES = {
    "second-order": lambda y: [cp.norm(y) <= 1, cp.norm(y[:2]) <= 0.5, cp.abs(y[0]) <= np.inf],
    "semidefinite": lambda y: [np.eye(3) + cp.bmat([y, [y[1], 0, 0], [y[2], 0, -y[0]]]) >> 0],
    "exponential": lambda y: [cp.log_sum_exp(y) <= 1],
    "power": lambda y: [cp.PowCone3D(2 - y[0], 1 - y[1], y[2], 0.3)],
}


@pytest.mark.parametrize("cones", CONES.values(), ids=CONES)
def test_extra_variables_in_other_cones(cones):
    """The problem separates, so CVXPY alone can solve the part in y."""
    y = cp.Variable(3)
    cost, constraints = cp.sum_squares(y - [3, 1, 2]), cones(y)
    value = cp.Problem(cp.Minimize(cost), constraints).solve(solver="CLARABEL")
    duals = [
        np.hstack(c.dual_value, dtype=float) if c.size > 1 else c.dual_value for c in constraints
    ]
    assert solved(cp.Minimize(atom()[0] + cost), constraints).value == pytest.approx(value - LOG_Z)
    for c, dual in zip(constraints, duals, strict=True):
        found = np.hstack(c.dual_value) if c.size > 1 else c.dual_value
        np.testing.assert_allclose(found, dual, atol=2e-3)


@pytest.mark.parametrize("sense", [1, -1], ids=["Minimize", "Maximize"])
def test_infeasible_and_unbounded(sense):
    (F, beta), y = atom(), cp.Variable()
    impossible = bo.free_energy(bo.models.permanent(A * [1, 1, 1, 0]), beta)
    for cost, constraints, status in [
        (F, [cp.trace(beta) >= 4.0001], "infeasible"),
        (F, [cp.norm(beta, "fro") <= 0.9], "infeasible"),
        (impossible, [], "infeasible"),
        (F + y, [y <= beta[0, 0]], "unbounded"),
        (F + y, [beta[0, 0] >= 1.5], "infeasible"),
    ]:
        problem = solved(cp.Minimize(cost) if sense > 0 else cp.Maximize(-cost), constraints)
        assert problem.status == status and beta.value is None
        assert sense * problem.value == (np.inf if status == "infeasible" else -np.inf)


def test_a_ray_without_a_point_is_infeasible():
    triangle_with_tail = bo.SpanningTree(range(6), ["ab", "bc", "ca", "cd", "de", "ea"])
    model = bo.StableModel([triangle_with_tail], [bo.Cardinality(range(6), 4)])
    beta = model.variable()
    cost = bo.free_energy(model, beta) + cp.Variable()
    assert solved(cp.Minimize(cost), [cp.sum(beta[:3]) >= 2.1]).status == "infeasible"


def test_a_named_solver_and_its_options():
    problem = solved(cp.Minimize(atom()[0]), solver="scs", tol=1e-5, max_iters=5000)
    assert {step.solver for step in problem.solver_stats.extra_stats["history"]} == {"SCS"}
    assert problem.value == pytest.approx(-LOG_Z, abs=1e-4)
    with pytest.raises(bo.ConvergenceError):
        problem.solve(method="bethe", solver="CLARABEL", max_iter=1)
    assert problem.status == "user_limit"


def test_failure_leaves_the_best_point_and_its_gap():
    F, beta = atom()
    problem = cp.Problem(cp.Minimize(F))
    with pytest.raises(bo.ConvergenceError, match="max_programs") as caught:
        problem.solve(method="bethe", max_programs=1, warm_start=False)
    assert problem.status == "user_limit"
    assert 1e-6 < closed_form(beta.value) + LOG_Z <= caught.value.result["gap"]


def unchecked():
    table = bo.Table([0, 1], {(0,): 1, (1,): 2}, check=False)
    return bo.StableModel([table], [bo.Cardinality([0, 1], 1)])


MISUSES = [
    (r'write problem.solve\(method="bethe"\)', lambda F, b: cp.Problem(cp.Minimize(F)).solve()),
    ("method=", lambda F, b: cp.Problem(cp.Minimize(F + cp.norm(b)), [b >= 0]).solve("SCS")),
    ("breaks the DCP rules", lambda F, b: solved(cp.Minimize(cp.trace(b)), [F >= 0])),
    ("breaks the DCP rules", lambda F, b: solved(cp.Minimize(cp.trace(b)), [F == 0])),
    ("breaks the DCP rules", lambda F, b: solved(cp.Minimize(cp.abs(F)))),
    ("breaks the DCP rules", lambda F, b: solved(cp.Minimize(cp.multiply(b[0, 0], F)))),
    ("multiple of at least 0", lambda F, b: solved(cp.Minimize(-2 * F))),
    ("multiple of at least 0", lambda F, b: solved(cp.Maximize(F))),
    ("affine", lambda F, b: bo.free_energy(MODEL, cp.square(b))),
    (r"shape \(3, 4\)", lambda F, b: bo.free_energy(MODEL, b[1:])),
    ("integer", lambda F, b: solved(cp.Minimize(F + cp.Variable(boolean=True)))),
    ("check=True", lambda F, b: bo.free_energy(unchecked(), cp.Variable(2))),
    ("takes a .*model", lambda F, b: bo.free_energy(A, b)),
    ("FiniteSet", lambda F, b: solved(cp.Minimize(F), [cp.FiniteSet(b[0, 0], [0, 0.5])])),
    ("name it with solver=", lambda F, b: solved(cp.Minimize(F), max_iter=5)),
    ("exponential cone", lambda F, b: solved(cp.Minimize(F), solver="OSQP")),
    ("tol must", lambda F, b: solved(cp.Minimize(F), tol=0)),
    ("max_programs must", lambda F, b: solved(cp.Minimize(F), max_programs=0)),
]


@pytest.mark.parametrize(("message", "misuse"), MISUSES)
def test_misuse_says_what_to_write(message, misuse):
    with pytest.raises(bo.ModelError, match=message):
        misuse(*atom())


def test_the_rest_must_be_dcp():
    F, beta = atom()
    squares = cp.sum_squares(beta)
    for message, objective, constraints in [
        (r"not convex .* write Minimize\(c \* F \+ convex\)", cp.Minimize(F - squares), []),
        (r"not concave .* Maximize\(-c \* F \+ concave\)", cp.Maximize(squares - F), []),
        ("only DCP constraints.* write convex <= concave", cp.Minimize(F), [squares >= 2]),
    ]:
        with pytest.raises(cp.DCPError, match=message):
            solved(objective, constraints)


def test_cvxpys_own_keywords_do_not_reach_the_solver():
    F = atom()[0]
    for options in [
        {"ignore_dpp": True, "enforce_dpp": True, "gp": False},
        {"solver": "CLARABEL", "canon_backend": "SCIPY"},
        {
            "solver_path": ["NOT_INSTALLED", ("SCS", {"max_iters": 1}), "CLARABEL"],
            "warm_start": False,
        },
    ]:
        assert solved(cp.Minimize(F), **options).value == pytest.approx(-LOG_Z, abs=1e-6)
    with pytest.raises(bo.ModelError, match="requires_grad"):
        solved(cp.Minimize(F), requires_grad=True)


def test_an_atom_inside_an_indicator_is_a_constraint():
    F, beta = atom()
    expected = solved(cp.Maximize(cp.trace(beta)), [F <= 0.2 - LOG_Z]).value
    problem = solved(cp.Maximize(cp.trace(beta) - cp.transforms.indicator([F <= 0.2 - LOG_Z])))
    assert problem.status == "optimal" and problem.value == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("limit", [1e6, 1e9, 1e15, np.inf])
def test_bounds_that_stand_for_no_limit_change_nothing(limit):
    F, beta = atom()
    y = cp.Variable()
    objective, tight = cp.Minimize(F + cp.square(y - beta[0, 1])), [beta[0, 0] <= 0.01]
    loose = [beta <= limit, y >= -limit, cp.norm(beta[0]) <= limit, limit >= F]
    assert solved(objective, tight + loose).value == pytest.approx(solved(objective, tight).value)
    assert solved(objective, [*tight, *loose, beta[0, 0] >= 0.1]).status == "infeasible"


@pytest.mark.parametrize("pull", [lambda y: -y, lambda y: cp.abs(y - 2e6)])
def test_a_large_bound_may_bind(pull):
    y = cp.Variable()
    solved(cp.Minimize(atom()[0] + pull(y)), [y <= 1e6])
    assert y.value == pytest.approx(1e6, rel=1e-5)


def test_an_infeasible_problem_leaves_multipliers_on_the_constraints_that_clash():
    F, beta = atom()
    idle, trace = beta[0, 1] <= 0.9, cp.trace(beta) >= 3
    for rival in beta <= 0.5, cp.norm(cp.diag(beta)) <= 1, F <= 0.01 - LOG_Z:
        assert solved(cp.Minimize(F), [idle, rival, trace]).status == "infeasible"
        assert min(trace.dual_value, np.max(rival.dual_value)) > 1e6 * idle.dual_value >= 0
    diagonal = cp.diag(beta) <= 0.5
    solved(cp.Minimize(F), [diagonal, trace])
    assert (
        trace.dual_value * 3
        > diagonal.dual_value.sum() / 2 + (trace.dual_value - diagonal.dual_value).clip(0).sum()
    )


def test_a_multiplier_of_the_wrong_sign_proves_nothing(monkeypatch):
    """The solver holds a slack inequality as an equation."""

    def blocks(form, x, b, real=ConeForm.blocks):
        *rest, last = real(form, x, b)
        return [*rest, last._replace(constraint=last.constraint.expr == 0)]

    monkeypatch.setattr(ConeForm, "blocks", blocks)
    F, beta = atom()
    with pytest.raises(bo.ConvergenceError):
        solved(cp.Minimize(F + cp.sum_squares(beta)), [cp.trace(beta) <= 3], max_programs=12)


@pytest.mark.parametrize("first", ["betheopt", "cvxpy"])
def test_a_bare_import_registers_the_method_and_loads_no_cvxpy(first):
    script = f"""
import sys, {first}, betheopt
assert ("cvxpy" in sys.modules) == {first == "cvxpy"}
import cvxpy
assert "bethe" in cvxpy.Problem.REGISTERED_SOLVE_METHODS
"""
    subprocess.run([sys.executable, "-c", script], check=True)
