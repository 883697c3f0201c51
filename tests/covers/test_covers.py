import itertools
import math
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from random_graphs import TRIANGLE, cubic_triangle, diamond, log_joint, supermodular_table
from scipy.special import logsumexp

import betheopt as bo
from betheopt.covers import all_covers, configurations_of_type, cover, degree_m_bethe, random_cover

seeds = st.integers(0, 10**6)


def attractive_model(rng):
    sizes = rng.integers(2, 4, 3)
    scopes = [rng.permutation(3)[: rng.integers(2, 4)] for _ in range(3)]
    factors = [(s, supermodular_table(rng, tuple(sizes[s]), rng.random() < 0.3)) for s in scopes]
    return bo.FactorGraph(sizes, log_factors=factors)


def joint_of(model):
    tables = model.by_factor([group.each_table for group in model.groups])
    return log_joint(tuple(model.cardinalities), zip(model.scopes, tables, strict=True))


@given(seeds, st.integers(2, 4))
def test_no_cover_of_an_attractive_model_exceeds_its_power(seed, degree):
    """Ruozzi (2017), Theorem 3.3 and Corollary 3.4."""
    model = attractive_model(np.random.default_rng(seed))
    log_z = logsumexp(joint_of(model))
    assert bo.exact(random_cover(model, degree, seed)).log_z <= degree * log_z + 1e-10
    assert bo.spa(model).log_z_bethe <= log_z + 1e-8


def test_covers_of_a_frustrated_model_do_exceed_it():
    model = diamond(frustrated=True)
    excess = np.array([bo.exact(h).log_z for h in all_covers(model, 2)]) - 2 * bo.exact(model).log_z
    assert len(excess) == bo.covers.count(model, 2) == 32
    assert (excess > 1e-9).sum() == 24


@given(seeds)
def test_the_correlation_inequality(seed):
    """Theorem 3.2, for any supermodular g, with f_2 as small as the hypothesis allows."""
    rng = np.random.default_rng(seed)
    g, first = np.exp(supermodular_table(rng, (3,) * 4) / 10), rng.exponential(size=(3, 3))
    second = np.zeros((3, 3))
    for x in np.ndindex(g.shape):
        low, high = np.sort(np.reshape(x, (2, 2)), axis=0)
        second[*low] = max(second[*low], g[x] / first[*high])
    whole = bo.FactorGraph([3] * 4, [(range(4), g)])
    assert bo.graphs.attractiveness(whole).violation is None
    assert bo.exact(whole).log_z <= np.log(first.sum() * second.sum())


@given(seeds)
def test_a_cover_meets_the_hypothesis_of_the_correlation_inequality(seed):
    model = attractive_model(np.random.default_rng(seed))
    base, lifted = joint_of(model), joint_of(random_cover(model, 2, seed))
    copies = np.indices(lifted.shape).reshape(2, 3, *lifted.shape)
    assert (lifted <= base[*copies.min(axis=0)] + base[*copies.max(axis=0)] + 1e-10).all()
    x = tuple(np.random.default_rng(seed).integers(lifted.shape))
    high, low = bo.covers.sorted_vectors(x, 2)
    assert [*high, *low] == [*copies.max(axis=0)[:, *x], *copies.min(axis=0)[:, *x]]


@pytest.mark.parametrize("configuration", [[0, 1, 1], [[0, 1]], [0, np.nan], ["a", "b"]])
def test_only_a_covers_configuration_is_sorted(configuration):
    with pytest.raises(bo.ModelError, match="configuration"):
        bo.covers.sorted_vectors(configuration, 2)


