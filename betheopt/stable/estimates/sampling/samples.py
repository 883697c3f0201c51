"""`sample` for real-stable models. Its samples are stored at one bit for each edge."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.special import softmax

from betheopt.foundations.arrays import Floats, Ints, Seed
from betheopt.foundations.clock import check_time
from betheopt.foundations.errors import ConvergenceError, TooLargeError
from betheopt.foundations.frames import is_pandas
from betheopt.foundations.montecarlo.marginals import check_method
from betheopt.foundations.montecarlo.sampler import Job, Sampler, generator
from betheopt.foundations.montecarlo.samples import Samples, checked_size, draw
from betheopt.foundations.result import Result
from betheopt.stable.estimates.bethe_point import recentring
from betheopt.stable.estimates.sampling.chains import draws
from betheopt.stable.estimates.sampling.importance import estimate
from betheopt.stable.estimates.sampling.marginals import chain_work, walk_on
from betheopt.stable.estimates.sampling.proposals import Proposals
from betheopt.stable.model.cells import Labelled, Sparse
from betheopt.stable.model.layout import Keyed, Layout
from betheopt.stable.model.stable_model import StableModel

# Nominal nanoseconds: what nobody minds waiting for independent samples; and about the least
# that importance sampling spends on one edge of one sample.
_QUICK_WORK, _EDGE_WORK = 5e7, 20


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class EdgeSamples(Samples):
    """The `Samples` of a real-stable model.

    Attributes:
        model: The model that was sampled.
        bits: The configurations in the order of `model.edges`, packed by `numpy.packbits`.
        log_ratios: `log_weights` less `offset`, which may be large enough to swallow them.

    Example:
        >>> import betheopt as bo
        >>> samples = bo.sample(bo.models.contingency_table([2, 1, 1], [2, 2]), 10)
        >>> samples.configurations.shape, samples.marginals.sum(axis=1).round(6).tolist()
        ((10, 3, 2), [2.0, 1.0, 1.0])
    """

    model: StableModel
    bits: Ints
    log_ratios: Floats
    offset: float = 0.0
    independent: bool = True

    def __len__(self) -> int:
        return len(self.bits)

    @cached_property
    def log_weights(self) -> Floats:  # type: ignore[override]
        """Their mean weight estimates Z. A chain knows nothing of Z, so it calls `estimate`."""
        if self.independent:
            return self.log_ratios + self.offset
        return self.log_ratios + estimate(self.model, np.clip(len(self) ** -0.5, 0.01, 0.1)).log_z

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


def _shifted(inner: EdgeSamples, model: StableModel, offset: float) -> EdgeSamples:
    return replace(inner, model=model, offset=offset)


@recentring(_shifted)
def sample(
    model: StableModel,
    size: int,
    rng: Seed = 0,
    *,
    method: str | None = None,
    max_particles: float | None = None,
    bethe: Result | None = None,
) -> EdgeSamples:
    """`size` valid configurations, by importance sampling unless that is slow and a chain is not.

    See `betheopt.sample` for the options.
    """
    size, rng = checked_size(size, model.layout.shown / 8), generator(rng, max_particles)
    check_method(method, "importance")
    proposals, job = Proposals(model, bethe), Job.drawing(size)
    if not ((proposals.spectral and method != "chain") or len(model.reduction.free)):
        bits = np.tile(np.packbits(model.reduction.base[: model.layout.shown]), (size, 1))
        return EdgeSamples(
            model=model, bits=bits, log_ratios=np.full(size, model.core.log_constant)
        )

    def weighted(job: Job) -> EdgeSamples:
        logs, bits = draw(Sampler(proposals, rng, max_particles, job, proposals.setup), size)
        return EdgeSamples(model=model, bits=bits, log_ratios=logs)

    if method == "chain":
        return _by_chain(model, size, rng)
    if not (method or max_particles or proposals.spectral) and model.has_matroids:
        budget = max(_QUICK_WORK, chain_work(model, size))
        if proposals.setup + _EDGE_WORK * size * model.core.left.size < budget:
            with suppress(TooLargeError, ConvergenceError):
                return weighted(job._replace(budget=min(budget, job.budget)))
        with suppress(ConvergenceError):  # Weights can do what chains cannot: compare two modes.
            return _by_chain(model, size, rng)
        check_time()
    return weighted(job)


def _by_chain(model: StableModel, size: int, rng: np.random.Generator) -> EdgeSamples:
    reduction, shown = model.reduction, model.layout.shown
    fixed = np.packbits(reduction.extend(np.zeros(len(reduction.free), bool), False, True)[:shown])
    places = np.where(reduction.free < shown, reduction.free, -1)
    bits = draws(walk_on(model, rng), size, rng, places, fixed)
    return EdgeSamples(model=model, bits=bits, log_ratios=np.zeros(size), independent=False)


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
