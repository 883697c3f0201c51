"""Determinantal point processes as real-stable models.

With features F of d dimensions and sets of k < d items, det(F_S F_S') is not the square of one
determinant. So the d axes join the items as hidden edges, of which d - k complete S to a basis. By
the Cauchy-Binet formula, the sum over those choices is det(F_S F_S').
"""

import math
from copy import copy
from functools import cached_property
from typing import Any, Self, cast

import numpy as np

from betheopt.foundations.arrays import Floats, Ints, Mask, as_floats
from betheopt.foundations.errors import ModelError, TooLargeError
from betheopt.stable.model.layout import EdgeValues, Named
from betheopt.stable.model.stable_model import StableModel
from betheopt.stable.nodes.cardinality import grouped
from betheopt.stable.nodes.determinantal import Determinantal, check_size
from betheopt.stable.nodes.side import Side
from betheopt.stable.nodes.volumes import heaviest_subset
from betheopt.stable.presolve.intersection import Obstruction
from betheopt.stable.presolve.reduction import Reduction, presolve

SEARCH_LIMIT = 2e9  # operations, in the search for the heaviest set
_STACK_LIMIT = 10**8  # items x dimensions x the size of a set


class PointProcess(StableModel):
    """Z = Σ_S det(F_S F_S') w^S, over the sets S with `quotas[g]` of the items of group g.

    `bo.models.partition_dpp` builds it.

    Attributes:
        features: F, with one row for each item, up to a rotation.
        groups: Each item's group.

    Example:
        >>> import betheopt as bo
        >>> model = bo.models.partition_dpp([[1, 0], [0, 1], [1, 1]], quotas=2)
        >>> model.features.shape, bo.exact(model).count
        ((3, 2), 3)
    """

    features: Floats
    groups: Ints
    quotas: Ints
    _whole: Any  # F as it was given, if that was in whole numbers and has been rotated since

    @classmethod
    def of(
        cls,
        features: Floats,
        groups: Ints,
        quotas: Ints,
        layout: Named,
        weights: "EdgeValues | None" = None,
        log_weights: "EdgeValues | None" = None,
        whole: Ints | None = None,
    ) -> Self:
        """`layout` names the items and the groups, and gains the axes if they are needed."""
        (count, width), size = features.shape, int(quotas.sum())
        axes = width if width > size else 0
        check_size(width, count + axes)
        layout = copy(layout)
        layout.hidden, layout.size = axes, count + axes
        layout.labels = [layout.labels[0], layout.labels[1][: len(quotas)] + ["axes"] * bool(axes)]
        vectors = np.hstack([features.T, np.eye(width, axes, dtype=np.int8)])
        owners = np.append(groups, np.full(axes, len(quotas)))
        right = grouped(owners, np.append(quotas, width - size) if axes else quotas)
        left = Determinantal(np.arange(count + axes), vectors)
        model = cls.assemble(Side([left]), Side([right]), layout, weights, log_weights)
        return model.replaced(features=features, groups=groups, quotas=quotas, _whole=whole)

    def _with_features(self, features: Floats) -> Self:
        layout: Any = self.layout
        given = (None, self.log_weights) if self.weights is None else (self.weights, None)
        model = self.of(features, self.groups, self.quotas, layout, *given)
        pins = self.forced[: layout.shown], self.excluded[: layout.shown]
        forced, excluded = (model.layout.padded(own, False) for own in pins)
        return model.replaced(forced=forced, excluded=excluded)

    @property
    def countable(self) -> Self:
        return self if self._whole is None else self._with_features(self._whole)

    @cached_property
    def support(self) -> Self:
        """Features in k generic combinations are independent on the same sets of k items."""
        if not self.layout.hidden:
            return self
        features = as_floats(self.features, "features")
        features /= np.abs(features).max(axis=0, initial=1e-300)
        mixing = np.random.default_rng(0).normal(size=(features.shape[1], self.quotas.sum()))
        return self._with_features(features @ mixing)

    def log_value(self, chosen: Mask) -> float:
        chosen = chosen[: self.layout.shown]
        if not self.layout.hidden:
            return super().log_value(chosen)
        if (np.bincount(self.groups, chosen, len(self.quotas)) != self.quotas).any():
            return -math.inf
        return self._search(~chosen, chosen, np.zeros(len(chosen)), math.inf)[1]

    @property
    def is_listable(self) -> bool:
        """Whether the sets are few enough to list."""
        return self.left.batches[0].is_listable

    @cached_property
    def presolved(self) -> Reduction | Obstruction:
        """Presolve from a set of great volume. At an arbitrary one, round-off could hide it."""
        shown, node = self.layout.shown, cast(Determinantal, self.left.batches[0])
        # One descent of the search is the greedy choice.
        budget = (self.quotas.sum() + 2.0) * shown * (len(self.quotas) + len(node.vectors) + 12)
        pins = self.forbidden[:shown], self.forced[:shown]
        items = self._search(*pins, np.zeros(shown), budget)[0]
        is_axis = np.arange(self.layout.size) >= shown
        return presolve(self.matroids, node.completed(self.layout.padded(items, False), is_axis))

    def heaviest(self) -> Mask:
        """The items of the heaviest set."""
        model, shown = self.recentred.model if self.recentred else self, self.layout.shown
        pins = model.forbidden[:shown], model.forced[:shown]
        found, value = self._search(*pins, model.log_weights, SEARCH_LIMIT)
        if math.isnan(value):
            raise TooLargeError(
                "the heaviest set of a point process is NP-hard to find, and this search is past "
                f"its limit of {SEARCH_LIMIT:.0e} operations; bo.sample draws heavy sets"
            )
        if value == -math.inf:
            raise ModelError("round-off cannot tell which set of these items is the heaviest")
        return found

    def _search(
        self, forbidden: Mask, forced: Mask, scores: Floats, budget: float
    ) -> tuple[Mask, float]:
        """`heaviest_subset` among the items that are not forbidden. Forced ones form one group."""
        items, found = np.flatnonzero(~forbidden), np.zeros(len(forced), dtype=bool)
        rows = as_floats(self.features[items], "features")
        lengths = np.abs(rows).max(axis=1, initial=1e-300)
        taken = np.bincount(self.groups, forced, len(self.quotas)).astype(np.int64)
        quotas = np.append(self.quotas - taken, taken.sum())
        if quotas.min() < 0 or quotas.sum() > min(rows.shape):
            return found, -math.inf
        if budget < math.inf and rows.size * (quotas.sum() + 1) > _STACK_LIMIT:
            return found, math.nan
        groups = np.where(forced, len(taken), self.groups)[items]
        scores = scores[items] + 2 * np.log(lengths)
        found[items], value = heaviest_subset(
            rows / lengths[:, None], scores, groups, quotas, budget
        )
        return found, value
