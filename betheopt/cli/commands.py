"""What each command computes."""

import json
import math
import sys
from argparse import Namespace
from contextlib import suppress
from typing import Any

import betheopt as bo
from betheopt.cli.arguments import as_flags
from betheopt.cli.inputs import kind_of, read_model
from betheopt.cli.report import Report
from betheopt.foundations.errors import ConvergenceError, ModelError, TooLargeError

_CHEAP_SECONDS = 0.3  # An exact value that is predicted to take less is given unasked.
_MEANINGS = {
    "permanent": "the permanent",
    "table": "the count of 0/1 tables with these margins",
    "graph": "the partition function",
}


def run(arguments: Namespace) -> str:
    """The text that the command prints."""
    report, kind = Report(), kind_of(arguments)
    model = read_model(kind, arguments, report)
    if arguments.result:
        return _competition_result(model, arguments)
    if arguments.command == "compare":
        report.comparison(bo.compare(model, tol=arguments.tol))
    else:
        _answer(model, kind, arguments, report)
    return json.dumps(report.data, allow_nan=False) if arguments.json else "\n".join(report.lines)


def _answer(model: Any, kind: str, arguments: Namespace, report: Report) -> None:
    """Z_B and a bracket; and then what was asked for, or else the best value of Z that is cheap."""
    graph, asked = kind == "graph", arguments.exact or arguments.estimate
    try:
        bethe = _bethe(model, arguments)
    except (ConvergenceError, TooLargeError) as error:
        if not (graph and asked):  # A graph's other verbs do not start from Z_B.
            raise
        bethe = None
        report.lines.append(f"There is no Bethe value: {as_flags(str(error))}")
    else:
        report.bethe(bethe, _MEANINGS[kind])
        if bethe.status == "infeasible":
            return
    options = {"max_table": arguments.max_table} if graph else {"bethe": bethe}
    report.bounds(bo.bounds(model, **options))
    exact = _exact(model, arguments, graph and arguments.marginals)
    if exact:
        report.exact(exact)
    if arguments.estimate:
        report.estimate(bo.estimate(model, arguments.rtol, arguments.seed, **options))
    if not exact and not asked:
        try:
            report.corrected(bo.corrected(model, **options))
        except ModelError:
            report.lines.append("No closer value of Z is cheap here: try --estimate or --exact.")
    if arguments.marginals and bethe:
        report.data["marginals"] = report.marginals("Bethe", bethe.marginals)
    if exact and exact.marginals is not None:
        report.data["exact"]["marginals"] = report.marginals("Exact", exact.marginals)


def _bethe(model: Any, arguments: Namespace) -> Any:
    if arguments.spa:
        return bo.spa(model, arguments.tol)
    return bo.solve(model, solver=arguments.solver, tol=arguments.tol)


def _exact(model: Any, arguments: Namespace, marginals: bool) -> Any:
    """The exact result if it was asked for, or if it is cheap and no estimate was. Else None."""
    if arguments.exact:
        return bo.exact(model, marginals, max_seconds=arguments.max_seconds)
    if not arguments.estimate:
        with suppress(TooLargeError):
            return bo.exact(model, marginals, max_seconds=arguments.max_seconds or _CHEAP_SECONDS)
    return None


def _competition_result(model: Any, arguments: Namespace) -> str:
    """A result file of the UAI competition: log10 Z for PR, or all marginals for MAR."""
    task, options = arguments.result, {"max_table": arguments.max_table}
    wants_bethe = (arguments.spa or arguments.solver) and not arguments.exact
    if not wants_bethe and (result := _exact(model, arguments, task == "MAR")):
        log_z, how = result.log_z, "exact"
    elif not arguments.estimate:
        result = _bethe(model, arguments)
        log_z, how = result.log_z_bethe, "the Bethe approximation; see --exact and --estimate"
    elif task == "PR":
        result = bo.estimate(model, arguments.rtol, arguments.seed, **options)
        log_z, how = result.log_z, f"an estimate, with a standard error of {result.stderr:.2%} in Z"
    else:
        result = bo.sample(model, int(max(arguments.rtol, 1e-12) ** -2), arguments.seed, **options)
        how = f"an estimate, from an effective {result.ess:,.0f} samples"
    if task == "PR":
        numbers = [log_z / math.log(10)]
    elif result.marginals is None:
        raise ModelError("Z = 0, so there are no marginals")
    else:
        rows = result.marginals.values() if model.names.labels else result.marginals
        numbers = [len(rows), *(number for row in rows for number in (len(row), *row))]
    print(f"betheopt: the result is {how}", file=sys.stderr)  # The format has no place for this.
    return f"{task}\n" + " ".join(f"{number:.12g}" for number in numbers)
