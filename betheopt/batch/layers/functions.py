"""The four layers, written once for every framework."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, Generic, TypeVar

from betheopt.batch.layers.operators import Operation
from betheopt.batch.stacks import padded
from betheopt.foundations.errors import ModelError
from betheopt.stable.model.stable_model import StableModel

Array = TypeVar("Array")


class Layers(Generic[Array]):
    """The functions of `bo.torch` and of `bo.jax`.

    They work on the CPU in float64, and answer in the type and on the device of the log-weights.

    Example:
        >>> import torch, betheopt as bo
        >>> w = torch.tensor([[3.0, 1.0]]).log().requires_grad_()
        >>> torch.autograd.grad(bo.torch.log_z(w), w)
        (tensor([[0.7500, 0.2500]]),)
    """

    # What a framework brings: its array library, numbers as floats that the operators can take,
    # `Operation.evaluate` as its own operator, and `_run` on its own arrays.
    _xp: ClassVar[Any]
    _floats: ClassVar[Any]
    _evaluate: ClassVar[Any]
    _call: ClassVar[Any]

    @classmethod
    def log_z(
        cls,
        log_weights: Array,
        like: StableModel | None = None,
        *,
        mask: Array | None = None,
        log_unmatched_rows: Array | float | None = None,
        log_unmatched_cols: Array | float | None = None,
    ) -> Array:
        """The true log Z, which is convex in the log-weights. Its gradient is `true_marginals`.

        Args:
            log_weights: Shaped (..., rows, columns), or as `like`'s marginals after any batch axes.
                -inf forbids an edge.
            like: The model whose weights they replace. By default they give permanents. Under
                `jax.jit`, close over it or make it static.
            mask: False at the cells that are padding, as in `bo.solve_many`.
            log_unmatched_rows: The log-weight of a row that stays unmatched, broadcast to
                (..., rows). It makes the matchings partial, and gets a gradient.
            log_unmatched_cols: The same for the columns. One left out is 0, or `like`'s own.

        Returns:
            One value for each model of the batch; -inf if it is infeasible.

        Raises:
            ModelError: If a shape does not fit, or a log-weight is complex, NaN or +inf.
            TooLargeError: Past about 20 dense rows, or a second for each model. Use `log_z_bethe`.

        Example:
            >>> import torch, betheopt as bo
            >>> bo.torch.log_z(torch.zeros(4, 4)).exp().round()
            tensor(24.)
        """
        arrays = log_weights, mask, log_unmatched_rows, log_unmatched_cols
        return cls._call("exact", like, False, *arrays)[0]

    @classmethod
    def true_marginals(
        cls,
        log_weights: Array,
        like: StableModel | None = None,
        *,
        mask: Array | None = None,
        log_unmatched_rows: Array | float | None = None,
        log_unmatched_cols: Array | float | None = None,
        dustbins: bool = False,
        log: bool = False,
    ) -> Any:
        """The true marginals, or zeros if a model is infeasible. See `log_z` for the arguments.

        Args:
            dustbins: Whether to return a triple, with the chances of unmatched rows and columns.
            log: Whether to return logarithms, which keep digits and gradients at any sharpness.

        Example:
            >>> import torch, betheopt as bo
            >>> bo.torch.true_marginals(torch.tensor([[0.0, -900.0]]), log=True)
            tensor([[   0., -900.]])
        """
        arrays = log_weights, mask, log_unmatched_rows, log_unmatched_cols
        return cls._call("log" if log else "exact", like, dustbins, *arrays)[1]

    @classmethod
    def log_z_bethe(
        cls,
        log_weights: Array,
        like: StableModel | None = None,
        *,
        mask: Array | None = None,
        log_unmatched_rows: Array | float | None = None,
        log_unmatched_cols: Array | float | None = None,
    ) -> Array:
        """log Z_B, at any size. Its gradient is `marginals`. See `log_z` for the arguments.

        Example:
            >>> import torch, betheopt as bo
            >>> bo.torch.log_z_bethe(torch.zeros(4, 4)).exp()
            tensor(8.1091)
        """
        arrays = log_weights, mask, log_unmatched_rows, log_unmatched_cols
        return cls._call("bethe", like, False, *arrays)[0]

    @classmethod
    def marginals(
        cls,
        log_weights: Array,
        like: StableModel | None = None,
        *,
        mask: Array | None = None,
        log_unmatched_rows: Array | float | None = None,
        log_unmatched_cols: Array | float | None = None,
        dustbins: bool = False,
    ) -> Any:
        """The Bethe marginals, at any size. See `true_marginals` for the arguments.

        Their derivative comes from the conditions for a minimum, and is 0 where that is a vertex.

        Example:
            >>> import torch, betheopt as bo
            >>> bo.torch.marginals(torch.zeros(5, 4, 4))[0, 0]
            tensor([0.2500, 0.2500, 0.2500, 0.2500])
        """
        arrays = log_weights, mask, log_unmatched_rows, log_unmatched_cols
        return cls._call("bethe", like, dustbins, *arrays)[1]

    @classmethod
    def _run(cls, kind: str, like: Any, dustbins: bool, w: Any, mask: Any, *misses: Any) -> Any:
        """log Z and the edges' marginals; with `dustbins`, the unmatched rows' and columns' too."""
        if any(x is not None and "complex" in str(x.dtype) for x in (w, *misses)):
            raise ModelError("log-weights must be real, not complex")
        operation, w = Operation.of(kind, like, tuple(w.shape)), cls._floats(w)
        batch, size = w.shape[: w.ndim - len(operation.shape)], math.prod(operation.shape)
        if mask is not None:
            if "bool" not in str(mask.dtype) or len(operation.shape) != 2:
                raise ModelError("mask must hold True or False for the cells of a dense matrix")
            w = cls._xp.where(mask := cls._broadcast(mask, w.shape, "mask"), w, -math.inf)
        theta, is_partial = w.reshape(*batch, size), any(x is not None for x in misses)
        if not operation.lines and (is_partial or dustbins):
            raise ModelError("only the rows and columns of a matching can be left unmatched")
        if operation.lines and (is_partial or dustbins or mask is not None):
            usual = (like.left.log_empty.copy(), like.right.log_empty.copy()) if like else (0, 0)
            names = "log_unmatched_rows", "log_unmatched_cols"
            logs: Any = [
                cls._broadcast(cls._floats(own if x is None else x), (*batch, count), name)
                for x, own, count, name in zip(misses, usual, operation.lines, names, strict=True)
            ]
            if mask is not None or not (like or is_partial):
                cells = cls._xp.ones_like(w, dtype=bool) if mask is None else mask
                logs = map(
                    cls._floats, padded(cls._xp, cells, logs if like or is_partial else None)
                )
            theta = cls._xp.concatenate([theta, *logs], -1)
        log_z, marginals = cls._evaluate(operation, theta)
        edges, *unmatched = operation.split(marginals)
        return [log_z, edges.reshape(w.shape), *unmatched][: 4 if dustbins else 2]

    @classmethod
    def _broadcast(cls, x: Any, shape: Sequence[int], name: str) -> Any:
        pairs = zip(reversed(x.shape), reversed(shape), strict=False)
        if x.ndim > len(shape) or any(own != size and own != 1 for own, size in pairs):
            raise ModelError(
                f"{name} has shape {tuple(x.shape)}, which does not fit {tuple(shape)}"
            )
        return cls._xp.broadcast_to(x, shape)
