"""The two operators behind every layer: log Z with the marginals, and the marginals' derivatives.

Both act on θ, whose last axis holds a model's log-weights: those of its edges and then, if there
are any, those of its unmatched rows and columns. The marginals are the gradient of log Z in θ.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from betheopt.batch.layers.marginals import bethe, bethe_product, exact
from betheopt.batch.stacks import Stack
from betheopt.foundations.arrays import Floats
from betheopt.foundations.errors import ModelError
from betheopt.stable.model.stable_model import StableModel

_NUDGE = 1e-4  # It balances a central difference's truncation against the Jacobians' own errors.


class Operation(NamedTuple):
    """All that an operator needs to know beside its arrays.

    Attributes:
        kind: "bethe", "exact", or "log" for the logarithms of the exact marginals.
        like: The model whose weights are replaced, or None for a matrix.
        shape: The shape of one model's edges.
    """

    kind: str
    like: StableModel | None
    shape: tuple[int, ...]

    @classmethod
    def of(cls, kind: str, like: Any, shape: tuple[int, ...]) -> "Operation":
        """For log-weights of this shape, whose last axes are one model's and the rest a batch."""
        if like is None:
            if len(shape) < 2:
                raise ModelError(f"log_weights must be a matrix or a batch, but has shape {shape}")
            return cls(kind, like, shape[-2:])
        for own in checked_like(like).layout.shape, (like.layout.shown,):
            if shape[-len(own) :] == own:
                return cls(kind, like, own)
        raise ModelError(
            f"log_weights has shape {shape}, which does not end in {like.layout.shape}"
        )

    @property
    def lines(self) -> tuple[int, ...]:
        """The numbers of rows and of columns, if the models are matchings."""
        if not (like := self.like):
            return self.shape
        is_matching = like.left.is_rank_one and like.right.is_rank_one and not like.layout.hidden
        return (len(like.left.ranks), len(like.right.ranks)) if is_matching else ()

    def split(self, x: Any) -> tuple[Any, Any, Any]:
        """The entries for the edges, the unmatched rows and the unmatched columns."""
        first, last = (size := math.prod(self.shape)), size + sum(self.lines[:1])
        return x[..., :first], x[..., first:last], x[..., last:]

    def evaluate(self, theta: Floats) -> tuple[Floats, Floats]:
        """log Z and the marginals."""
        if not (stack := self._stack(theta)):
            return np.zeros(theta.shape[:-1]), np.zeros(theta.shape)
        found = bethe(stack) if self.kind == "bethe" else exact(stack, self.kind == "log")
        return found[0].reshape(theta.shape[:-1]), found[1].reshape(theta.shape)

    def gradient(self, xp: Any, marginals: Any) -> Any:
        """The gradient of log Z, in the array library `xp`."""
        return xp.exp(marginals) if self.kind == "log" else marginals

    def derivative(
        self, theta: Floats, marginals: Floats, vectors: Sequence[Floats], transposed: bool
    ) -> Floats:
        """The Jacobian of the marginals, or its transpose, times the first vector.

        A second vector gives the derivative of that product along it.
        """
        if not all(x.any() for x in vectors):  # The gradient of log Z asks for these.
            return np.zeros(theta.shape)
        if len(vectors) > 2:
            raise NotImplementedError("a layer can be differentiated only twice")
        if len(vectors) == 2:
            along = np.where(theta > -np.inf, vectors[1], 0.0)
            sizes = np.abs(along).max(axis=-1, keepdims=True)
            step = _NUDGE * along / np.where(sizes > 0, sizes, 1.0)
            ends = theta + step, theta - step
            up, down = (
                self.derivative(t, self.evaluate(t)[1], vectors[:1], transposed) for t in ends
            )
            return (up - down) * sizes / (2 * _NUDGE)
        # An impossible event moves nothing, whatever infinite slope a loss may give it.
        stack, is_live = self._stack(theta), marginals > (-np.inf if self.kind == "log" else 0)
        x = np.where(is_live, vectors[0], 0.0).reshape(len(stack), -1)
        if self.kind == "bethe":
            return bethe_product(stack, marginals.reshape(x.shape), x).reshape(theta.shape)
        return exact(stack, self.kind == "log", x, transposed)[1].reshape(theta.shape)

    def _stack(self, theta: Floats) -> Stack:
        w, rows, columns = self.split(theta.reshape(math.prod(theta.shape[:-1]), theta.shape[-1]))
        log_empty = (rows, columns) if rows.size + columns.size else None
        return Stack(w.reshape(len(w), *self.shape), True, self.like, log_empty)


def checked_like(like: Any) -> StableModel:
    """The argument `like`, if it was given."""
    if not isinstance(like, StableModel):
        raise ModelError(f"like must be a real-stable model, not a {type(like).__name__}")
    return like


def adjoint(vectors: Sequence[Any], transposed: bool, k: int, cotangent: Any) -> tuple[Any, bool]:
    """The arguments of the `derivative` that carries a cotangent back to the k-th vector.

    A change of θ is one more vector, so k = len(vectors) carries it back to θ.
    """
    others = [*vectors[:k], *vectors[k + 1 :]]
    if transposed and k > 0:
        return [*others, cotangent], True
    return [cotangent, *others], not transposed
