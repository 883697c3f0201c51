import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from random_models import random_model
from scipy.linalg import block_diag
from scipy.special import entr

import betheopt as bo
from betheopt.foundations.clock import time_limit
from betheopt.foundations.settings import Settings
from betheopt.models import permanent
from betheopt.stable.messages import fields
from betheopt.stable.messages.certificate import Point
from betheopt.stable.messages.matchings.newton import minimise
from betheopt.stable.messages.matchings.sweeps import row_structure
from betheopt.stable.messages.polish import polish
from betheopt.stable.messages.prices import lagrangian_bound
from betheopt.stable.messages.result import first_fields
from betheopt.stable.messages.stack import Swept, solve_stack
from betheopt.stable.nodes import cardinality

seeds = st.integers(0, 10**6)


@given(seeds)
def test_any_messages_give_an_upper_bound(seed):
    model, _, _ = random_model(seed)
    core = model.core
    point = Point.at(core, *np.random.default_rng(seed).normal(size=(2, core.left.size)))
    assert point.bracket.upper >= point.tightened().upper >= bo.spa(model).log_z_bethe - 1e-12


@given(seeds)
def test_raising_one_message_lowers_the_others(seed):
    """Lemma 46."""
    side = random_model(seed)[0].core.left
    inputs = np.random.default_rng(seed).normal(size=side.size)
    for nudge in np.eye(side.size):
        assert (side.messages(inputs + nudge)[0] <= side.messages(inputs)[0] + 1e-12).all()


@given(seeds)
def test_convergence_is_geometric_at_a_strict_interior_minimum(seed):
    """Theorem 23."""
    weights = np.random.default_rng(seed).uniform(0.5, 1, (4, 4))
    result = bo.spa(bo.models.contingency_table([2] * 4, [2] * 4, weights), accelerate=False)
    gaps = np.array([step.gap for step in result.history])
    assert len(gaps) > 5
    assert (gaps[3:] < 0.5 * gaps[:-3]).all()


def test_plain_messages_rotate_for_ever_on_a_tie():
    """Theorem 23 fails without a strict minimum, although a positive fixed point exists."""
    model, start = permanent(np.ones((2, 2))), np.array([[1.0, 0, 0, 0], [0, 0, 0, 0]])
    with pytest.raises(bo.ConvergenceError) as caught:
        bo.spa(model, warm_start=start, accelerate=False, max_iters=200)
    assert min(step.gap for step in caught.value.result.history) > 0.1
    damped = bo.spa(model, warm_start=start, accelerate=False, damping=0.5)
    assert damped.log_z_bethe == pytest.approx(0, abs=1e-8)


def test_messages_give_the_beliefs_and_can_be_passed_back():
    model = permanent(np.random.default_rng(0).random((6, 6)))
    result = bo.spa(model)
    to_left, to_right = result.messages
    np.testing.assert_allclose(1 / (1 + np.exp(-to_left - to_right)), result.marginals.ravel())
    assert result.pseudo_dual == pytest.approx(-result.log_z_bethe, abs=1e-7)
    assert (
        bo.spa(model, warm_start=result.messages).history[0].iterations
        < result.history[0].iterations / 3
    )


def test_newton_takes_over_on_a_long_lattice():
    grid = nx.grid_2d_graph(30, 30)
    matrix = nx.bipartite.biadjacency_matrix(grid, [v for v in grid if sum(v) % 2])
    result = bo.spa(permanent(matrix))
    assert result.status == "optimal"
    assert sum(step.iterations for step in result.history) < 200


def test_threads_do_not_change_the_messages(monkeypatch):
    side = permanent(np.ones((9, 9))).right
    inputs = np.random.default_rng(0).normal(size=81)
    serial = side.messages(inputs)
    monkeypatch.setattr(cardinality, "THREADED_WORK", 0)
    np.testing.assert_equal(side.messages(inputs), serial)


