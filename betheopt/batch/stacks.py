"""Arrays of weights, and the models that they stand for."""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from betheopt.foundations.arrays import Floats, Ints, as_array
from betheopt.foundations.errors import ModelError
from betheopt.models.matrices import matching, permanent
from betheopt.stable.model.cells import Dense
from betheopt.stable.model.stable_model import StableModel


@dataclass(frozen=True)
class Stack:
    """A sequence of models, each built when it is asked for.

    Attributes:
        items: Models, or their weights: a list, or one array.
        is_log: Whether those are log-weights.
        like: The model whose weights they replace, or None for permanents.
        log_empty: For each matching, the log-weights of its rows' and its columns' staying
            unmatched, if they are not those of `like`.
    """

    items: Any
    is_log: bool
    like: Any
    log_empty: tuple[Floats, Floats] | None = None

    @staticmethod
    def of(given: Any, is_log: bool, like: Any, mask: ArrayLike | None) -> "Stack":
        """The arguments of `solve_many`, checked."""
        if not (like is None or is_model(like)):
            raise ModelError(f"like must be a model, not a {type(like).__name__}")
        is_single = isinstance(given, Mapping | str) or sp.issparse(given)
        if is_single or not isinstance(given, Iterable) or getattr(given, "ndim", 1) == 0:
            raise ModelError(f"solve_many takes a list of models, not a {type(given).__name__}")
        if np.ma.isMaskedArray(given):
            is_kept = np.broadcast_to(True if mask is None else mask, given.shape)
            given, mask = given.data, is_kept & ~np.ma.getmaskarray(given)
        is_array = hasattr(given, "__array__") and np.asarray(given).dtype != object
        # Models are built late, by which time the caller may have changed the arrays.
        items: Any = (
            as_array(given, "the stack").copy()
            if is_array or mask is not None
            else [item if is_model(item) else deepcopy(item) for item in given]
        )
        if is_array and like is None and items.ndim != 3:
            raise ModelError(f"a stack of matrices has three axes, not the shape {items.shape}")
        if mask is None:
            return Stack(items, is_log, like)
        mask = np.asarray(mask)
        if (
            mask.dtype != bool
            or items.ndim != 3
            or mask.shape not in (items.shape, items.shape[1:])
        ):
            raise ModelError(
                f"mask must hold True or False for each cell of a stack of matrices, but it has "
                f"shape {mask.shape} and type {mask.dtype}, and the stack has shape {items.shape}"
            )
        if like is not None and not isinstance(getattr(like, "layout", None), Dense):
            raise ModelError("a mask needs like= to be a model of a dense matrix")
        stack = Stack(np.where(mask, items, -np.inf if is_log else 0), is_log, like)
        if like is not None and not (like.left.is_rank_one and like.right.is_rank_one):
            return stack
        own = like and (like.left.log_empty, like.right.log_empty)
        return replace(stack, log_empty=padded(np, np.broadcast_to(mask, items.shape), own))

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, k: int) -> Any:
        item = self.items[k]
        if is_model(item):
            return item
        weights = {"log_weights" if self.is_log else "weights": item}
        if self.log_empty:
            names = "log_unmatched_rows", "log_unmatched_cols"
            weights |= {name: logs[k] for name, logs in zip(names, self.log_empty, strict=True)}
        recipe = matching if self.log_empty else permanent
        return recipe(**weights) if self.like is None else self.like.with_weights(**weights)

    def part(self, places: Ints | list[int]) -> "Stack":
        """Some of the models, as a stack that is small enough to send to a worker."""
        items, logs = self.items, self.log_empty
        items = items[places] if isinstance(items, np.ndarray) else [items[k] for k in places]
        return replace(self, items=items, log_empty=logs and (logs[0][places], logs[1][places]))

    def template(self) -> StableModel | None:
        """A model with the nodes and the edges of them all, if the weights are one real array."""
        items, like = self.items, self.like
        if not (isinstance(items, np.ndarray) and items.dtype.kind in "biuf" and items.size):
            return None
        if like is None:
            return permanent(log_weights=np.zeros(items.shape[1:]))
        shapes = (like.layout.shape, (like.layout.shown,)) if isinstance(like, StableModel) else ()
        return like if items.shape[1:] in shapes else None

    def log_weights(self) -> Floats:
        """One row for each model, unchecked."""
        rows = self.items.reshape(len(self), -1).astype(float, copy=False)
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.ascontiguousarray(rows if self.is_log else np.log(rows))

    def unmatched(self, template: StableModel) -> tuple[Floats, ...]:
        """`log_empty`, or else the template's for each model."""
        sides = template.left, template.right
        return self.log_empty or tuple(np.tile(side.log_empty, (len(self), 1)) for side in sides)


def is_model(item: Any) -> bool:
    """Whether something is a model of any kind, and not its weights."""
    return hasattr(type(item), "kind")


def padded(xp: Any, mask: Any, own: Any) -> tuple[Any, Any]:
    """`log_empty` under a mask, in the array library `xp`. A line that is all padding is free.

    The others keep their `own`. If that is None, they match the shorter side, as in a permanent.
    """
    rows, columns = mask.any(-1), mask.any(-2)
    if own is None:
        surplus = (rows.sum(-1) - columns.sum(-1))[..., None]
        own = xp.where(surplus > 0, 0.0, -np.inf), xp.where(surplus < 0, 0.0, -np.inf)
    return xp.where(rows, own[0], 0.0), xp.where(columns, own[1], 0.0)
