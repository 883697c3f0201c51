"""Optima and dual values of problems with the free-energy atom, against SciPy and closed forms."""

import cvxpy as cp
import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from random_models import FAMILIES, random_model, random_node
from scipy.linalg import block_diag, null_space
from scipy.optimize import linprog, minimize
from scipy.special import entr, xlogy

import betheopt as bo

seeds = st.integers(0, 10**6)


def bits(size):
    return np.arange(2**size)[:, None] >> np.arange(size) & 1


class Case:
    """A random model under a quadratic penalty and two inequalities, maybe on a forced face."""

    def __init__(self, seed, families=FAMILIES, on_face=False, size=8):
        rng = np.random.default_rng(seed)
        self.valid = []
        while len(self.valid) < 4:
            planted, self.nodes = rng.random(size) < 0.4, []
            for _ in range(2):
                for own in np.split(rng.permutation(size), [rng.integers(3, 6)]):
                    chosen = own[planted[own]].tolist()
                    node, f = random_node(rng, rng.choice(families), own.tolist(), chosen)
                    self.nodes.append((node, own, f))
            self.valid = np.array([x for x in bits(size) if all(self.values(x))])
        self.w, self.goal = rng.normal(size=size), rng.random(size)
        nodes = [node for node, *_ in self.nodes]
        self.model = bo.StableModel(nodes[:2], nodes[2:], log_weights=self.w)
        self.normal = rng.integers(-1, 2, size) * on_face
        self.height = (self.valid @ self.normal).max()
        self.valid = self.valid[self.valid @ self.normal == self.height]
        inside = rng.dirichlet(np.full(len(self.valid), 3)) @ self.valid
        self.G = rng.normal(size=(2, size))
        self.h = self.G @ inside + 0.02

    def values(self, x):
        return [f(frozenset(own[x[own] > 0].tolist())) for _, own, f in self.nodes]

    def problem(self):
        beta = self.model.variable()
        objective = bo.free_energy(self.model, beta) + cp.sum_squares(beta - self.goal)
        constraints = [self.G @ beta <= self.h, self.normal @ beta >= self.height]
        return cp.Problem(cp.Minimize(objective), constraints)

    def optimum(self):
        """By SLSQP on the definition: beliefs over each node's sets, which agree on the edges."""
        size, terms = len(self.w), []
        for k, (_, own, f) in enumerate(self.nodes):
            for chosen in (own[taken > 0] for taken in bits(len(own))):
                if value := f(frozenset(chosen.tolist())):
                    terms.append((k, np.isin(np.arange(size), chosen), np.log(value)))
        owners, sets, log_f = map(np.array, zip(*terms, strict=True))
        left, right = 1.0 * sets.T * (owners < 2), 1.0 * sets.T * (owners >= 2)
        equations = np.vstack([owners == np.arange(4)[:, None], self.normal @ left, left - right])
        linear = self.G @ left, self.h, equations, [1, 1, 1, 1, self.height] + [0] * size
        # SLSQP needs a start inside, and no belief that can only be 0.
        start = np.mean([linprog(-unit, *linear).x for unit in np.eye(len(owners))], axis=0)
        used = start > 1e-9
        start, left, log_f = start[used], left[:, used], log_f[used]
        moves = null_space(equations[:, used])

        def objective(t):
            b = np.maximum(start + moves @ t, 1e-300)
            beta = np.clip(left @ b, 1e-300, 1 - 1e-16)
            value = xlogy(b, b).sum() - b @ log_f + (entr(beta) + entr(1 - beta)).sum()
            value += ((beta - self.goal) ** 2).sum() - self.w @ beta
            slope = np.log1p(-beta) - np.log(beta) + 2 * (beta - self.goal) - self.w
            return value, (np.log(b) + 1 - log_f + slope @ left) @ moves

        t = np.zeros(moves.shape[1])
        rows = np.vstack([moves, -self.G @ left @ moves])
        room = np.concatenate([start - 1e-10, self.h - self.G @ left @ start])
        inside = {"type": "ineq", "fun": lambda t: room + rows @ t, "jac": lambda t: rows}
        for _ in range(3 if len(t) else 0):
            options = {"ftol": 1e-14, "maxiter": 300}
            t = minimize(objective, t, jac=True, constraints=inside, options=options).x
        return objective(t)[0]


def gap_of(problem):
    return problem.solver_stats.extra_stats["gap"]


def check_against_scipy(case):
    problem, truth = case.problem(), case.optimum()
    assert problem.solve(method="bethe") == pytest.approx(truth, abs=1e-6, rel=0)
    assert problem.status == "optimal"
    assert 0 <= gap_of(problem) <= 1e-7 * max(1, abs(problem.value))
    assert problem.value - gap_of(problem) <= truth + 1e-9


@pytest.mark.parametrize("families", [*zip(FAMILIES), FAMILIES], ids="+".join)
@settings(max_examples=5)
@given(seeds)
def test_agrees_with_scipy(families, seed):
    check_against_scipy(Case(seed, families))


