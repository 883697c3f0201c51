import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from random_graphs import diamond, grid_edges

import betheopt as bo
from betheopt.graphs.counting.buckets import bucket_tree
from betheopt.graphs.counting.passes import Elimination
from betheopt.graphs.estimates.mini_buckets import tighten
from betheopt.graphs.presolve.core import Core
from betheopt.graphs.presolve.support import Infeasible

seeds = st.integers(0, 10**6)


def spin_glass(side, seed=0, scale=1.0):
    rng, edges = np.random.default_rng(seed), grid_edges(side)
    return bo.models.ising(edges, scale * rng.normal(size=len(edges)), rng.normal(size=side**2))


def test_bethe_is_the_lower_bound_only_if_attractive():
    attractive = bo.models.ising(grid_edges(5), 0.2)
    bounds = bo.bounds(attractive, upper="mini-buckets", max_table=4)
    assert bounds.lower == pytest.approx(bo.solve(attractive).log_z_bethe)
    frustrated = diamond(frustrated=True)
    bounds = bo.bounds(frustrated, upper="mini-buckets", max_table=4)
    assert bounds.lower < bo.exact(frustrated).log_z < bo.solve(frustrated).log_z_bethe
    assert "mean field" in bounds.lower_theorem


@given(seeds)
def test_the_reweighted_bound_is_valid_and_exact_on_a_tree(seed):
    rng = np.random.default_rng(seed)
    tree = [(rng.integers(child), child) for child in range(1, 9)]
    for edges, most in ((tree, 1e-7), (grid_edges(3), np.inf)):
        tables = rng.normal(0, 2, (len(edges), 3, 3))
        model = bo.FactorGraph([3] * 9, log_factors=[(edges, tables)])
        excess = bo.bounds(model, upper="reweighted").upper - bo.exact(model).log_z
        assert -1e-12 <= excess <= most


def test_the_reweighted_bound_of_a_symmetric_triangle():
    """One edge has weight 1 and two have 1/2; each gives ρ log cosh(J / ρ) at zero field."""
    bounds = bo.bounds(bo.models.ising([(0, 1), (0, 2), (1, 2)], 0.8), upper="reweighted")
    assert bounds.upper == pytest.approx(np.log(8 * np.cosh(0.8) * np.cosh(1.6)), abs=1e-7)


def test_both_ends_tighten_with_the_tables_and_then_meet():
    model = spin_glass(8)
    found = [bo.bounds(model, upper="mini-buckets", max_table=2**k) for k in (2, 5, 12)]
    log_z = pytest.approx(bo.exact(model).log_z)
    assert found[0].upper > found[1].upper > found[2].upper == log_z
    assert found[0].lower < found[1].lower < found[2].lower == log_z


def test_the_bracket_narrows_with_time():
    model = spin_glass(20)
    found = [bo.bounds(model, max_seconds=seconds) for seconds in (1e-6, 0.02, 10)]
    widths = [bounds.upper - bounds.lower for bounds in found]
    assert widths[0] > widths[1] > widths[2] == 0
    assert all(bounds.lower <= found[2].lower <= bounds.upper for bounds in found)


def test_mini_buckets_find_the_best_weights_of_a_triangle():
    """Two edges share a weight of 1, and each gives w log cosh(J / w) at zero field."""
    weights = np.linspace(0.01, 0.99, 999)
    strong, weak = (w * np.log(np.cosh(J / w)) for J, w in ((1.0, weights), (0.4, 1 - weights)))
    best = np.log(8 * np.cosh(0.7)) + (strong + weak).min()
    model = bo.models.ising([(0, 1), (0, 2), (1, 2)], [1.0, 0.4, 0.7])
    buckets = Elimination(model.flat, bucket_tree(model.flat, np.arange(3), 4))
    assert buckets.upward() > best + 0.01
    assert tighten(buckets, 1e9) == pytest.approx(best, abs=1e-3)


def test_mini_buckets_of_one_edge_beat_the_fixed_tree_weights():
    model = spin_glass(6)
    assert (
        bo.bounds(model, upper="mini-buckets", max_table=4).upper
        < bo.bounds(model, upper="reweighted").upper - 0.1
    )


def test_a_hurried_bracket_still_has_the_bethe_value():
    fields = np.random.default_rng(0).normal(0.3, 0.5, 144)
    model = bo.models.ising(grid_edges(12), 0.5, fields)
    bracket = bo.bounds(model, upper="mini-buckets", max_table=16, max_seconds=1e-4)
    assert bracket.lower == pytest.approx(bo.spa(model).log_z_bethe)
    assert bracket.lower < bo.exact(model).log_z < bracket.upper


def test_the_search_for_a_configuration_keeps_to_its_budget():
    pairs = np.column_stack(np.triu_indices(7, 1))
    pigeons = Core(bo.FactorGraph([6] * 7, [(pairs, 1 - np.eye(6))]))
    assert pigeons.round(pigeons.flat.unary, budget=1e6) is None
    with pytest.raises(Infeasible, match="exhaustive"):
        pigeons.round(pigeons.flat.unary)
