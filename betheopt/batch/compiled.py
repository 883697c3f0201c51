"""The sum-product algorithm on many models in one compiled call, on all the cores."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from betheopt.batch.stacks import Stack
from betheopt.foundations.arrays import Floats, Ints, Mask
from betheopt.foundations.kernels import in_threads
from betheopt.foundations.report import Rows
from betheopt.foundations.result import Step
from betheopt.foundations.settings import Settings
from betheopt.stable.messages.matchings.stack import DISTANCE, NOISE, SWEEPS, Swept, solve_stack
from betheopt.stable.messages.matchings.sweeps import row_structure
from betheopt.stable.messages.result import StableResult, result_of
from betheopt.stable.messages.spa import compiled_sweeps, unreduced
from betheopt.stable.messages.table_stacks import solve_tables
from betheopt.stable.model.cells import Dense
from betheopt.stable.model.stable_model import StableModel
from betheopt.stable.presolve.recentring import WIDE

_TASK = 60_000  # edges that a thread takes at a time
_LARGEST_LOG = 1e100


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

    def result(self, k: int, model: StableModel) -> StableResult:
        """The result of the group's k-th model. It has no time of its own."""
        bracket, sweeps = self.swept.bracket(k), int(self.swept.summaries[k, SWEEPS])
        history = Rows([Step("SPA", sweeps, 0.0, 0.0, -bracket.pseudo_dual, bracket.gap)])
        return result_of(model, bracket, *self.swept.by_edge[k, 1:], history=history)


def swept_groups(stack: Stack, settings: Settings, in_parallel: bool) -> Iterator[SweptGroup]:
    """Sweep a stack of weights for cardinality nodes, or the matchings of each shape in a list."""
    sweeper = _Sweeper(settings, in_parallel)
    if template := stack.template():
        places, w = np.arange(len(stack)), stack.log_weights()
        if _fits(template):
            yield sweeper.matchings(template, places, *stack.unmatched(template), w)
        elif template.left.flat and template.right.flat and not stack.log_empty:
            template = template.with_weights(log_weights=np.where(w[0] == -np.inf, -np.inf, 0.0))
            if not template.witness and len(template.reduction.free):
                yield sweeper.tables(template, places, w)
        return
    by_shape: dict[Any, list[tuple[int, StableModel]]] = defaultdict(list)
    for place in range(len(stack)):
        with suppress(Exception):  # It is raised again when the model is taken alone.
            model = stack[place]
            if isinstance(model, StableModel) and isinstance(model.layout, Dense) and _fits(model):
                by_shape[model.layout.shape].append((place, model))
    for members in by_shape.values():
        numbers, models = zip(*members, strict=True)
        arrays = [(m.left.log_empty, m.right.log_empty, m.all_log_weights) for m in models]
        weights = map(np.array, zip(*arrays, strict=True))
        yield sweeper.matchings(models[0], np.array(numbers), *weights)


def _fits(model: StableModel) -> bool:
    is_conditioned = np.count_nonzero(model.forced) or np.count_nonzero(model.excluded)
    return bool(model.layout.size and not is_conditioned and row_structure(unreduced(model)))


class _Sweeper(NamedTuple):
    settings: Settings
    in_parallel: bool

    def matchings(self, template: StableModel, places: Ints, *weights: Floats) -> SweptGroup:
        w, structure = weights[-1], row_structure(unreduced(template)) or ()
        is_valid = ((np.abs(w) <= _LARGEST_LOG) | (w == -np.inf)).all(axis=1)

        def solve(*arguments: Any) -> None:
            solve_stack(*structure, *arguments[:4], False, *arguments[4:])

        swept, is_done = self._run(solve, *weights, np.zeros(len(w)))
        return SweptGroup(places, template.layout.shape, swept, is_valid & is_done)

    def tables(self, template: StableModel, places: Ints, w: Floats) -> SweptGroup:
        """The template's presolve serves the models whose zeros are in the same places."""
        reduction, is_zero = template.reduction, template.all_log_weights == -np.inf
        is_valid = np.asarray(np.where(is_zero, w == -np.inf, np.abs(w) < WIDE).all(axis=1))
        w = np.where(is_valid[:, None], w, 0.0)
        constants = reduction.log_constant + w[:, reduction.fixed_ones].sum(axis=1)
        solve = partial(solve_tables, reduction.left.flat, reduction.right.flat)
        swept, is_done = self._run(solve, np.take(w, reduction.free, axis=1), constants)
        by_edge = np.empty((len(w), 3, w.shape[1]))
        by_edge[:, 0], by_edge[:, 1:] = reduction.base, np.where(reduction.base, np.inf, -np.inf)
        by_edge[:, :, reduction.free] = swept.by_edge
        return SweptGroup(
            places, template.layout.shape, swept._replace(by_edge=by_edge), is_valid & is_done
        )

    def _run(self, solve: Callable[..., None], *stacks: Floats) -> tuple[Swept, Mask]:
        """Share the stacks, which end in the log-weights and the constants, among the threads."""
        (models, edges), tol = stacks[-2].shape, float(self.settings.tol)
        swept, count = Swept.empty(models, edges), max(_TASK // edges, 1)

        def run(first: int) -> None:
            *own, by_edge, summaries = (x[first : first + count] for x in (*stacks, *swept))
            solve(*own, tol, compiled_sweeps(edges, self.settings), by_edge, summaries)

        firsts = range(0, models, count)
        in_threads(run, firsts) if self.in_parallel else list(map(run, firsts))
        # A huge constant on a row drowns the bracket in round-off, so it must be recentred first.
        return swept, (swept.summaries[:, DISTANCE] <= 0) & (3 * swept.summaries[:, NOISE] < tol)
