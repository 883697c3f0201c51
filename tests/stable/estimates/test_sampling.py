import itertools
import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from random_models import random_model
from sampled_models import FINCHES, LOG_FINCHES, Wrapped, small_blocks
from scipy.special import logsumexp

import betheopt as bo
from betheopt.foundations import kernels
from betheopt.foundations.montecarlo.sampler import Job, Sampler

TABLE = np.array([[1, 1, 0, 0], [1, 1, 0, 0], [0, 0, 1, 1], [1, 0, 1, 0], [0, 0, 0, 1]])


def assert_estimates(model, log_z, rtol=0.02, rng=0, **options):
    result = bo.estimate(model, rtol=rtol, rng=rng, **options)
    assert result.stderr <= rtol
    assert abs(result.log_z - log_z) <= 4 * result.stderr + 1e-11 * abs(log_z) + 1e-12
    return result


class ChooseTwo(bo.Node):
    """A user's family, with only the methods that the protocol demands."""

    def __init__(self, edges):
        super().__init__(edges, 2)

    def messages(self, fields):
        x = np.exp(fields - fields.max())
        pairs = np.triu(np.outer(x, x), 1)
        chances = (pairs.sum(axis=0) + pairs.sum(axis=1)) / pairs.sum()
        log_p = np.log(pairs.sum()) + 2 * fields.max()
        return np.log(chances / (1 - chances)) - fields, np.array([log_p])

    def log_values(self, chosen):
        return np.array([0.0 if chosen.sum() == 2 else -np.inf])

    def greedy(self, scores):
        return np.argsort(np.argsort(-scores)) < 2


@given(st.integers(0, 10**6), st.sampled_from([0, 1, 10, 700]))
def test_every_family_against_enumeration(seed, spread):
    model, configurations, logs = random_model(seed, spread=spread)
    assert_estimates(model, logsumexp(logs), rng=seed)
    samples = bo.sample(model, 1000, rng=seed)
    assert set(map(tuple, samples.configurations)) <= set(map(tuple, configurations))
    marginals = np.exp(logs - logsumexp(logs)) @ configurations
    assert samples.marginals == pytest.approx(marginals, abs=2.5 / math.sqrt(samples.ess))


@pytest.mark.parametrize("corner", [5, 1 + 1e-6, 1, 2000])
def test_a_vertex_minimum_does_not_hide_the_other_matching(corner):
    assert_estimates(bo.models.permanent([[1, 1], [1, corner]]), math.log(1 + corner), rtol=1e-3)


def test_the_margins_of_bezakova():
    """One heavy row and one heavy column, which either meet or do not."""
    rows, cols, heavy_row, heavy_col = 59, 75, 60, 44
    count = sum(
        math.comb(cols, heavy_row - meet)
        * math.comb(rows, heavy_col - meet)
        * math.factorial(rows - heavy_col + meet)
        for meet in (0, 1)
    )
    model = bo.models.contingency_table([1] * rows + [heavy_row], [1] * cols + [heavy_col])
    assert_estimates(model, math.log(count))


@pytest.mark.parametrize("spread", [0, 1, 300])
def test_determinantal_nodes_too_large_to_list(spread):
    """Against a node that only fixes the rank, Z is a determinant (Cauchy and Binet)."""
    rng = np.random.default_rng(0)
    vectors, logs = rng.normal(size=(5, 16)), spread * rng.normal(size=16)
    subsets = np.array(list(itertools.combinations(range(16), 5)))
    minors = 2 * np.linalg.slogdet(vectors.T[subsets])[1]
    node = bo.Determinantal(range(16), vectors)
    for other, power in ((bo.Cardinality(range(16), 5), 1), (node, 2)):
        model = bo.StableModel([node], [other], log_weights=logs)
        assert_estimates(model, logsumexp(power * minors + logs[subsets].sum(axis=1)))


def test_sampled_spanning_trees_are_trees():
    ends = np.array(list(itertools.combinations(range(8), 2)))
    model = bo.StableModel([bo.SpanningTree(range(28), ends)], [bo.Cardinality(range(28), 7)])
    incidence = (np.eye(8)[ends[:, 0]] - np.eye(8)[ends[:, 1]])[:, 1:]
    for chosen in bo.sample(model, 300, rng=0).configurations:
        assert abs(np.linalg.det(incidence[chosen == 1])) == pytest.approx(1)


def test_a_family_that_a_user_adds():
    cells = np.arange(36).reshape(6, 6)
    model = bo.StableModel(map(ChooseTwo, cells), map(ChooseTwo, cells.T))
    log_z = math.log(67_950)  # OEIS A001499
    assert_estimates(model, log_z)
    assert bo.corrected(model).log_z == pytest.approx(log_z, abs=0.02)
    assert bo.bounds(model).upper == pytest.approx(6 * math.log(15))


@pytest.mark.parametrize("spread", [0, 100])
def test_a_users_node_with_too_many_bases_to_list(spread):
    logs = spread * np.random.default_rng(0).normal(size=(8, 3))
    threes = [bo.Cardinality(range(k, k + 3), 1) for k in range(0, 24, 3)]
    model = bo.StableModel(
        [Wrapped(bo.Cardinality(range(24), 8))], threes, log_weights=logs.ravel()
    )
    assert_estimates(model, logsumexp(logs, axis=1).sum())


