"""`true_marginals`, and the Markov chains behind it and behind `sample`."""

import itertools
import math
import pickle

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from random_models import FAMILIES, random_model
from sampled_models import FINCHES, LOG_FINCHES, Wrapped, small_blocks
from scipy.special import softmax
from scipy.stats import chisquare

import betheopt as bo
from betheopt.foundations import kernels
from betheopt.foundations.montecarlo.sampler import Sampler
from betheopt.stable.estimates.sampling import chains, cycles


def assert_honest(result, truth, atol):
    errors = np.abs(result.edge_marginals - truth)
    assert result.max_stderr <= atol
    assert (errors <= 6 * result.edge_stderr + 1e-9).all()


def flat_truth(model):
    return bo.exact(model, marginals=True).edge_marginals


def ring(n, slope):
    """One long cycle, whose two matchings are at odds of 3 to 1 with a barrier between them."""
    logs = np.full((n, n), -np.inf)
    logs[np.arange(n), (np.arange(n) + 1) % n] = 0
    logs[np.diag_indices(n)] = np.repeat([slope, -slope], n // 2) + math.log(3) / n
    return bo.models.permanent(log_weights=logs)


@given(st.integers(0, 10**6), st.sampled_from([0, 1, 10, 700]), st.sampled_from([2, 5]))
def test_every_family_against_enumeration(seed, spread, families):
    model, configurations, logs = random_model(seed, 10, spread, FAMILIES[:families])
    truth = softmax(logs) @ configurations
    assert_honest(bo.true_marginals(model, 0.02, seed, method="chain"), truth, 0.02)
    assert bo.true_marginals(model).edge_marginals == pytest.approx(truth, abs=1e-9)


def small_models():
    rng, models = np.random.default_rng(0), bo.models
    yield "permanent", models.permanent(rng.lognormal(0, 0.7, (4, 4)))
    yield "rectangle", models.permanent(rng.lognormal(0, 0.7, (4, 2)))
    yield "matching", models.matching(rng.lognormal(0, 0.7, (3, 3)), 0.5, [1, 0, 2])
    yield "swaps", models.contingency_table([2, 1, 1, 1], [2, 1, 1, 1])
    yield "table", models.contingency_table([3, 2, 2, 1], [2] * 4, rng.lognormal(0, 0.5, (4, 4)))
    yield "loads", models.assignment(rng.lognormal(0, 0.5, (3, 3)), rows=(1, 2), cols=(0, 2))
    yield "trees", models.rainbow_spanning_trees(nx.complete_graph(5), np.arange(10) % 4)
    yield "point process", models.partition_dpp(rng.normal(size=(10, 6)), np.arange(10) % 2, 1)
    table = bo.Table(
        range(4), {pair: sum(pair) + 2 for pair in itertools.combinations(range(4), 2)}
    )
    ends = [bo.AtMostOne([0, 1], 2), bo.AtMostOne([2]), bo.AtMostOne([3], 0.5)]
    yield "paths", bo.StableModel([table], ends)


@pytest.mark.parametrize(("name", "model"), list(small_models()))
def test_draws_follow_the_joint_law(name, model):
    samples = bo.sample(model, 20_000, method="chain")
    _, firsts, counts = np.unique(samples.bits, axis=0, return_index=True, return_counts=True)
    chosen = [model.chosen(samples[k], "a draw") for k in firsts]
    logs = [model.log_value(x) + model.log_weights @ x[: model.layout.shown] for x in chosen]
    chances = np.exp(np.array(logs) - bo.exact(model).log_z)
    assert chances.sum() == pytest.approx(1, abs=2e-3)
    assert chisquare(counts, len(samples) * chances / chances.sum()).pvalue > 1e-4


@pytest.mark.parametrize(("name", "model"), [*small_models()][4:7])
def test_undoing_long_cycles_adds_no_bias(name, model, monkeypatch):
    monkeypatch.setattr(chains, "_LONGEST", (1, 0))
    assert_honest(bo.true_marginals(model, 0.005, method="chain"), flat_truth(model), 0.005)


def test_errors_seldom_exceed_two_standard_errors():
    model = bo.models.matching(np.random.default_rng(0).lognormal(0, 2, (6, 6)), 0.01)
    results = [bo.true_marginals(model, 0.03, seed, method="chain") for seed in range(40)]
    scores = np.abs([(r.edge_marginals - flat_truth(model)) / r.edge_stderr for r in results])
    assert 0.01 < np.mean(scores > 2) < 0.1


@pytest.mark.parametrize("seconds", [0, 10])
def test_a_users_family_is_asked_or_listed(seconds, monkeypatch):
    monkeypatch.setattr(cycles, "_LISTING_SECONDS", seconds)
    logs = np.random.default_rng(0).normal(size=(2, 13))
    halves = [bo.Cardinality(range(k, k + 13), 1) for k in (0, 13)]
    model = bo.StableModel(
        [Wrapped(bo.Cardinality(range(26), 2))], halves, log_weights=logs.ravel()
    )
    monkeypatch.setattr(chains, "_FIRST_SWEEPS", 8)
    result = bo.true_marginals(model, 0.05, method="chain")
    assert_honest(result, softmax(logs, axis=1).ravel(), 0.05)


def test_repeated_items_are_never_drawn_together():
    rng = np.random.default_rng(0)
    features, logs = np.repeat(rng.normal(size=(12, 6)), 2, axis=0), rng.normal(size=24)
    logs[:2] += 80
    model = bo.models.partition_dpp(features, np.arange(24) % 3, 2, log_weights=logs)
    drawn = np.array([list(x.values()) for x in bo.sample(model, 2000, method="chain")])
    assert not (drawn[:, ::2] * drawn[:, 1::2]).any()
    assert drawn.mean(axis=0) == pytest.approx(flat_truth(model), abs=0.05)


def test_cheap_parts_are_counted_and_the_others_sampled():
    blocks = sp.block_diag([sp.coo_array([[1, 2], [3, 4.0]]), sp.coo_array(np.eye(60) + 1)])
    result = bo.true_marginals(bo.models.permanent(blocks.tocsr()), 0.02)
    assert result.method == "chain" and sp.issparse(result.marginals) and sp.issparse(result.stderr)
    assert result.marginals[0, 0] == pytest.approx(0.4) and result.stderr[0, 0] == 0
    # Asymptotically, a diagonal of twos doubles the chance of each fixed point.
    assert result.marginals.diagonal()[2:].mean() == pytest.approx(2 / 60, abs=0.003)
    assert (result.edge_stderr[4:] > 0).all()


def test_labels_and_unmatched_rows():
    weights = pd.DataFrame([[3.0, 1.0], [1.0, 0.0]], ["a", "b"], ["x", "y"])
    result = bo.true_marginals(bo.models.matching(weights), method="chain")
    assert result.marginals.loc["a", "x"] == pytest.approx(3 / 7, abs=0.04)
    assert result.stderr.loc["b", "y"] == 0 < result.stderr.loc["a", "y"]
    assert result.unmatched_rows["b"] == pytest.approx(5 / 7, abs=0.04)
    assert result.unmatched_cols["x"] == pytest.approx(2 / 7, abs=0.04)


def triangle(n):
    """One matching is the diagonal. The 2^(n - 2) that use the light corner weigh as much."""
    logs = np.where(np.triu(np.ones((n, n))), 0.0, -np.inf)
    logs[-1, 0] = -(n - 2) * math.log(2)
    return bo.models.permanent(log_weights=logs)


def test_a_light_edge_that_opens_many_configurations_is_found():
    result = bo.true_marginals(triangle(52), 0.03, method="chain")
    assert result.marginals[-1, 0] == pytest.approx(0.5, abs=0.1)


def test_chains_that_cannot_cross_between_modes_do_not_answer(monkeypatch):
    monkeypatch.setattr(chains, "_BURN_IN_WORK", 0)
    monkeypatch.setattr(chains, "_BURN_IN_SWEEPS", 64)
    with pytest.raises(bo.ConvergenceError, match="disagree") as caught:
        bo.true_marginals(triangle(200), method="chain")
    assert caught.value.result is None


def test_a_long_cycle_is_crossed():
    result = bo.true_marginals(ring(40, 1.0), 0.02, method="chain")
    assert np.diag(result.marginals) == pytest.approx(0.75, abs=0.08)


def test_a_goal_out_of_reach_raises_with_the_estimate_so_far():
    for options in {}, {"max_seconds": 0.2}:
        with pytest.raises(bo.ConvergenceError, match="larger") as caught:
            bo.true_marginals(FINCHES, 1e-4 if options else 1e-7, method="chain", **options)
        assert caught.value.result is not None or options


@pytest.mark.parametrize(("name", "model"), [*small_models()][2:7:2] + [*small_models()][3:4])
def test_results_depend_on_the_seed_and_not_on_threads(name, model, monkeypatch):
    def run(seed):
        means = bo.true_marginals(model, 0.03, seed, method="chain").edge_marginals
        return means.tobytes(), bo.sample(model, 50, seed, method="chain").bits.tobytes()

    first = run(0)
    monkeypatch.setattr(kernels, "THREADS", 3)
    assert first == run(0) != run(1)


def test_sample_turns_to_the_chain_where_weights_would_crawl(monkeypatch):
    model = bo.models.permanent(small_blocks(1000)[0])
    monkeypatch.setattr(Sampler, "run", None)
    samples = pickle.loads(pickle.dumps(bo.sample(model, 800)))
    assert not samples.independent and "Markov chains" in str(samples)
    assert samples.ess == pytest.approx(800) and (samples[799].sum(axis=0) == 1).all()
    assert abs(samples.marginals - bo.exact(model, marginals=True).marginals).max() < 0.09


def test_a_chains_draws_are_nearly_independent_and_still_weigh_z():
    samples = bo.sample(FINCHES, 4000, method="chain")
    tables = samples.configurations.astype(float)
    overlaps = np.square(tables @ tables.mT).sum(axis=(1, 2))
    assert max(np.corrcoef(overlaps[k:], overlaps[:-k])[0, 1] for k in range(1, 17)) < 0.08
    assert samples.log_weights == pytest.approx(LOG_FINCHES, abs=0.06)
    assert bo.sample(FINCHES, 100).independent


def test_weights_take_over_where_chains_disagree(monkeypatch):
    monkeypatch.setattr("betheopt.stable.estimates.sampling.samples._EDGE_WORK", math.inf)
    monkeypatch.setattr(chains, "_AGREED", -1)
    monkeypatch.setattr(chains, "_BURN_IN_WORK", 0)
    assert bo.sample(ring(6, 1.0), 10).independent


def test_a_constrained_result_is_not_ignored():
    model = bo.models.permanent(np.eye(3) + 0.1)
    capped = bo.solve(model, constraints=lambda beta: [beta <= 0.5])
    with pytest.raises(bo.ModelError, match=r"bo\.polytope\.lottery"):
        bo.sample(model, 10, bethe=capped)
    free = bo.solve(model, constraints=lambda beta: [])
    assert bo.sample(model, 10, bethe=free).ess > 5


def test_a_table_that_is_no_matroid_is_counted():
    blocks = bo.Table(range(4), {(0, 1): 1, (2, 3): 2}, check=False)
    model = bo.StableModel([blocks], [blocks])
    assert bo.true_marginals(model).marginals == pytest.approx([0.2, 0.2, 0.8, 0.8])
    with pytest.raises(bo.ModelError, match="matroid"):
        bo.true_marginals(model, method="chain")


@pytest.mark.parametrize(
    ("call", "text"),
    [
        (lambda: bo.true_marginals(FINCHES, atol=0), "atol"),
        (lambda: bo.true_marginals(FINCHES, method="gibbs"), "method"),
        (lambda: bo.true_marginals(bo.models.permanent([[1, 1], [0, 0]])), "row 1"),
        (lambda: bo.sample(FINCHES, 5, method="exact"), "importance"),
    ],
)
def test_bad_input(call, text):
    with pytest.raises(bo.ModelError, match=text):
        call()


def test_a_rare_edge_that_is_seldom_visited_has_an_honest_error():
    edges = [(0, 4), (0, 1), (1, 3), (1, 2), (1, 4), (2, 3), (2, 4), (3, 4)]
    logs = [107, 70, 70.5, 74.5, 110, 224, -61, 5]
    model = bo.models.rainbow_spanning_trees(edges, [5, 0, 3, 0, 1, 2, 0, 3], np.exp(logs))
    runs = [bo.true_marginals(model, 0.02, seed, method="chain") for seed in range(200)]
    errors = [(run.edge_marginals[2] - 1 / (1 + math.exp(4))) / run.edge_stderr[2] for run in runs]
    assert np.mean(np.abs(errors) > 2) <= 0.1
