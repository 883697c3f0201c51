import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from random_models import random_model

import betheopt as bo
from betheopt.paper import bethe_free_energy, dual_objective, edge_free_energy, pseudo_dual

seeds = st.integers(0, 10**6)


def inner_points(seed, count):
    model, configurations, _ = random_model(seed)
    rng = np.random.default_rng(seed)
    return (
        model,
        rng,
        rng.dirichlet(np.ones(len(configurations)), count) @ configurations.clip(0, 1),
    )


def slope(function, step=1e-5):
    return (function(step) - function(-step)) / (2 * step)


def test_the_free_energy_of_a_permanent_has_its_closed_form():
    weights = np.array([[1.0, 2, 3], [4, 5, 6], [7, 8, 10]])
    beta = np.array([[0.5, 0.3, 0.2], [0.1, 0.5, 0.4], [0.4, 0.2, 0.4]])
    expected = (beta * np.log(beta / weights) - (1 - beta) * np.log(1 - beta)).sum()
    model = bo.models.permanent(weights)
    assert edge_free_energy(model, beta).value == pytest.approx(expected)
    assert edge_free_energy(model, 0.9 * beta).value == np.inf


def test_the_free_energy_is_infinite_beyond_a_rank_inequality():
    tree = bo.SpanningTree(range(6), [(0, 1), (1, 2), (0, 2), (0, 3), (1, 3), (2, 3)])
    model = bo.StableModel([tree], [bo.Cardinality(range(6), 3)])
    assert edge_free_energy(model, [0.7] * 3 + [0.3] * 3).value == np.inf
    assert edge_free_energy(model, [2 / 3] * 3 + [1 / 3] * 3).value < np.inf


@given(seeds)
def test_the_free_energy_of_a_configuration_is_minus_its_log_weight(seed):
    model, configurations, log_weights = random_model(seed)
    assert edge_free_energy(model, configurations[-1]).value == pytest.approx(
        -log_weights[-1], abs=1e-8
    )


@given(seeds)
def test_the_free_energy_is_convex_with_the_right_gradient(seed):
    """Corollary 16."""
    model, _, (x, y) = inner_points(seed, 2)
    middle = (x + y) / 2
    value, gradient = edge_free_energy(model, middle)
    assert 2 * value <= edge_free_energy(model, x).value + edge_free_energy(model, y).value + 1e-9
    along = slope(lambda t: edge_free_energy(model, middle + t * (x - y)).value)
    assert gradient @ (x - y) == pytest.approx(along, abs=1e-5)


@given(seeds)
def test_the_dual_objective_is_convex_concave_and_below_the_free_energy(seed):
    """Theorems 14 and 15."""
    model, rng, betas = inner_points(seed, 2)
    x, y = betas.clip(0, 1)
    fields, other = rng.normal(size=(2, 2, len(x)))

    def value(beta, pair):
        return dual_objective(model, beta, *pair).value

    assert 2 * value((x + y) / 2, fields) <= value(x, fields) + value(y, fields) + 1e-9
    assert 2 * value(x, (fields + other) / 2) >= value(x, fields) + value(x, other) - 1e-9
    assert value(x, fields) <= edge_free_energy(model, x).value + 1e-9
    middle = (x + y) / 2
    gradient = np.ravel(dual_objective(model, middle, *fields).gradient)
    along = slope(lambda t: value((middle + t * (x - y)).clip(0, 1), fields + t * other))
    assert gradient @ np.append(x - y, other) == pytest.approx(along, abs=1e-5)


@given(seeds)
def test_the_pseudo_dual_is_stationary_at_a_fixed_point(seed):
    """Proposition 21."""
    model, rng, _ = inner_points(seed, 1)
    messages, direction = rng.normal(size=(2, 2, model.layout.size))
    gradient = np.ravel(pseudo_dual(model, *messages).gradient)
    along = slope(lambda t: pseudo_dual(model, *(messages + t * direction)).value)
    assert gradient @ direction.ravel() == pytest.approx(along, abs=1e-6)
    np.testing.assert_allclose(pseudo_dual(model, *bo.spa(model).messages).gradient, 0, atol=1e-7)


@given(seeds)
def test_node_beliefs_minimise_the_bethe_free_energy(seed):
    model, _, _ = random_model(seed)
    result = bo.spa(model)
    left = [result.node_beliefs("left", k) for k in range(len(model.left.ranks))]
    right = [result.node_beliefs("right", k) for k in range(len(model.right.ranks))]
    value, (slopes, _, _) = bethe_free_energy(model, left, right, result.marginals)
    assert value == pytest.approx(-result.log_z_bethe, abs=1e-6)
    key = max(left[0], key=left[0].get)

    def moved(t):
        beliefs = [left[0] | {key: left[0][key] + t}, *left[1:]]
        return bethe_free_energy(model, beliefs, right, result.marginals).value

    assert slopes[0][key] == pytest.approx(slope(moved), abs=1e-6)


@pytest.mark.parametrize("function", [edge_free_energy, bo.paper.dual_program])
def test_hidden_edges_are_refused_by_name(function):
    model = bo.models.partition_dpp(np.random.default_rng(1).normal(size=(8, 5)), quotas=3)
    with pytest.raises(bo.ModelError, match="hidden"):
        function(model, np.full(8, 3 / 8))


@pytest.mark.parametrize("seed", range(4))
def test_theorem_14_holds_at_a_vertex_and_between_two(seed):
    model, configurations, log_weights = random_model(seed)
    between = configurations[[0, -1]].mean(axis=0)
    for beta, value in (
        (configurations[0], -log_weights[0]),
        (between, edge_free_energy(model, between).value),
    ):
        assert bo.paper.dual_program(model, beta).solve("CLARABEL") == pytest.approx(
            value, abs=1e-5
        )