def kernel(n, dimensions, width):
    x, y = np.random.default_rng(0).random((2, n, dimensions))
    return -np.square(x[:, None] - y).sum(axis=-1) / width


def steps(result):
    return sum(step.iterations for step in result.history)


def assert_minimum(model, result):
    """The marginals are feasible, and an independent bound closes on their free energy."""
    beta, core = result.marginals, model.core
    np.testing.assert_allclose([beta.sum(axis=0), beta.sum(axis=1)], 1, atol=1e-7)
    value = core.log_weights @ beta.ravel() + (entr(beta) - entr(1 - beta)).sum()
    prices = core.right.messages(result.messages.to_right + core.log_weights / 2)[1] - 1
    assert value == pytest.approx(result.log_z_bethe, rel=1e-8)
    assert lagrangian_bound(core, prices) == pytest.approx(value, rel=1e-7)


@pytest.mark.parametrize("shape", [(100, 1, 1e-4), (300, 2, 5e-4), (120, 1, 1e-6)])
def test_gaussian_kernels_take_few_steps(shape):
    model = permanent(log_weights=kernel(*shape))
    result = bo.spa(model)
    assert_minimum(model, result)
    assert steps(result) < 600


def test_the_working_set_grows_when_the_prices_move_far():
    model = permanent(log_weights=kernel(100, 1, 1e-4))
    core = model.core
    u, _ = minimise(Point.across(core, core.log_weights), 400)
    marginals = Point.across(core, u).bracket.marginals
    np.testing.assert_allclose(marginals, bo.spa(model).edge_marginals, atol=1e-7)


def test_many_parts_end_as_each_does_alone():
    blocks = np.random.default_rng(0).random((200, 4, 4))
    result = bo.spa(permanent(sp.block_diag(list(map(sp.csr_array, blocks)), format="csr")))
    alone = [bo.spa(permanent(block), tol=1e-11) for block in blocks]
    assert result.log_z_bethe == pytest.approx(sum(one.log_z_bethe for one in alone), abs=1e-6)
    expected = np.concatenate([one.edge_marginals for one in alone])
    np.testing.assert_allclose(result.edge_marginals, expected, atol=1e-6)
    assert steps(result) < 400


@given(seeds)
def test_ties_thresholds_and_wide_weights_end_optimal(seed):
    rng = np.random.default_rng(seed)
    n, m = rng.integers(2, 12, 2)
    ties = rng.integers(3, size=(n, m)) * 10 ** rng.uniform(0, 2.5)
    threshold = np.log(1 + (n - 2) * np.eye(n))
    for w in ties, threshold:
        w = w + rng.normal(size=w.shape) * 10 ** rng.uniform(-10, -1)
        misses = {
            "log_unmatched_rows": -30 * rng.random(),
            "log_unmatched_cols": -30 * rng.random(),
        }
        for model in permanent(log_weights=w), bo.models.matching(log_weights=w, **misses):
            result = bo.spa(model)
            assert result.status == "optimal" and steps(result) < 1000
            assert result.log_z_bethe + result.gap >= bo.map_state(model).log_weight - 1e-9


@given(seeds)
def test_the_compiled_bracket_is_the_one_in_logs(seed):
    rng = np.random.default_rng(seed)
    core = bo.models.matching(rng.random((4, 5)) ** 4, [0, 0, 0.1, 1], rng.random(5)).core
    swept, w = Swept.empty(1, 20), core.log_weights
    weights = core.left.log_empty[None], core.right.log_empty[None], w[None], np.zeros(1)
    solve_stack(*row_structure(core), *weights, False, 1e-8, 2, *swept)
    ours, theirs = swept.bracket(0), Point.across(core, swept.by_edge[0, 1] + w / 2).bracket
    assert ours[1:4] == pytest.approx(theirs[1:4], rel=1e-9)
    assert theirs.lower - theirs.gap < ours.lower <= theirs.lower + 1e-12


