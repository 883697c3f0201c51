import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import entr, softmax

import betheopt as bo
from betheopt.stable.messages.prices import lagrangian_bound

seeds = st.integers(0, 10**6)


def random_matching(rng, spread):
    """Parallel edges in any order, and a mixture of exact and at-most-one nodes."""
    rows, columns = np.concatenate([[range(4)] * 2, rng.integers(4, size=(2, 12))], axis=1)
    sides = [
        [
            bo.AtMostOne(np.flatnonzero(owner == node), log_empty=spread * rng.normal())
            if rng.random() < 0.3
            else bo.Cardinality(np.flatnonzero(owner == node), 1)
            for node in range(4)
        ]
        for owner in (rows, columns)
    ]
    return bo.StableModel(*sides, log_weights=spread * rng.normal(size=16))


def row_maximum(scores, log_empty):
    """By iterating p ∝ exp(scores) / (1 - p), which climbs to the maximum, or else at a vertex."""
    scores, is_edge = np.append(scores, log_empty + 1), np.arange(len(scores) + 1) < len(scores)
    p = np.full(len(scores), 1 / len(scores))
    for _ in range(400):
        p = softmax(scores - is_edge * np.log1p(1e-300 - p.clip(max=1 - 1e-16)))
    value = (scores - ~is_edge)[p > 0] @ p[p > 0] + (entr(p) - is_edge * entr(1 - p)).sum()
    return max(value, scores[:-1].max())


@settings(max_examples=15)
@given(seeds, st.sampled_from([0, 1e-9, 1, 5, 300]))
def test_the_bound_is_the_sum_of_the_rows_maxima(seed, spread):
    rng = np.random.default_rng(seed)
    model = random_matching(rng, spread)
    core = model.core
    left, right = core.left, core.right
    prices = np.maximum(spread * rng.normal(size=len(right.ranks)), right.log_empty - 1)
    rows = np.split((core.log_weights - prices[right.owner])[left.edges], left.starts[1:-1])
    value = sum(map(row_maximum, rows, left.log_empty))
    value += (prices + np.exp(right.log_empty - prices - 1)).sum() + core.log_constant
    upper = lagrangian_bound(core, prices)
    assert value <= upper <= value + 2e-3 and upper >= bo.spa(model).log_z_bethe


@given(seeds)
def test_the_prices_of_a_fixed_point_close_the_bound(seed):
    model = random_matching(np.random.default_rng(seed), 0.5)
    core, result = model.core, bo.spa(model, tol=1e-10)
    fields = model.reduction.restrict(result.messages.to_right) + core.log_weights / 2
    prices = core.right.messages(fields)[1] - 1
    if not result.at_vertex:
        assert lagrangian_bound(core, prices) == pytest.approx(result.log_z_bethe, abs=1e-7)
