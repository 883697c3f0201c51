"""Samples of a real-stable model, stored at one bit for each edge."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.special import softmax

from betheopt.foundations.arrays import Floats, Ints
from betheopt.foundations.frames import is_pandas
from betheopt.foundations.montecarlo.sampler import Islands
from betheopt.foundations.montecarlo.samples import Samples
from betheopt.stable.model.cells import Labelled, Sparse
from betheopt.stable.model.layout import Keyed, Layout
from betheopt.stable.model.stable_model import StableModel


def filled_islands(
    fill: Callable[..., None], parts: int, edges: int, seeds: Ints, size: int, record: bool
) -> Islands:
    """The islands that a kernel fills in, with a mark for each edge of each sample."""
    marks = np.zeros((len(seeds), edges * record), dtype=bool)
    islands = Islands(np.empty((len(seeds), parts)), marks, np.zeros(len(seeds)))
    fill(seeds, size, *islands)
    return islands


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class EdgeSamples(Samples):
    """The `Samples` of a real-stable model.

    Attributes:
        model: The model that was sampled.
        bits: The configurations in the order of `model.edges`, packed by `numpy.packbits`.
        log_ratios: `log_weights` less a constant, which may be large enough to swallow them.

    Example:
        >>> import betheopt as bo
        >>> samples = bo.sample(bo.models.contingency_table([2, 1, 1], [2, 2]), 10)
        >>> samples.configurations.shape, samples.marginals.sum(axis=1).round(6).tolist()
        ((10, 3, 2), [2.0, 1.0, 1.0])
    """

    model: StableModel
    bits: Ints
    log_ratios: Floats

    @property
    def weights(self) -> Floats:
        """The importance weights, scaled to add up to 1."""
        return softmax(self.log_ratios)

    def _configuration(self, number: int) -> Any:
        return self.model.layout.wrap(self._unpacked(number))

    def _imitator(self, observed: Any) -> Callable[[int], Any]:
        imitate = _imitator(self.model, observed)
        return lambda number: imitate(self._unpacked(number))

    @property
    def _entries(self) -> int:
        return self.model.layout.shown

    def _unpacked(self, rows: Any) -> Ints:
        # Narrow integers would wrap around silently in a user's m @ m.T.
        count = self.model.layout.shown
        return np.unpackbits(self.bits[rows], axis=-1, count=count).astype(np.int64)

    @cached_property
    def configurations(self) -> Any:
        """An array of size x rows x cols, or size x edges; a list for sparse and keyed models."""
        layout = self.model.layout
        self._check_entries(len(self))
        if isinstance(layout, Sparse | Keyed):
            return [self[number] for number in range(len(self))]
        return self._unpacked(slice(None)).reshape(len(self), *layout.shape)

    @property
    def marginals(self) -> Any:
        """The weighted mean configuration: an estimate of the true marginals."""
        weights, rows = self.weights, 1 + 10**6 // max(self.model.layout.shown, 1)
        blocks = (slice(first, first + rows) for first in range(0, len(self), rows))
        means = sum(weights[block] @ self._unpacked(block) for block in blocks)
        return self.model.layout.wrap(np.minimum(means, 1.0))


def _imitator(model: StableModel, observed: Any) -> Callable[[Ints], Any]:
    """A function that puts 0/1 values, in edge order, into the form that `observed` has."""
    model.chosen(observed, "observed")
    layout = model.layout
    if isinstance(observed, Mapping):
        edges = [layout.number(key) for key in observed]
        return lambda values: dict(zip(observed, values[edges].tolist(), strict=True))
    if sp.issparse(observed):
        wrap = layout.wrap if isinstance(layout, Sparse) else lambda x: x.reshape(observed.shape)
        return lambda values: type(observed)(sp.csr_array(wrap(values)) != 0, dtype=observed.dtype)
    shaped, dtype = _shaper(layout, observed), np.asarray(observed).dtype
    if is_pandas(observed, "DataFrame") or is_pandas(observed, "Series"):
        dtype = np.dtype(np.int64) if dtype.kind == "O" else dtype
        return lambda values: type(observed)(shaped(values).astype(dtype), *observed.axes)
    if isinstance(observed, np.ndarray):
        return lambda values: shaped(values).astype(dtype).view(type(observed))
    return lambda values: shaped(values).astype(dtype).tolist()


def _shaper(layout: Layout, observed: Any) -> Callable[[Ints], Ints]:
    """From edge order to an array whose cells stand as those of `observed` do."""
    shape = np.shape(observed)
    if isinstance(layout, Sparse) and shape == layout.matrix_shape:
        return lambda values: layout.wrap(values).toarray()
    if isinstance(layout, Labelled) and is_pandas(observed, "DataFrame"):
        numbers = type(observed)(np.arange(observed.size).reshape(shape), *observed.axes)
        places = np.argsort(layout.unwrap(numbers, "observed").ravel())
        return lambda values: values[places].reshape(shape)
    return lambda values: values.reshape(shape)
