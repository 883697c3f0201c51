"""From a command's arguments to its model."""

from argparse import Namespace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import betheopt as bo
from betheopt.cli.arguments import FILE_OPTIONS
from betheopt.cli.report import Report
from betheopt.foundations.errors import ModelError
from betheopt.io.files import extension, naming

if TYPE_CHECKING:
    from betheopt.graphs.model.names import Names


def read_models(arguments: Namespace, report: Report) -> dict[str, Any]:
    """The models of a study, by name. The files and the flags tell their kinds."""
    models: dict[str, Any] = bo.models.suite(arguments.suite) if arguments.suite else {}
    for file in arguments.files or [None] * (not models):
        kind = "table" if arguments.table or arguments.presence else "permanent"
        if file and (arguments.rows or arguments.cols) and not arguments.table:
            kind = "assignment"
        elif file and extension(file) in (".uai", ".lg", ".bif"):
            kind = "graph"
        models[file or "table"] = read_model(kind, file, arguments, report)
    return models


def read_model(kind: str, file: Any, arguments: Namespace, report: Report) -> Any:
    """A "permanent", "table", "assignment" or "graph". What was read goes into the report."""
    margins = [[*chain(*sums or [])] for sums in (arguments.rows, arguments.cols)]
    if not all(margins) if file is None else any(margins) and kind != "assignment":
        raise ModelError("give either a FILE, or both --rows and --cols")
    if kind == "graph":
        report.graph(model := _graph(file, arguments))
        return model
    if arguments.evidence:
        raise ModelError("--evidence applies only to a UAI or BIF model")
    if file is None:
        if any(isinstance(own, tuple) for own in chain(*margins)):
            raise ModelError("a table's sums are numbers; betheopt assignment takes ranges")
        return bo.models.contingency_table(*margins)
    matrix: Any = bo.read_matrix(file, **{name: vars(arguments)[name] for name in FILE_OPTIONS})
    report.matrix(matrix)
    read, negative = report.lines[-1], (matrix < 0).sum().sum()
    if arguments.presence:
        if negative or (matrix != matrix).sum().sum():
            raise ModelError("--presence takes counts, but an entry is negative or missing")
        report.lines.append("Every positive entry is taken as 1.")
        matrix = matrix > 0
    try:
        if kind == "assignment":
            return bo.models.assignment(
                matrix, *(own if own[1:] else [*own, 1][0] for own in margins)
            )
        return (bo.models.fixed_margins if kind == "table" else bo.models.permanent)(matrix)
    except ModelError as error:
        counts = kind == "table" and not arguments.presence and not negative
        advice = " To take every positive entry as 1, add --presence." * counts
        raise type(error)(f"{error} (counting from 0). {read}{advice}") from error


def _graph(path: str, arguments: Namespace) -> "bo.FactorGraph":
    from betheopt.io.uai import read_evidence

    if extension(path) != ".bif":
        model = bo.read_uai(path, order=arguments.order)
    elif arguments.order:
        raise ModelError("--order applies only to a UAI model")
    else:
        model = bo.read_bif(path)
    names = model.names
    files = [item for item in arguments.evidence if "=" not in item or Path(item).is_file()]
    if arguments.sample is not None and not files:
        raise ModelError("--sample applies only to an evidence file")
    for file in files:
        seen = {}
        with naming(file):
            for i, state in read_evidence(file, arguments.sample).items():
                if i >= len(names.sizes) or state >= names.sizes[i]:
                    raise ModelError(f"the model has no variable {i} with a state {state}")
                seen[names.label(i)] = names.states_of(i)[state]  # It numbers even a BIF's names.
        model = model.condition(seen)
    for pair in chain(*(item.split(",") for item in arguments.evidence if item not in files)):
        model = model.condition(_observation(names, pair))
    return model


def label_of(names: "Names", name: str) -> Any:
    """A variable as the model knows it. Those of a UAI file are numbers."""
    return int(name) if names.labels is None and name.isdecimal() else name


def _observation(names: "Names", pair: str) -> dict[Any, Any]:
    """The evidence in NAME=STATE, or in NAME=L1:L2:... with a likelihood for each state."""
    name, equals, state = (part.strip() for part in pair.partition("="))
    if not equals:
        raise ModelError(f"evidence is NAME=STATE, or NAME=L1:L2:... for likelihoods, not {pair!r}")
    if state in names.states_of(names.number(label := label_of(names, name))):
        return {label: state}
    try:
        return {label: [*map(float, state.split(":"))] if ":" in state else int(state)}
    except ValueError:
        return {label: state}
