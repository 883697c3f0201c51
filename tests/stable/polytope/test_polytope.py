"""The polytope toolbox against enumeration."""

import itertools
import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import assume, given
from hypothesis import strategies as st
from random_models import FAMILIES, random_model
from scipy.optimize import linear_sum_assignment, nnls
from scipy.special import expit

import betheopt as bo
from betheopt import polytope

seeds = st.integers(0, 10**6)
mixes = st.sampled_from([FAMILIES, ("cardinality", "at_most_one"), ("spanning_tree", "table")])


def feasible(seed, families=FAMILIES, **options):
    model, valid, logs = random_model(seed, families=families, zeros=0.1 * (seed % 2), **options)
    assume(len(valid))
    return model, valid, logs, np.random.default_rng(seed)


def is_among(configuration, valid):
    return (valid == configuration).all(axis=1).any()


def alone(node):
    edges = range(len(node.edges))
    return bo.StableModel([node], [bo.Cardinality(edges, node.ranks[0])])


def complete_graph_trees(vertices):
    ends = list(itertools.combinations(range(vertices), 2))
    return bo.SpanningTree(range(len(ends)), ends)


@given(seeds, mixes)
def test_theorem_8_every_vertex_of_the_local_polytope_is_a_configuration(seed, families):
    model, valid, _, rng = feasible(seed, families)
    beta, scores = model.variable(), rng.normal(size=9)
    problem = cp.Problem(cp.Maximize(scores @ beta), polytope.constraints(model, beta))
    problem.solve(solver="CLARABEL")
    assert problem.value == pytest.approx((valid @ scores).max(), abs=1e-6)


@given(seeds, mixes, st.floats(0, 0.5))
def test_theorem_8_membership_is_membership_of_the_hull(seed, families, reach):
    model, valid, _, rng = feasible(seed, families)
    shifts = reach * rng.normal(size=len(valid))
    point = (rng.dirichlet(np.ones(len(valid))) + shifts - shifts.mean()) @ valid
    distance = nnls(np.vstack([valid.T, np.ones(len(valid))]), np.append(point, 1))[1]
    assume(not 1e-10 < distance < 1e-5)
    violated = polytope.violated_inequality(model, point)
    assert polytope.contains(model, point) == (violated is None) == (distance < 1e-8)
    if violated:
        assert (valid[:, violated.edges] @ violated.coefficients).max() <= violated.bound
        total = point[violated.edges] @ violated.coefficients
        assert total - violated.bound == pytest.approx(violated.excess)


@given(seeds, mixes, st.sampled_from([0.0, 1.0, 50.0]))
def test_heaviest_configurations(seed, families, spread):
    model, valid, logs, rng = feasible(seed, families, spread=spread)
    state = bo.map_state(model)
    assert state.log_weight == pytest.approx(logs.max(), abs=1e-9)
    assert logs[(valid == state.configuration).all(axis=1)] == pytest.approx([logs.max()])
    scores = np.round(rng.normal(size=9), seed % 3)
    best = polytope.max_weight_base(model, scores)
    assert is_among(best, valid)
    assert best @ scores == pytest.approx((valid @ scores).max())
    assert is_among(polytope.common_base(model), valid)


@given(seeds, mixes)
def test_dimension_and_decomposition(seed, families):
    model, valid, _, rng = feasible(seed, families)
    dimension = polytope.dimension(model)
    assert dimension == np.linalg.matrix_rank(valid - valid[0])
    point = rng.dirichlet(np.full(len(valid), 0.3)) @ valid + 1e-8 * rng.normal(size=9)
    mixture = polytope.decompose(model, point)
    assert len(mixture) <= dimension + 1
    assert all(weight > 0 and is_among(vertex, valid) for weight, vertex in mixture)
    assert mixture.weights.sum() == pytest.approx(1, abs=1e-12)
    assert sum(weight * vertex for weight, vertex in mixture) == pytest.approx(point, abs=2e-7)


