import pickle
from copy import deepcopy

import joblib
import numpy as np
import pytest
from distributed import Client
from hypothesis import given
from hypothesis import strategies as st

import betheopt as bo
from betheopt.batch import driver, union
from betheopt.models import contingency_table, matching, permanent

STACK = np.random.default_rng(0).random((12, 4, 4))
EXPECTED = [bo.spa(permanent(matrix)).log_z_bethe for matrix in STACK]
LIKES = {
    "permanent": None,
    "matching": matching(np.ones((4, 4)), 0.2, [0, 1, 2, 3]),
    "table": contingency_table([2] * 4, [2] * 4),
    "table with a full row": contingency_table([4, 2, 1, 1], [2] * 4),
    "assignment": bo.models.assignment(np.ones((4, 4)), rows=2, cols=(0, 3)),
    "conditioned": permanent(np.ones((4, 4))).condition({(0, 0): 0}),
}


def assert_as_singles(results, models):
    assert len(results) == len(models)
    for k, model in enumerate(models):
        single, own = bo.spa(model, tol=1e-11), results[k]
        assert (own.status, own.log_z_bethe) == (single.status, results.log_z_bethe[k])
        if single.status == "infeasible":
            assert not results.marginals[k].any()
            continue
        slack = 1e-12 * max(1, abs(single.log_z_bethe))
        assert own.gap <= 1e-8 * max(1, abs(own.log_z_bethe))
        assert own.log_z_bethe - slack <= single.log_z_bethe + single.gap
        assert single.log_z_bethe <= own.log_z_bethe + own.gap + slack
        np.testing.assert_allclose(own.marginals, single.marginals, atol=1e-6)
        rows, columns = own.marginals.shape
        np.testing.assert_array_equal(results.marginals[k, :rows, :columns], own.marginals)


@given(st.integers(0, 10**6), st.sampled_from(list(LIKES)), st.sampled_from([1, 5, 300]))
def test_a_stack_gives_what_its_models_give_alone(seed, kind, spread):
    rng, like = np.random.default_rng(seed), LIKES[kind]
    w = spread * rng.normal(size=(6, 4, 4))
    w[:, rng.random((4, 4)) < 0.1] = -np.inf
    w[3:][rng.random((3, 4, 4)) < 0.6 * rng.random()] = -np.inf
    build = permanent if like is None else like.with_weights
    results = bo.solve_many(log_weights=w, verb=bo.spa, like=like)
    assert_as_singles(results, [build(log_weights=one) for one in w])


@pytest.mark.parametrize("verb", [bo.spa, bo.solve])
def test_models_of_different_shapes_form_one_batch(verb):
    rng = np.random.default_rng(1)
    models = [matching(rng.random((n, m)), rng.random(n)) for n in (1, 3, 5) for m in (2, 2, 4)]
    models += [permanent(STACK[0]), LIKES["table"], permanent(np.eye(2)), permanent([[0.0]])]
    assert_as_singles(bo.solve_many(models, verb), models)


@pytest.mark.parametrize("verb", [bo.spa, bo.solve])
@pytest.mark.parametrize("miss", [None, 0.3])
def test_padding_is_left_out(verb, miss):
    shapes = [(4, 4), (3, 3), (2, 4), (4, 1), (0, 0)]
    padded, mask = np.full((5, 4, 4), np.nan), np.zeros((5, 4, 4), bool)
    for k, (n, m) in enumerate(shapes):
        padded[k, :n, :m], mask[k, :n, :m] = STACK[k, :n, :m], True
    build = permanent if miss is None else lambda weights: matching(weights, miss)
    results = bo.solve_many(padded, verb, mask=mask, like=miss and build(STACK[0]))
    for k, (n, m) in enumerate(shapes):
        single = bo.spa(build(STACK[k, :n, :m]))
        assert results.log_z_bethe[k] == pytest.approx(single.log_z_bethe, abs=1e-7)
        assert results[k].log_z_bethe == results.log_z_bethe[k]
        np.testing.assert_allclose(results.marginals[k, :n, :m], single.marginals, atol=1e-6)
    assert not results.marginals[~mask].any()