@pytest.mark.parametrize("model", [permanent(log_weights=kernel(60, 2, 3e-3)), random_model(3)[0]])
def test_the_polish_adds_the_last_digits(model):
    core, truth = model.core, bo.spa(model, tol=1e-12)
    u = first_fields(model, core, truth)
    start = Point.across(core, u + 1e-4 * np.random.default_rng(0).normal(size=len(u)))
    bracket = polish(start, Settings(), lambda point: None).bracket
    assert bracket.is_closed(1e-8) and not start.bracket.is_closed(1e-8)
    np.testing.assert_allclose(
        bracket.marginals, truth.edge_marginals[model.reduction.free], atol=1e-9
    )


@pytest.mark.parametrize("limit", [{"max_seconds": 1e-9}, {"max_iters": 3}])
@pytest.mark.parametrize("n", [20, 100])
def test_a_run_that_is_cut_short_still_brackets_the_value(limit, n):
    model = permanent(log_weights=kernel(n, 1, 1e-4))
    with pytest.raises(bo.ConvergenceError, match=next(iter(limit))) as caught:
        bo.spa(model, **limit)
    best = caught.value.result
    assert -np.inf < best.log_z_bethe <= bo.spa(model).log_z_bethe <= best.log_z_bethe + best.gap
    assert bo.spa(model, warm_start=best).status == "optimal"


@pytest.mark.parametrize("constant", [-1e9, -1e15, float(np.finfo(np.float32).min)])
def test_a_huge_constant_on_a_row_costs_no_digits(constant):
    w = np.random.default_rng(0).normal(size=(6, 6))
    w[4:] = 0
    plain = bo.spa(permanent(log_weights=w))
    w[4:] = constant
    padded = bo.spa(permanent(log_weights=w))
    assert padded.log_z_bethe == pytest.approx(plain.log_z_bethe + 2 * constant, rel=1e-15)
    np.testing.assert_allclose(padded.marginals, plain.marginals, atol=1e-8)
    np.testing.assert_allclose(
        padded.covariance @ np.eye(36), plain.covariance @ np.eye(36), atol=1e-7
    )
    assert padded.node_beliefs("left", 5) == pytest.approx(plain.node_beliefs("left", 5))
    assert steps(bo.spa(padded.model, warm_start=padded)) < 3


def test_the_tolerance_is_relative_to_the_value_before_recentring():
    model = permanent(log_weights=kernel(6, 2, 3e-6))
    assert model.recentred
    result = bo.spa(model, tol=1e-12)
    assert result.log_z_bethe == pytest.approx(bo.map_state(model).log_weight, rel=1e-12)
    assert steps(result) < 100


def test_a_tolerance_below_round_off_is_refused_at_once():
    with pytest.raises(bo.ConvergenceError, match="tol") as caught:
        bo.spa(permanent(np.random.default_rng(0).random((6, 6))), tol=1e-17)
    assert steps(caught.value.result) < 200


def test_a_large_value_does_not_excuse_the_wrong_vertex():
    def tilted(slope):
        return permanent(log_weights=9000 + slope * np.eye(2))

    result = bo.spa(tilted(-1e-5), warm_start=bo.spa(tilted(1.0)))
    np.testing.assert_allclose(result.marginals, 1 - np.eye(2), atol=1e-6)


def test_beliefs_that_echo_themselves_are_flagged():
    crossing = bo.models.matching([[1, 0.73], [0.73, 1]], 2e-4)
    truth = bo.exact(crossing, marginals=True).marginals[0, 0]
    assert truth < 0.66 and 0.99 < bo.spa(crossing).marginals[0, 0] < 1 - 1e-4
    assert bo.spa(crossing).at_vertex
    crowd = sp.block_diag([sp.csr_array([[1, 0.73], [0.73, 1]]), sp.csr_array(np.ones((4, 4)))])
    assert bo.spa(bo.models.matching(crowd.toarray() + 1e-4, 0.001)).at_vertex
    for apart in [[1, 1e-3], [1e-3, 1]], [[1, 0.5], [0, 1]]:
        result = bo.spa(bo.models.matching(apart, 0.001))
        assert result.marginals[0, 0] > 0.99 and not result.at_vertex


