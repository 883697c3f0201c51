"""`solve_many`: which models go through the kernels, which into unions, and which to workers."""

import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING, Any, Unpack

import joblib
import numpy as np
from numpy.typing import ArrayLike

from betheopt.batch.compiled import swept_groups
from betheopt.batch.results import Results
from betheopt.batch.stacks import Stack
from betheopt.batch.union import solve_together
from betheopt.foundations.arrays import Ints
from betheopt.foundations.errors import ModelError
from betheopt.foundations.progress import progress
from betheopt.foundations.result import Result
from betheopt.foundations.settings import Settings
from betheopt.verbs import solve, spa
from betheopt.verbs.types import Model, Options

if TYPE_CHECKING:
    from betheopt.graphs.model.factor_graph import FactorGraph
    from betheopt.stable.model.layout import EdgeValues
    from betheopt.stable.model.stable_model import StableModel

_START_UP = 1.0  # seconds: about what it costs to start local worker processes
_UNION_EDGES = 20_000  # Past this, a program's fixed costs no longer matter.
_SHARED_OPTIONS = {"tol", "solver", "solver_opts", "working_set", "warm_start"}


def solve_many(
    models: "Iterable[Model | EdgeValues] | None" = None,
    verb: Callable[..., object] = solve,
    n_jobs: int = -1,
    *,
    log_weights: "Iterable[EdgeValues] | None" = None,
    like: "StableModel | FactorGraph | None" = None,
    mask: ArrayLike | None = None,
    **options: Unpack[Options],
) -> Results:
    """`[verb(model, **options) for model in models]`, with the work shared and on all the cores.

    With `bo.spa`, a stack of matchings or tables goes through one compiled call. With `bo.solve`,
    small models share their cone programs, as the parts of one model. Every result still has its
    own certified gap. Long batches go to joblib's workers, so inside
    `joblib.parallel_config(backend="dask")` they run on a cluster.

    Args:
        models: Models, or arrays of weights: a list, or one array stacked along its first axis.
        verb: `bo.solve`, `bo.spa`, `bo.exact`, `bo.true_marginals` or any function of a model.
        n_jobs: The number of workers, as in joblib.
        log_weights: Arrays of log-weights, in place of `models`. -inf forbids an edge.
        like: The model whose weights the arrays replace. By default they give permanents.
        mask: For a stack of matrices, False at the cells that are padding. They are forbidden, and
            in a permanent or a matching, a row or column that is all padding is left out.
        **options: Passed on to the verb. Those of every verb are typed; for the options of a
            function of your own, a type checker wants `functools.partial`. A generator as `rng`
            gives each model a stream of its own, whereas a seed is the same for all.

    Returns:
        A sequence with a result for each model, or its exception if it failed. It also has
        `log_z_bethe`, `marginals` and `stderr` as arrays. Results do not keep their `problem`.

    Raises:
        ModelError: If the arrays do not form a stack, or the mask does not fit it.

    Example:
        >>> import numpy as np
        >>> import betheopt as bo
        >>> scores = np.log([[[3, 1]], [[1, 4]]])
        >>> bo.solve_many(log_weights=scores, verb=bo.spa).marginals.round(6).tolist()
        [[[0.75, 0.25]], [[0.2, 0.8]]]
    """
    if (models is None) == (log_weights is None):
        raise ModelError("give either models or log_weights")
    if not callable(verb):
        raise ModelError(f"verb must be a function such as bo.spa, not {verb!r}")
    if n_jobs == 0:
        raise ModelError("n_jobs must be a number of workers, or -1 for all cores")
    stack = Stack.of(log_weights if models is None else models, models is None, like, mask)
    return solve_stack(stack, verb, n_jobs, dict(options))


def solve_stack(
    stack: Stack, verb: Callable[..., Any], n_jobs: int, options: dict[str, Any]
) -> Results:
    """`solve_many`, once its arguments are checked."""
    with joblib.parallel_config() as config:  # A backend that the user has named gets all the work.
        is_local = n_jobs == 1 or not isinstance(config["backend"], joblib.ParallelBackendBase)
    groups, is_left = [], np.ones(len(stack), bool)
    if verb is spa and is_local and options.keys() <= {"tol"}:
        groups = list(swept_groups(stack, Settings(**options), in_parallel=n_jobs != 1))
    for group in groups:
        is_left[group.places] = ~group.is_done
    places = np.flatnonzero(is_left).tolist()
    others = _run_all(stack, places, verb, options, n_jobs, is_local) if places else []
    return Results(stack, groups, dict(zip(places, others, strict=True)))


def _run_all(
    stack: Stack,
    places: list[int],
    verb: Callable[..., Any],
    options: dict[str, Any],
    n_jobs: int,
    is_local: bool,
) -> list[Any]:
    shares = verb in (solve, spa) and options.keys() <= _SHARED_OPTIONS
    shares = shares and isinstance(options.get("warm_start", True), bool)
    waiting = deque(_runs(stack, places, _UNION_EDGES if shares else 1))
    rng = options.get("rng")
    results: list[Any] = []
    workers, began, total = joblib.effective_n_jobs(n_jobs), time.perf_counter(), len(places)
    with progress("models", "models", total) as advance:

        def job(run: Ints) -> tuple[Any, ...]:
            advance(len(run))
            # Workers would each get a copy of one generator, and draw the same numbers.
            own = {"rng": rng.spawn(1)[0]} if isinstance(rng, np.random.Generator) else {}
            return stack.part(run), verb, options | own

        while waiting and is_local:  # until the rest would repay the start of local workers
            spent, done = time.perf_counter() - began, len(results)
            if workers > 1 and spent > _START_UP * max(1 / 4, 2 * done / (total - done)):
                break
            results += _run(*job(waiting.popleft()))
        jobs = (joblib.delayed(_run)(*job(run)) for run in waiting)
        sent = joblib.Parallel(n_jobs, max_nbytes=None)(jobs) if waiting else []
    return list(chain(results, *sent))


def _runs(stack: Stack, places: list[int], edges: int) -> list[Ints]:
    """Runs of small models with about so many edges in all. A larger model is alone."""
    found = (getattr(getattr(x := stack.items[k], "layout", x), "size", None) for k in places)
    sizes = np.clip([size if isinstance(size, int) else edges for size in found], 1, edges)
    is_last = (np.diff(np.cumsum(sizes) // edges) > 0) | (sizes[:-1] == edges)
    return np.split(places, np.flatnonzero(is_last) + 1)


def _run(run: Stack, verb: Callable[..., Any], options: dict[str, Any]) -> list[Any]:
    """The results of a run, whose models are solved together where they can be."""
    models = [_attempt(run.__getitem__, k) for k in range(len(run))]
    results: list[Any] = solve_together(models, verb, options)
    for k, (model, result) in enumerate(zip(models, results, strict=True)):
        if result is None:
            result = model if isinstance(model, Exception) else _attempt(verb, model, **options)
        if isinstance(result, Result) and result.get_problem:  # It would keep a program alive.
            result = replace(result, get_problem=None)
        results[k] = result
    return results


def _attempt(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """A function's value, or its exception. Ctrl-C is no `Exception`, and stops the batch."""
    try:
        return function(*arguments, **options)
    except Exception as error:
        return error