@pytest.mark.parametrize("constant", [-1e9, float(np.finfo(np.float32).min)])
def test_a_huge_constant_on_a_line_changes_no_marginal(constant):
    w = np.log(STACK[:2])
    w[0, 2:], w[1, :, 2:] = 0, 0
    expected = bo.solve_many(log_weights=w, verb=bo.spa).marginals
    w[0, 2:], w[1, :, 2:] = constant, constant
    results = bo.solve_many(log_weights=w, verb=bo.spa)
    np.testing.assert_allclose(results.marginals, expected, atol=1e-7)
    np.testing.assert_allclose(results.log_z_bethe, 2 * constant, rtol=1e-8)


def test_small_models_share_their_cone_programs():
    results = bo.solve_many(STACK)
    assert results.log_z_bethe == pytest.approx(EXPECTED)
    assert all(result.history is results[0].history for result in results)
    assert results[0].history[0].solver in ("CLARABEL", "SCS")


def test_a_model_whose_own_gap_is_open_gets_no_result_from_the_union():
    def careless(model):
        result = bo.spa(model)
        result.messages.to_left[0] += 1e-3
        return result

    first, second = union.solve_together([permanent(STACK[0]), permanent(STACK[1])], careless, {})
    assert first is None
    assert second.log_z_bethe == pytest.approx(EXPECTED[1])


@pytest.mark.parametrize("verb", [bo.spa, bo.solve])
@pytest.mark.parametrize("fault", [-1, np.nan, np.inf])
def test_one_failure_loses_no_other_result(verb, fault):
    stack = STACK[:3].copy()
    stack[1, 2, 3] = fault
    for given_as in stack, list(stack):
        first, failure, last = results = bo.solve_many(given_as, verb)
        assert isinstance(failure, bo.ModelError)
        assert [first.log_z_bethe, last.log_z_bethe] == pytest.approx(EXPECTED[0:3:2])
        with pytest.raises(bo.ModelError, match=r"weights\[2, 3\]"):
            results.marginals  # noqa: B018


def test_any_verb_takes_its_options():
    results = bo.solve_many(np.ones((1, 4, 4)), bo.exact, like=LIKES["table"], marginals=True)
    assert results[0].count == 90
    np.testing.assert_allclose(results.marginals, 0.5)


def test_true_marginals_stack_with_their_errors():
    exact = bo.solve_many(STACK[:3], bo.true_marginals)
    np.testing.assert_allclose(exact.marginals[2], bo.exact(permanent(STACK[2]), True).marginals)
    sampled = bo.solve_many(STACK[:3], bo.true_marginals, method="chain", atol=0.02)
    assert not exact.stderr.any() and 0 < sampled.stderr.min() <= sampled.stderr.max() <= 0.02
    assert (np.abs(sampled.marginals - exact.marginals) < 5 * sampled.stderr).all()
    with pytest.raises(bo.ModelError, match="no stderr"):
        _ = bo.solve_many(STACK, bo.spa).stderr


def test_a_generator_gives_each_model_its_own_stream_wherever_it_runs():
    def draws(backend):
        with joblib.parallel_config(backend=backend):
            rng = np.random.default_rng(0)
            return list(bo.solve_many(STACK, lambda _, rng: deepcopy(rng).random(), 2, rng=rng))

    assert len(set(draws("threading"))) == len(STACK) and draws("threading") == draws("sequential")


def test_results_slice_and_pickle():
    results = pickle.loads(pickle.dumps(bo.solve_many(STACK, bo.spa)))
    assert [result.log_z_bethe for result in results[-2:]] == pytest.approx(EXPECTED[-2:])
    assert len(bo.solve_many([], bo.spa).log_z_bethe) == 0


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({}, "either models or log_weights"),
        ({"models": STACK[0]}, "three axes"),
        ({"models": LIKES["table"]}, "a list of models"),
        ({"models": STACK, "mask": np.ones((4, 4))}, "True or False"),
        ({"models": STACK, "like": STACK[0]}, "like must be a model"),
    ],
)
def test_bad_input_is_named(arguments, complaint):
    with pytest.raises(bo.ModelError, match=complaint):
        bo.solve_many(**arguments)