def test_newton_on_the_edges_that_matter_finds_the_same_table(monkeypatch):
    blocks = np.random.default_rng(0).random((10, 4, 4)) ** 3
    weights = block_diag(np.exp(kernel(25, 1, 2e-3)), *blocks)
    model = bo.models.contingency_table([2] * 65, [2] * 65, weights)
    narrow = bo.spa(model)
    edges, _ = fields.narrowed(Point.across(model.core, model.core.log_weights), 36)
    assert len(edges) < 0.8 * model.core.left.size and narrow.history[-1].solver == "Newton"
    monkeypatch.setattr(fields, "_TOO_FEW", np.inf)
    np.testing.assert_allclose(narrow.marginals, bo.spa(model).marginals, atol=1e-7)


def test_a_warm_start_at_the_wrong_vertex_does_no_harm():
    model = random_model(41, size=8)[0]
    far = np.where(model.reduction.base, 500.0, -500.0)
    warm = bo.spa(model, warm_start=[far, far])
    assert warm.log_z_bethe == pytest.approx(bo.spa(model).log_z_bethe, abs=1e-7)


def test_each_sweep_is_the_textbook_one():
    a = np.random.default_rng(0).random((4, 4)) + 1
    to_rows, results = np.sqrt(a), bo.sweeps(permanent(a), 40)
    for result in results:
        to_columns = np.sqrt(a) / ((to_rows * np.sqrt(a)).sum(1, keepdims=True) - to_rows * a**0.5)
        np.testing.assert_allclose(np.exp(result.messages), [to_rows.ravel(), to_columns.ravel()])
        to_rows = np.sqrt(a) / ((to_columns * np.sqrt(a)).sum(axis=0) - to_columns * np.sqrt(a))
    assert (results[0].status, results[-1].status) == ("unconverged", "optimal")


@pytest.mark.parametrize("mask", [-np.inf, -1e4, -1e30])
def test_a_masked_matrix_needs_no_presolve(mask):
    rng = np.random.default_rng(0)
    w, is_masked = rng.normal(size=(70, 70)), rng.random((70, 70)) < 0.5
    model = permanent(log_weights=np.where(is_masked, mask, w))
    result = bo.spa(model)
    assert "presolved" not in vars(model) and not result.marginals[is_masked].any()
    truth = bo.spa(permanent(log_weights=sp.csr_array(w * ~is_masked)), damping=0.1)
    assert result.log_z_bethe == pytest.approx(truth.log_z_bethe, abs=1e-6)
    assert result.covariance @ w.ravel() == pytest.approx(
        truth.model.layout.wrap(truth.covariance @ w[~is_masked]).toarray().ravel(), abs=1e-6
    )


def test_scaling_leaves_a_mild_dense_matrix_few_sweeps():
    a = np.random.default_rng(0).random((200, 230))
    for model in permanent(a[:, :200]), bo.models.matching(a, 30, 20):
        result = bo.spa(model)
        assert result.history[0].iterations <= 3
        assert result.marginals == pytest.approx(bo.spa(model, damping=0).marginals, rel=1e-7)


def test_neither_newton_nor_balancing_outlasts_the_clock(monkeypatch):
    core = bo.models.contingency_table([2] * 6, [2] * 6, np.arange(1, 37).reshape(6, 6) ** 3).core
    point = Point.across(core, core.log_weights)
    assert fields.balance(point).bracket.feasible
    monkeypatch.setattr(fields, "_GRACE", 0.0)
    with time_limit(1e-9):
        assert not list(fields.stationary_points(core, core.log_weights, 30))
        assert fields.balance(point).left.fields is point.left.fields
