"""Solver options, and what a solve leaves of the process's state."""

import warnings

import cvxpy as cp
import numpy as np
import pytest
import scs

import betheopt as bo

MODEL = bo.models.permanent(np.random.default_rng(0).random((4, 4)))


@pytest.mark.parametrize("options", [{"use_indirect": True}, {"use_quad_obj": False}])
def test_cvxpys_own_options_for_scs_pass(options):
    assert bo.solve(MODEL, solver="SCS", solver_opts=options).status == "optimal"


@pytest.mark.parametrize(
    ("solver", "options"),
    [("CLARABEL", {"max_iter": -1}), ("CLARABEL", {"direct_solve_method": "none"})],
)
def test_options_that_a_solver_refuses_are_named(solver, options):
    with pytest.raises(bo.ModelError, match=next(iter(options))):
        bo.solve(MODEL, solver=solver, solver_opts=options)


def test_an_inaccurate_program_neither_warns_nor_touches_the_filters(monkeypatch):
    """Threads share the filters, so even a brief change can outlive its solve."""
    bo.solve(MODEL, solver="SCS", warm_start=False)
    with warnings.catch_warnings(action="error"), monkeypatch.context() as patch:
        patch.delattr(warnings, "simplefilter")
        patch.delattr(warnings, "filterwarnings")
        with pytest.raises(bo.ConvergenceError):
            bo.solve(MODEL, solver="SCS", warm_start=False, solver_opts={"max_iters": 3})


@pytest.mark.parametrize("garbage", [np.nan, np.inf, 1e300])
@pytest.mark.parametrize("vector", ["x", "y"])
def test_a_solver_that_returns_garbage_has_failed(garbage, vector, monkeypatch):
    def broken(*data, real=scs.solve, **settings):
        answer = real(*data, **settings)
        return answer | {vector: np.full_like(answer[vector], garbage)}

    monkeypatch.setattr(scs, "solve", broken)
    for model, options in [
        (MODEL, {}),
        (MODEL, {"method": "dual"}),
        (MODEL, {"constraints": lambda beta: [cp.norm(beta[0]) <= 0.51]}),
        (bo.models.ising([(0, 1), (1, 2)], 0.5, 0.1), {}),
    ]:
        with pytest.raises(bo.ConvergenceError):
            bo.solve(model, solver="SCS", tol=1e-3, **options)
