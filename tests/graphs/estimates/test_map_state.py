"""The heaviest configuration, and heavy ones with a bound, against enumeration and elimination."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from random_graphs import flipped, grid_edges, log_joint, random_factors, supermodular_table

import betheopt as bo
from betheopt.graphs.counting.buckets import bucket_tree
from betheopt.graphs.estimates.map_state import by_relaxation
from betheopt.graphs.estimates.max_product import edges_of, expanded, fused, max_product
from betheopt.graphs.estimates.mini_buckets import best_given_split
from betheopt.graphs.presolve.core import Core

seeds = st.integers(0, 10**6)


def stereo(side, labels, seed=0):
    rng, steps = np.random.default_rng(seed), np.arange(labels)
    table = -np.minimum(abs(steps[:, None] - steps), 2.0)
    unary = np.arange(side**2)[:, None], -rng.exponential(3, (side**2, labels))
    return bo.FactorGraph([labels] * side**2, log_factors=[unary, (grid_edges(side), table)])


def uneven(edges, seed):
    """Variables of different sizes, with tables that are not symmetric."""
    rng = np.random.default_rng(seed)
    sizes = rng.integers(2, 5, np.max(edges) + 1)
    scopes = [*(rng.permutation(edge) for edge in edges), *np.arange(len(sizes))[:, None]]
    factors = [(tuple(scope), rng.normal(size=sizes[scope])) for scope in scopes]
    return Core(bo.FactorGraph(sizes, log_factors=factors)), log_joint(sizes, factors)


@pytest.mark.parametrize("seconds", [1e-9, 1e-3])
@pytest.mark.parametrize("seed", range(30))
def test_the_search_brackets_the_heaviest(seed, seconds, monkeypatch):
    monkeypatch.setattr("betheopt.graphs.estimates.map_state.heaviest", lambda *_: None)
    sizes, factors = random_factors(seed)
    model, joint = bo.FactorGraph(sizes, log_factors=factors), log_joint(sizes, factors)
    if joint.max() == -np.inf:
        with pytest.raises(bo.ModelError, match="no configuration"):
            bo.map_state(model, exact=False, max_seconds=seconds)
        return
    result = bo.map_state(model, exact=False, max_seconds=seconds)
    assert -np.inf < result.log_weight == pytest.approx(joint[*result.configuration])
    assert result.upper >= joint.max() - 1e-9


@given(seeds)
def test_max_product_is_exact_on_a_chain_and_a_bound_on_a_clique(seed):
    core, joint = uneven([(k, k + 1) for k in range(5)], seed)
    states, upper = next(max_product(edges_of(core), 1))
    assert [joint[*states], upper] == pytest.approx([joint.max()] * 2)
    core, joint = uneven(list(itertools.combinations(range(5), 2)), seed)
    assert next(max_product(edges_of(core), 5))[1] >= joint.max() - 1e-12


@given(seeds)
def test_no_move_loses_weight(seed):
    core, joint = uneven(grid_edges(3)[:8], seed)
    rng, edges = np.random.default_rng(seed), edges_of(core)
    best, other = rng.integers(core.cardinalities), rng.integers(core.cardinalities)
    assert joint[*fused(edges, best, other)] >= joint[*best] - 1e-12
    assert joint[*expanded(edges, best, rng)] >= joint[*best] - 1e-12


def test_one_expansion_solves_an_attractive_binary_model():
    core, states = Core(stereo(6, 2)), np.zeros(36, dtype=np.int64)
    states = expanded(edges_of(core), states, np.random.default_rng(0))
    assert core.log_weight(states) == pytest.approx(bo.map_state(core.model).log_weight)


@given(seeds)
def test_the_best_given_the_split_variables(seed):
    core, joint = uneven(list(itertools.combinations(range(5), 2)), seed)
    tree = bucket_tree(core.flat, np.arange(5), 20, scatter=True)
    start = np.random.default_rng(seed).integers(core.cardinalities)
    held = tuple(
        state if split else slice(None) for state, split in zip(start, tree.split, strict=True)
    )
    assert joint[*best_given_split(core.flat, tree, start)] == pytest.approx(joint[held].max())


def test_an_image_too_wide_to_maximise_gets_a_close_bound():
    model = stereo(40, 6)
    with pytest.raises(bo.TooLargeError, match="exact=False"):
        bo.map_state(model)
    quick, result = (bo.map_state(model, exact=False, max_seconds=s) for s in (1e-6, 0.05))
    assert result.log_weight == model.log_weight(result.configuration)
    assert quick.log_weight < result.log_weight < result.upper < quick.upper
    assert result.log_weight == pytest.approx(result.upper, rel=0.01)
    assert "none exceeds" in repr(result)


@given(seeds, st.booleans())
def test_the_relaxation_finds_the_heaviest_state_of_an_attractive_model(seed, ties):
    rng = np.random.default_rng(seed)
    scopes = [tuple(rng.permutation(5)[: rng.integers(2, 4)]) for _ in range(6)]
    if ties:
        factors = [(scope[:2], -np.abs(np.subtract(*np.indices((3, 3)))) * 1.0) for scope in scopes]
    else:
        factors = [(scope, supermodular_table(rng, (3,) * len(scope), True)) for scope in scopes]
    factors = flipped(factors, rng.random(5) < 0.5)
    core = Core(bo.FactorGraph([3] * 5, log_factors=factors))
    joint = log_joint((3,) * 5, factors)
    assert joint[*by_relaxation(core, core.attractiveness.flips)] == pytest.approx(joint.max())


def test_a_cut_keeps_small_weights_beside_large_ones():
    model = bo.models.ising(grid_edges(40), 1e6, np.r_[1e-4, np.zeros(1599)])
    assert bo.map_state(model).configuration.all()