def test_a_users_node_without_symmetry():
    tree = bo.SpanningTree(range(15), itertools.combinations(range(6), 2))
    assert_estimates(bo.StableModel([Wrapped(tree)], [tree]), math.log(6**4))


def test_an_unchecked_table_keeps_both_of_its_modes():
    blocks = bo.Table(range(6), {(0, 1, 2): 1, (3, 4, 5): 1.5}, check=False)
    assert_estimates(bo.StableModel([blocks], [blocks]), math.log(1 + 1.5**2))


@pytest.mark.parametrize("count", [1, 50])
def test_a_few_small_parts_are_sampled(count):
    matrix, log_z = small_blocks(count)
    assert assert_estimates(bo.models.permanent(matrix), log_z, rtol=0.05).size > 0


def test_many_small_parts_are_counted():
    matrix, log_z = small_blocks(100)
    model = bo.models.permanent(matrix)
    result = bo.estimate(model, rtol=1e-9)
    assert (result.log_z, result.stderr, result.size) == (pytest.approx(log_z, abs=1e-9), 0, 0)
    assert bo.sample(model, 200, rng=0).ess > 80


def test_counted_parts_keep_the_weights_that_recentring_gives_to_hidden_edges():
    block, ranges = 5000 + np.array([[0.3, -1.0], [0.5, 0.1]]), {"rows": (1, 2), "cols": (1, 3)}
    logs = np.where(np.kron(np.eye(60), np.ones((2, 2))), np.tile(block, (60, 60)), -np.inf)
    truth = 60 * bo.exact(bo.models.assignment(log_weights=block, **ranges)).log_z
    result = bo.estimate(bo.models.assignment(log_weights=logs, **ranges))
    assert result.log_z == pytest.approx(truth, abs=1e-6)


def test_a_large_part_among_many_small_ones_is_sampled():
    matrix, log_z = small_blocks(1000)
    model = bo.models.permanent(sp.block_diag([sp.coo_array(matrix), 2 * (1 - np.eye(30)), [[7]]]))
    log_z += 30 * math.log(2) + math.lgamma(31) - 1 + math.log(7)
    assert assert_estimates(model, log_z, bethe=bo.spa(model)).size > 0


def test_counted_parts_may_share_a_node_with_sampled_ones():
    """A chain of 60 triangles and one bundle of 300 parallel edges."""
    ends = [(2 * k + a, 2 * k + b) for k in range(60) for a, b in ((0, 1), (1, 2), (0, 2))]
    ends += [(120, 121)] * 300
    threes = [
        bo.Table(range(k, k + 3), {(k, k + 1): 1, (k, k + 2): 2, (k + 1, k + 2): 4})
        for k in range(0, 180, 3)
    ]
    model = bo.StableModel(
        [bo.SpanningTree(range(len(ends)), ends)],
        [*threes, bo.Cardinality(range(180, len(ends)), 1)],
    )
    assert assert_estimates(model, 60 * math.log(7) + math.log(300), rtol=0.05).size > 0


def test_uneven_dense_weights_need_few_particles():
    model = bo.models.permanent(np.random.default_rng(0).lognormal(0, 2, (60, 60)))
    result = bo.estimate(model, rtol=0.03, rng=0, max_particles=8000)
    assert result.log_z == pytest.approx(bo.corrected(model).log_z, abs=0.15)


def test_a_hopeless_job_is_refused_after_a_small_share_of_the_budget(monkeypatch):
    particles, run = [], Sampler.run

    def counted_run(self, count, size, digest):
        particles.append(count * size)
        return run(self, count, size, digest)

    monkeypatch.setattr(Sampler, "run", counted_run)
    matrix = sp.random_array((300, 300), density=0.03, rng=0) + sp.eye_array(300)
    with pytest.raises(bo.ConvergenceError, match=r"out of reach.*bo\.exact"):
        bo.estimate(bo.models.permanent(matrix), rtol=1e-3, max_particles=1e6)
    assert sum(particles) < 2e4


def test_error_bars_are_calibrated_and_the_mean_is_unbiased():
    results = [bo.estimate(FINCHES, rtol=0.05, rng=seed) for seed in range(40)]
    intervals = np.array([result.interval() for result in results])
    assert np.mean((intervals[:, 0] <= LOG_FINCHES) & (intervals[:, 1] >= LOG_FINCHES)) >= 0.9
    ratios = np.exp([result.log_z - LOG_FINCHES for result in results])
    assert abs(ratios.mean() - 1) < 3 * ratios.std() / math.sqrt(len(ratios))


def test_results_depend_on_the_seed_and_not_on_threads(monkeypatch):
    def run(seed):
        return bo.estimate(FINCHES, rng=seed).log_z, bo.sample(
            FINCHES, 3000, rng=seed
        ).bits.tobytes()

    with ThreadPoolExecutor(3) as pool:
        first, again, other = pool.map(run, [0, 0, 1])
    monkeypatch.setattr(kernels, "THREADS", 1)
    assert first == again == run(0) != other