def test_ctrl_c_stops_the_batch():
    def interrupted(model):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        bo.solve_many(STACK, interrupted, n_jobs=1)


@pytest.mark.parametrize("backend", ["loky", "threading", "multiprocessing", "sequential"])
def test_workers_keep_the_order(backend, monkeypatch):
    monkeypatch.setattr(driver, "_START_UP", 0)
    with joblib.parallel_config(backend=backend):
        *results, failure = bo.solve_many([*STACK, "no matrix"], bo.spa, n_jobs=2, max_iters=9999)
    assert [result.log_z_bethe for result in results] == pytest.approx(EXPECTED)
    assert isinstance(failure, bo.ModelError)


def test_the_same_call_runs_on_a_dask_cluster():
    cluster = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with Client(host="127.0.0.1", **cluster) as client, joblib.parallel_config(backend="dask"):
        assert bo.solve_many(STACK, bo.spa).log_z_bethe == pytest.approx(EXPECTED)
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) > 0


@pytest.mark.parametrize(
    "options",
    [{"verb": bo.exact, "marginals": True}, {"constraints": lambda beta: [beta[0, 0] <= 0.01]}],
)
def test_only_unconstrained_bethe_results_have_a_covariance(options):
    results = bo.solve_many(STACK[:2], **options)
    assert results.marginals.shape == (2, 4, 4)
    with pytest.raises(bo.ModelError, match="covariance needs"):
        _ = results.covariance


def test_constraints_that_cannot_be_met_give_zeros():
    results = bo.solve_many(STACK[:1], constraints=lambda beta: [beta[0, 0] >= 2])
    assert results.log_z_bethe == -np.inf and not results.marginals.any()


def test_a_list_of_arrays_may_change_after_the_call():
    arrays = list(STACK.copy())
    results = bo.solve_many(arrays, bo.spa)
    arrays[0][:] = 1
    assert np.array_equal(results[0].model.weights, STACK[0].ravel())


def test_misuse_is_named():
    assert bo.solve_many(STACK[:0]).marginals.shape == (0, 4, 4)
    with pytest.raises(bo.ModelError, match="verb must be a function"):
        bo.solve_many(STACK, "spa")
    with pytest.raises(bo.ModelError, match="not a dict"):
        bo.solve_many({"first": STACK[0]})
    with pytest.raises(bo.ModelError, match="no log_z_bethe"):
        _ = bo.solve_many(STACK, bo.exact).log_z_bethe
    with pytest.raises(bo.ModelError, match="marginals=True"):
        _ = bo.solve_many(STACK, bo.exact).marginals


@given(st.integers(0, 10**6), st.sampled_from([0, 1, 10]), st.sampled_from([None, "matching"]))
def test_the_covariance_of_a_stack_is_that_of_each_model(seed, spread, kind):
    rng = np.random.default_rng(seed)
    w, x = spread * rng.normal(size=(5, 4, 4)), rng.normal(size=(5, 16))
    w[1:][rng.random((4, 4, 4)) < 0.2] = -np.inf
    w[0] = np.where(np.kron(np.eye(2), np.ones((2, 2))), 0, -np.inf)  # Two lone cycles, each tied.
    results = bo.solve_many(log_weights=w, verb=bo.spa, like=LIKES.get(kind))
    products = (results.covariance @ x.ravel()).reshape(5, 16)
    for result, own, found in zip(results, x, products, strict=True):
        expected = 0 if result.witness else bo.spa(result.model).covariance @ own
        np.testing.assert_allclose(found, expected, atol=1e-4, rtol=1e-4)