@given(seeds)
def test_conditioning_is_respected(seed):
    model, valid, logs, _ = feasible(seed)
    kept = (valid[:, :2] == valid[0, :2]).all(axis=1)
    conditioned = model.condition({0: valid[0, 0], 1: valid[0, 1]})
    assert bo.map_state(conditioned).log_weight == pytest.approx(logs[kept].max(), abs=1e-9)
    assert [polytope.contains(conditioned, x) for x in valid[:8]] == kept[:8].tolist()


def test_birkhoff_decomposition_of_bethe_marginals_keeps_labels():
    frame = pd.DataFrame(np.random.default_rng(0).random((6, 6)), list("abcdef"), list("uvwxyz"))
    model = bo.models.permanent(frame)
    marginals = bo.solve(model).marginals
    mixture = pickle.loads(pickle.dumps(polytope.decompose(model, marginals)))
    assert len(mixture) <= polytope.dimension(model) + 1 == 26
    assert all((x.sum(axis=0) == 1).all() and (x.sum(axis=1) == 1).all() for _, x in mixture)
    pd.testing.assert_frame_equal(sum(weight * x for weight, x in mixture), marginals, atol=1e-7)


@pytest.mark.parametrize("shape", [(150, 150), (120, 150), (150, 120)])
@pytest.mark.parametrize("noise", [1.0, 1e-9])
def test_sparse_assignment_agrees_with_the_dense_one(shape, noise):
    rng = np.random.default_rng(1)
    present = (rng.random(shape) < 0.04) | np.eye(*shape, dtype=bool)
    logs = np.where(present, rng.integers(1, 4, shape) + noise * rng.random(shape), -np.inf)
    state = bo.map_state(bo.models.permanent(log_weights=sp.csr_array(np.where(present, logs, 0))))
    best = logs[linear_sum_assignment(logs, maximize=True)].sum()
    assert state.log_weight == pytest.approx(best, abs=1e-11)
    assert state.configuration.sum() == min(shape)


def test_a_huge_penalty_does_not_round_away_the_other_weights():
    logs = 1e-3 * np.random.default_rng(0).random((5, 5))
    tables = [
        bo.models.contingency_table([2] * 5, [2] * 5, log_weights=np.where(np.eye(5), never, logs))
        for never in (-np.inf, -1e30)
    ]
    assert bo.map_state(tables[1]).log_weight == pytest.approx(bo.map_state(tables[0]).log_weight)


@pytest.mark.parametrize("order", list(itertools.permutations(range(4)))[::4])
def test_a_tiny_score_does_not_hide_a_real_penalty(order):
    scores = np.array([1.0, -1.0, 1e-17, 0.0])[list(order)]
    best = polytope.max_weight_base(alone(bo.Cardinality(range(4), 3)), scores)
    assert best @ scores == pytest.approx(1)


def test_a_rank_inequality_of_a_large_tree_node():
    tree = complete_graph_trees(16)
    model, clique = alone(tree), (tree.ends < 5).all(axis=1)
    inside = np.full(120, 15 / 120)
    fields = 60.0 * clique
    tight = expit(fields + tree.messages(fields)[0])
    assert polytope.contains(model, tight)
    violated = polytope.violated_inequality(model, tight + 1e-5 * (tight - inside))
    assert (violated.side, violated.node, violated.bound) == ("left", 0, 4)
    assert violated.edges == np.flatnonzero(clique).tolist()
    assert "at most 4" in str(pickle.loads(pickle.dumps(violated)))


def test_a_hidden_flat_of_a_large_determinantal_node():
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(10, 200))
    vectors[:, :41] = rng.normal(size=(10, 2)) @ rng.normal(size=(2, 41))
    violated = polytope.violated_inequality(
        alone(bo.Determinantal(range(200), vectors)), np.full(200, 0.05)
    )
    assert (violated.edges, violated.bound) == (list(range(41)), 2)
    assert violated.excess == pytest.approx(0.05)


