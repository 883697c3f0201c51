"""The polytope of an assignment with ranges, against a list of its matrices."""

from itertools import product

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy.special import comb

import betheopt as bo

MATRICES = np.array(list(product((0, 1), repeat=12))).reshape(-1, 3, 4)


def listed(seed):
    """A random assignment, its valid matrices, and their log-weights."""
    rng = np.random.default_rng(seed)
    logs = rng.normal(size=(3, 4))
    barred = rng.random((3, 4)) < 0.15
    margins, ways = [], ~MATRICES[:, barred].any(axis=1)
    for axis, count in (2, 3), (1, 4):
        low, spare = rng.integers(2, size=count), rng.integers(4, size=count)
        margins.append(list(zip(low.tolist(), (low + spare).tolist(), strict=True)))
        ways = ways * comb(spare, MATRICES.sum(axis=axis) - low).prod(axis=1)
    assume(ways.any())
    model = bo.models.assignment(None, *margins, log_weights=np.where(barred, -np.inf, logs))
    valid = MATRICES[ways > 0]
    return model, valid, np.tensordot(valid, logs) + np.log(ways[ways > 0])


@given(st.integers(0, 10**6))
def test_vertices_and_dimension(seed):
    model, valid, logs = listed(seed)
    state = bo.map_state(model)
    assert state.log_weight == pytest.approx(logs.max())
    assert (state.configuration == valid[logs.argmax()]).all()
    assert bo.polytope.dimension(model) == np.linalg.matrix_rank((valid - valid[0]).reshape(-1, 12))


@given(st.integers(0, 10**6))
def test_a_point_is_mixed_and_drawn(seed):
    model, valid, _ = listed(seed)
    beta = valid[np.random.default_rng(seed).integers(len(valid), size=5)].mean(axis=0)
    mixture = bo.polytope.decompose(model, beta)
    draws = bo.polytope.lottery(model, beta, 400).configurations
    assert len(mixture) <= bo.polytope.dimension(model) + 1
    assert sum(weight * vertex for weight, vertex in mixture) == pytest.approx(beta)
    assert np.abs(draws.mean(axis=0) - beta).max() < 0.15
    assert {x.tobytes() for x in [*draws, *(x for _, x in mixture)]} <= {x.tobytes() for x in valid}


@given(st.integers(0, 10**6))
def test_a_broken_inequality_holds_for_every_valid_matrix(seed):
    model, valid, _ = listed(seed)
    point = MATRICES[seed % len(MATRICES)]
    broken = list(bo.polytope.violated_inequalities(model, point))
    assert bool(broken) != (valid == point).all(axis=(1, 2)).any()
    for one in broken:
        assert (valid.reshape(-1, 12)[:, one.positions] @ one.coefficients <= one.bound).all()
        assert one.excess >= 1


@settings(max_examples=8)
@given(st.integers(0, 10**6))
def test_the_constraints_and_covers(seed):
    model, valid, logs = listed(seed)
    beta, scores = model.variable(), np.random.default_rng(seed).normal(size=(3, 4))
    problem = bo.polytope.solve_over(model, beta, cp.Maximize(cp.vdot(scores, beta)))
    assert problem.value == pytest.approx(np.tensordot(valid, scores).max(), abs=1e-5)
    copies = bo.covers.cover(model, [[0, 1]] * len(bo.covers.links(model)))
    assert bo.exact(copies).log_z == pytest.approx(2 * np.logaddexp.reduce(logs))
