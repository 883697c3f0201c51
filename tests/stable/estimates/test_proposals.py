"""Each proposal alone against exact values, since a trial would hide a poor one."""

import itertools
import math

import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import logsumexp
from scipy.stats import chisquare

import betheopt as bo
from betheopt.stable.estimates.sampling import proposals

ISLANDS = 1500


def assert_first_proposal_is_right(model, size, most_variance):
    """The mean weight is Z, and the weighted picks are valid and have the true marginals."""
    truth = bo.exact(model, marginals=True)
    proposal = next(iter(proposals.Proposals(model, None)))
    islands = proposal.run(np.random.default_rng(0).integers(2**63, size=ISLANDS), size, True)
    weights = np.exp(islands.log_z.sum(axis=1) + proposal.log_scale - truth.log_z)
    assert size * weights.var() < most_variance
    # The spread cannot show an outcome that is too rare to have been met.
    assert abs(weights.mean() - 1) < 4 * weights.std() / math.sqrt(ISLANDS) + 0.1 / ISLANDS
    values = np.unpackbits(islands.samples, axis=1, count=model.layout.shown)
    for own in values[weights > 0][:20]:
        model.chosen(own, "a sample")
    marginals = model.layout.unwrap(truth.marginals, "marginals").ravel()
    errors = np.sqrt(np.square(weights).sum() * (marginals * (1 - marginals) + 0.005)) / ISLANDS
    assert (np.abs(weights @ values / weights.sum() - marginals) < 5 * errors).all()


def matchings():
    rng, permanent = np.random.default_rng(0), bo.models.permanent
    yield permanent(log_weights=3 * rng.normal(size=(12, 12)))
    yield permanent(log_weights=100 * rng.normal(size=(10, 10)))
    yield permanent(np.ones((8, 8)) + 20 * np.eye(8))
    yield permanent(sp.random_array((40, 40), density=0.07, rng=0) + sp.eye_array(40))
    yield permanent(sp.block_diag([*map(sp.coo_array, rng.random((3, 5, 5)))]))
    yield permanent(rng.lognormal(0, 2, (11, 8)))
    yield bo.models.matching(rng.lognormal(0, 2, (8, 10)), rng.random(8), np.arange(10) % 2 / 3)


@pytest.mark.parametrize("size", [1, 5])
@pytest.mark.parametrize("model", list(matchings()))
def test_matchings(model, size):
    assert_first_proposal_is_right(model, size, 12)


@pytest.mark.parametrize("size", [1, 4])
@pytest.mark.parametrize("spread", [0, 1.5])
def test_tables(spread, size):
    weights = np.random.default_rng(0).lognormal(0, spread, (7, 6)) * (1 - np.eye(7, 6))
    model = bo.models.contingency_table([4, 4, 3, 3, 2, 1, 1], [5, 4, 3, 3, 2, 1], weights)
    assert_first_proposal_is_right(model, size, 12)


def determinants():
    rng = np.random.default_rng(0)
    for width, spread in ((6, 0), (9, 1), (9, 40)):
        features, logs = rng.normal(size=(15, width)), spread * rng.normal(size=15)
        yield bo.models.partition_dpp(features, np.arange(15) % 3, 2, log_weights=logs)
    yield bo.models.partition_dpp(rng.normal(size=(24, 3)), np.arange(24) % 2, [1, 2])
    yield bo.models.arborescences(nx.petersen_graph(), root=0)


@pytest.mark.parametrize("size", [1, 4])
@pytest.mark.parametrize("model", list(determinants()))
def test_determinants(model, size):
    assert_first_proposal_is_right(model, size, 8)


@pytest.mark.parametrize("scale", [1, 1e-9, 1e9])
@pytest.mark.parametrize("weights", [np.ones(6), np.arange(1.0, 7), np.arange(6.0)])
def test_draws_from_a_k_dpp_are_exact(scale, weights):
    features = scale * np.random.default_rng(0).normal(size=(6, 5))
    subsets = [S for S in itertools.combinations(range(6), 3) if weights[list(S)].all()]
    rows = (features * np.sqrt(weights)[:, None])[subsets, :]
    logs = np.linalg.slogdet(rows @ rows.swapaxes(1, 2))[1]
    samples = bo.sample(bo.models.partition_dpp(features, quotas=3, weights=weights), 4000)
    assert samples.log_weights == pytest.approx(logsumexp(logs), abs=1e-9)
    drawn = [tuple(item for item in range(6) if draw[item]) for draw in samples]
    expected = 4000 * np.exp(logs - logsumexp(logs))
    assert chisquare([drawn.count(subset) for subset in subsets], expected).pvalue > 1e-3


def test_a_sparse_permanent_of_300_rows_needs_few_particles():
    matrix = sp.random_array((300, 300), density=0.03, rng=0) + sp.eye_array(300)
    model = bo.models.permanent(matrix)
    result = bo.estimate(model, rtol=0.05, max_particles=30_000)
    assert result.log_z == pytest.approx(bo.corrected(model).log_z, abs=4 * result.stderr)


def test_a_tall_table_has_even_weights():
    """Each of 900 rows takes one of three columns, so Z is a multinomial coefficient."""
    margins = [450, 300, 150]
    samples = bo.sample(bo.models.contingency_table([1] * 900, margins), 60)
    log_z = math.lgamma(901) - sum(math.lgamma(margin + 1) for margin in margins)
    assert (samples.configurations.sum(axis=1) == margins).all()
    weights = np.exp(samples.log_weights - log_z)
    assert samples.ess > 35 and abs(weights.mean() - 1) < 4 * weights.std() / math.sqrt(60) + 1e-9


def test_one_draw_takes_few_particles(monkeypatch):
    particles, run = [], proposals.Proposals._packed

    def counted_run(self, proposal, edges, seeds, size, record):
        particles.append(len(seeds) * size)
        return run(self, proposal, edges, seeds, size, record)

    monkeypatch.setattr(proposals.Proposals, "_packed", counted_run)
    logs = 3 * np.random.default_rng(0).normal(size=(150, 150))
    assert (bo.sample(bo.models.permanent(log_weights=logs), 1)[0].sum(axis=0) == 1).all()
    assert sum(particles) < 300