@settings(max_examples=15)
@given(seeds)
def test_agrees_with_scipy_on_a_forced_face(seed):
    check_against_scipy(Case(seed, on_face=True))


@settings(max_examples=10)
@given(seeds)
def test_a_loose_gap_still_holds_the_optimum(seed):
    case = Case(seed)
    problem = case.problem()
    problem.solve(method="bethe", tol=0.05)
    assert abs(problem.value - case.optimum()) <= gap_of(problem) + 1e-8


@pytest.mark.parametrize("sense", [1, -1], ids=["Minimize", "Maximize"])
@settings(max_examples=3)
@given(seeds)
def test_dual_values_are_slopes_of_the_optimum(sense, seed):
    case = Case(seed)
    beta, shift = case.model.variable(), cp.Parameter(2, value=np.zeros(2))
    cost = bo.free_energy(case.model, beta) + cp.sum_squares(beta - case.goal)
    constraints = [
        case.G[0] @ beta <= case.h[0] + shift[0],
        case.G[1] @ beta == case.h[1] - 0.02 + shift[1],
    ]
    problem = cp.Problem(cp.Minimize(cost) if sense > 0 else cp.Maximize(-cost), constraints)
    problem.solve(method="bethe", tol=1e-9)
    duals = [constraint.dual_value for constraint in constraints]
    for dual, step in zip(duals, 1e-3 * np.eye(2), strict=True):
        values = []
        for shift.value in (step, -step):
            values.append(sense * problem.solve(method="bethe", tol=1e-9))
        assert dual == pytest.approx((values[1] - values[0]) / 2e-3, abs=1e-3, rel=1e-3)


@pytest.mark.parametrize("recipe", [bo.models.permanent, bo.models.matching])
def test_forcing_entries_is_conditioning(recipe):
    model = recipe(log_weights=4 * np.random.default_rng(0).normal(size=(12, 12)))
    fixed = {(k, k): 1 for k in range(6)} | {(7, 8): 0, (9, 9): 0}
    beta = model.variable()
    constraints = [cp.trace(beta[:6, :6]) >= 6, beta[7, 8] == 0, beta[9, 9] <= 0]
    problem = cp.Problem(cp.Maximize(-bo.free_energy(model, beta)), constraints)
    truth = bo.spa(model.condition(fixed))
    assert abs(problem.solve(method="bethe") - truth.log_z_bethe) <= gap_of(problem) + truth.gap
    np.testing.assert_allclose(beta.value, truth.marginals, atol=5e-3)


@pytest.mark.parametrize("corner", [0.2, 1.0, 1.001, 5.0])
def test_a_minimum_at_a_vertex(corner):
    """F is linear on a 2x2 matrix, whose Bethe permanent is max(ad, bc)."""
    beta = cp.Variable((2, 2))
    F = bo.free_energy(bo.models.permanent([[corner, 1], [1, 1]]), beta)
    value = cp.Problem(cp.Maximize(-F)).solve(method="bethe")
    assert value == pytest.approx(np.log(max(corner, 1)), abs=2e-7)


def cycle(size, tie):
    """Weights with two perfect matchings. F is -tie · β[0, 0] between them."""
    weights = np.eye(size) + np.roll(np.eye(size), 1, axis=1)
    weights[0, 0] = np.exp(tie)
    return weights


def check_minimum(model, truth, constraints=lambda beta: []):
    beta = model.variable()
    problem = cp.Problem(cp.Minimize(bo.free_energy(model, beta)), constraints(beta))
    assert abs(problem.solve(method="bethe") - truth) <= gap_of(problem) + 1e-9
    assert gap_of(problem) <= 1e-7 * max(1, abs(problem.value))


@pytest.mark.parametrize("tie", [1e-3, 1e-4, 1e-5, 1e-6, 1e-7, 1e-8])
@pytest.mark.parametrize("size", [2, 12])
def test_a_near_tie_on_a_cycle(size, tie):
    model = bo.models.permanent(cycle(size, tie))
    check_minimum(model, -tie)
    check_minimum(model, -0.9 * tie, lambda beta: [beta[0, 0] <= 0.9])


def test_a_near_tie_on_a_forced_face():
    absent = cycle(3, 0) == 0
    check_minimum(bo.models.permanent(cycle(3, 1e-5) + absent), -1e-5, lambda b: [b[absent] == 0])


def test_near_ties_of_two_sizes_beside_a_curved_block():
    model = bo.models.permanent(block_diag(cycle(2, 1e-4), cycle(3, 2e-6), np.ones((3, 3))))
    check_minimum(model, -1e-4 - 2e-6 - np.log(64 / 27))


@pytest.mark.parametrize(
    ("seed", "size", "spread"), [(13, 7, 1e-5), (139, 8, 1e-6), (10007, 6, 1e-4), (10124, 8, 1e-3)]
)
def test_near_ties_at_other_nodes(seed, size, spread):
    model = random_model(seed, size, spread)[0]
    check_minimum(model, -bo.solve(model, tol=1e-10).log_z_bethe)


