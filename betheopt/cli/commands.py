"""What each command computes."""

import json
import math
import re
import sys
from argparse import Namespace
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from numba.core.event import install_recorder

import betheopt as bo
from betheopt.cli.arguments import COMPARE_OPTIONS, as_flags
from betheopt.cli.inputs import label_of, read_model, read_models
from betheopt.cli.report import Report
from betheopt.foundations.errors import ConvergenceError, ModelError, TooLargeError

_CHEAP_SECONDS = 0.3  # An exact value that is predicted to take less is given unasked.
_MARGINAL_SECONDS = 10.0  # after which the Bethe marginals stand in for the true ones
_MEANINGS = {
    "permanent": "the permanent",
    "table": "the count of 0/1 tables with these margins",
    "assignment": "the total weight of the 0/1 matrices with these loads",
    "graph": "the partition function",
}


def run(arguments: Namespace) -> str:
    """The text that the command prints."""
    report = Report()
    if arguments.command == "precompile":
        bo.precompile()
        return "Every kernel is compiled."
    if arguments.command in ("compare", "programs"):
        _study(read_models(arguments, report), arguments, report)
    else:
        model = read_model(arguments.command, arguments.file, arguments, report)
        if arguments.result:
            return _competition_result(model, arguments)
        (_query if arguments.query else _answer)(model, arguments, report)
    return json.dumps(report.data, allow_nan=False) if arguments.json else "\n".join(report.lines)


def _answer(model: Any, arguments: Namespace, report: Report) -> None:
    """Z_B and a bracket; and then what was asked for, or else the best value of Z that is cheap."""
    graph, asked = arguments.command == "graph", arguments.exact or arguments.estimate
    try:
        bethe = _bethe(model, arguments)
    except (ConvergenceError, TooLargeError) as error:
        if not (graph and asked):  # A graph's other verbs do not start from Z_B.
            raise
        bethe = None
        report.lines.append(f"There is no Bethe value: {as_flags(str(error))}")
    else:
        report.bethe(bethe, _MEANINGS[arguments.command])
        if bethe.status == "infeasible":
            return
    options = {"max_table": arguments.max_table} if graph else {"bethe": bethe}
    report.bounds(bo.bounds(model, **options))
    if exact := _exact(model, arguments):
        report.exact(exact)
    if arguments.estimate:
        report.estimate(bo.estimate(model, arguments.rtol, arguments.seed, **options))
    if not exact and not asked:
        try:
            report.corrected(bo.corrected(model, **options))
        except ModelError:
            report.lines.append("No closer value of Z is cheap here: try --estimate or --exact.")
    wanted = arguments.marginals and not (exact and exact.log_z == -math.inf)
    truth = wanted and _true_marginals(model, arguments, arguments.exact)
    if (wanted or arguments.bethe_marginals) and (truth or bethe):
        report.marginals(truth or bethe)


def _bethe(model: Any, arguments: Namespace) -> Any:
    if arguments.spa:
        return bo.spa(model, arguments.tol)
    return bo.solve(model, solver=arguments.solver, tol=arguments.tol)


def _exact(model: Any, arguments: Namespace) -> Any:
    """The exact result if it was asked for, or if it is cheap and no estimate was. Else None."""
    if arguments.exact:
        return bo.exact(model, max_seconds=arguments.max_seconds)
    if not arguments.estimate:
        with suppress(TooLargeError):
            return bo.exact(model, max_seconds=arguments.max_seconds or _CHEAP_SECONDS)
    return None


def _true_marginals(model: Any, arguments: Namespace, exactly: bool) -> Any:
    """The true marginals, or None if they are slow. A result file insists on its method."""
    insisted = exactly or arguments.estimate
    seconds = arguments.max_seconds or (None if insisted else _MARGINAL_SECONDS)
    options: dict[str, Any] = {"method": "exact" if exactly else None, "max_seconds": seconds}
    try:
        with install_recorder("numba:compile") as compilations:
            return bo.true_marginals(model, arguments.rtol, arguments.seed, **options)
    except (ConvergenceError, TooLargeError) as error:
        if compilations.buffer and seconds:  # A first run must answer as the second would.
            return _true_marginals(model, arguments, exactly)
        if insisted and arguments.result:
            raise
        if exactly:
            return _true_marginals(model, arguments, False)
        print(f"betheopt: no true marginals: {as_flags(str(error))}", file=sys.stderr)
        return None


def _query(model: Any, arguments: Namespace, report: Report) -> None:
    query = [label_of(model.names, name) for name in arguments.query]
    report.exact(result := bo.exact(model, query=query, max_seconds=arguments.max_seconds))
    if result.joint is not None:
        states = [model.names.states_of(model.names.number(label)) for label in query]
        report.joint(query, states, result.joint)


def _competition_result(model: Any, arguments: Namespace) -> str:
    """A result file of the UAI competition: log10 Z for PR, or all marginals for MAR."""
    task = arguments.result
    result: Any = None
    if arguments.exact or arguments.estimate or not (arguments.spa or arguments.solver):
        marginals = partial(_true_marginals, exactly=arguments.exact)
        result = (_exact if task == "PR" else marginals)(model, arguments)
    if result is None and arguments.estimate:
        result = bo.estimate(model, arguments.rtol, arguments.seed, max_table=arguments.max_table)
    if bethe := result is None:
        result = _bethe(model, arguments)
    if task == "PR":
        numbers = [(result.log_z_bethe if bethe else result.log_z) / math.log(10)]
    elif result.marginals is None:
        raise ModelError("Z = 0, so there are no marginals")
    else:
        rows = result.marginals.values() if model.names.labels else result.marginals
        numbers = [len(rows), *(number for row in rows for number in (len(row), *row))]
    # The format has no place to say where the numbers come from.
    print(f"betheopt: {result}" + "\n  See --exact and --estimate." * bethe, file=sys.stderr)
    return f"{task}\n" + " ".join(f"{number:.12g}" for number in numbers)


def _study(models: dict[str, Any], arguments: Namespace, report: Report) -> None:
    """Compare solvers on the models or on their cone programs, or write those programs."""
    shared = {"tol": arguments.tol, "max_seconds": arguments.max_seconds}
    if arguments.command == "programs" or arguments.programs:
        models = {
            f"{name} {method} {number}": problem
            for name, model in models.items()
            for method in arguments.methods or ["primal"]
            for number, problem in enumerate(bo.programs(model, method, **shared))
        }
        if not models:
            raise ModelError("presolve settles the model, so it has no cone program")
    if arguments.command == "compare":
        options = {name: vars(arguments)[name] for name in COMPARE_OPTIONS}
        options |= {"methods": None} if arguments.programs else {}
        report.comparison(bo.compare(models, **shared, **options))
        return
    Path(arguments.to).mkdir(parents=True, exist_ok=True)
    for name, problem in models.items():
        bo.write_cbf(
            problem, path := Path(arguments.to, re.sub(r"\W+", "-", name).strip("-") + ".cbf")
        )
        report.program(path, problem.value)
