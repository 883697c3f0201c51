"""Exact counts past enumeration, against closed forms and published values."""

import itertools
import math
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.special import logsumexp

import betheopt as bo
from betheopt.foundations import kernels
from betheopt.foundations.clock import time_limit
from betheopt.models import contingency_table, matching, permanent
from betheopt.stable.counting import plan

FINCH_SPECIES = [14, 13, 14, 10, 12, 2, 10, 1, 10, 11, 6, 2, 17]
FINCH_ISLANDS = [4, 4, 11, 10, 10, 8, 9, 10, 8, 9, 3, 10, 4, 7, 9, 3, 3]


def derangements(n):
    return sum((-1) ** k * math.perm(n, n - k) for k in range(n + 1))


def matchings_of(graph, recipe=permanent):
    rows, columns = map(sorted, nx.bipartite.sets(graph))
    return recipe(nx.bipartite.biadjacency_matrix(graph, rows, columns))


def trees_of(graph, right, **weights):
    edges = range(graph.number_of_edges())
    return bo.StableModel([bo.SpanningTree(edges, list(graph.edges()))], right, **weights)


def test_darwins_finches():
    """The count of Chen, Diaconis, Holmes and Liu (2005)."""
    model = contingency_table(FINCH_SPECIES, FINCH_ISLANDS)
    result, present = bo.exact(model, marginals=True), bo.exact(model.condition({(5, 2): 1}))
    assert result.count == 67_149_106_137_567_626
    assert result.marginals[5, 2] == pytest.approx(present.count / result.count, rel=1e-14)
    np.testing.assert_allclose(result.marginals.sum(axis=0), FINCH_ISLANDS, rtol=1e-14)


def test_domino_tilings_follow_kasteleyn():
    cosines = 4 * np.cos(np.pi * np.arange(1, 7) / 13) ** 2
    result = bo.exact(matchings_of(nx.grid_2d_graph(12, 12)), marginals=True)
    assert result.count == 53_060_477_521_960_000
    assert result.log_z == pytest.approx(np.log(np.add.outer(cosines, cosines)).sum(), rel=1e-14)
    for axis in (0, 1):
        np.testing.assert_allclose(result.marginals.sum(axis=axis), 1, rtol=1e-12)


def test_a_shuffled_sparse_matrix_gets_a_searched_order():
    rng, matrix = np.random.default_rng(0), np.eye(40)
    for _ in range(3):
        matrix[np.arange(40), rng.permutation(40)] = 1
    shuffled = matrix[rng.permutation(40)][:, rng.permutation(40)]
    minors = (np.delete(matrix[1:], column, axis=1) for column in np.flatnonzero(matrix[0]))
    assert bo.exact(permanent(shuffled)).count == sum(bo.exact(permanent(m)).count for m in minors)


def test_matchings_of_a_path_are_a_fibonacci_number():
    a, b = 1, 1
    for _ in range(3000):
        a, b = b, a + b
    assert bo.exact(matchings_of(nx.path_graph(3000), matching)).count == a


@pytest.mark.parametrize(
    ("matrix", "count"),
    [
        (np.triu(np.ones((20, 20))), 1),
        (np.triu(np.ones((20, 20)), -1), 2**19),
        (np.ones((22, 22), dtype=int), math.factorial(22)),
        (np.full((30, 70), 3.0), 3**30 * math.perm(70, 30)),
        (1 - np.eye(21), derangements(21)),
        (np.outer(range(1, 15), range(1, 41)) > 0, math.perm(40, 14)),
        (np.outer(range(1, 19), range(1, 19)), math.factorial(18) ** 3),
        ([[2**70 + 1, 1], [1, 2**70]], 2**140 + 2**70 + 1),
        ([[2**70 + 1, 2**70], [2**70, 2**70]], 2**141 + 2**70),
        (np.full((3, 3), 2, dtype=np.float16), 48),
        (np.zeros((0, 0)), 1),
        (np.zeros((2, 2)), 0),
    ],
)
def test_whole_permanents(matrix, count):
    result = bo.exact(permanent(matrix))
    assert type(result.count) is int
    assert result.count == count


def test_the_type_of_the_count_follows_the_weights():
    halves = bo.exact(permanent([[Fraction(1, 2), 3], [Fraction(1, 2), 1]])).count
    assert type(halves) is Fraction
    assert halves == 2
    assert bo.exact(permanent([[0.5, 3], [0.5, 1]])).count is None
    assert bo.exact(matching([[1, 1]], unmatched_rows=0.5)).count is None
    assert bo.exact(permanent(log_weights=np.zeros((2, 2)))).count is None


