"""Pictures of how an answer was reached, and of how far it can be trusted."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from betheopt.foundations.errors import ModelError
from betheopt.foundations.report import Summary
from betheopt.foundations.result import Bounds, Result
from betheopt.plot.drawing import axes_or_new, plain

if TYPE_CHECKING:
    from betheopt.comparison import Trial


def convergence(result: Result, label: str | None = None, ax: Axes | None = None) -> Axes:
    """The certified gap after each program or sweep; without one, the distance from the end.

    Args:
        result: A result of `solve` or `spa`.
        label: The curve's name in the legend.
        ax: The axes to draw on. None makes a new figure.

    Returns:
        The axes.

    Example:
        >>> import betheopt as bo
        >>> model = bo.models.permanent([[1, 2, 2], [2, 1, 3], [3, 2, 2]])
        >>> bo.plot.convergence(bo.spa(model)).get_ylabel()
        'certified gap'
    """
    ax, history = axes_or_new(ax), result.history
    certified = all(step.gap is not None for step in history)
    errors = [step.gap if certified else abs(result.log_z_bethe - step.value) for step in history]
    sweeps = all(step.compile_time == 0 for step in history)
    counts = np.cumsum([step.iterations if sweeps else 1 for step in history])
    ax.semilogy(counts, np.maximum(np.array(errors, float), 1e-16), ".-", label=plain(label or ""))
    ax.set_xlabel("sweeps" if sweeps else "cone programs")
    ax.set_ylabel("certified gap" if certified else "distance from the final value")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    if label:
        ax.legend()
    return ax


def performance_profile(
    tables: "Iterable[Trial] | Iterable[Iterable[Trial]]",
    cost: Literal["seconds", "solver_seconds", "iterations", "programs"] = "seconds",
    ax: Axes | None = None,
) -> Axes:
    """For each way of solving, the share of models on which it is within a factor of the best.

    This is the profile of Dolan and Moré (2002). A curve starts at the share of models on which
    that way is the best, and ends at the share that it solves. The legend counts the runs that
    only confirmed their start. The sum-product algorithm, which solves no program, is left out.

    Args:
        tables: A result of `bo.compare` or some of its rows, or one of those for each model.
        cost: The column to compare. A count of 0 is taken as 1.
        ax: The axes to draw on. None makes a new figure.

    Returns:
        The axes.

    Raises:
        ModelError: If the cost is unknown, no row is a cone solver's, or two rows are for the
            same run.

    Example:
        >>> import betheopt as bo
        >>> models = {x: bo.models.permanent([[1, 2, 2], [2, 1, 3], [3, 2, x]]) for x in (1, 2)}
        >>> table = bo.compare(models, "primal", ["CLARABEL", "SCS"])
        >>> [line.get_label() for line in bo.plot.performance_profile(table).lines]
        ['primal, CLARABEL, cold', 'primal, SCS, cold']
    """
    if cost not in (known := ("seconds", "solver_seconds", "iterations", "programs")):
        raise ModelError(f"cost must be one of {', '.join(known)}, not {cost!r}")
    runs = _by_model(tables)
    ways = list(dict.fromkeys(way for run in runs for way in run))
    if not ways:
        raise ModelError("a profile needs the trials of a cone solver, from bo.compare")
    ratios: dict[Any, list[float]] = {way: [] for way in ways}
    for run in runs:
        costs = {way: getattr(t, cost) or 1 for way, t in run.items() if t.error is None}
        for way, own in costs.items():
            ratios[way].append(own / min(costs.values()))
    end = 2 * max(max(row, default=1) for row in ratios.values())
    ax, kinds = axes_or_new(ax), list(dict.fromkeys(way[:2] for way in ways))
    for way, row in ratios.items():
        confirmed = sum(run[way].confirmed for run in runs if way in run)
        note = f" ({confirmed} of {len(runs)} only confirmed)" if confirmed else ""
        ax.step(
            [1, *np.sort(row), end],
            np.r_[: len(row) + 1, len(row)] / len(runs),
            "--" if way[2] == "warm" else "-",
            where="post",
            color=f"C{kinds.index(way[:2])}",
            label=plain(", ".join(filter(None, way)) + note),
        )
    ax.set(xscale="log", xlim=(1, end), ylim=(0, 1.03), ylabel="share of models solved")
    ax.set_xlabel(f"{cost.replace('_', ' ')}, as a multiple of the best")
    ax.xaxis.set_major_formatter("{x:g}")
    ax.legend(loc="lower right", fontsize="small")
    return ax


def _by_model(tables: Iterable[Any]) -> "list[dict[Any, Trial]]":
    """For each model, its cone solvers' trials by their method, solver and start."""
    models: dict[Any, dict[Any, Trial]] = {}
    for k, table in enumerate(tables):
        number, trials = (None, [table]) if hasattr(table, "solver") else (k, table)
        for trial in trials:
            own = models.setdefault((number, trial.model), {})
            if trial.solver and own.setdefault(trial[:3], trial) is not trial:
                raise ModelError(f"two rows are for {trial[:4]}; name the models, or list tables")
    return list(models.values())


def bounds(
    bracket: Bounds, values: Mapping[str, float | Summary] | None = None, ax: Axes | None = None
) -> Axes:
    """The bracket on log Z, and some named values beside it.

    Args:
        bracket: A result of `bo.bounds`.
        values: Logarithms, or results of any verb, by name. An estimate shows two standard errors.
        ax: The axes to draw on. None makes a new figure.

    Returns:
        The axes.

    Raises:
        ModelError: If an end of the bracket is infinite.

    Example:
        >>> import betheopt as bo
        >>> model = bo.models.permanent([[1, 2, 2], [2, 1, 3], [3, 2, 2]])
        >>> bo.plot.bounds(bo.bounds(model), {"exact": bo.exact(model)}).get_xlabel()
        'log Z'
    """
    if not np.isfinite([bracket.lower, bracket.upper]).all():
        raise ModelError("only a finite bracket can be plotted")
    ax = axes_or_new(ax)
    points = {"lower bound": bracket.lower, **(values or {}), "upper bound": bracket.upper}
    ax.axvspan(bracket.lower, bracket.upper, color="C0", alpha=0.15)
    for row, point in enumerate(points.values()):
        log_z = getattr(point, "log_z", getattr(point, "log_z_bethe", point))
        error = 2 * point.stderr if hasattr(point, "stderr") else None
        ax.errorbar(log_z, row, xerr=error, fmt="o", color="C0", capsize=4)
    ax.set_yticks(range(len(points)), map(plain, points))
    ax.set(xlabel="log Z", ylim=(len(points) - 0.5, -0.5))
    return ax
