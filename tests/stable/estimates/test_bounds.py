import itertools
import math
import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from random_models import random_model
from scipy.special import logsumexp

import betheopt as bo
from betheopt.stable.estimates import bounds as module
from betheopt.stable.estimates.chain_rule import _code_lengths, chain_rule
from betheopt.stable.estimates.parts import Parts


def log_permanent(logs):
    orders = list(itertools.permutations(range(len(logs))))
    return logsumexp(logs[np.arange(len(logs)), orders].sum(axis=1))


def assert_holds(bounds, log_z):
    slack = 1e-12 * max(1, abs(log_z))
    assert bounds.lower - slack <= log_z <= bounds.upper + slack


@given(st.integers(0, 10**6), st.sampled_from([0, 1, 20, 700]))
def test_the_bracket_holds_the_truth_for_every_family(seed, spread):
    model, _, logs = random_model(seed, spread=spread, zeros=0.1)
    bounds = bo.bounds(model)
    if len(logs):
        assert_holds(bounds, logsumexp(logs))
        assert bounds.upper - bounds.lower < 9 * math.log(2)
    else:
        assert bounds.lower == bounds.upper == -math.inf


@given(st.integers(0, 10**6), st.integers(2, 6), st.sampled_from([0.1, 2, 700]))
def test_permanents_are_within_the_factor_of_anari_and_rezaei(seed, size, spread):
    logs = spread * np.random.default_rng(seed).normal(size=(size, size))
    bounds = bo.bounds(bo.models.permanent(log_weights=logs))
    assert_holds(bounds, log_permanent(logs))
    assert bounds.upper - bounds.lower <= size * math.log(2) / 2 + 1e-4


@given(st.integers(0, 10**6), st.sampled_from([0, 1, 8, 300]), st.sampled_from([0, 0.5, 1]))
def test_the_chain_rule_holds_for_matchings_from_any_start(seed, spread, optional):
    rng = np.random.default_rng(seed)
    shape = rng.integers(2, 7, size=2) if optional else 2 * [rng.integers(2, 7)]
    logs = np.round(spread * rng.normal(size=shape), rng.choice([0, 9]))
    logs[rng.random(shape) < 0.3 * rng.random()] = -np.inf
    rows, cols = (
        np.where(rng.random(n) < optional, spread * rng.normal(size=n), -np.inf) for n in shape
    )
    model = bo.models.matching(log_weights=logs, log_unmatched_rows=rows, log_unmatched_cols=cols)
    if model.witness or not len(model.reduction.free):
        return
    core, parts, log_z = model.core, Parts.of(model), bo.exact(model).log_z
    every, shifts = np.ones(parts.total, bool), rng.normal(size=len(core.log_weights))
    for side in 0, 1:
        values = chain_rule(core, parts, every, side, shifts, np.zeros(parts.total))[1]
        assert log_z - 1e-11 <= values.sum() + core.log_constant < np.inf


@pytest.mark.parametrize("spread", [0, 1, 10])
def test_code_lengths_are_close_above_their_means_over_all_orders(spread):
    r, miss = np.exp(spread * np.random.default_rng(0).normal(size=5)), 0.3
    times = np.array(list(itertools.permutations(range(5))))
    means = np.log((miss + (times[:, None] >= times[..., None]) @ r) / r).mean(axis=0)
    lengths, _ = _code_lengths(np.array([0, 5]), r, np.array([miss]))
    assert (means <= lengths).all() and r @ (lengths - means) < 0.02 * r.sum()


def test_the_chain_rule_is_exact_on_a_two_by_two_permanent():
    bounds = bo.bounds(bo.models.permanent([[1, 2], [3, 1]]))
    assert math.log(7) <= bounds.upper < math.log(7) + 1e-3
    assert "chain rule" in bounds.upper_theorem