def test_rational_vectors():
    vectors = [[Fraction(1, 2), 1, 0], [0, Fraction(1, 3), 2]]
    model = bo.StableModel([bo.Determinantal(range(3), vectors)], [bo.Cardinality(range(3), 2)])
    assert bo.exact(model).count == Fraction(1, 36) + 1 + 4


@pytest.mark.parametrize("size", [4, 40])
def test_a_minor_keeps_the_scale_of_its_node(size):
    """Edge 0 is in every base, and the other minors are Vandermonde determinants."""
    vectors = np.zeros((4, size + 1), dtype=int)
    vectors[0, 0], vectors[1:, 1:] = 10**15, np.vander(np.arange(size), 3).T
    left, right = bo.Determinantal(range(size + 1), vectors), bo.Cardinality(range(size + 1), 4)
    triples = itertools.combinations(range(size), 3)
    total = sum(((a - b) * (a - c) * (b - c)) ** 2 for a, b, c in triples)
    assert bo.exact(bo.StableModel([left], [right])).count == 10**30 * total


def test_huge_floats_give_a_count_only_when_it_is_cheap():
    assert bo.exact(permanent(np.diag([1e300, 1e300]))).count == int(1e300) ** 2
    matrix = 1 + np.random.default_rng(0).random((20, 20))
    result = bo.exact(permanent(1e300 * matrix))
    assert result.count is None
    assert result.log_z == pytest.approx(bo.exact(permanent(matrix)).log_z + 6000 * math.log(10))


@pytest.mark.parametrize("shape", [(18, 18), (16, 18), (13, 40)])
def test_scaling_over_600_orders_of_magnitude(shape):
    """Scaled rows leave the marginals alone, and per(1 u') = m! e_m(u)."""
    rng, (m, n) = np.random.default_rng(0), shape
    rows, columns = rng.uniform(-345, 345, m), rng.uniform(-345, 345, n)
    symmetric = np.append(0, np.full(m, -np.inf))
    for column in columns:
        symmetric[1:] = np.logaddexp(symmetric[1:], symmetric[:-1] + column)
    result = bo.exact(permanent(np.exp(np.add.outer(rows, columns))), marginals=True)
    assert result.log_z == pytest.approx(symmetric[m] + rows.sum() + math.lgamma(m + 1), abs=1e-10)
    np.testing.assert_allclose(result.marginals - result.marginals[0], 0, atol=1e-11)
    np.testing.assert_allclose(result.marginals.sum(axis=1), 1, rtol=1e-11)


def test_a_nearly_triangular_matrix_does_not_cancel():
    result = bo.exact(permanent(np.triu(np.ones((22, 22))) + 1e-200))
    assert result.log_z == pytest.approx(0, abs=1e-11)


def test_threads_change_nothing(monkeypatch):
    model = permanent(np.random.default_rng(0).random((23, 23)))
    with ThreadPoolExecutor(2) as pool:
        values = {result.log_z for result in pool.map(bo.exact, [model] * 2)}
    for threads in (1, 3):
        monkeypatch.setattr(kernels, "THREADS", threads)
        values.add(bo.exact(model).log_z)
    assert len(values) == 1


def test_many_small_parts():
    blocks = np.random.default_rng(0).integers(1, 9, size=(3000, 2, 2))
    diagonals, others = blocks[:, 0, 0] * blocks[:, 1, 1], blocks[:, 0, 1] * blocks[:, 1, 0]
    matrix = sp.csr_array(sp.bsr_array((blocks, np.arange(3000), np.arange(3001))))
    result = bo.exact(permanent(matrix), marginals=True)
    assert result.count == math.prod((diagonals + others).tolist())
    np.testing.assert_allclose(result.marginals.diagonal()[::2], diagonals / (diagonals + others))


def test_cayleys_formula_on_two_cliques_that_share_a_vertex():
    graph = nx.compose(nx.complete_graph(30), nx.complete_graph(range(29, 49)))
    result = bo.exact(trees_of(graph, [bo.Cardinality(range(625), 48)]), marginals=True)
    assert result.count == 30**28 * 20**18
    np.testing.assert_allclose(np.sort(result.marginals), np.repeat([2 / 30, 2 / 20], [435, 190]))


def test_arborescences_of_a_complete_graph():
    graph = nx.complete_graph(40, nx.DiGraph)
    graph.remove_edges_from(list(graph.out_edges(0)))
    groups = [bo.Cardinality(own, 1) for own in np.arange(39 * 39).reshape(39, 39)]
    assert bo.exact(trees_of(graph, groups)).count == 40**38


