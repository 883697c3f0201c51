"""A model's weights and node values as exact numbers.

Presolve cuts a node into minors, and knows their values only as floats and up to a factor. Here a
minor on the edges P takes the values f(S ∪ (B - P)) of the node that it came from, where B is
presolve's base. A node cut into m minors then leaves the factor f(B)^(1 - m).
"""

import math
from collections.abc import Iterator
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from betheopt.foundations import residues
from betheopt.foundations.arrays import Ints, Mask, offsets
from betheopt.foundations.residues import exactly
from betheopt.stable.model.stable_model import StableModel
from betheopt.stable.presolve.reduction import Reduction

_ALL_WHOLE = np.float64(2**53)  # A Python float would be cast to a narrower type to compare.


def number_type(model: StableModel) -> type | None:
    """The type of Z: int, Fraction, or None if some value is neither whole nor a Fraction."""
    kind: type = int
    for values in _given(model):
        if (own := residues.exact_type(values)) is None:
            return None
        kind = Fraction if own is Fraction else kind
    return kind


def _given(model: StableModel) -> list[Any]:
    return [model.all_weights] + [batch.given for batch in model.left.batches + model.right.batches]


class Rationals:
    """Arrays of ints and Fractions, for a feasible model. Sides are numbered 0 and 1."""

    def __init__(self, model: StableModel, reduction: Reduction) -> None:
        self.model, self.reduction = model, reduction
        self.originals = model.left, model.right
        self.minors = self.reduction.left, self.reduction.right
        self.kind = number_type(model)

    @property
    def whole_by_accident(self) -> bool:
        """Whether some float is too large to have a fractional part."""
        return any(
            isinstance(value, float | np.floating) and np.abs(value) > _ALL_WHOLE
            for values in _given(self.model)
            for value in (values.flat if values.dtype == object else [abs(values).max(initial=0)])
        )

    def weights(self, edges: Ints) -> Any:
        """The weights of some free edges."""
        return exactly(self.model.all_weights[self.reduction.free[edges]])

    def empties(self, side: int, nodes: Ints) -> Any:
        """The value of taking no edge, for some presolved cardinality nodes."""
        optional = self.minors[side].optional[nodes]
        return np.where(optional, exactly(self._empties[side][self._origins[side][nodes]]), 0)

    def values(self, side: int, node: int, edges: Ints, bases: Mask) -> Any:
        """f on some bases of a presolved node, whose columns stand for the free `edges`."""
        batch, number, positions, rest = self.origin(side, node, edges)
        chosen = np.tile(rest, (len(bases), 1))
        chosen[:, positions] = bases
        return batch.exact_values(number, chosen)

    def values_seconds(self, side: int, node: int, bases: int) -> float:
        """The nominal cost of `values` on so many bases."""
        return self.originals[side].batch_of(self._origins[side][node])[0].exact_seconds(bases)

    def origin(self, side: int, node: int, edges: Ints) -> tuple[Any, int, Ints, Mask]:
        """The batch and number of a minor's node, where P lies among its edges, and B - P."""
        batch, number = self.originals[side].batch_of(self._origins[side][node])
        own = batch.edges[slice(*batch.starts[number : number + 2])]
        order = np.argsort(own)
        positions = order[np.searchsorted(own, self.reduction.free[edges], sorter=order)]
        rest = self.reduction.base[own]
        rest[positions] = False
        return batch, number, positions, rest

    def seconds(self) -> float:
        """The nominal cost of reading the weights and of multiplying out the whole of Z."""
        bits = np.abs(self.model.all_log_weights[self.reduction.base]).sum() / math.log(2)
        nodes = sum(batch.exact_seconds(1) for side in self.originals for batch in side.batches)
        return 2e-7 * len(self.model.all_log_weights) + nodes + residues.product_seconds(bits)

    def factors(self) -> Iterator[Any]:
        """Numbers whose product is Z over the product of the parts' sums."""
        base = self.reduction.base
        yield from exactly(self.model.all_weights[self.reduction.fixed_ones])
        for side, origins, empties in zip(
            self.originals, self._origins, self._empties, strict=True
        ):
            powers = 1 - np.bincount(origins, minlength=len(side.ranks))
            idle = np.bincount(side.owner, base, len(side.ranks)) == 0
            yield from exactly(empties[side.optional & idle & (powers == 1)])
            firsts = offsets([len(batch.ranks) for batch in side.batches])
            for batch, own in zip(side.batches, np.split(powers, firsts[1:-1]), strict=True):
                for node in () if batch.counts_only else np.flatnonzero(own).tolist():
                    chosen = base[batch.edges[slice(*batch.starts[node : node + 2])]]
                    yield Fraction(batch.exact_values(node, chosen[None])[0]) ** int(own[node])

    @cached_property
    def _origins(self) -> list[Ints]:
        """For each side, the node that each minor came from."""
        return [
            side.owner[self.reduction.free[minors.first_edges]]
            for side, minors in zip(self.originals, self.minors, strict=True)
        ]

    @cached_property
    def _empties(self) -> list[Any]:
        return [
            np.concatenate(
                [np.broadcast_to(batch.empty, len(batch.ranks)) for batch in side.batches],
                dtype=object,
            )
            for side in self.originals
        ]
