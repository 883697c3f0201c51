"""The Bethe partition function and its marginals as JAX functions, for `jit`, `vmap` and `grad`.

They need the extra `betheopt[jax]`. The work is done in a callback on the CPU in float64, by
`bo.spa`, and the results come back in the type that went in.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from betheopt.batch.gradients import hessian_product, model_axes, value_and_gradient
from betheopt.stable.model.stable_model import StableModel


def log_z_bethe(
    log_weights: ArrayLike, like: StableModel | None = None, *, mask: ArrayLike | None = None
) -> jax.Array:
    """log Z_B, which is convex in the log-weights. Its gradient is `marginals`.

    Args:
        log_weights: Shaped (..., rows, columns), or as `like`'s marginals after any batch axes.
            -inf forbids an edge.
        like: The model whose weights they replace. By default they give permanents. Under `jit`,
            close over it or make it static.
        mask: False at the cells that are padding, as in `bo.solve_many`.

    Returns:
        One value for each model of the batch; -inf if it is infeasible. It can be differentiated
        twice.

    Raises:
        ModelError: If the shape does not fit. JAX reports a NaN log-weight as its own error.

    Example:
        >>> import jax
        >>> import betheopt as bo
        >>> w = jax.numpy.log(jax.numpy.array([[3.0, 1.0]]))
        >>> print(jax.grad(bo.jax.log_z_bethe)(w).round(4))
        [[0.75 0.25]]
    """
    return _both(like, *_arrays(log_weights, mask))[0]


def marginals(
    log_weights: ArrayLike, like: StableModel | None = None, *, mask: ArrayLike | None = None
) -> jax.Array:
    """The Bethe marginals. For a square matrix they are a soft permutation, as Sinkhorn's are.

    Their derivative comes from the conditions for a minimum, and not from unrolled iterations.

    Args:
        log_weights: As for `log_z_bethe`.
        like: The model whose weights they replace. By default they give permanents.
        mask: False at the cells that are padding.

    Returns:
        An array in the shape of `log_weights`. An infeasible model has only zeros.

    Raises:
        ModelError: If the shape does not fit. JAX reports a NaN log-weight as its own error.

    Example:
        >>> import jax
        >>> import betheopt as bo
        >>> print(jax.jit(bo.jax.marginals)(jax.numpy.zeros((5, 4, 4)))[0, 0].round(4))
        [0.25 0.25 0.25 0.25]
    """
    return _both(like, *_arrays(log_weights, mask))[1]


def _arrays(log_weights: ArrayLike, mask: ArrayLike | None) -> tuple[jax.Array, jax.Array | None]:
    w = jnp.asarray(log_weights)
    w = w.astype(jnp.result_type(w, float))
    return w, None if mask is None else jnp.broadcast_to(mask, w.shape)


def _callback(function: Any, like: Any, shapes: Any, w: jax.Array, *others: Any) -> Any:
    """`vmap` adds batch axes to every argument, and the host's functions take any number."""

    def on_host(*arrays: Any) -> Any:
        values = function(like, *jax.tree.map(np.asarray, arrays))
        return jax.tree.map(lambda value: value.astype(arrays[0].dtype), values)

    return jax.pure_callback(on_host, shapes, w, *others, vmap_method="broadcast_all")


def _times_hessian(like: Any, w: jax.Array, mask: Any, x: jax.Array) -> jax.Array:
    """The Hessian is the inverse of F's, and a symmetric solve is what JAX can transpose.

    JAX would need F's own Hessian only for a third derivative, which the callback refuses.
    """
    product = partial(
        _callback, hessian_product, like, jax.ShapeDtypeStruct(w.shape, w.dtype), w, mask
    )
    return jax.lax.custom_linear_solve(product, x, lambda _, b: product(b), symmetric=True)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _both(like: Any, w: jax.Array, mask: Any) -> tuple[jax.Array, jax.Array]:
    batch = w.shape[: w.ndim - model_axes(w.shape, like)]
    shapes = tuple(jax.ShapeDtypeStruct(shape, w.dtype) for shape in (batch, w.shape))
    return _callback(value_and_gradient, like, shapes, w, mask)


@_both.defjvp
def _both_jvp(like: Any, primals: Any, tangents: Any) -> Any:
    (w, mask), x = primals, tangents[0]
    values, beta = _both(like, w, mask)
    slopes = (beta * x).sum(axis=tuple(range(values.ndim, w.ndim)))
    return (values, beta), (slopes, _times_hessian(like, w, mask, x))