def test_rainbow_trees_with_widely_spread_weights():
    rng, graph = np.random.default_rng(0), nx.complete_graph(8)
    colours, logs = rng.permutation(28).reshape(7, 4), rng.uniform(-690, 690, 28)
    incidence = nx.incidence_matrix(graph, oriented=True).toarray()[1:].T
    picks = np.array(list(itertools.product(*colours)))
    trees = picks[np.abs(np.linalg.det(incidence[picks])) > 0.5]
    model = trees_of(graph, [bo.Cardinality(own, 1) for own in colours])
    assert bo.exact(model).count == len(trees)
    result = bo.exact(model.with_weights(log_weights=logs))
    assert result.log_z == pytest.approx(logsumexp(logs[trees].sum(axis=1)), abs=1e-10)


def test_marginals_keep_their_labels():
    frame = pd.DataFrame([[1, 2], [3, 4]], index=["a", "b"], columns=["x", "y"])
    assert bo.exact(permanent(frame), marginals=True).marginals.loc["a", "y"] == pytest.approx(0.6)
    assert bo.exact(permanent(frame)).marginals is None


@pytest.mark.parametrize(
    "build",
    [
        lambda rng: permanent(rng.random((60, 60))),
        lambda rng: matching(rng.random((50, 300))),
        lambda rng: contingency_table([50] * 100, [50] * 100),
        lambda rng: matchings_of(nx.grid_2d_graph(60, 60)),
        lambda rng: bo.StableModel(
            *([bo.Determinantal(range(60), rng.normal(size=(20, 60)))] for _ in range(2))
        ),
    ],
)
def test_hopeless_work_is_refused(build):
    with pytest.raises(bo.TooLargeError, match=r"bo\.estimate"):
        bo.exact(build(np.random.default_rng(0)))


def test_the_budget_refuses_first_the_count_and_then_the_value():
    model = permanent(10**15 * (1 - np.eye(22, dtype=int)) + np.eye(22, dtype=int))
    assert bo.exact(model, max_seconds=0.05).count is None
    with pytest.raises(bo.TooLargeError, match=r"max_seconds=0\.001"):
        bo.exact(model, max_seconds=0.001)


@pytest.mark.parametrize("budget", [0, -1, math.nan, "1"])
def test_a_bad_budget_is_named(budget):
    with pytest.raises(bo.ModelError, match="max_seconds must be a positive number"):
        bo.exact(permanent(np.eye(2)), max_seconds=budget)


def test_an_enclosing_time_limit_stops_a_long_sum():
    model = permanent(np.random.default_rng(0).random((34, 34)))
    with pytest.raises(bo.ConvergenceError, match="the time is up"), time_limit(0.1):
        bo.exact(model)


def test_affordable_marginals_leave_out_only_the_dear_parts():
    rng = np.random.default_rng(0)
    small, large = rng.random((3, 3)), rng.random((40, 40))
    model = permanent(sp.block_diag([small, large, [[2.0]]], format="csr"))
    chances = plan.affordable_marginals(model, 0.1)
    truth = bo.exact(permanent(small), marginals=True).edge_marginals
    np.testing.assert_allclose(chances, [*truth, *[np.nan] * 1600, 1])


def test_a_dense_permanent_calls_no_kernel_that_it_does_not_need(monkeypatch):
    monkeypatch.setattr(plan, "small_sums", None)
    matrix = np.outer(np.arange(1, 14), np.arange(1, 14)) / 7
    truth = 3 * math.lgamma(14) - 13 * math.log(7)
    assert bo.exact(permanent(matrix)).log_z == pytest.approx(truth)


def test_a_narrow_kernel_costs_its_band_and_a_cheap_one_keeps_its_tiny_marginals():
    def kernel(rows, columns):
        return -4 * np.subtract.outer(np.arange(rows), np.arange(columns)) ** 2.0

    logs = kernel(80, 80)
    dense, band = (permanent(log_weights=w) for w in (logs, np.where(logs > -99, logs, -np.inf)))
    dense, band = bo.exact(dense, marginals=True), bo.exact(band, marginals=True)
    assert dense.log_z == pytest.approx(band.log_z, abs=1e-12)
    np.testing.assert_allclose(dense.marginals, band.marginals, atol=1e-13)

    logs = kernel(3, 150) / 200
    result = bo.exact(permanent(log_weights=logs), marginals=True)
    minor = bo.exact(permanent(log_weights=logs[1:, :-1])).log_z
    assert np.log(result.marginals[0, -1]) == pytest.approx(logs[0, -1] + minor - result.log_z)
