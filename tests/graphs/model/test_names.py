"""Names of variables and states, the order of factors, soft evidence and new weights."""

import math
import pickle
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

import betheopt as bo

STATES = {"rain": ["yes", "no"], "hose": 2, "grass": ["wet", "damp", "dry"]}
GRASS = np.array([[[0.9, 0.1, 0], [0.7, 0.2, 0.1]], [[0.6, 0.3, 0.1], [0, 0.2, 0.8]]])
JOINT = np.einsum("r,h,rhg->rhg", [0.2, 0.8], [0.4, 0.6], GRASS)


def lawn():
    factors = [("rain", [0.2, 0.8]), (("rain", "hose", "grass"), GRASS), (["hose"], [0.4, 0.6])]
    return bo.FactorGraph(STATES, factors)


def mixed():
    """Single factors of two shapes, a shared table, an empty group and a stack, interleaved."""
    factors = [
        ((2, 0), [[1, 2], [3, 4]]),
        ([(0, 1), (1, 2)], [[2, 1], [1, 2]]),
        ((1,), [5, 6]),
        (np.empty((0, 2), int), np.ones((2, 2))),
        ((1, 0), [[1, 1], [7, 1]]),
    ]
    return bo.FactorGraph([2] * 3, factors, log_factors=[([[0], [2]], [[0, 1], [2, 3]])])


def test_results_come_back_by_name():
    model = lawn().condition({"grass": "wet"})
    rain = bo.exact(model, marginals=True).marginals["rain"]
    assert rain.index.tolist() == ["yes", "no"]
    assert rain["yes"] == pytest.approx(JOINT[0, :, 0].sum() / JOINT[..., 0].sum())
    best = bo.map_state(model)
    assert best.configuration == {"rain": "no", "hose": 0, "grass": "wet"}
    assert model.log_weight(best.configuration) == pytest.approx(np.log(JOINT[1, 0, 0]))


def test_a_stack_of_configurations_is_a_frame_whose_rows_go_back():
    model, states = lawn(), np.array([[0, 1, 2], [1, 0, 0]])
    frame = model.configuration(states)
    assert frame.to_numpy().tolist() == [["yes", 1, "dry"], ["no", 0, "wet"]]
    assert model.state_numbers(frame.iloc[1, ::-1]).tolist() == [1, 0, 0]


@pytest.mark.parametrize(
    "likelihoods",
    [
        [0.5, 2, 0],
        (0.5, 2, 0),
        {"dry": 0, "wet": 0.5, "damp": 2},
        pd.Series({"damp": 2, "dry": 0, "wet": 0.5}),
    ],
)
def test_soft_evidence(likelihoods):
    log_z = bo.exact(lawn().condition({"grass": likelihoods, "hose": np.int64(1)})).log_z
    assert log_z == pytest.approx(np.log((JOINT[:, 1] @ [0.5, 2, 0]).sum()))


@pytest.mark.parametrize(
    ("evidence", "message"),
    [
        ({"snow": "yes"}, "no variable 'snow'"),
        ({"rain": "maybe"}, "'rain' has states 'yes', 'no', not 'maybe'"),
        ({"rain": True}, "not True"),
        ({"rain": pd.NA}, "not <NA>"),
        ({"rain": [1, 2, 3]}, "each of its 2 states"),
        ({"rain": {"yes": 1}}, "each of its 2 states"),
        ({"rain": [1, -1]}, r"evidence\['rain'\]\[1\] must be finite"),
        ([("rain", "yes")], "must be a dict"),
    ],
)
def test_bad_evidence_names_its_cause(evidence, message):
    with pytest.raises(bo.ModelError, match=message):
        lawn().condition(evidence)


def test_numbers_as_names_are_never_read_as_places():
    model = bo.FactorGraph({1: [1, 0], 0: 3}, [((0, 1), [[1, 2], [3, 4], [5, 6]])])
    assert model.scopes == [(1, 0)]
    assert bo.exact(model.condition({1: 0})).count == 2 + 4 + 6


@pytest.mark.parametrize("states", [["1", "2", "3"], ["1", "0"], ["1.0", "2.0", "3+"]])
def test_a_number_is_refused_where_it_may_be_a_name_or_a_place(states):
    with pytest.raises(bo.ModelError, match="a name or a place"):
        bo.FactorGraph({"stars": states}).condition({"stars": 1})
    seen = bo.FactorGraph({"stars": ["0", "1", "many"]}).condition({"stars": 1})
    assert bo.exact(seen, query="stars").joint["1"] == 1


