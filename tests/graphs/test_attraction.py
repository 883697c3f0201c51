import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from random_graphs import cubic_triangle, diamond, flipped, is_supermodular, random_factors

import betheopt as bo


@settings(max_examples=100)
@given(st.integers(0, 10**6), st.booleans())
def test_flips_and_violations_match_the_definition(seed, attractive):
    sizes, factors = random_factors(seed, attractive)
    factors = flipped(factors, np.random.default_rng(seed).random(len(sizes)) < 0.5)[:6]
    found = bo.graphs.attractiveness(bo.FactorGraph(sizes, log_factors=factors))

    def works(flips):
        return all(is_supermodular(table) for _, table in flipped(factors, np.array(flips)))

    if found:
        assert works(found.flips)
    else:
        assert not any(map(works, itertools.product((False, True), repeat=len(sizes))))
    assert (found.violation is None) == works([False] * len(sizes))
    if found.violation:
        scope, x, y, _ = found.violation
        meet, join = tuple(np.minimum(x, y)), tuple(np.maximum(x, y))
        assert any(t[x] + t[y] > t[meet] + t[join] for s, t in factors if s == scope)


def test_zeros_can_hide_a_violation_from_neighbouring_entries():
    corners = np.zeros((3, 3))
    corners[0, 2] = corners[2, 0] = 1
    found = bo.graphs.attractiveness(bo.FactorGraph([3, 3], [((0, 1), corners)]))
    assert {found.violation.x, found.violation.y} == {(0, 2), (2, 0)}
    assert found.flips.sum() == 1


def test_a_frustrated_cycle_has_no_flips():
    found = bo.graphs.attractiveness(diamond(frustrated=True))
    assert not found
    assert found.violation.scope == (0, 2)
    assert found.violation.excess == pytest.approx(4 * 0.8)


def test_continuous_and_gaussian_models():
    assert bo.graphs.attractiveness(cubic_triangle(1))
    _, (a, b), (c, d), excess = bo.graphs.attractiveness(cubic_triangle(-1)).violation
    assert excess == pytest.approx(abs((a - c) * (b - d)))
    assert not bo.graphs.attractiveness(bo.models.gaussian(0.7 * np.eye(3) + 0.3))
    assert bo.graphs.attractiveness(bo.models.gaussian(0.7 * np.eye(2) + 0.3)).flips.sum() == 1
