"""`log_z`, `true_marginals`, `log_z_bethe` and `marginals` as JAX functions; see `Layers`.

They need the extra `betheopt[jax]`. Under `jit`, JAX reports an error in the weights as its own.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from betheopt.batch.layers.functions import Layers
from betheopt.batch.layers.operators import Operation, adjoint

__all__ = ["log_z", "log_z_bethe", "marginals", "true_marginals"]


class _Jax(Layers[jax.Array]):
    _xp, _floats = jnp, staticmethod(partial(jnp.asarray, dtype=float))

    @staticmethod
    def _evaluate(operation: Operation, theta: jax.Array) -> Any:
        return _EVALUATE.bind(theta, operation=operation)

    @classmethod
    def _call(cls, kind: str, like: Any, dustbins: bool, *given: Any) -> tuple[jax.Array, Any]:
        arrays = [x if x is None else jnp.asarray(x) for x in given]
        dtype = jnp.result_type(arrays[0], float)
        log_z, *found = (x.astype(dtype) for x in cls._run(kind, like, dustbins, *arrays))
        return log_z, tuple(found) if dustbins else found[0]


log_z, true_marginals = _Jax.log_z, _Jax.true_marginals
log_z_bethe, marginals = _Jax.log_z_bethe, _Jax.marginals


def _primitive(name: str, function: Callable[..., Any], shapes: Callable[..., Any]) -> Primitive:
    """A function of NumPy arrays with any batch axes, as an operator. Its results have θ's type."""
    primitive = Primitive(name)
    primitive.multiple_results = True

    def on_host(*arrays: Any, **options: Any) -> list[Any]:
        found = function(*(np.asarray(x, float) for x in arrays), **options)
        return [x.astype(arrays[0].dtype) for x in found]

    def types(theta: Any, *_: Any, **__: Any) -> list[Any]:
        return [jax.core.ShapedArray(shape, theta.dtype) for shape in shapes(theta.shape)]

    def called_back(*arrays: Any, **options: Any) -> Any:
        return jax.pure_callback(partial(on_host, **options), types(*arrays), *arrays)

    def mapped(arrays: Any, axes: Any, **options: Any) -> Any:
        pairs = list(zip(arrays, axes, strict=True))
        size = next(x.shape[axis] for x, axis in pairs if axis is not None)
        found = primitive.bind(*(batching.bdim_at_front(*pair, size) for pair in pairs), **options)
        return found, [0] * len(found)

    primitive.def_impl(lambda *arrays, **options: jax.device_put(on_host(*arrays, **options)))
    primitive.def_abstract_eval(types)
    mlir.register_lowering(primitive, mlir.lower_fun(called_back))
    batching.primitive_batchers[primitive] = mapped
    return primitive


_EVALUATE = _primitive(
    "betheopt_evaluate", lambda theta, operation: operation.evaluate(theta), lambda s: [s[:-1], s]
)
_DERIVATIVE = _primitive(
    "betheopt_derivative",
    lambda theta, beta, *x, operation, transposed: [
        operation.derivative(theta, beta, x, transposed)
    ],
    lambda shape: [shape],
)


def _evaluate_jvp(primals: Any, tangents: Any, operation: Operation) -> Any:
    (log_z, beta), x = _EVALUATE.bind(*primals, operation=operation), tangents[0]
    change = _DERIVATIVE.bind(*primals, beta, x, operation=operation, transposed=False)
    return [log_z, beta], [(operation.gradient(jnp, beta) * x).sum(-1), *change]


def _derivative_jvp(primals: Any, tangents: Any, **options: Any) -> Any:
    """The marginals are a function of θ, so their own tangent is not needed."""
    terms = (
        _DERIVATIVE.bind(*primals[:k], x, *primals[k + 1 :], **options)[0]
        for k, x in enumerate([*tangents[2:], tangents[0]], 2)
        if not isinstance(x, ad.Zero)
    )
    return _DERIVATIVE.bind(*primals, **options), [sum(terms)]


def _derivative_transpose(cotangents: Any, *arguments: Any, **options: Any) -> Any:
    k, found = list(map(ad.is_undefined_primal, arguments)).index(True), [None] * len(arguments)
    if not isinstance(cotangents[0], ad.Zero):
        x, options["transposed"] = adjoint(arguments[2:], options["transposed"], k - 2, *cotangents)
        (found[k],) = _DERIVATIVE.bind(*arguments[:2], *x, **options)
    return found


ad.primitive_jvps[_EVALUATE] = _evaluate_jvp
ad.primitive_jvps[_DERIVATIVE] = _derivative_jvp
ad.primitive_transposes[_DERIVATIVE] = _derivative_transpose
