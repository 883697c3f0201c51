"""The command line's grammar."""

import re
from argparse import ArgumentParser, BooleanOptionalAction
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


def parser() -> ArgumentParser:
    top = ArgumentParser(
        prog="betheopt",
        description="Bethe partition functions and certified bounds, by convex optimisation.",
    )
    commands = top.add_subparsers(dest="command", required=True)
    permanent = commands.add_parser("permanent", help="the permanent of a nonnegative matrix")
    permanent.add_argument("file", help=_MATRIX_FILES)
    table = commands.add_parser("table", help="the number of 0/1 tables with given margins")
    table.add_argument(
        "file", nargs="?", help=f"a 0/1 matrix whose margins are taken: {_MATRIX_FILES}"
    )
    graph = commands.add_parser("graph", help="the partition function of a factor graph")
    graph.add_argument("file", help="a model in UAI format")
    compare = commands.add_parser(
        "compare", help="every formulation, solver and start on one model"
    )
    compare.add_argument("file", nargs="?", help="a matrix, for its permanent, or a .uai model")
    compare.add_argument("--table", action="store_true", help="take the matrix's margins instead")
    for command in (table, compare):
        for name, lines in (("--rows", "row"), ("--cols", "column")):
            command.add_argument(name, nargs="+", type=sums, metavar="SUM", help=f"{lines} sums")
    for command in (graph, compare):
        command.add_argument("--evidence", metavar="FILE", help="a UAI evidence file")
    for command in (permanent, table, graph):
        command.add_argument("--exact", action="store_true", help="compute Z, even if it is slow")
        command.add_argument("--marginals", action="store_true", help="print the marginals too")
        route = command.add_mutually_exclusive_group()
        route.add_argument("--solver", help="a CVXPY solver, such as CLARABEL or SCS")
        route.add_argument("--spa", action="store_true", help="use message passing alone")
    for command in (permanent, table):
        command.add_argument("--estimate", action="store_true", help="estimate Z by sampling")
        command.add_argument(
            "--rtol", type=float, default=0.01, help="the estimate's relative error"
        )
        command.add_argument("--seed", type=int, default=0, help="the estimate's random seed")
    for command in (permanent, table, graph, compare):
        command.add_argument(
            "--tol", type=float, default=1e-8, help="the goal for the relative gap"
        )
        command.add_argument("--json", action="store_true", help="print one JSON object")
    for command in (permanent, table, compare):
        reading = command.add_argument_group("reading the file")
        for name, settings in FILE_OPTIONS.items():
            reading.add_argument(f"--{name.replace('_', '-')}", **settings)
    return top


def sums(text: str) -> list[int]:
    """One sum, or several between commas."""
    return [int(word) for word in text.replace(",", " ").split()]


def as_flags(message: str) -> str:
    """A library message, with the keywords and verbs that it suggests spelled as flags."""
    message = message.replace("header=True", "--header").replace("header=False", "--no-header")
    keywords = "|".join([*FILE_OPTIONS, "solver"])
    message = re.sub(rf"\b({keywords})=", lambda m: f"--{m[1].replace('_', '-')} ", message)
    return re.sub(r"\bbo\.(estimate|exact|spa)\b", r"--\1", message)