def test_the_count_of_each_type():
    """Lemma A.3, against every configuration of every 2-cover."""
    model = bo.FactorGraph([2, 2, 2], [((0, 1, 2), np.ones((2, 2, 2))), ((2, 0), np.ones((2, 2)))])
    seen = Counter()
    for lifted in all_covers(model, 2):
        for x in map(np.array, itertools.product((0, 1), repeat=6)):
            states = [sorted(tuple(x[scope]) for scope in group.scopes) for group in lifted.groups]
            seen[tuple(map(tuple, states))] += 1
    for kind, total in seen.items():
        counts = [np.zeros((2,) * len(states[0]), dtype=int) for states in kind]
        for table, states in zip(counts, kind, strict=True):
            np.add.at(table, tuple(np.transpose(states)), 1)
        variables = [counts[0].sum(axis=axes) for axes in ((1, 2), (0, 2), (0, 1))]
        assert configurations_of_type(model, variables, counts) == Fraction(total, 8)


def test_the_type_sum_is_the_mean_over_covers():
    rng = np.random.default_rng(0)
    factors = [((0, 1, 2), rng.integers(3, size=(2, 3, 2))), ((1, 0), rng.random((3, 2))), ((), 2)]
    model = bo.FactorGraph([2, 3, 2], [*factors, ((1,), [1, 2, 3])])
    logs = [bo.exact(lifted).log_z for lifted in all_covers(model, 3)]
    assert degree_m_bethe(model, 3).log_z == pytest.approx(logsumexp(logs, b=1 / len(logs)) / 3)


def test_the_degree_m_value_falls_from_z_to_z_bethe():
    """Theorems 2.2 and 3.1."""
    model = diamond()
    values = [degree_m_bethe(model, degree).log_z for degree in (1, 2, 3, 8, 24)]
    bethe = bo.solve(model).log_z_bethe
    assert values[0] == pytest.approx(bo.exact(model).log_z)
    assert (np.diff(values) < 0).all()
    assert 0 < values[-1] - bethe < 0.015


def test_a_continuous_triangle_has_two_kinds_of_2_cover():
    """The value is from the transfer kernel's eigenvalues: ((Σλ³)² + Σλ⁶) / 2."""
    assert degree_m_bethe(cubic_triangle(1), 2).log_z == pytest.approx(2.0149571515, abs=1e-5)


def test_gaussian_covers():
    def ring(size):
        return np.log(2 * np.pi / (1 - 0.6 * np.cos(2 * np.pi * np.arange(size) / size))).sum() / 2

    model = bo.models.gaussian(1.3 * np.eye(3) - 0.3)
    expected = logsumexp([2 * ring(3), ring(6)], b=0.5) / 2
    assert degree_m_bethe(model, 2).log_z == pytest.approx(expected)
    assert degree_m_bethe(bo.models.gaussian(0.4 * np.eye(3) + 0.6), 2).log_z == np.inf


def test_real_stable_covers():
    """For the 2 x 2 matrix of ones, the mean permanent of the M-covers is M + 1."""
    model = bo.models.permanent(np.ones((2, 2)))
    assert degree_m_bethe(model, 4).log_z == pytest.approx(math.log(5) / 4)
    sampled = degree_m_bethe(model, 6, samples=200, rng=0)
    assert 0 < abs(sampled.log_z - math.log(7) / 6) < 4 * sampled.stderr


def test_a_cover_keeps_weights_conditions_and_the_bethe_value():
    rng = np.random.default_rng(0)
    model = bo.models.matching(rng.random((3, 3))).condition({(0, 1): 1, (2, 2): 0})
    lifted = random_cover(model, 3, rng)
    assert bo.solve(lifted).log_z_bethe == pytest.approx(3 * bo.solve(model).log_z_bethe)


def test_bad_permutations():
    model = bo.models.ising(TRIANGLE)
    with pytest.raises(bo.ModelError, match="3 rows"):
        cover(model, [[0, 1]])
    with pytest.raises(bo.ModelError, match=r"permutations\[2\] is not a permutation"):
        cover(model, [[0, 1], [1, 0], [1, 1]])
    with pytest.raises(bo.ModelError, match="positive integer"):
        random_cover(model, 0)
