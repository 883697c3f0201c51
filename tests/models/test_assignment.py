"""Tables with ranges, against the list of all their 0/1 matrices."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import comb

import betheopt as bo
from betheopt.models import assignment

seeds = st.integers(0, 10**6)
TABLES = np.array(list(product((0, 1), repeat=12))).reshape(-1, 3, 4)
WEIGHTS = np.arange(1, 13).reshape(3, 4) % 5 + 1


def listed(seed):
    """A random model, its margins, its valid tables, and their weights."""
    rng = np.random.default_rng(seed)
    a = rng.integers(1, 9, (3, 4)) * (rng.random((3, 4)) < 0.85)
    weights, margins = np.prod(a**TABLES, axis=(1, 2)), []
    for axis, count in (2, 3), (1, 4):
        low = rng.integers(0, 3, count)
        high = low + rng.integers(0, 4, count) + (np.arange(count) == 0)
        weights = weights * comb(high - low, TABLES.sum(axis=axis) - low).prod(axis=1)
        margins.append(np.column_stack([low, high]))
    return assignment(a, *margins), margins, TABLES[weights > 0], weights[weights > 0]


@given(seeds)
def test_a_load_weighs_its_ways_to_fill_the_spare_places(seed):
    model, _, tables, weights = listed(seed)
    truth = bo.exact(model, marginals=True)
    assert truth.count == round(weights.sum())
    if len(tables):
        np.testing.assert_allclose(truth.marginals, np.average(tables, 0, weights), atol=1e-12)
        assert model.log_value(model.chosen(tables[-1], "x")) == pytest.approx(
            np.log(weights[-1]) - model.log_weights[tables[-1].ravel() > 0].sum()
        )
        result = bo.spa(model)
        assert result.status == "optimal" and result.log_z_bethe <= truth.log_z + 1e-9
        beliefs = result.node_beliefs("right", 3)
        assert sum(len(key) * p for key, p in beliefs.items()) == pytest.approx(
            result.marginals[:, 3].sum(), abs=1e-6
        )


def test_a_witness_speaks_of_cells_and_lines_alone():
    models = [one for one in map(listed, range(150)) if not len(one[2])]
    witnesses = [(model.witness, margins) for model, margins, *_ in models]
    counted = [pair for pair in witnesses if pair[0].needed is not None]
    assert len(counted) > 5
    for witness, margins in counted:
        assert witness.needed > witness.allowed >= 0
        assert all(row < 3 and column < 4 for row, column in witness.edges)
        assert max(witness.left, default=0) < 3 and max(witness.right, default=0) < 4
        demanding = int("taken by column" in witness.reason)
        takers = (witness.left, witness.right)[demanding]
        assert witness.needed <= margins[demanding][takers, 0].sum()


def test_every_form_of_a_margin_gives_one_model():
    expected = bo.exact(assignment(WEIGHTS, [2, (1, 3), 1], [(0, 2)] * 4)).count
    frame = pd.DataFrame(WEIGHTS, list("abc"), list("wxyz"))
    ends = pd.DataFrame([[1, 1], [1, 3], [2, 2]], list("cba"))
    for weights, rows in [
        (WEIGHTS, (2, (1, 3), 1)),
        (WEIGHTS, ([2, 1, 1], np.array([2, 3, 1]))),
        (sp.csr_array(WEIGHTS), {2: 1, 0: 2, 1: (1, 3)}),
        (frame, {"c": 1, "a": 2, "b": (1, 3)}),
        (frame, ends),
    ]:
        result = bo.exact(assignment(weights, rows, (0, [2] * 4)), marginals=True)
        assert result.count == expected and type(result.marginals) is type(weights)
        assert result.marginals.shape == (3, 4)


def test_a_pair_is_a_range_even_for_two_lines():
    ones = np.ones((2, 3), int)
    assert bo.exact(assignment(ones, [1, 2], 1)).count == 3
    assert bo.exact(assignment(ones, (1, 2), 1)).count == 6
    assert bo.exact(assignment(ones, ((0, 1), (2, 3)), 1)).count == 4


@pytest.mark.parametrize(
    "rows", [(2, 1), [0, 2], range(3), (0, None), (0, np.inf), -1, 1.5, [1, 1, (0, 1, 2)], "3", 2]
)
def test_a_bad_margin_is_refused(rows):
    with pytest.raises(bo.ModelError, match="row"):
        assignment(WEIGHTS, rows, 1)


def test_too_many_spare_places_are_refused():
    with pytest.raises(bo.TooLargeError):
        assignment(WEIGHTS, (0, 10**12), 1)


def test_at_most_one_is_a_matching():
    ours = bo.spa(assignment(WEIGHTS, (0, 1), (0, 1)))
    theirs = bo.spa(bo.models.matching(WEIGHTS))
    np.testing.assert_array_equal(ours.unmatched_cols, theirs.unmatched_cols)
    assert "C(hi" not in str(ours)


def test_results_hide_the_spare_places_and_say_how_they_count():
    model = assignment(WEIGHTS, [(0, 1), 1, 2], (0, 3))
    changed = model.with_weights(WEIGHTS[::-1]).condition({(2, 0): 1})
    assert "3 rows, 4 columns, 12 edges (12 free)" in str(model)
    result = bo.solve(changed)
    assert result.marginals == pytest.approx(bo.spa(changed).marginals, abs=1e-6)
    assert result.unmatched_rows == pytest.approx([1 - result.marginals[0].sum(), 0, 0])
    assert result.unmatched_cols is None and result.covariance.shape == (12, 12)
    assert "C(hi - lo, k - lo)" in str(model) and "C(hi - lo, k - lo)" in str(result)


@pytest.mark.parametrize("verb", [bo.exact, bo.bounds, bo.estimate, bo.corrected, bo.map_state])
@pytest.mark.parametrize("constant", [0, -1e9])
def test_wherever_z_is_shown_so_is_the_weight_of_a_load(verb, constant):
    model = assignment(log_weights=np.log(WEIGHTS) + constant, rows=2, cols=(0, 3))
    assert str(verb(model)).count("C(hi - lo, k - lo)") == 1
