import itertools
import math
import pickle

import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from random_models import random_model
from scipy.special import logsumexp

import betheopt as bo
from betheopt.stable.estimates import loop_series as series
from betheopt.stable.estimates.bethe_point import BethePoint


def test_darwins_finches():
    """The margins and the count of Chen, Diaconis, Holmes and Liu (2005)."""
    species = [14, 13, 14, 10, 12, 2, 10, 1, 10, 11, 6, 2, 17]
    islands = [4, 4, 11, 10, 10, 8, 9, 10, 8, 9, 3, 10, 4, 7, 9, 3, 3]
    model = bo.models.contingency_table(species, islands)
    result = pickle.loads(pickle.dumps(bo.corrected(model, bethe=bo.spa(model))))
    assert result.log_z == pytest.approx(math.log(67_149_106_137_567_626), abs=0.002)
    assert result.bounds.lower < result.log_z < bo.bounds(model).upper
    assert "6.71e16" in repr(result)


@pytest.mark.parametrize("size", [10, 30, 300])
def test_derangements(size):
    result = bo.corrected(bo.models.permanent(1 - np.eye(size)))
    assert result.log_z == pytest.approx(math.lgamma(size + 1) - 1, abs=0.1 / size + 0.003)


@pytest.mark.parametrize(("rows", "cols"), [(5, 30), (30, 40), (60, 65)])
def test_rectangular_permanents_count_injections(rows, cols):
    result = bo.corrected(bo.models.permanent(np.ones((rows, cols))))
    assert result.log_z == pytest.approx(math.log(math.perm(cols, rows)), abs=0.02)


def test_a_tree_needs_no_correction():
    path = np.eye(6) + np.eye(6, k=1)
    # The matchings of a path on 12 vertices number the 13th Fibonacci number.
    assert bo.corrected(bo.models.matching(path)).log_z == pytest.approx(math.log(233), abs=1e-7)


@pytest.mark.parametrize("miss", [0.002, 0.07, 0.1, 1])
@pytest.mark.parametrize(("rows", "cols"), [(60, 60), (60, 61), (25, 25)])
def test_partial_matchings_with_few_unmatched_nodes(rows, cols, miss):
    terms = [
        math.log(math.comb(rows, k) * math.perm(cols, k)) + (rows + cols - 2 * k) * math.log(miss)
        for k in range(rows + 1)
    ]
    result = bo.corrected(bo.models.matching(np.ones((rows, cols)), miss, miss))
    assert abs(result.log_z - logsumexp(terms)) < result.error / 2


@pytest.mark.parametrize("size", [5, 10, 60])
def test_tree_models_are_refused_before_any_work(size, monkeypatch):
    monkeypatch.setattr(BethePoint, "of", None)
    with pytest.raises(bo.ModelError, match=r"not calibrated.*bo\.estimate"):
        bo.corrected(bo.models.arborescences(nx.complete_graph(size), root=0))


def test_determinantal_rows_of_a_table():
    rng, cells = np.random.default_rng(0), np.arange(36).reshape(6, 6)
    rows = [bo.Determinantal(row, rng.normal(size=(3, 6))) for row in cells]
    model = bo.StableModel(rows, [bo.Cardinality(column, 3) for column in cells.T])
    result = bo.corrected(model)
    assert abs(result.log_z - bo.exact(model).log_z) < result.error


def test_independent_parts_are_corrected_one_by_one():
    block = 1 - np.eye(25)
    result = bo.corrected(bo.models.permanent(sp.block_diag([sp.coo_array(block)] * 4)))
    assert result.log_z == pytest.approx(4 * (math.lgamma(26) - 1), abs=0.02)


def test_probes_agree_with_exact_traces(monkeypatch):
    model = bo.models.contingency_table(
        [4] * 20, [4] * 20, np.random.default_rng(0).random((20, 20))
    )
    exact = bo.corrected(model)
    monkeypatch.setattr(series, "_DENSE_EDGES", 0)
    monkeypatch.setattr(series, "_PRODUCT_WORK", (0, 0))
    assert bo.corrected(model).log_z == pytest.approx(exact.log_z, abs=0.01)


