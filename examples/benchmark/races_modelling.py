"""The atoms under side constraints, against dccp and SciPy. Each must fit a minute and 4 GB."""

from functools import partial

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from harness import Input, Race
from inputs import rainbow, uniform
from races_solve import FOUR_GB, dccp_permanent
from scipy.optimize import LinearConstraint, linear_sum_assignment, minimize

import betheopt as bo

RIDGE = 0.01


def sets(count, size, mean):
    """Random sets of about `mean` edges out of `size`, as the rows of a 0/1 matrix."""
    return sp.csr_array(np.random.default_rng(1).random((count, size)) < mean / size, dtype=float)


def capped(n):
    """Weights, and sets of cells that may hold only 80% of their uniform share."""
    rows = sets(min(50, n // 2), n * n, 2 * n)
    return uniform(n), rows, 0.8 * rows.sum(axis=1) / n


def extras(rows, caps, beta):
    return 2 * cp.sum_squares(beta - beta.T), [rows @ cp.vec(beta, order="C") <= caps]


def our_permanent(weights, rows, caps):
    beta = cp.Variable(weights.shape)
    penalty, constraints = extras(rows, caps, beta)
    objective = cp.Minimize(bo.free_energy(bo.models.permanent(weights), beta) + penalty)
    return -cp.Problem(objective, constraints).solve(method="bethe")


def their_permanent(weights, rows, caps):
    return dccp_permanent(weights, partial(extras, rows, caps))


def capped_trees(n):
    """Five sets of edges, which may hold only 90% of what they would hold freely."""
    free = bo.spa(rainbow(n)).edge_marginals
    rows = sets(5, len(free), len(free) / 5)
    return n, rows, 0.9 * rows @ free


def our_trees(n, rows, caps):
    model = rainbow(n)
    beta = model.variable()
    problem = cp.Problem(cp.Minimize(bo.free_energy(model, beta)), [rows @ beta <= caps])
    problem.solve(method="bethe")
    assert problem.status == cp.OPTIMAL and (rows @ beta.value <= caps + 1e-6).all()


def observed(n):
    """How often each cell was in 200 noisy assignments, and sets with a floor on their weights."""
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(n, n)) + rng.gumbel(size=(200, n, n))
    seen = np.mean([np.eye(n)[linear_sum_assignment(-one)[1]] for one in scores], axis=0)
    rows = sets(min(50, n // 2), n * n, 2 * n)
    return seen, rows, 0.05 * rows.sum(axis=1)


def our_fit(seen, rows, floors):
    w = cp.Variable(seen.shape)
    loss = bo.log_z_bethe(bo.models.permanent(np.ones(seen.shape)), w) - cp.vdot(seen, w)
    constraints = [rows @ cp.vec(w, order="C") >= floors]
    objective = cp.Minimize(loss + RIDGE * cp.sum_squares(w))
    return cp.Problem(objective, constraints).solve(method="bethe")


def loss(w, seen):
    """The same objective and its gradient for SciPy, which has no log Z_B of its own."""
    result = bo.spa(bo.models.permanent(log_weights=w.reshape(seen.shape)), tol=1e-11)
    value = result.log_z_bethe - seen.ravel() @ w + RIDGE * w @ w
    return value, (result.marginals - seen).ravel() + 2 * RIDGE * w


def trust_constr(seen, rows, floors):
    """With products by the Hessian from differences, since a dense update would not fit."""
    return minimize(
        lambda w: loss(w, seen)[0],
        np.zeros(seen.size),
        method="trust-constr",
        jac=lambda w: loss(w, seen)[1],
        hess="2-point",
        constraints=LinearConstraint(rows, floors),
    ).fun


def augmented_lagrangian(seen, rows, floors):
    """L-BFGS-B takes no such constraints, so a loop written by hand prices them."""
    w, prices, stiffness = np.zeros(seen.size), np.zeros(len(floors)), 1 / rows.sum(axis=1).mean()

    def priced(w):
        return np.maximum(prices + stiffness * (floors - rows @ w), 0)

    def objective(w):
        (value, gradient), raised = loss(w, seen), priced(w)
        return value + raised @ raised / (2 * stiffness), gradient - rows.T @ raised

    while True:
        w = minimize(objective, w, jac=True, method="L-BFGS-B", options={"ftol": 1e-12}).x
        last, prices = prices, priced(w)
        if np.abs(prices - last).max() < 1e-4 * stiffness * floors.max():
            return loss(w, seen)[0]


def tied_bids(n):
    """Three levels of bids, as reviewers give, which put the uncapped minimum near a face."""
    return (np.random.default_rng(0).choice([5.0, 15.0, 30.0], (n, n // 2), p=[0.9, 0.07, 0.03]),)


def our_fair_assignment(bids):
    """No pair above 1/2, and a reward for the quality of the paper that is served worst."""
    model = bo.models.contingency_table([3] * len(bids), [6] * bids.shape[1], log_weights=bids)
    beta = model.variable()
    worst = cp.min(cp.sum(cp.multiply(bids, beta), axis=1))
    problem = cp.Problem(cp.Maximize(worst - bo.free_energy(model, beta)), [beta <= 0.5])
    return problem.solve(method="bethe")


def races():
    race = partial(Race, seconds=60, megabytes=FOUR_GB)
    for n, goal in (100, 5), (300, 2):
        job = f"free_energy, permanent {n} with 50 constraints"
        yield race(job, Input(capped, n, 9), our_permanent, {"dccp": their_permanent}, goal)
    trees = Input(capped_trees, 100, 8)
    yield race("free_energy, rainbow trees on 100 vertices, 5 constraints", trees, our_trees, {})
    job = "free_energy, table 160 x 80 with caps and a max-min term"
    yield race(job, Input(tied_bids, 160, 12), our_fair_assignment, {})
    job, data = "log_z_bethe, 100 x 100 weights with 50 constraints", Input(observed, 100, 6)
    yield race(job, data, our_fit, {"SciPy's trust-constr on our spa": trust_constr}, 2)
    yield race(job, data, our_fit, {"augmented Lagrangian on our spa": augmented_lagrangian}, 0.5)
