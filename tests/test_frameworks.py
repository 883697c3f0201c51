"""The PyTorch and JAX layers, under each framework's own checks and transformations."""

import gc
from functools import partial

import numpy as np
import pytest

import betheopt as bo

W = np.random.default_rng(0).normal(size=(2, 4, 4)) / 3
MASK = np.arange(4)[:, None] + np.zeros((2, 4, 4)) < np.array([4, 3])[:, None, None]
CASES = {
    "permanent": {},
    "padded": {"mask": MASK},
    "matching": {"like": bo.models.matching(np.ones((4, 4)), 0.5)},
    "table": {"like": bo.models.contingency_table([2] * 4, [2] * 4)},
}
CHECKS = {"eps": 1e-3, "atol": 1e-5}


def expected(case):
    return bo.solve_many(log_weights=W, verb=bo.spa, **CASES[case])


def layers(module):
    logs = partial(module.true_marginals, log=True)
    return module.log_z, module.true_marginals, logs, module.log_z_bethe, module.marginals


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def jax():
    return pytest.importorskip("jax")


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_the_values_are_those_of_the_verbs(framework, case):
    pytest.importorskip(framework)
    true = bo.solve_many(log_weights=W, verb=bo.exact, marginals=True, **CASES[case])
    bethe, logs = expected(case), np.log(true.marginals + 1e-300)
    truths = [[r.log_z for r in true], true.marginals, logs, bethe.log_z_bethe, bethe.marginals]
    for layer, truth in zip(layers(getattr(bo, framework)), truths, strict=True):
        found = np.maximum(np.asarray(layer(W, **CASES[case])), np.log(1e-300))
        np.testing.assert_allclose(found, truth, atol=1e-5, rtol=1e-6)


@pytest.mark.parametrize("case", CASES)
def test_torch_gradients(case, torch):
    w, checks = torch.tensor(W, requires_grad=True), CHECKS | {"fast_mode": True}
    for layer in layers(bo.torch):

        def function(w, layer=layer):
            return layer(w, **CASES[case]).clamp(min=-99)

        assert torch.autograd.gradcheck(function, w, check_forward_ad=True, **checks)
        assert torch.autograd.gradgradcheck(function, w, check_fwd_over_rev=True, **checks)


@pytest.mark.parametrize("layer", ["true_marginals", "marginals"])
def test_torch_learns_a_dustbin(layer, torch):
    def function(w, miss, clutter):
        unmatched = {"log_unmatched_rows": miss, "log_unmatched_cols": clutter}
        return getattr(bo.torch, layer)(w, mask=MASK, dustbins=True, **unmatched)

    inputs = [torch.tensor(x, requires_grad=True) for x in (W, np.array(-0.5), W[:, 0])]
    model = bo.models.matching(np.exp(W[1, :3]), np.exp(-0.5), np.exp(W[1, 0]))
    result = bo.spa(model) if layer == "marginals" else bo.exact(model, marginals=True)
    cells, rows, columns = (x[1].detach() for x in function(*inputs))
    np.testing.assert_allclose(cells[:3], result.marginals, atol=1e-7)
    np.testing.assert_allclose(rows[:3], result.unmatched_rows, atol=1e-7)
    np.testing.assert_allclose(columns, result.unmatched_cols, atol=1e-7)
    assert torch.autograd.gradcheck(function, inputs, fast_mode=True, **CHECKS)


@pytest.mark.parametrize("layer", ["log_z", "log_z_bethe"])
def test_torch_keeps_batch_axes_and_float32(layer, torch):
    function, w = getattr(bo.torch, layer), torch.tensor(np.array([W, W, W]), dtype=torch.float32)
    w[2, 1, 0] = -torch.inf
    values = function(w.requires_grad_())
    assert (values.shape, values.dtype, values[2, 1]) == ((3, 2), torch.float32, -torch.inf)
    values[:2].sum().backward()
    np.testing.assert_allclose(w.grad[0].sum(-1), 1, atol=1e-6)
    assert not w.grad[2].any()
    assert (function(w[0, 0]).shape, function(w[:0]).shape) == ((), (0, 2))


