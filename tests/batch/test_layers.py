"""What the layers compute, against sums over all the configurations. No framework is needed."""

import itertools

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import comb, logsumexp

import betheopt as bo
from betheopt.batch.layers import marginals as module
from betheopt.batch.layers import subsets
from betheopt.batch.layers.operators import Operation

SEEDS = st.integers(0, 10**6)


def matchings(rows, columns):
    """Each partial matching's cells, unmatched rows and unmatched columns."""
    for choice in itertools.product(range(columns + 1), repeat=rows):
        taken = np.eye(columns + 1, dtype=bool)[list(choice)]
        if (used := taken[:, :-1].sum(axis=0)).max() <= 1:
            yield np.concatenate([taken[:, :-1].ravel(), taken[:, -1], used == 0])


def truth(configurations, theta):
    """log Z, the log-marginals, and their Jacobian."""
    logs = np.where(configurations, theta, 0).sum(axis=1)
    log_z, parts = logsumexp(logs), np.where(configurations.T, logs, -np.inf)
    totals = logsumexp(parts, axis=1)
    is_live, jacobian = totals > -np.inf, np.zeros((len(theta), len(theta)))
    if is_live.any():
        chances = np.exp(parts[is_live] - totals[is_live, None]) - np.exp(logs - log_z)
        jacobian[is_live] = chances @ configurations
    return log_z, totals - (log_z if is_live.any() else 0), jacobian


def assert_exact(like, shape, configurations, thetas, rng, atol=1e-9):
    log_z, logs, jacobians = map(np.array, zip(*(truth(configurations, t) for t in thetas)))  # noqa: B905
    x, noise = rng.normal(size=thetas.shape), 1e-14 * np.abs(thetas[thetas > -np.inf]).sum()
    for kind in "log", "exact":
        layer = Operation(kind, like, shape)
        values, found = layer.evaluate(thetas)
        np.testing.assert_allclose(values, log_z, atol=1e-12 + noise)
        expected = logs if kind == "log" else np.exp(logs)
        np.testing.assert_allclose(found, expected, atol=1e-9 + noise)
        slopes = jacobians if kind == "log" else expected[..., None] * jacobians
        for transposed, rule in (False, "kij,kj->ki"), (True, "kji,kj->ki"):
            product = layer.derivative(thetas, found, [x], transposed)
            np.testing.assert_allclose(product, np.einsum(rule, slopes, x), atol=atol)


def random_matchings(rng, spread, count):
    rows, columns = rng.integers(1, 5, size=2).tolist()
    thetas = spread * rng.normal(size=(count, rows * columns + rows + columns))
    thetas[rng.random(thetas.shape) < rng.choice([0, 0.2])] = -np.inf
    for lines in np.split(thetas[:, rows * columns :], [rows], axis=1):
        lines[rng.random(lines.shape) < rng.choice([0, 0.7, 1])] = -np.inf
    return (rows, columns), np.array(list(matchings(rows, columns))), thetas


@given(SEEDS, st.sampled_from([0, 1, 30, 1000]))
def test_sums_over_subsets_are_exact_at_any_sharpness(seed, spread):
    rng = np.random.default_rng(seed)
    assert_exact(None, *random_matchings(rng, spread, 5), rng)


def test_lines_without_a_cell_are_taken_out(monkeypatch):
    monkeypatch.setattr(subsets, "_FEW", 0)
    for rng in map(np.random.default_rng, range(12)):
        shape, configurations, thetas = random_matchings(rng, 30, 6)
        for theta in thetas:
            cells = theta[: np.prod(shape)].reshape(shape)
            cells[rng.random(shape[0]) < 0.3] = cells[:, rng.random(shape[1]) < 0.3] = -np.inf
        assert_exact(None, shape, configurations, thetas, rng)