def test_later_probes_skip_the_orders_that_are_precise(monkeypatch):
    ends = list(itertools.combinations(range(20), 2))
    rng = np.random.default_rng(0)
    colours = [bo.Cardinality(edges, 1) for edges in rng.permutation(190).reshape(19, 10)]
    model = bo.StableModel([bo.SpanningTree(range(190), ends)], colours)
    point, parts = (optimum := BethePoint.of(model, None)).point, optimum.parts
    exact, calls, apply = series.trace_series(point, parts), [], series._linearised
    monkeypatch.setattr(series, "_DENSE_EDGES", 0)
    monkeypatch.setattr(series, "_PRODUCT_WORK", (0, 0))
    monkeypatch.setattr(series, "_linearised", lambda *given: calls.append(1) or apply(*given))
    probed = series.trace_series(point, parts)
    assert (np.abs(probed.terms - exact.terms) < 4 * probed.errors + 1e-3).all()
    assert len(calls) < 2 * 3 * 200  # two sides, three orders, all the probes


@given(st.integers(0, 10**6), st.sampled_from([0, 1, 700]))
def test_it_is_close_or_it_refuses(seed, spread):
    model, _, logs = random_model(seed, spread=spread)
    try:
        result = bo.corrected(model)
        assert abs(result.log_z - logsumexp(logs)) <= result.error + 1e-7 * (1 + abs(result.log_z))
    except bo.ModelError as error:
        assert "bo.estimate" in str(error)


def dominoes():
    board = nx.grid_2d_graph(8, 8)
    return nx.bipartite.biadjacency_matrix(board, [cell for cell in board if sum(cell) % 2])


@pytest.mark.parametrize(
    ("matrix", "cause"),
    [
        ([[1, 1], [1, 5]], "vertex"),
        (np.ones((2, 2)), "vertex"),
        (dominoes(), "short loops"),
        (np.kron(np.eye(2), np.ones((12, 12))) + 1e-3, "weak links"),
        (sp.block_diag([sp.coo_array(np.ones((12, 12)))] * 30), "parts add up"),
    ],
)
def test_refusals_name_the_cause(matrix, cause):
    with pytest.raises(bo.ModelError, match=f"{cause}.*bo.estimate.*bo.exact"):
        bo.corrected(bo.models.permanent(matrix))


def test_models_that_presolve_settles():
    assert bo.corrected(bo.models.permanent([[2, 5], [0, 3]])).log_z == pytest.approx(math.log(6))
    assert bo.corrected(bo.models.permanent([[1, 1], [0, 0]])).log_z == -math.inf


@pytest.mark.parametrize(("size", "below"), [(14, 1), (30, 2), (60, 3)])
def test_hessenberg_matrices_hide_their_error_from_the_series(size, below):
    matrix = np.triu(np.ones((size, size))) + below * np.eye(size, k=-1)
    with pytest.raises(bo.ModelError, match="sampler") as refusal:
        bo.corrected(bo.models.permanent(matrix))
    assert "bo.estimate" in str(refusal.value)


def test_the_sampler_widens_a_forecast_that_is_too_hopeful():
    model = bo.models.permanent(np.triu(np.ones((14, 14))) + np.tri(14, k=-1) * 0.3 / 14**2)
    result = bo.corrected(model)
    assert 0.1 < abs(result.log_z - bo.exact(model).log_z) < result.error


@pytest.mark.parametrize(
    "options",
    [
        {"constraints": lambda beta: [beta[0, 0] >= 0.99, beta[1, 1] >= 0.99]},
        {"constraints": lambda beta: [beta[0, 0] >= 2]},
        {"tol": 0.05, "polish": False, "warm_start": False},
    ],
)
def test_a_result_that_is_not_the_bethe_minimum_changes_nothing(options):
    model = bo.models.permanent(np.random.default_rng(0).random((30, 30)))
    found, right = bo.corrected(model, bethe=bo.solve(model, **options)), bo.corrected(model)
    assert found.log_z == pytest.approx(right.log_z, abs=1e-5)
    assert found.bounds.lower == pytest.approx(right.log_z_bethe, abs=1e-5)