def test_torch_reaches_the_hessian_by_every_route(torch):
    w, x = torch.tensor(W)
    covariance = expected("permanent")[0].covariance @ np.eye(16)
    hessians = torch.vmap(torch.func.hessian(bo.torch.log_z_bethe))(torch.tensor(W))
    for hessian in hessians[0], torch.func.jacrev(bo.torch.marginals)(w):
        np.testing.assert_allclose(hessian.reshape(16, 16), covariance, atol=1e-7)
    product = torch.autograd.functional.hvp(bo.torch.log_z_bethe, w, x)[1]
    np.testing.assert_allclose(product.ravel(), covariance @ W[1].ravel(), atol=1e-7)

    def loss(w):
        return bo.torch.true_marginals(w, log=True).trace()

    product = torch.autograd.functional.hvp(loss, w, x)[1]
    np.testing.assert_allclose(product, (torch.func.hessian(loss)(w) * x).sum((2, 3)), atol=1e-6)
    with pytest.raises(NotImplementedError, match="only twice"):
        torch.func.jacrev(torch.func.hessian(loss))(w)


def test_torch_compiles_whole_and_tells_two_models_apart(torch):
    def loss(w, like):
        return bo.torch.log_z(w, like).sum() + bo.torch.marginals(w, like)[:, 0, 0].sum()

    compiled = torch.compile(loss, backend="aot_eager", fullgraph=True)
    w = torch.tensor(W, requires_grad=True)
    for miss in 0.5, 2.0:
        values = [f(w, bo.models.matching(np.ones((4, 4)), miss)) for f in (compiled, loss)]
        gc.collect()  # The backward pass must still find its model.
        torch.testing.assert_close(*((y, *torch.autograd.grad(y, w)) for y in values))


def test_torch_accepts_the_operators(torch):
    theta = torch.tensor(W.reshape(2, 16), requires_grad=True)
    logs, layer = bo.torch.true_marginals(W, log=True).reshape(2, 16), ("log", 0, [4, 4])
    torch.library.opcheck(torch.ops.betheopt.evaluate, (theta, *layer))
    vectors = torch.tensor(W.reshape(2, 1, 16), requires_grad=True)
    torch.library.opcheck(torch.ops.betheopt.derivative, (theta, logs, vectors, True, *layer))


@pytest.mark.parametrize("case", ["padded", "table"])
def test_jax_gradients(case, jax):
    from jax.test_util import check_grads

    with jax.enable_x64():
        for layer in layers(bo.jax):

            def function(w, layer=layer):
                return layer(w, **CASES[case])[1:, ...].ravel()[:3]

            check_grads(function, (W,), 2 if case == "padded" else 1, rtol=1e-4, **CHECKS)


def test_jax_maps_and_takes_hessians_in_float32(jax):
    hessians = jax.jit(jax.vmap(jax.hessian(bo.jax.log_z_bethe)))(W)
    assert hessians.dtype == np.float32
    covariance = expected("permanent")[1].covariance @ np.eye(16)
    np.testing.assert_allclose(hessians[1].reshape(16, 16), covariance, atol=1e-5)


def test_jax_maps_over_a_dustbin(jax):
    def log_z(miss):
        return bo.jax.log_z(W[0], log_unmatched_rows=miss)

    slopes = jax.jit(jax.vmap(jax.grad(log_z)))(np.log([0.5, 2.0]))
    results = (bo.exact(bo.models.matching(np.exp(W[0]), m), marginals=True) for m in (0.5, 2.0))
    np.testing.assert_allclose(slopes, [r.unmatched_rows.sum() for r in results], rtol=1e-5)


def test_jax_compiles_nothing_for_a_second_eager_call(jax, caplog):
    gradient = jax.grad(lambda w: bo.jax.marginals(w, CASES["matching"]["like"])[0, 0])
    with jax.log_compiles():
        gradient(W[0])
        caplog.clear()
        gradient(W[1])
    assert "Compiling" not in caplog.text


@pytest.mark.parametrize("framework", ["torch", "jax"])
@pytest.mark.parametrize(
    ("w", "options", "complaint"),
    [
        (1j * W, {}, "complex"),
        (W, {"log_unmatched_rows": 1j}, "complex"),
        (W, {"log_unmatched_cols": np.zeros(3)}, "log_unmatched_cols has shape"),
        (W, {"log_unmatched_rows": np.nan}, "unmatched"),
        (W, {"log_unmatched_rows": 0.0} | CASES["table"], "of a matching"),
        (W, {"mask": np.ones((4, 4))}, "True or False"),
        (W, {"like": 3}, "real-stable model"),
        (W[0, 0], {}, "a matrix or a batch"),
        (W[:, 1:], CASES["table"], "does not end in"),
        (np.where(MASK, W, np.nan), {}, r"log_weights\[3, 0\]"),
    ],
)
def test_bad_input_is_named(framework, w, options, complaint):
    pytest.importorskip(framework)
    for layer in layers(getattr(bo, framework)):
        with pytest.raises(bo.ModelError, match=complaint):
            layer(w, **options)