def test_tuples_as_names():
    a, b, c = (0, 0), (0, 1), (1, 1)
    factors = [(a, [1, 2]), ((a, b), np.eye(2)), ([(b, c), (c, a)], np.eye(2))]
    model = bo.FactorGraph(dict.fromkeys([a, b, c], 2), factors)
    assert model.scopes == [(0,), (0, 1), (1, 2), (2, 0)]
    assert model.configuration(np.array([[0, 1, 1]]))[b].tolist() == [1]


def test_with_labels_a_scope_holds_names_or_places():
    model = bo.FactorGraph([2, 2], [(("y", "x"), np.eye(2)), ((1,), [1, 2])], labels="xy")
    assert model.scopes == [(1, 0), (1,)]


@pytest.mark.parametrize(
    ("variables", "factors", "message"),
    [
        (STATES, [(("rain", "snow"), np.eye(2))], "factor 0: the model has no variable 'snow'"),
        (STATES, [(("rain", "grass"), np.eye(2))], r"\['rain', 'grass'\] have \[2, 3\] states"),
        ({"a": ["x", "x"]}, [], "states of 'a' must be a list of 2 distinct"),
        ({"a": {"x", "y"}}, [], "in order"),
    ],
)
def test_bad_names(variables, factors, message):
    with pytest.raises(bo.ModelError, match=message):
        bo.FactorGraph(variables, factors)


def test_factors_keep_the_order_given():
    model = mixed().condition({1: 0})
    assert model.scopes == [(2, 0), (0, 1), (1, 2), (1,), (1, 0), (0,), (2,), (1,)]
    tables = pickle.loads(pickle.dumps(model.by_factor([g.each_table for g in model.groups])))
    assert len(list(tables)) == 8
    assert np.exp(tables[4]) == pytest.approx(np.array([[1, 1], [7, 1]]))
    assert np.exp(tables[0, 2]) == pytest.approx(np.array([[1, 3], [2, 4]]))
    assert tables[-2].tolist() == [2, 3]


def test_a_factor_marginal_by_state():
    model = lawn()
    tables = model.by_factor([np.exp(group.each_table) for group in model.groups])
    assert tables.series(("grass", "rain", "hose"))["damp", "no", 0] == pytest.approx(0.3)
    with pytest.raises(bo.ModelError, match="no factor has exactly"):
        tables["rain", "hose"]


def test_new_weights_go_to_the_factors_in_the_order_given():
    model = mixed()
    assert [table.size for table in model.log_tables] == [4, 4, 2, 4, 4, 4]
    doubled = [2 * table for table in model.log_tables]
    for given in doubled, 2 * model.log_weights, (2 * model.log_weights).tolist():
        other = model.with_weights(log_weights=given)
        assert other.scopes == model.scopes
        for states in np.ndindex(2, 2, 2):
            assert other.log_weight(states) == pytest.approx(2 * model.log_weight(states))
    assert bo.exact(model.with_weights(np.ones(22))).count == 8
    for wrong, message in (np.ones(21), "22 entries"), (doubled[::-1], "has shape"):
        with pytest.raises(bo.ModelError, match=message):
            model.with_weights(log_weights=wrong)


@pytest.mark.parametrize("large", [2**41 + 1, 2**53 + 1, 2**64 + 1, 10**400])
def test_whole_numbers_of_any_size_are_kept(large):
    model = bo.FactorGraph([2, 2], [((0,), [large, 1]), ((1,), [2.0, 3.0])]).condition({0: 0})
    assert model.whole
    assert [table.tolist() for table in model.whole_tables()] == [[[large, 1], [2, 3]], [[1, 0]]]
    assert model.log_weight([0, 0]) == pytest.approx(math.log(2 * large))


@pytest.mark.parametrize("table", [[1e30, 1], [0.5, 1], [Fraction(1, 3), 2**70]])
def test_other_weights_count_nothing(table):
    assert not bo.FactorGraph([2], [((0,), table)]).whole


def test_a_shared_table_is_stored_once():
    pairs = np.column_stack([np.arange(9999), np.arange(1, 10_000)])
    model = bo.FactorGraph(np.full(10_000, 32), [(pairs, np.ones((32, 32)))])
    assert model.condition({0: 3}).log_weights.size == 32 * 32 + 32
