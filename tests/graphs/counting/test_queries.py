"""Joint queries against enumeration, with and without presolve."""

import numpy as np
import pytest
from random_graphs import grid_edges, log_joint, random_factors
from scipy.special import logsumexp

import betheopt as bo
from betheopt.graphs.counting import queries


def random_network(seed):
    """The tables of a Bayesian network, with the child on any axis, and some evidence."""
    rng = np.random.default_rng(seed)
    sizes, factors = rng.integers(1, 4, 8), []
    for child in range(8):
        scope = rng.permutation([*rng.permutation(child)[: rng.integers(3)], child]).astype(int)
        table, axis = rng.random(sizes[scope]), scope.argmax()
        table = np.where(table < table.max(axis, keepdims=True) / 4, 0, table)
        with np.errstate(divide="ignore"):
            factors.append((tuple(scope), np.log(table / table.sum(axis, keepdims=True))))
    for i in rng.permutation(8)[: rng.integers(4)]:
        hard = np.where(np.arange(sizes[i]) == rng.integers(sizes[i]), 0, -np.inf)
        factors.append(((i,), hard if rng.random() < 0.7 else rng.normal(size=sizes[i])))
    return tuple(sizes), factors


@pytest.mark.parametrize("small", [queries._SMALL, -1])
@pytest.mark.parametrize("make", [random_factors, random_network])
def test_against_enumeration(make, small, monkeypatch):
    monkeypatch.setattr(queries, "_SMALL", small)
    for seed in range(40):
        sizes, factors = make(seed)
        model, joint = bo.FactorGraph(sizes, log_factors=factors), log_joint(sizes, factors)
        asked = np.random.default_rng(seed).permutation(len(sizes))[: 1 + seed % 3].tolist()
        result, log_z = bo.exact(model, query=asked), logsumexp(joint)
        assert result.log_z == pytest.approx(log_z, abs=1e-9, rel=1e-12)
        if log_z == -np.inf:
            assert result.joint is None
        else:
            truth = np.einsum(np.exp(joint - log_z), range(len(sizes)), asked)
            assert result.joint.shape == truth.shape
            assert result.joint == pytest.approx(truth, abs=1e-9)


def test_descendants_that_are_too_wide_to_sum_are_pruned():
    pairs, table = grid_edges(60), np.array([[[0.9, 0.1], [0.5, 0.5]], [[0.3, 0.7], [0.2, 0.8]]])
    families = np.column_stack([pairs, 3600 + np.arange(len(pairs))])
    priors = np.arange(3600)[:, None], [0.25, 0.75]
    model = bo.FactorGraph([2] * (3600 + len(pairs)), [priors, (families, table)])
    with pytest.raises(bo.TooLargeError):
        bo.exact(model)
    result = bo.exact(model.condition({3600: 1}), query=[1, 0])
    joint = (np.outer([0.25, 0.75], [0.25, 0.75]) * table[..., 1]).T
    assert result.joint == pytest.approx(joint / joint.sum())
    assert result.log_z == pytest.approx(np.log(joint.sum()))


def test_by_name():
    states = {"rain": ["yes", "no"], "grass": ["wet", "dry"]}
    model = bo.FactorGraph(states, [(("rain", "grass"), [[1, 2], [3, 4]])])
    result = bo.exact(model, True, query=["grass", "rain"])
    assert result.joint.index.names == ["grass", "rain"] and "dry" in str(result)
    assert result.joint["dry", "yes"] == pytest.approx(0.2) and result.count == 10
    assert bo.exact(model, query="rain").joint["no"] == pytest.approx(0.7)
    for query in ([], ["rain", "rain"], {"rain", "grass"}, ["snow"]):
        with pytest.raises(bo.ModelError, match=r"query|snow"):
            bo.exact(model, query=query)
    with pytest.raises(bo.TooLargeError, match="joint states"):
        bo.exact(bo.FactorGraph([2] * 80), query=range(80))