def grid_trees(side):
    """A model of a grid's spanning trees, its edges' ends, and the edges of a 3x3 corner."""
    ends = list(nx.grid_2d_graph(side, side).edges)
    edges, weights = range(len(ends)), np.random.default_rng(0).uniform(0.5, 2, len(ends))
    nodes = [bo.SpanningTree(edges, ends)], [bo.Cardinality(edges, side**2 - 1)]
    corner = [k for k, (u, v) in enumerate(ends) if max(*u, *v) < 3]
    return bo.StableModel(*nodes, weights), ends, corner


def test_a_tight_rank_inequality_at_a_large_node():
    """On that facet, a tree is a tree of the corner and a tree with the corner contracted."""
    model, ends, corner = grid_trees(5)
    beta = model.variable()
    problem = cp.Problem(cp.Maximize(-bo.free_energy(model, beta)), [cp.sum(beta[corner]) >= 8])
    rest = [k for k in model.edges if k not in corner]
    contracted = [[end if max(end) >= 3 else "corner" for end in ends[k]] for k in rest]
    minors = [bo.SpanningTree(corner, [ends[k] for k in corner]), bo.SpanningTree(rest, contracted)]
    face = bo.StableModel(minors, [bo.Cardinality(model.edges, 24)], model.weights)
    inner = face.variable()
    F = bo.free_energy(face, inner)
    assert problem.solve(method="bethe") == pytest.approx(bo.spa(face).log_z_bethe, abs=1e-5)
    inner.value = beta.value
    assert F.value == pytest.approx(-problem.value, abs=1e-5)


def test_constraints_that_contradict_only_a_rank_inequality():
    model, _, corner = grid_trees(5)
    beta = model.variable()
    problem = cp.Problem(cp.Minimize(bo.free_energy(model, beta)), [cp.sum(beta[corner]) >= 8.01])
    assert problem.solve(method="bethe") == np.inf
    assert problem.status == "infeasible"


def test_a_large_determinantal_node_with_a_linear_cost():
    rng = np.random.default_rng(0)
    nodes = ([bo.Determinantal(range(40), rng.normal(size=(10, 40)))] for _ in range(2))
    model, gains = bo.StableModel(*nodes), 2 * rng.normal(size=40)
    beta = model.variable()
    problem = cp.Problem(cp.Maximize(gains @ beta - bo.free_energy(model, beta)))
    truth = bo.spa(model.with_weights(log_weights=gains))
    assert abs(problem.solve(method="bethe") - truth.log_z_bethe) <= gap_of(problem) + truth.gap


@settings(max_examples=10)
@given(seeds)
def test_a_multiple_of_zero_leaves_the_polytope(seed):
    case = Case(seed)
    beta = case.model.variable()
    problem = cp.Problem(cp.Minimize(0 * bo.free_energy(case.model, beta) + case.w @ beta))
    assert problem.solve(method="bethe") == pytest.approx((case.valid @ case.w).min(), abs=1e-6)


@pytest.mark.parametrize("cap", [lambda beta: beta <= 0.5, lambda beta: cp.max(beta) <= 0.5])
def test_the_first_program_already_heeds_caps_and_linear_costs(cap):
    scores = np.random.default_rng(0).beta(1, 6, (24, 12)) / 0.02
    model = bo.models.contingency_table([3] * 24, [6] * 12)
    beta, tilted = model.variable(), model.with_weights(log_weights=scores)
    gain = cp.vdot(scores, beta) - bo.free_energy(model, beta)
    problem = cp.Problem(cp.Maximize(gain), [cap(beta), cp.norm(beta[0]) <= 2])
    expected = bo.solve(tilted, constraints=lambda beta: [beta <= 0.5]).log_z_bethe
    assert problem.solve(method="bethe") == pytest.approx(expected, rel=2e-7)
    assert problem.solver_stats.extra_stats["history"][0].gap < 1e-3


def test_a_large_multiple_on_a_forced_face_scales_the_value_and_the_multipliers():
    model = bo.models.permanent(log_weights=3 * np.random.default_rng(0).normal(size=(5, 5)))
    beta, found = model.variable(), []
    constraints = [cp.trace(beta) >= 3.5, cp.norm1(beta[1] - np.eye(5)[1]) <= 0]
    objective = bo.free_energy(model, beta) + cp.norm(beta - beta.T, "fro")
    for multiple in 1, 1e6:
        problem = cp.Problem(cp.Minimize(multiple * objective), constraints)
        value = problem.solve(method="bethe", warm_start=False)
        found.append(np.array([value, constraints[0].dual_value]) / multiple)
    assert found[1][0] == pytest.approx(found[0][0], rel=2e-7)
    assert found[1][1] == pytest.approx(found[0][1], rel=1e-2) and found[0][1] > 0.1
