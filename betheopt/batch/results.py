"""What `solve_many` returns."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from betheopt.batch.compiled import SweptGroup
from betheopt.batch.stacks import Stack
from betheopt.foundations.arrays import Floats, offsets
from betheopt.foundations.errors import ModelError
from betheopt.foundations.report import Summary, counted
from betheopt.stable.messages.matchings.covariance import matching_covariance
from betheopt.stable.messages.matchings.sweeps import is_matching
from betheopt.stable.messages.result import StableResult
from betheopt.stable.messages.spa import unreduced
from betheopt.stable.messages.stack import LOWER
from betheopt.stable.model.stable_model import StableModel


class Results(Summary, Sequence[Any]):
    """One result for each model, in order; where a model failed, its exception.

    The arrays below have one entry for each model along their first axis. They raise the first
    failure, if there is one. Results of a stack are built only when they are asked for, so the
    arrays are the quick way to read many.

    Example:
        >>> import numpy as np
        >>> import betheopt as bo
        >>> results = bo.solve_many(np.ones((5, 3, 3)), bo.spa)
        >>> results.marginals.shape, results[4].status
        ((5, 3, 3), 'optimal')
    """

    def __init__(self, stack: Stack, groups: list[SweptGroup], others: dict[int, Any]) -> None:
        self._stack, self._groups, self._others = stack, groups, others
        self._built = dict(others)

    def __len__(self) -> int:
        return len(self._stack)

    def __getitem__(self, index: Any) -> Any:
        place = range(len(self))[index]
        if isinstance(place, range):
            return [self[k] for k in place]
        if place not in self._built:
            for group in self._groups:
                k = int(group.places.searchsorted(place))
                if place in group.places[k : k + 1]:
                    self._built[place] = group.result(k, self._stack[place])
        return self._built[place]

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "covariance"}

    @cached_property
    def log_z_bethe(self) -> Floats:
        """Each model's log Z_B; -inf where it is infeasible."""
        values = np.empty(len(self))
        for group in self._groups:
            values[group.places] = group.swept.summaries[:, LOWER]
        for place, result in self._successes():
            values[place] = _read(result, "log_z_bethe")
        return values

    @cached_property
    def marginals(self) -> Floats:
        """Each model's marginals: a matrix if they are dense, else flat in the order of its edges.

        Smaller models are padded with zeros, and an infeasible model has only zeros.
        """
        return self._stacked("marginals", [(g.places, g.marginals) for g in self._groups])

    @cached_property
    def stderr(self) -> Floats:
        """The standard errors of the marginals of `bo.true_marginals`, laid out alike."""
        if self._groups:
            raise ModelError("these results have no stderr")
        return self._stacked("stderr", [])

    @cached_property
    def covariance(self) -> LinearOperator:
        """The derivative of all the edges' marginals in all the log-weights, model after model.

        It is block diagonal, and each block is one result's `covariance`.
        """
        for _, result in self._successes():
            is_bethe = isinstance(result, StableResult)
            if not is_bethe or (result.marginals is not None and result.pseudo_dual is None):
                raise ModelError(
                    "a covariance needs real-stable results of solve or spa, without constraints"
                )
        product = stack_covariance(self._stack, self.marginals) if self._stack.template() else None
        size = self.marginals.size if product else sum(r.model.layout.shown for r in self)

        def one_by_one(x: Floats) -> Floats:
            pieces = np.split(x, offsets([result.model.layout.shown for result in self])[1:-1])
            pairs = zip(self, pieces, strict=True)
            return np.concatenate(
                [0 * own if r.witness else r.covariance @ own for r, own in pairs]
            )

        def apply(x: Floats) -> Floats:
            return (product or one_by_one)(np.asarray(x, float).ravel())

        return LinearOperator((size, size), apply, apply, dtype=float)

    def lines(self) -> Iterator[str]:
        failures = [k for k, result in self._others.items() if isinstance(result, Exception)]
        yield f"Results of {counted(len(self), 'model')}, of which {len(failures):,} failed"
        for place in failures[:1]:
            yield f"  model {place}: {self[place]!r}"

    def _stacked(self, name: str, pieces: list[tuple[Any, Floats]]) -> Floats:
        pieces += [([k], _as_array(result, name)[None]) for k, result in self._successes()]
        shapes = {piece.shape[1:] for _, piece in pieces} or {np.shape(self._stack.items)[1:]}
        if len(set(map(len, shapes))) > 1:
            raise ModelError(f"{name} of the shapes {sorted(shapes)} do not form one stack")
        stacked: Any = np.zeros((len(self), *np.max(list(shapes), axis=0)))
        for places, piece in pieces:
            stacked[(places, *map(slice, piece.shape[1:]))] = piece
        return stacked

    def _successes(self) -> Iterator[tuple[int, Any]]:
        """The results that are in no group."""
        for place, result in self._others.items():
            if isinstance(result, Exception):
                result.add_note(f"This is the failure of model {place} of the batch.")
                raise result
            yield place, result


def stack_covariance(stack: Stack, marginals: Floats) -> Callable[[Floats], Floats] | None:
    """The product with the Bethe covariance at these marginals, if the models are matchings."""
    if not ((template := stack.template()) and is_matching(unreduced(template))):
        return None
    by_row, by_column = (logs > -np.inf for logs in stack.unmatched(template))
    beliefs = np.ascontiguousarray(marginals.reshape(len(stack), -1))
    return matching_covariance(
        template.left.owner, template.right.owner, by_row, by_column, beliefs
    )


def _read(result: Any, name: str) -> Any:
    if not hasattr(result, name):
        raise ModelError(f"these results have no {name}; read them one by one")
    return getattr(result, name)


def _as_array(result: Any, name: str) -> Floats:
    model, marginals = getattr(result, "model", None), _read(result, name)
    if isinstance(model, StableModel):
        if model.witness or getattr(result, "status", None) == "infeasible":
            return np.zeros(model.layout.shape)
        if marginals is None:
            raise ModelError("these results have no marginals; give bo.exact marginals=True")
        return _read(result, f"edge_{name}").reshape(model.layout.shape)
    if not isinstance(marginals, np.ndarray):
        raise ModelError(f"these results have no arrays of {name}; read them one by one")
    return marginals
