"""Lotteries give valid configurations, keep their mean, and are far more random than a mixture."""

import itertools

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import assume, given
from hypothesis import strategies as st
from random_models import FAMILIES, random_model

import betheopt as bo
from betheopt.polytope import decompose, lottery


def assert_keeps(draws, beta):
    """Hoeffding's inequality puts a miss of this size at under 1e-7 for each edge."""
    assert np.abs(draws.mean(axis=0) - beta).max() < 3 / np.sqrt(len(draws))
    assert (draws[:, beta == 0] == 0).all() and (draws[:, beta == 1] == 1).all()


@given(st.integers(0, 10**6), st.sampled_from([FAMILIES, ("cardinality", "at_most_one")]))
def test_any_point_of_any_family_is_kept(seed, families):
    model, valid, _ = random_model(seed, families=families, zeros=0.1 * (seed % 2))
    assume(len(valid))
    rng = np.random.default_rng(seed)
    corners = valid[rng.integers(len(valid), size=rng.integers(1, 8))]
    beta = np.average(corners, axis=0, weights=rng.integers(1, 20, len(corners)))
    draws = lottery(model, beta, 200, rng).configurations
    assert {*map(tuple, draws)} <= {*map(tuple, valid)}
    assert_keeps(draws, beta)


@pytest.mark.parametrize("recipe", ["table", "matching", "rectangle"])
def test_a_dense_point_with_a_solvers_errors_is_kept(recipe):
    rng = np.random.default_rng(0)
    weights = rng.lognormal(size=(12, 18))
    model = {
        "table": lambda: bo.models.contingency_table([3] * 12, [2] * 18, weights),
        "matching": lambda: bo.models.matching(weights, 3.0, 2.0),
        "rectangle": lambda: bo.models.permanent(weights),
    }[recipe]()
    beta = bo.spa(model).marginals + 3e-8 * rng.normal(size=weights.shape)
    draws = lottery(model, beta, 3000, rng).configurations
    assert all(model.chosen(draw, "draw").any() for draw in draws[:300])
    z_scores = (draws.mean(axis=0) - beta) / np.sqrt(beta * (1 - beta) / len(draws))
    assert np.abs(z_scores).max() < 4.5 and 0.8 < z_scores.std() < 1.2


def test_every_permutation_comes_up():
    draws = lottery(bo.models.permanent(np.ones((5, 5))), np.full((5, 5), 0.2), 2500)
    assert len(np.unique(draws.bits, axis=0)) == 120 and draws.ess == pytest.approx(2500)


def test_trees_are_more_random_than_their_mixture_and_keep_its_mean():
    rng = np.random.default_rng(0)
    model = bo.models.rainbow_spanning_trees(
        nx.complete_graph(6), np.arange(15) % 7, rng.random(15)
    )
    beta = bo.spa(model).edge_marginals
    draws = lottery(model, beta, 800, rng)
    assert len(np.unique(draws.bits, axis=0)) > 6 * len(decompose(model, beta))
    assert all(model.chosen(draw, "draw").any() for draw in draws[:200])
    assert_keeps(np.unpackbits(draws.bits, axis=1, count=15), beta)


def test_a_point_process_shows_only_its_items():
    features = np.random.default_rng(0).normal(size=(8, 5))
    model = bo.models.partition_dpp(features, np.arange(8) % 2, 2)
    beta = bo.spa(model).edge_marginals
    draws = np.array([[*draw.values()] for draw in lottery(model, beta, 200)])
    assert (draws.reshape(200, 4, 2).sum(axis=1) == 2).all()
    assert_keeps(draws, beta)


def test_draws_keep_their_labels_and_a_seed_repeats():
    beta = pd.DataFrame(np.full((3, 3), 1 / 3), list("abc"), list("xyz"))
    first, second = (lottery(bo.models.permanent(beta), beta, 20, 5) for _ in range(2))
    assert list(first[0].index) == list("abc") and np.array_equal(first.bits, second.bits)


def test_only_the_support_counts_towards_the_limit_of_a_mixture():
    trees = bo.models.rainbow_spanning_trees(
        list(itertools.combinations(range(50), 2)), range(1225)
    )
    beta = np.array([(u == 0) / 2 + (v == u + 1) / 2 for u, v in trees.edges])
    assert decompose(trees, beta).error < 1e-9
    assert_keeps(np.unpackbits(lottery(trees, beta, 3).bits, axis=1, count=1225), beta)
    table = bo.models.permanent(np.ones((300, 300)))
    assert len(decompose(table, (sp.eye_array(300) + np.eye(300)[::-1]) / 2)) == 2


def test_refusals():
    model = bo.models.permanent(np.ones((2, 2)))
    with pytest.raises(bo.ModelError, match="not in L_E") as raised:
        lottery(model, [[0.7, 0.7], [0.3, 0.3]], 1)
    assert raised.value.witness.excess == pytest.approx(0.4)
    with pytest.raises(bo.ModelError, match="too much to round away"):
        lottery(model, [[0.7, 0.7], [0.3, 0.3]], 1, tol=0.5)
    trees = bo.models.rainbow_spanning_trees([(0, 1), (1, 2), (0, 2), (2, 3), (0, 3)], range(5))
    with pytest.raises(bo.ModelError, match="at most 2"):
        lottery(trees, [0.8, 0.8, 0.8, 0.3, 0.3], 1)
    with pytest.raises(bo.ModelError, match="size"):
        lottery(model, np.eye(2), 0)
