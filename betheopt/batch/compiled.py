"""The sum-product algorithm on many models in one compiled call, on all the cores."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from betheopt.batch.stacks import Stack
from betheopt.foundations.arrays import Floats, Ints, Mask
from betheopt.foundations.kernels import in_threads
from betheopt.foundations.report import Rows
from betheopt.foundations.result import Step
from betheopt.foundations.settings import Settings
from betheopt.stable.messages.matchings.sweeps import row_structure
from betheopt.stable.messages.result import StableResult, result_of
from betheopt.stable.messages.spa import unreduced
from betheopt.stable.messages.stack import SWEEPS, Swept, sweep_stack
from betheopt.stable.model.cells import Dense
from betheopt.stable.model.stable_model import StableModel
from betheopt.stable.presolve.recentring import WIDE

_TASK = 60_000  # edges that a thread takes at a time
_LARGEST_LOG = 1e100  # so that no sum of log-weights overflows


class SweptGroup(NamedTuple):
    """Models of one shape after their sweeps.

    Attributes:
        places: Each one's place in the batch.
        is_done: Whether its bracket closed. The others need presolve or Newton's method.
    """

    places: Ints
    shape: tuple[int, ...]
    swept: Swept
    is_done: Mask

    @property
    def marginals(self) -> Floats:
        return self.swept.by_edge[:, 0, : math.prod(self.shape)].reshape(-1, *self.shape)

    def result(self, k: int, model: StableModel) -> StableResult:
        """The result of the group's k-th model. It has no time of its own."""
        bracket, sweeps = self.swept.bracket(k), int(self.swept.summaries[k, SWEEPS])
        history = Rows([Step("SPA", sweeps, 0.0, 0.0, -bracket.pseudo_dual, bracket.gap)])
        return result_of(model, bracket, *self.swept.by_edge[k, 1:], history=history)


def swept_groups(stack: Stack, settings: Settings, in_parallel: bool) -> Iterator[SweptGroup]:
    """Sweep a stack of weights for cardinality nodes, or the matchings of each shape in a list."""
    if template := stack.template():
        places, w = np.arange(len(stack)), stack.log_weights()
        if is_plain_matching(template):
            yield from _sweep(template, places, w, stack.unmatched(template), settings, in_parallel)
        elif template.left.flat and template.right.flat and not stack.log_empty:
            yield from _sweep(template, places, w, (), settings, in_parallel)
        return
    by_shape: dict[Any, list[tuple[int, StableModel]]] = defaultdict(list)
    for place in range(len(stack)):
        with suppress(Exception):  # It is raised again when the model is taken alone.
            model = stack[place]
            if isinstance(getattr(model, "layout", None), Dense) and is_plain_matching(model):
                by_shape[model.layout.shape].append((place, model))
    for members in by_shape.values():
        arrays = [(k, m.all_log_weights, m.left.log_empty, m.right.log_empty) for k, m in members]
        places, w, *empty = map(np.array, zip(*arrays, strict=True))
        yield from _sweep(members[0][1], places, w, tuple(empty), settings, in_parallel)


def is_plain_matching(model: StableModel) -> bool:
    """Whether a model is a matching whose edges run row by row, with none fixed or hidden."""
    fixed = np.count_nonzero(model.forced) + np.count_nonzero(model.excluded) + model.layout.hidden
    return bool(model.layout.size and not fixed and row_structure(unreduced(model)))


def _sweep(
    model: StableModel, places: Ints, w: Floats, empty: Any, settings: Settings, in_parallel: bool
) -> Iterator[SweptGroup]:
    """Only matchings have `empty`. Other models share the presolve for the zeros of the first."""
    if empty:
        fits = (np.abs(w) <= _LARGEST_LOG) | (w == -np.inf)
        core, constants = unreduced(model), np.zeros(len(w))
    else:
        model = model.with_weights(log_weights=np.where(w[0] == -np.inf, -np.inf, 0.0))
        if model.witness or not len((reduction := model.reduction).free):
            return
        w = np.pad(w, [(0, 0), (0, model.layout.hidden)])
        fits = np.where(w[0] == -np.inf, w == -np.inf, np.abs(w) < WIDE)
        core, w = model.core, np.where(fits, w, 0.0)
        constants = reduction.log_constant + w[:, reduction.fixed_ones].sum(axis=1)
        w = np.take(w, reduction.free, axis=1)
    swept, count = Swept.empty(*w.shape), max(_TASK // w.shape[1], 1)

    def run(own: slice) -> Swept | None:
        out, logs = Swept(*(x[own] for x in swept)), empty and (empty[0][own], empty[1][own])
        return sweep_stack(core, w[own], settings, constants[own], logs, out=out)

    tasks = (slice(first, first + count) for first in range(0, len(w), count))
    if not all(in_threads(run, tasks) if in_parallel else map(run, tasks)):
        return
    if not empty:
        by_edge = np.empty((len(w), 3, model.layout.size))
        by_edge[:, 0], by_edge[:, 1:] = reduction.base, np.where(reduction.base, np.inf, -np.inf)
        by_edge[:, :, reduction.free] = swept.by_edge
        swept = swept._replace(by_edge=by_edge)
    is_done = fits.all(axis=1) & swept.is_closed(settings.tol)
    yield SweptGroup(places, model.layout.shape, swept, is_done)