@pytest.mark.parametrize("spread", [1, 8, 1000, 1e9, 1e30])
def test_counting_each_model_gives_the_same(spread, monkeypatch):
    monkeypatch.setattr(module, "is_plain_matching", lambda model: False)
    for rng in map(np.random.default_rng, range(3)):
        assert_exact(None, *random_matchings(rng, spread, 1), rng, atol=1e-5)


@pytest.mark.parametrize("spread", [1, 300])
@pytest.mark.parametrize(
    "like",
    [
        bo.models.contingency_table([2, 1, 1], [1, 2, 1]),
        bo.models.rainbow_spanning_trees(nx.complete_graph(4), [0, 0, 1, 1, 2, 2]),
        bo.models.permanent(np.ones((3, 3))).condition({(0, 0): 0}),
    ],
)
def test_any_model_can_be_counted(like, spread):
    rng, size = np.random.default_rng(0), like.layout.size
    every = np.array(list(itertools.product([False, True], repeat=size)))
    is_valid = [
        not (x & like.excluded).any()
        and all(np.isfinite(side.log_values(x)).all() for side in (like.left, like.right))
        for x in every
    ]
    thetas = spread * rng.normal(size=(1, size))
    assert_exact(like, like.layout.shape, every[is_valid], thetas, rng, atol=1e-5)


@pytest.mark.parametrize("constant", [-1e9, float(np.finfo(np.float32).min), 1e30])
@pytest.mark.parametrize("line", [np.s_[:, 2], np.s_[1]])
def test_a_huge_constant_on_a_line_changes_no_marginal(constant, line):
    w, layer = np.random.default_rng(0).normal(size=(4, 4)), Operation("log", None, (4, 4))
    w[line] = 0
    expected = layer.evaluate(w.ravel())[1]
    w[line] = constant
    log_z, logs = layer.evaluate(w.ravel())
    np.testing.assert_allclose(logs, expected, atol=1e-9)
    assert log_z == pytest.approx(constant)


@pytest.mark.parametrize("spread", [20, 3000])
def test_an_assignment_weighs_each_load_by_its_spare_places(spread):
    rng, like = np.random.default_rng(0), bo.models.assignment(np.ones((3, 2)), rows=1, cols=(0, 2))
    tables = [np.eye(2, dtype=bool)[list(own)] for own in itertools.product((0, 1), repeat=3)]
    copies = [x.ravel() for x in tables for _ in range(np.prod(comb(2, x.sum(axis=0)), dtype=int))]
    thetas = spread * rng.normal(size=(8, 3, 2))
    thetas[:, 1] = thetas[:, 0] + rng.normal(size=(8, 2))  # Two rows stay close rivals.
    assert_exact(like, (3, 2), np.array(copies), thetas.reshape(8, 6), rng, atol=1e-5)


def test_a_large_sparse_matrix_is_counted_and_a_dense_one_refused():
    band = np.abs(np.subtract.outer(range(30), range(30))) <= 1
    log_z, _ = Operation("exact", None, (30, 30)).evaluate(np.where(band, 0.0, -np.inf).ravel())
    assert np.exp(log_z) == pytest.approx(1_346_269)  # the 31st Fibonacci number
    with pytest.raises(bo.TooLargeError, match="Bethe layer"):
        Operation("exact", None, (40, 40)).evaluate(np.random.default_rng(0).normal(size=1600))


@given(SEEDS)
def test_the_bethe_layer_is_exact_on_a_tree(seed):
    rng, layer = np.random.default_rng(seed), Operation("bethe", None, (3, 3))
    theta = 2 * rng.normal(size=15)
    theta[[2, 3, 6, 7, 9]] = -np.inf
    log_z, logs, jacobian = truth(np.array(list(matchings(3, 3))), theta)
    value, beta = layer.evaluate(theta)
    np.testing.assert_allclose([value, *beta], [log_z, *np.exp(logs)], atol=1e-7)
    x = rng.normal(size=15)
    product = layer.derivative(theta, beta, [x], True)
    np.testing.assert_allclose(product, np.exp(logs) * (jacobian @ x), atol=1e-6)