def test_explicit_trees_and_cutting_planes_find_the_heaviest_tree():
    tree = complete_graph_trees(7)
    model, scores = alone(tree), np.random.default_rng(2).random(21) + (tree.ends < 4).all(axis=1)
    lightest = sp.csgraph.minimum_spanning_tree(
        sp.coo_array((3 - scores, tree.ends.T), (7, 7)).toarray()
    )
    beta = model.variable()
    objective, best = cp.Maximize(scores @ beta), pytest.approx(18 - lightest.sum(), abs=1e-6)
    assert cp.Problem(objective, polytope.constraints(model, beta)).solve("CLARABEL") == best
    assert polytope.solve_over(model, beta, objective).value == best
    assert polytope.solve_over(model, beta, objective, [cp.sum(beta) <= 5]).status == "infeasible"


def test_inequalities_follow_the_layout_of_a_matrix():
    model = bo.models.contingency_table([1, 2], [1, 1, 1])
    point = np.array([[0.5, 0.5, 0.5], [0.5, 0.5, 0.5]])
    violated, beta = polytope.violated_inequality(model, point), model.variable()
    beta.value = point
    assert violated.edges == [(0, 0), (0, 1), (0, 2)]
    assert violated.constraint(beta).violation() == pytest.approx(0.5)


def test_a_tree_node_facing_valued_tables():
    tree, rng = complete_graph_trees(6), np.random.default_rng(0)
    values = [
        {pair: rng.uniform(1, 1.5) for pair in itertools.combinations(own, 2)}
        for own in (range(4), range(4, 9))
    ]
    tables = [bo.Table(sorted(set().union(*f)), f) for f in values]
    model = bo.StableModel([tree], [*tables, bo.Cardinality(range(9, 15), 1)], rng.random(15))
    best = max(
        values[0][a] * values[1][b] * model.weights[[*a, *b, c]].prod()
        for a, b, c in itertools.product(*values, range(9, 15))
        if np.linalg.det(tree.vectors[:, [*a, *b, c]]).round()
    )
    assert bo.map_state(model).log_weight == pytest.approx(np.log(best))


def test_tables_that_are_not_matroids():
    pairs = bo.Table(range(4), {(0, 1): 1, (2, 3): 2}, check=False)
    model = alone(pairs)
    assert bo.map_state(model).configuration.tolist() == [0, 0, 1, 1]
    assert polytope.contains(model, [0.3, 0.3, 0.7, 0.7])
    assert not polytope.contains(model, [0.3, 0.4, 0.6, 0.7])
    with pytest.raises(bo.ModelError, match="needs matroids"):
        polytope.dimension(model)


def test_refusals():
    empty, model = bo.models.permanent([[1, 1], [0, 0]]), bo.models.permanent(np.ones((2, 2)))
    assert polytope.dimension(empty) == -1
    for verb in (bo.map_state, polytope.common_base, polytope.max_weight_base):
        with pytest.raises(bo.ModelError, match="No configuration is valid"):
            verb(empty)
    with pytest.raises(bo.ModelError, match="not in L_E") as error:
        polytope.decompose(model, np.ones((2, 2)))
    assert error.value.witness.excess == 1
    with pytest.raises(bo.ModelError, match=r"beta\[0, 1\] must be finite"):
        polytope.contains(model, [[0, np.nan], [1, 0]])
    with pytest.raises(bo.ModelError, match="shape"):
        polytope.constraints(model, cp.Variable(3))
    with pytest.raises(bo.ModelError, match="StableModel"):
        polytope.dimension(np.ones((2, 2)))
    large = alone(bo.Determinantal(range(1200), np.random.default_rng(0).normal(size=(8, 1200))))
    with pytest.raises(bo.TooLargeError, match="max_weight_base"):
        bo.map_state(large)
    with pytest.raises(bo.TooLargeError, match="fractional edges"):
        polytope.decompose(large, np.full(1200, 8 / 1200))
