"""Huge log-weights, against enumeration in exact arithmetic."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from random_models import FAMILIES, random_model

import betheopt as bo

MASKS = [-1e4, -1e9, -1e12, -1e20, -1e30, float(np.finfo(np.float32).min)]
seeds, masks = st.integers(0, 10**6), st.sampled_from(MASKS)


def truth(configurations, terms):
    """The marginals, log Z, and each configuration's log-weight less the best, from its terms."""
    logs = [sum(map(Fraction, own), Fraction()) for own in terms]
    relative = np.array([float(log - max(logs)) for log in logs])
    shares = np.exp(relative)
    return shares @ configurations / shares.sum(), max(logs) + math.log(shares.sum()), relative


def check(model, configurations, terms):
    marginals, log_z, relative = truth(np.array(configurations), terms)
    result = bo.exact(model, marginals=True)
    np.testing.assert_allclose(result.edge_marginals, marginals, atol=1e-9)
    assert result.log_z == pytest.approx(log_z, rel=1e-14, abs=1e-9)
    best = np.ravel(bo.map_state(model).configuration)
    assert relative[(np.array(configurations) == best).all(axis=1)].max() > -1e-9


def padded(rng, shape, mask):
    """Padding that replaces the scores, or that is added to them once or twice."""
    scores = rng.normal(size=shape)
    rows, cols = rng.random((shape[0], 1)) < 0.4, rng.random(shape[1]) < 0.4
    ways = np.where(rows | cols, mask, scores), scores + mask * rows + mask * cols
    return ways[rng.integers(2)], rows[:, 0], cols


def matchings(shape):
    for columns in itertools.product(range(-1, shape[1]), repeat=shape[0]):
        if (x := np.equal.outer(columns, np.arange(shape[1]))).sum(axis=0).max() <= 1:
            yield x


@given(seeds, masks, st.sampled_from([(4, 4), (3, 5), (4, 3)]))
def test_padded_permanents(seed, mask, shape):
    logs = padded(np.random.default_rng(seed), shape, mask)[0]
    valid = [x for x in matchings(shape) if x.sum() == min(shape)]
    check(
        bo.models.permanent(log_weights=logs), [x.ravel() for x in valid], [logs[x] for x in valid]
    )


@given(seeds, masks)
def test_padded_matchings(seed, mask):
    rng = np.random.default_rng(seed)
    logs, rows, cols = padded(rng, (3, 4), mask)
    miss, clutter = (
        np.where(own ^ (rng.random(len(own)) < 0.3), mask, rng.normal(size=len(own)))
        for own in (rows, cols)
    )
    model = bo.models.matching(
        log_weights=logs, log_unmatched_rows=miss, log_unmatched_cols=clutter
    )
    valid = list(matchings((3, 4)))
    terms = [[*logs[x], *miss[~x.any(axis=1)], *clutter[~x.any(axis=0)]] for x in valid]
    check(model, [x.ravel() for x in valid], terms)


@given(seeds, masks, st.sampled_from([FAMILIES, ("cardinality", "at_most_one")]))
def test_a_constant_on_any_node(seed, mask, families):
    model, valid, logs = random_model(seed, families=families)
    side = (model.left, model.right)[seed % 2]
    moved = np.where(side.owner == 0, mask, model.log_weights)
    own = logs - valid @ model.log_weights
    terms = [[value, *moved[x > 0]] for value, x in zip(own, valid, strict=True)]
    check(model.with_weights(log_weights=moved), valid, terms)


def test_a_huge_weight_that_no_node_explains_is_refused():
    """Every tree needs one of the two edges at vertex 3."""
    ends = [(0, 1), (1, 2), (0, 2), (0, 3), (1, 3)]
    sides = [bo.SpanningTree(range(5), ends)], [bo.Cardinality(range(5), 3)]
    with pytest.raises(bo.ModelError, match="round-off"):
        bo.exact(bo.StableModel(*sides, log_weights=[0, 1, 2, -1e20, -1e20]), marginals=True)


def test_padding_beside_a_table_that_is_no_matroid_is_refused():
    table = bo.Table(range(4), {(0, 1): 1, (2, 3): 2}, check=False)
    model = bo.StableModel([table], [bo.Cardinality(range(4), 2)], log_weights=[-1e20] * 4)
    with pytest.raises(bo.ModelError, match="padding"):
        bo.exact(model, marginals=True)


def test_the_tail_of_a_kernel_is_recentred_only_if_that_can_pin_it():
    logs = -(np.subtract.outer(*[np.linspace(0, 1, 300)] * 2) ** 2)
    assert bo.models.permanent(log_weights=3e3 * logs).recentred is None
    assert bo.models.permanent(log_weights=1e5 * logs).recentred.model.forbidden.any()


@pytest.mark.parametrize("mask", [-9e3, -1e5, -9e5])
def test_a_moderate_mask_acts_as_minus_infinity(mask):
    """At a vertex the messages grow by the mask in every sweep, and once drowned the gap."""
    for seed in range(60):
        rng, size = np.random.default_rng(seed), 3 + seed % 4
        table = bo.models.contingency_table([2] * size, [2] * size)
        is_kept = (rng.random((size, size)) < 0.4) | (
            np.eye(size) + np.roll(np.eye(size), 1, 0) > 0
        )
        w = rng.normal(size=(size, size))
        masked, forbidden = (
            bo.spa(table.with_weights(log_weights=np.where(is_kept, w, fill)))
            for fill in (mask, -np.inf)
        )
        assert masked.log_z_bethe == pytest.approx(forbidden.log_z_bethe, abs=2e-7)
        assert masked.gap <= 1e-8 * max(1, abs(masked.log_z_bethe))


@pytest.mark.parametrize("verb", [bo.spa, bo.solve])
def test_the_tolerance_is_relative_to_the_value_with_its_offset(verb):
    w = np.random.default_rng(0).normal(size=(30, 30))
    w[0] += 1e5
    w[1] -= bo.spa(bo.models.permanent(log_weights=w)).log_z_bethe
    result = verb(bo.models.permanent(log_weights=w), tol=1e-9)
    assert abs(result.log_z_bethe) < 1e-5 and result.gap <= 1e-9