def test_a_goal_beyond_the_budget_raises_with_the_estimate_so_far():
    with pytest.raises(bo.ConvergenceError, match="larger rtol") as caught:
        bo.estimate(FINCHES, rtol=1e-7, rng=0)
    assert caught.value.result.log_z == pytest.approx(LOG_FINCHES, abs=0.3)


def test_settled_and_infeasible_models():
    settled, infeasible = map(bo.models.permanent, ([[2, 5], [0, 3]], [[1, 1], [0, 0]]))
    assert (bo.estimate(settled).log_z, bo.estimate(settled).stderr) == (
        pytest.approx(math.log(6)),
        0,
    )
    assert (bo.sample(settled, 3).configurations == np.eye(2)).all()
    assert bo.estimate(infeasible).log_z == -math.inf
    with pytest.raises(bo.ModelError):
        bo.sample(infeasible, 3)


def test_samples_keep_margins_and_conditions_and_their_weights_estimate_z():
    samples = pickle.loads(pickle.dumps(bo.sample(FINCHES, 4000, rng=0)))
    assert logsumexp(samples.log_weights, b=1 / 4000) == pytest.approx(LOG_FINCHES, abs=0.04)
    model = bo.models.fixed_margins(TABLE).condition({(0, 0): 0, (4, 2): 1})
    tables = bo.sample(model, 50, rng=0).configurations
    assert (tables.sum(axis=1) == TABLE.sum(axis=0)).all()
    assert (tables.sum(axis=2) == TABLE.sum(axis=1)).all()
    assert not tables[:, 0, 0].any() and tables[:, 4, 2].all()


def test_a_sparse_model_gives_sparse_samples():
    samples = bo.sample(bo.models.permanent(sp.csr_array(1 - np.eye(4))), 20, rng=0)
    assert all(
        (each @ each.T).toarray().tolist() == np.eye(4).tolist() for each in samples.configurations
    )


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: bo.estimate(FINCHES, rtol=0), bo.ModelError, "rtol"),
        (lambda: bo.estimate(FINCHES, rng="seed"), bo.ModelError, "rng"),
        (lambda: bo.estimate(FINCHES, max_particles=-1), bo.ModelError, "max_particles"),
        (lambda: bo.sample(FINCHES, 2.5), bo.ModelError, "size"),
        (lambda: bo.sample(FINCHES, 10**10), bo.TooLargeError, "batches"),
    ],
)
def test_bad_options(call, error, text):
    with pytest.raises(error, match=text):
        call()


@pytest.mark.parametrize("mask", [-1e9, -1e15, float(np.finfo(np.float32).min)])
def test_padded_rows_change_only_the_scale(mask):
    logs = np.random.default_rng(0).normal(size=(12, 12))
    logs[10:] = 0
    truth = bo.exact(bo.models.permanent(log_weights=logs), marginals=True)
    logs[10:] = mask
    model, log_z, slack = (
        bo.models.permanent(log_weights=logs),
        truth.log_z + 2 * mask,
        -1e-14 * mask,
    )
    bounds, corrected, estimate = bo.bounds(model), bo.corrected(model), bo.estimate(model)
    assert log_z - 3 - slack < bounds.lower <= log_z <= bounds.upper < log_z + 3 + slack
    assert abs(corrected.log_z - log_z) < corrected.error + slack
    assert abs(estimate.log_z - log_z) < 4 * estimate.stderr + slack
    samples = bo.sample(model, 4000)
    assert samples.ess < 3990 and samples.model is model
    assert samples.marginals == pytest.approx(truth.marginals, abs=0.04)


def test_a_point_process_shows_its_items_only():
    features = pd.DataFrame(np.random.default_rng(0).normal(size=(6, 5)), list("abcdef"))
    for groups, quotas in ((None, 2), ([0, 1] * 3, 1)):
        model = bo.models.partition_dpp(features, groups, quotas)
        samples = bo.sample(model.condition({"a": 1}), 50)
        shown = samples[0], samples.marginals, samples.resample(1)[0], samples.configurations[0]
        assert all(list(each) == list("abcdef") and each["a"] > 0.999 for each in shown)
        assert samples.test(lambda subset: sum(subset.values()), samples[0]).null_mean == 2


def test_many_small_parts_of_a_point_process_are_counted():
    blocks = np.random.default_rng(0).normal(size=(60, 2, 1))
    model = bo.models.partition_dpp(
        sp.block_diag([*map(sp.coo_array, blocks)]).toarray(), np.arange(120) // 2, 1
    )
    assert_estimates(model, np.log(np.square(blocks).sum(axis=1)).sum())


def test_a_job_past_the_budget_is_refused_before_any_particle_runs(monkeypatch):
    monkeypatch.setattr(Sampler, "run", None)
    model = bo.models.permanent(np.random.default_rng(0).lognormal(0, 3, (150, 150)))
    monkeypatch.setattr(Job, "drawing", lambda size: Job(size, budget=1e7))
    with pytest.raises(bo.TooLargeError, match="fewer samples"):
        bo.sample(model, 1000, method="importance")