@pytest.mark.parametrize(("miss", "most"), [(0, 0.5), (0.05, 0.6)])
def test_the_chain_rule_takes_much_of_the_excess_off_a_kernel(miss, most, monkeypatch):
    points, noise = np.random.default_rng(0).normal(size=(2, 16))
    kernel = np.exp(-np.square(np.subtract.outer(6 * points, 6 * points + noise / 2)) * 2)
    model = bo.models.matching(sp.csr_array(kernel * (kernel > 1e-9)), miss, miss)
    log_z, upper = bo.exact(model).log_z, bo.bounds(model).upper
    monkeypatch.setattr(module, "chain_rule", lambda _, parts, *__: ("", [np.inf] * parts.total))
    assert 0 <= upper - log_z < most * (bo.bounds(model).upper - log_z)


@pytest.mark.parametrize("size", [5, 200])
def test_bregman_is_exact_on_a_scaled_matrix_of_ones(size):
    rows, cols = np.random.default_rng(0).normal(size=(2, size))
    bounds = bo.bounds(bo.models.permanent(log_weights=rows[:, None] + cols))
    truth = math.lgamma(size + 1) + rows.sum() + cols.sum()
    assert truth <= bounds.upper <= truth + 1e-6
    assert "Bregman" in bounds.upper_theorem


@pytest.mark.parametrize("size", [6, 60])
def test_the_entropy_bound_of_regular_margins_counts_the_rows_alone(size):
    bounds = bo.bounds(bo.models.contingency_table([3] * size, [3] * size))
    assert bounds.upper == pytest.approx(size * math.log(math.comb(size, 3)), abs=1e-6)


def test_parallel_edges_do_not_count_as_a_permanent():
    nodes = [bo.Cardinality(range(10), 1)]
    assert_holds(bo.bounds(bo.StableModel(nodes, nodes)), math.log(10))


def test_two_spanning_trees_of_one_graph_are_bounded_by_cayleys_count():
    ends = list(itertools.combinations(range(8), 2))
    trees = [bo.SpanningTree(range(len(ends)), ends)]
    bounds = bo.bounds(bo.StableModel(trees, trees))
    assert 0 <= bounds.upper - 6 * math.log(8) < 1e-6


def test_each_part_takes_its_own_theorem():
    star, ones = sp.csr_array([[1.0, 2.0, 3.0]]), sp.csr_array(np.ones((4, 4)))
    bounds = bo.bounds(bo.models.permanent(sp.block_diag([sp.coo_array(star), *[ones] * 50])))
    assert bounds.upper == pytest.approx(math.log(6) + 50 * math.log(24), abs=1e-8)
    assert "tree" in bounds.upper_theorem and "Bregman" in bounds.upper_theorem


def test_a_conditioned_model_and_one_that_presolve_settles():
    model = bo.models.permanent(np.arange(1.0, 10).reshape(3, 3))
    assert_holds(bo.bounds(model.condition({(0, 1): 1})), math.log(2 * (4 * 9 + 6 * 7)))
    bounds = bo.bounds(model.condition({(0, 1): 1, (1, 0): 1}))
    assert bounds.lower == bounds.upper == pytest.approx(math.log(2 * 4 * 9))


def test_an_unchecked_table_gives_no_bethe_bound():
    pairs = bo.Table(range(4), {(0, 1): 1, (2, 3): 2}, check=False)
    bounds = bo.bounds(bo.StableModel([pairs], [bo.Cardinality(range(4), 2)]))
    assert_holds(bounds, math.log(3))
    assert "one valid configuration" in bounds.lower_theorem


def test_a_table_that_is_not_proved_stable_is_said_to_be_so():
    table = bo.Table(range(4), dict.fromkeys(itertools.combinations(range(4), 2), 1))
    table.stability = "not refuted"
    model = bo.StableModel([table], [bo.Cardinality(range(4), 2)])
    assert "not refuted" in bo.bounds(model).lower_theorem


def test_an_earlier_result_is_reused_only_for_its_own_model():
    weights = np.random.default_rng(1).random((5, 5))
    model, heavier = bo.models.permanent(weights), bo.models.permanent(9 * weights)
    own = bo.spa(model)
    assert bo.bounds(model, bethe=own).lower == own.log_z_bethe
    bounds = pickle.loads(pickle.dumps(bo.bounds(model, bethe=bo.spa(heavier))))
    assert bounds.lower == pytest.approx(own.log_z_bethe, abs=1e-7)
    with pytest.raises(bo.ModelError, match="bethe must be a result"):
        bo.bounds(model, bethe=1.0)
