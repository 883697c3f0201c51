"""The command line's grammar."""

import re
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Sequence
from typing import Any

# The options of `read_matrix`, each of which is a flag.
FILE_OPTIONS: dict[str, dict[str, Any]] = {
    "header": {"action": BooleanOptionalAction, "help": "whether the first row names the columns"},
    "label_columns": {
        "type": int,
        "metavar": "N",
        "help": "columns on the left that name the rows",
    },
    "footer_rows": {"type": int, "metavar": "N", "help": "rows at the bottom to leave out"},
    "footer_columns": {"type": int, "metavar": "N", "help": "columns on the right to leave out"},
    "skip_rows": {"type": int, "metavar": "N", "help": "lines at the top to leave out"},
    "delimiter": {"help": "the character between cells"},
    "decimal": {"help": "the decimal mark"},
    "sheet": {"help": "the worksheet of an .xlsx file"},
    "encoding": {"help": "the text encoding, if not UTF-8"},
}
_MATRIX_FILES = "CSV, TSV, spaced text, .xlsx, .npy or Matrix Market"
_EVIDENCE = "observed states, or NAME=L1:L2:... for likelihoods, or a UAI evidence file"
_RESULT = "print a result file of the UAI competition: log10 Z, or the marginals"


def parse(argv: Sequence[str] | None) -> Namespace:
    """The arguments of a command. Those that it lacks have their defaults too."""
    top = ArgumentParser(
        prog="betheopt",
        description="Bethe partition functions and certified bounds, by convex optimisation.",
    )
    commands = top.add_subparsers(dest="command", required=True)
    permanent = commands.add_parser("permanent", help="the permanent of a nonnegative matrix")
    permanent.add_argument("file", help=_MATRIX_FILES)
    table = commands.add_parser("table", help="the number of 0/1 tables with given margins")
    table.add_argument("file", nargs="?", help=f"a 0/1 matrix, for its margins: {_MATRIX_FILES}")
    graph = commands.add_parser("graph", help="the partition function of a graphical model")
    graph.add_argument("file", help="a model in UAI or BIF format")
    compare = commands.add_parser("compare", help="every formulation, solver and start on a model")
    compare.add_argument(
        "file", nargs="?", help="a matrix, for its permanent, or a graphical model"
    )
    compare.add_argument("--table", action="store_true", help="take the matrix's margins instead")
    for command in table, compare:
        add = command.add_argument
        add("--rows", nargs="+", type=sums, metavar="SUM", help="row sums")
        add("--cols", nargs="+", type=sums, metavar="SUM", help="column sums")
        add("--presence", action="store_true", help="take every positive entry as 1")
    for command in graph, compare:
        add = command.add_argument
        add("--evidence", action="append", default=[], metavar="NAME=STATE", help=_EVIDENCE)
        add("--sample", type=int, metavar="N", help="which sample of an evidence file, from 0")
        add("--order", choices=("uai", "pgmpy", "pyagrum"), help="whose order a UAI file is in")
    for command in permanent, table, graph:
        add = command.add_argument
        add("--exact", action="store_true", help="compute Z, even if it is slow")
        add("--max-seconds", type=float, metavar="S", help="the longest that an exact Z may take")
        add("--estimate", action="store_true", help="estimate Z by sampling")
        add("--rtol", type=float, default=0.01, help="the estimate's relative error")
        add("--seed", type=int, default=0, help="the estimate's random seed")
        add("--marginals", action="store_true", help="print the marginals too")
        route = command.add_mutually_exclusive_group()
        route.add_argument("--solver", help="a CVXPY solver, such as CLARABEL or SCS")
        route.add_argument("--spa", action="store_true", help="use message passing alone")
    graph.add_argument("--max-table", type=int, metavar="N", help="the size of a mini-bucket")
    for command in permanent, table, graph, compare:
        command.add_argument(
            "--tol", type=float, default=1e-8, help="the goal for the relative gap"
        )
        output = command.add_mutually_exclusive_group()
        output.add_argument("--json", action="store_true", help="print one JSON object")
        if command is graph:
            output.add_argument("--result", type=str.upper, choices=("PR", "MAR"), help=_RESULT)
        else:
            reading = command.add_argument_group("reading a matrix")
            for name, settings in FILE_OPTIONS.items():
                reading.add_argument(f"--{name.replace('_', '-')}", **settings)
    top.set_defaults(rows=None, cols=None, presence=False, evidence=[], result=None)
    arguments, rest = top.parse_known_args(argv)
    # More pairs may follow one --evidence. With nargs="+" it would swallow the model's file too.
    if rest and not (arguments.evidence and all(re.match(r"[^-].*=", word) for word in rest)):
        top.error(f"unrecognized arguments: {' '.join(rest)}")
    arguments.evidence += rest
    return arguments


def sums(text: str) -> list[int]:
    """One sum, or several between commas."""
    return [int(word) for word in text.replace(",", " ").split()]


def as_flags(message: str) -> str:
    """A library message, with the keywords and verbs that it suggests spelled as flags."""
    message = message.replace("header=True", "--header").replace("header=False", "--no-header")
    keywords = "|".join([*FILE_OPTIONS, "solver", "sample", "order", "max_seconds", "max_table"])
    message = re.sub(rf"\b({keywords})=", lambda m: f"--{m[1].replace('_', '-')} ", message)
    return re.sub(r"\bbo\.(estimate|exact|spa)\b", r"--\1", message)
