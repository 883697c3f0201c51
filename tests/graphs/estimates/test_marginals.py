"""True marginals of factor graphs, against enumeration, elimination and closed forms."""

import itertools

import numpy as np
import pytest
from random_graphs import grid_edges, log_joint, random_factors, switches, true_marginals
from scipy.special import gammaln, softmax

import betheopt as bo
from betheopt.graphs.estimates import marginals, modes


@pytest.fixture
def rough(monkeypatch):
    """A guide so poor that small models need chains and annealing, as large ones do."""
    of = modes.Guide.of
    monkeypatch.setattr(modes.Guide, "of", lambda *given: of(*given[:2], 4)._replace(is_near=False))
    monkeypatch.setattr(modes, "_LEAST_WORK", 2e6)
    monkeypatch.setattr(modes, "_MOST_WORK", 2e8)
    monkeypatch.setattr(marginals, "_MIXING_WORK", 2e7)


@pytest.mark.parametrize("method", [None, "chain"])
def test_awkward_models_against_enumeration(method):
    for seed in range(25):
        sizes, factors = random_factors(seed)
        model, joint = bo.FactorGraph(sizes, log_factors=factors), log_joint(sizes, factors)
        if joint.max() == -np.inf:
            with pytest.raises(bo.ModelError, match="no configuration"):
                bo.true_marginals(model, method=method)
            continue
        result = bo.true_marginals(model, 0.02, method=method)
        assert result.max_stderr <= (0.02 if method else 0)
        errors = np.concatenate(result.marginals) - np.concatenate(true_marginals(joint))
        assert (abs(errors) <= 5 * np.concatenate(result.stderr) + 1e-9).all()


def test_the_errors_of_chains_are_calibrated(rough):
    rng = np.random.default_rng(0)
    model = bo.models.ising(grid_edges(6), 0.5 * rng.normal(size=60), rng.normal(size=36))
    truth = bo.exact(model, marginals=True).marginals
    runs = [bo.true_marginals(model, 0.02, seed, method="chain") for seed in [*range(10), 0]]
    scores = np.array([(run.marginals - truth) / run.stderr for run in runs])
    assert 0.5 < scores.std() < 1.2 and np.mean(abs(scores) > 2) < 0.08
    assert (scores[0] == scores[-1]).all() and runs[0].method == "chain"


def test_chains_that_are_stuck_give_way_to_particles(rough):
    model, _, truth = switches([8, 8], [20, 24])
    result = bo.true_marginals(model, 0.03, method="chain")
    assert (abs(result.marginals - truth) < 4 * result.stderr).all()


def test_chains_in_modes_that_differ_little_do_not_count():
    rng = np.random.default_rng(0)
    before, now = 0.02 * rng.normal(size=(2, 500, 128))
    side = 0.015 * np.resize([1, -1], 128)
    assert marginals._have_forgotten(before, now, 0.01)
    assert not marginals._have_forgotten(before + side, now + side, 0.01)
    before[7, 0] = now[7, 0] = 0.9
    assert not marginals._have_forgotten(before, now, 0.01)


def test_a_wide_part_is_sampled_and_a_narrow_one_is_counted():
    n, coupling, field = 70, 0.008, 0.1
    edges = [*itertools.combinations(range(n), 2), (n, n + 1)]
    result = bo.true_marginals(bo.models.ising(edges, coupling, field), 0.02)
    up = np.arange(n + 1)
    logs = coupling * (2 * up - n) ** 2 / 2 + 2 * field * up - gammaln(up + 1) - gammaln(n - up + 1)
    assert (abs(result.marginals[:n, 1] - softmax(logs) @ up / n) < 4 * result.stderr[:n, 1]).all()
    assert result.stderr[:n].all() and not result.stderr[n:].any()
    with pytest.raises(bo.TooLargeError):
        bo.true_marginals(bo.models.ising(edges), method="exact")


def test_the_clock_is_obeyed_and_names_are_kept():
    states = {"rain": ["yes", "no"], "grass": ["wet", "dry"]}
    model = bo.FactorGraph(states, [(("rain", "grass"), [[1, 2], [3, 4]])])
    result = bo.true_marginals(model)
    assert (result.marginals["rain"]["no"], result.stderr["rain"]["no"]) == pytest.approx((0.7, 0))
    with pytest.raises(bo.ConvergenceError, match="time is up"):
        bo.true_marginals(model, 1e-5, method="chain", max_seconds=0.05)
