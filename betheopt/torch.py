"""`log_z`, `true_marginals`, `log_z_bethe` and `marginals` as PyTorch layers; see `Layers`.

They need the extra `betheopt[torch]`.
"""

from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from betheopt.batch.layers.functions import Layers
from betheopt.batch.layers.operators import Operation, adjoint, checked_like

__all__ = ["log_z", "log_z_bethe", "marginals", "true_marginals"]

# An operator takes only tensors and plain values, so it knows `like` by its id.
_MODELS: WeakValueDictionary[int, Any] = WeakValueDictionary()
_COMPILED: list[Any] = []  # the models that compiled graphs refer to


class _Torch(Layers[Tensor]):
    _xp = torch

    @staticmethod
    def _floats(x: Any) -> Tensor:
        return torch.as_tensor(x, dtype=torch.float64, device="cpu")

    @staticmethod
    def _evaluate(operation: Operation, theta: Tensor) -> Any:
        kind, like, shape = operation
        return _Evaluate.apply(theta, kind, id(like) if like else 0, list(shape))

    @staticmethod
    def _call(kind: str, like: Any, dustbins: bool, *given: Any) -> tuple[Tensor, Any]:
        # A Python float has more digits than the default type.
        arrays = (
            x if x is None else torch.as_tensor(x, dtype={float: torch.float64}.get(type(x)))
            for x in given
        )
        log_z, *found = _opaque(
            kind, 0 if like is None else _enrol(like, id(like)), dustbins, *arrays
        )
        return log_z, tuple(found) if dustbins else found[0]


log_z, true_marginals = _Torch.log_z, _Torch.true_marginals
log_z_bethe, marginals = _Torch.log_z_bethe, _Torch.marginals


@torch.compiler.assume_constant_result
def _enrol(like: Any, key: int) -> int:
    _MODELS[key] = checked_like(like)
    if torch.compiler.is_compiling():
        _COMPILED.append(like)
    return key


@torch.compiler.allow_in_graph
def _opaque(
    kind: str, key: int, dustbins: bool, w: Tensor, mask: Any, *misses: Any
) -> list[Tensor]:
    """Dynamo cannot trace a forward mode, but the compiler's later stages can."""
    found = _Torch._run(
        kind, _MODELS.get(key), dustbins, w, mask if mask is None else mask.cpu(), *misses
    )
    return [x.to(w.device, torch.result_type(w, 1.0)) for x in found]


@torch.library.custom_op("betheopt::evaluate", mutates_args=())
def _evaluate(theta: Tensor, kind: str, key: int, shape: list[int]) -> tuple[Tensor, Tensor]:
    log_z, found = _operation(kind, key, shape).evaluate(theta.numpy(force=True))
    return torch.from_numpy(log_z), torch.from_numpy(found).contiguous()


@torch.library.custom_op("betheopt::derivative", mutates_args=())
def _derivative(
    theta: Tensor, found: Tensor, x: Tensor, transposed: bool, kind: str, key: int, shape: list[int]
) -> Tensor:
    """The vectors lie along the second last axis of x."""
    w, beta, vectors = (array.numpy(force=True) for array in (theta, found, x.movedim(-2, 0)))
    product = _operation(kind, key, shape).derivative(w, beta, vectors, transposed)
    return torch.from_numpy(product).contiguous()


def _operation(kind: str, key: int, shape: list[int]) -> Operation:
    return Operation(kind, _MODELS[key] if key else None, tuple(shape))


class _Rules(torch.autograd.Function):
    """An operator's own autograd has no forward mode and no `torch.func`, so this wraps it."""

    pushed: Any  # from the saved tensors and the inputs' tangents to those of the outputs

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        saved = inputs[:3] if isinstance(output, Tensor) else (inputs[0], output[1])
        ctx.options = [x for x in inputs if not isinstance(x, Tensor)]
        ctx.operation = _operation(*inputs[-3:])
        ctx.save_for_backward(*saved)
        ctx.save_for_forward(*saved)

    @classmethod
    def vmap(cls, info: Any, axes: Any, *arguments: Any) -> tuple[Any, int]:
        return cls.apply(*_batched(info, axes, arguments)), 0

    @classmethod
    def jvp(cls, ctx: Any, *tangents: Any) -> Any:
        """PyTorch turns forward mode off in here, which would make jacfwd of jacfwd silently 0."""
        has_grad = torch.is_grad_enabled()
        with torch.inference_mode(False), torch.set_grad_enabled(has_grad):
            saved = [unpack_dual(x, level=0).primal for x in ctx.saved_tensors]
            return cls.pushed(ctx, saved, tangents)


def _product(ctx: Any, saved: Any, vectors: list[Tensor], transposed: bool) -> Tensor:
    x = torch.stack(vectors, -2)
    return _Derivative.apply(saved[0], saved[1].detach(), x, transposed, *ctx.options[-3:])


class _Evaluate(_Rules):
    @staticmethod
    def forward(*arguments: Any) -> Any:
        return _evaluate(*arguments)

    @staticmethod
    def pushed(ctx: Any, saved: Any, tangents: Any) -> Any:
        slope = (ctx.operation.gradient(torch, saved[1]) * tangents[0]).sum(-1)
        return slope, _product(ctx, saved, [tangents[0]], False)

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> Any:
        saved = ctx.saved_tensors
        total = ctx.operation.gradient(torch, saved[1]) * cotangents[0][..., None]
        return total + _product(ctx, saved, [cotangents[1]], True), None, None, None


class _Derivative(_Rules):
    @staticmethod
    def forward(*arguments: Any) -> Any:
        return _derivative(*arguments)

    @staticmethod
    def pushed(ctx: Any, saved: Any, tangents: Any) -> Any:
        vectors, changes = saved[2].unbind(-2), [*tangents[2].unbind(-2), tangents[0]]
        terms = ([*vectors[:k], x, *vectors[k + 1 :]] for k, x in enumerate(changes))
        return sum(_product(ctx, saved, term, ctx.options[0]) for term in terms)

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> Any:
        vectors = (saved := ctx.saved_tensors)[2].unbind(-2)
        *by_vector, by_theta = (
            _product(ctx, saved, *adjoint(vectors, ctx.options[0], k, cotangents[0]))
            for k in range(len(vectors) + 1)
        )
        return by_theta, None, torch.stack(by_vector, -2), None, None, None, None


def _batched(info: Any, axes: Any, arguments: tuple[Any, ...]) -> list[Any]:
    """Every tensor with the mapped axis first, since the operators take any batch axes."""
    return [
        (x.expand(info.batch_size, *x.shape) if axis is None else x.movedim(axis, 0))
        if isinstance(x, Tensor)
        else x
        for x, axis in zip(arguments, axes, strict=True)
    ]


for _op, _rules in (_evaluate, _Evaluate), (_derivative, _Derivative):
    _op.register_autograd(_rules.backward, setup_context=_rules.setup_context)
    _op.register_vmap(lambda info, axes, *given, op=_op: (op(*_batched(info, axes, given)), 0))
_evaluate.register_fake(lambda x, *_: (x.new_empty(x.shape[:-1]), x.new_empty(x.shape)))
_derivative.register_fake(lambda x, *_: x.new_empty(x.shape))
