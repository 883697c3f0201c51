"""Point processes against the determinants of all their sets."""

import math
from itertools import combinations

import numpy as np
import pytest
import scipy.sparse as sp
import sympy
from hypothesis import given
from hypothesis import strategies as st

import betheopt as bo
from betheopt.models import partition_dpp


def determinants(features, size):
    """det(F_S F_S') in exact arithmetic, for each set S."""
    rows = sympy.Matrix([[sympy.Rational(x) for x in row] for row in features.tolist()])
    kernel = rows * rows.T
    return {S: kernel[list(S), list(S)].det() for S in combinations(range(len(features)), size)}


@given(st.integers(0, 10**6), st.integers(3, 9))
def test_map_state_is_the_heaviest_set(seed, width):
    rng = np.random.default_rng(seed)
    features, logs, groups = rng.normal(size=(9, width)), rng.normal(size=9), np.arange(9) % 2
    model = partition_dpp(features, groups, [2, 1], log_weights=logs).condition({1: 0, 2: seed % 2})
    weights = {
        S: np.linalg.slogdet(features[list(S)] @ features[list(S)].T)[1] + logs[list(S)].sum()
        for S in combinations(range(9), 3)
        if groups[list(S)].sum() == 1 and 1 not in S and (2 in S) == seed % 2
    }
    state = bo.map_state(model)
    assert tuple(i for i, x in state.configuration.items() if x) == max(weights, key=weights.get)
    assert state.log_weight == pytest.approx(max(weights.values()))


def test_users_see_items_only():
    features = np.random.default_rng(0).normal(size=(6, 4))
    model, items = partition_dpp(features, quotas=2), list(range(6))
    assert model.edges == items == list(bo.exact(model, marginals=True).marginals)
    assert model.variable().shape == model.log_weights.shape == model.weights.shape == (6,)
    assert "6 edges" in str(model) and bo.polytope.dimension(model) == 5
    assert list(bo.polytope.max_weight_base(model, items).values()) == [0, 0, 0, 0, 1, 1]
    volumes = determinants(features, 2)
    doubled = bo.exact(model.with_weights([2, 1, 1, 1, 1, 1])).log_z
    assert doubled == pytest.approx(math.log(sum(v * (1 + (0 in S)) for S, v in volumes.items())))
    chosen = model.chosen([1, 0, 0, 1, 0, 0], "x")
    assert model.log_value(chosen) == pytest.approx(math.log(volumes[0, 3]))
    with pytest.raises(bo.ModelError, match="not a configuration"):
        model.chosen([1, 1, 0, 1, 0, 0], "x")


@pytest.mark.parametrize("size", [2, 3, 4])
@pytest.mark.parametrize("scaled", ["items", "features", "kernel"])
def test_scales_lose_nothing(scaled, size):
    features = np.random.default_rng(1).normal(size=(6, 4))
    features *= 1e-12 ** np.arange(4) if scaled == "features" else 1e-9 ** np.arange(6)[:, None]
    given = {"kernel": features @ features.T} if scaled == "kernel" else {"features": features}
    volumes, model = determinants(features, size), partition_dpp(**given, quotas=size)
    assert bo.exact(model).log_z == pytest.approx(float(sympy.log(sum(volumes.values()))))
    assert bo.map_state(model).log_weight == pytest.approx(float(sympy.log(max(volumes.values()))))


@pytest.mark.parametrize("a", [3, 10**4, 10**8])
def test_whole_numbers_are_exact(a):
    features = np.array([[a, a + 1, a], [a - 1, a, a], [a, a, a + 1], [a, a, a]], dtype=object)
    for size in 2, 3:
        total = sum(determinants(features, size).values())
        assert bo.exact(partition_dpp(features, quotas=size)).count == total
        from_kernel = bo.exact(partition_dpp(kernel=features @ features.T, quotas=size))
        assert from_kernel.log_z == pytest.approx(math.log(total))


@pytest.mark.parametrize("dtype", [np.float32, float])
@pytest.mark.parametrize("shape", [(40, 5), (200, 60)])
def test_single_precision_kernels_are_ordinary_input(dtype, shape):
    features = np.random.default_rng(2).normal(size=shape).astype(np.float32)
    kernel = (features @ features.T).astype(dtype)
    eigenvalues = np.linalg.svd(features.astype(float))[1] ** 2
    expected = math.log((eigenvalues.sum() ** 2 - eigenvalues @ eigenvalues) / 2)
    assert bo.exact(partition_dpp(kernel=kernel, quotas=2)).log_z == pytest.approx(
        expected, abs=1e-4
    )


def test_a_rank_that_round_off_hides_is_refused():
    points = np.linspace(0, 1, 40)
    kernel = np.exp(-(np.subtract.outer(points, points) ** 2))
    assert bo.exact(partition_dpp(kernel=kernel, quotas=3)).log_z > 0
    with pytest.raises(bo.ModelError, match="round-off"):
        partition_dpp(kernel=kernel, quotas=20)


@pytest.mark.parametrize("size", [5, 15, 40])
def test_a_smooth_kernel_sums_the_products_of_its_eigenvalues(size):
    points = np.random.default_rng(0).random((150, 2))
    kernel = np.exp(-10 * ((points[:, None] - points) ** 2).sum(axis=2))
    expected = math.log(np.poly(-np.linalg.eigvalsh(kernel).clip(0))[size])
    model = partition_dpp(kernel=kernel, quotas=size)
    assert model.witness is None and len(model.reduction.free) == model.layout.size
    assert bo.spa(model).log_z_bethe <= expected


def test_the_model_keeps_its_own_copy_of_whole_features():
    features = np.random.default_rng(0).integers(-3, 4, size=(6, 4))
    model, truth = partition_dpp(features, quotas=2), sum(determinants(features, 2).values())
    assert bo.exact(partition_dpp(sp.csr_array(features), quotas=2)).count == truth
    features[:] = 1
    assert bo.exact(model).count == truth


def test_the_nodes_of_a_result_name_only_items_and_groups():
    result = bo.spa(partition_dpp(np.random.default_rng(0).normal(size=(6, 4)), quotas=2))
    assert result.unmatched_cols == {0: 0}
    for side in "left", "right":
        beliefs = result.node_beliefs(side, 0)
        assert set().union(*beliefs) == set(range(6))
        assert sum(p for S, p in beliefs.items() if 3 in S) == pytest.approx(result.marginals[3])
    with pytest.raises(bo.ModelError, match="no node 1"):
        result.node_beliefs("right", 1)


@pytest.mark.parametrize("seed", [0, 2, 3])
def test_a_rank_that_round_off_may_have_lost_is_refused(seed):
    """Features in mixed units leave no trace of the smallest in their kernel."""
    features = np.random.default_rng(seed).normal(size=(6, 3)) * [1e4, 1, 1e-4]
    with pytest.raises(bo.ModelError, match="round-off"):
        bo.models.partition_dpp(kernel=features @ features.T, quotas=3)
    assert np.isfinite(bo.exact(bo.models.partition_dpp(features, quotas=3)).log_z)


def test_the_same_is_refused_within_one_group_but_too_few_items_are_not():
    features = np.array([[1, 0, 0, 1e-9], [1, 0, 0, -1e-9], [0.1, 1, 0, 0], [0.1, 0, 1, 0]])
    kernel, groups = features @ features.T, [0, 0, 1, 1]
    with pytest.raises(bo.ModelError, match="round-off"):
        bo.models.partition_dpp(kernel=kernel, groups=groups, quotas=[2, 1])
    assert bo.exact(bo.models.partition_dpp(kernel=kernel, groups=groups, quotas=[0, 3])).count == 0
