"""The command line's grammar."""

import json
import re
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Sequence
from typing import Any

_COUNT: dict[str, Any] = {"type": int, "metavar": "N"}
_SWITCH: dict[str, Any] = {"action": "store_true"}
_EITHER: dict[str, Any] = {"action": BooleanOptionalAction}


def listed(text: str) -> list[str]:
    """Words between commas."""
    return [word.strip() for word in text.split(",") if word.strip()]


def sums(text: str) -> list[Any]:
    """Whole numbers or ranges such as 0:6, between commas or spaces."""
    ends = (tuple(map(int, word.split(":"))) for word in text.replace(",", " ").split())
    return [own if len(own) > 1 else own[0] for own in ends]


def json_object(text: str) -> dict[str, Any]:
    """Options in JSON."""
    return {**json.loads(text)}


# The options of `read_matrix` and of `compare`, each of which is a flag.
FILE_OPTIONS = {
    "header": _EITHER | {"help": "whether the first row names the columns"},
    "label_columns": _COUNT | {"help": "columns on the left that name the rows"},
    "footer_rows": _COUNT | {"help": "rows at the bottom to leave out"},
    "footer_columns": _COUNT | {"help": "columns on the right to leave out"},
    "skip_rows": _COUNT | {"help": "lines at the top to leave out"},
    "delimiter": {"help": "the character between cells, or '' if each digit is one"},
    "decimal": {"help": "the decimal mark"},
    "sheet": {"help": "the worksheet of a workbook"},
    "encoding": {"help": "the text encoding, if not UTF-8"},
    "edges": _EITHER | {"help": "whether each line is a row, a column and perhaps a weight"},
}
COMPARE_OPTIONS: dict[str, dict[str, Any]] = {
    "methods": {"type": listed, "help": "primal, dual or primal,dual"},
    "solvers": {"type": listed, "help": "such as CLARABEL,SCS"},
    "starts": {"type": listed, "default": "cold", "help": "cold, warm or cold,warm"},
    "repeats": _COUNT | {"default": 1, "help": "how often to time each run"},
    "tuned": _SWITCH | {"help": "use our settings and retries, not the solvers' own"},
    "solver_opts": {"type": json_object, "help": 'JSON, such as {"SCS": {"scale": 1}}'},
    "polish": _EITHER | {"default": True, "help": "whether we add the last digits"},
    "working_set": _SWITCH | {"help": "leave negligible cells out of the programs"},
    "max_iters": _COUNT | {"help": "the most programs in a run"},
    "verbose": _SWITCH | {"help": "print each step"},
}
_COMMANDS = {
    "permanent": "the permanent of a nonnegative matrix",
    "table": "the number of 0/1 tables with given margins",
    "assignment": "the total weight of the 0/1 matrices with given loads",
    "graph": "the partition function of a graphical model",
    "compare": "each formulation and cone solver, on some models",
    "programs": "write the cone programs of some models as CBF files",
    "precompile": "compile every kernel now, so that no later run waits",
}
_MATRIX = "CSV or other text, a workbook, .npy or Matrix Market"
_EVIDENCE = "observed states, or NAME=L1:L2:... for likelihoods, or a UAI evidence file"
_RESULT = "print a result file of the UAI competition: log10 Z, or the marginals"


def parse(argv: Sequence[str] | None) -> Namespace:
    """The arguments of a command. Those that it lacks have their defaults too."""
    top = ArgumentParser(
        prog="betheopt",
        description="Bethe partition functions and certified bounds, by convex optimisation.",
    )
    commands = top.add_subparsers(dest="command", required=True)
    permanent, table, assignment, graph, compare, programs, _ = (
        commands.add_parser(name, help=job, description=job) for name, job in _COMMANDS.items()
    )
    permanent.add_argument("file", help=_MATRIX)
    table.add_argument("file", nargs="?", help=f"a 0/1 matrix, for its margins: {_MATRIX}")
    assignment.add_argument("file", help=f"the weights: {_MATRIX}")
    graph.add_argument("file", help="a model in UAI or BIF format")
    for add in compare.add_argument, programs.add_argument:
        add("files", nargs="*", help="matrices, for their permanents, or graphical models")
        add("--table", **_SWITCH, help="take each matrix's margins instead")
        add("--suite", **_COUNT, help="take the models of bo.models.suite(N)")
    for add in (command.add_argument for command in (table, assignment, compare, programs)):
        add("--rows", nargs="+", type=sums, metavar="SUM", help="row sums, or ranges LOW:HIGH")
        add("--cols", nargs="+", type=sums, metavar="SUM", help="the same for the columns")
        add("--presence", **_SWITCH, help="take every positive entry as 1")
    for add in graph.add_argument, compare.add_argument, programs.add_argument:
        add("--evidence", action="append", default=[], metavar="NAME=STATE", help=_EVIDENCE)
        add("--sample", **_COUNT, help="which sample of an evidence file, from 0")
        add("--order", choices=("uai", "pgmpy", "pyagrum"), help="whose order a UAI file is in")
    for command in permanent, table, assignment, graph:
        add, route = command.add_argument, command.add_mutually_exclusive_group()
        add("--exact", **_SWITCH, help="compute Z and the marginals exactly, even if that is slow")
        add("--estimate", **_SWITCH, help="sample them, even if that is slow")
        add("--rtol", "--atol", type=float, default=0.01, help="the goal for standard errors")
        add("--seed", type=int, default=0, help="the random seed")
        add("--marginals", **_SWITCH, help="print the true marginals, or Bethe's if they are slow")
        add("--bethe-marginals", **_SWITCH, help="print the Bethe marginals")
        route.add_argument("--solver", help="a CVXPY solver, such as CLARABEL or SCS")
        route.add_argument("--spa", **_SWITCH, help="use message passing alone")
    graph.add_argument("--max-table", **_COUNT, help="the size of a mini-bucket")
    graph.add_argument("--query", type=listed, help="print only Z and the joint of NAME,NAME,...")
    compare.add_argument("--programs", **_SWITCH, help="give every solver the same cone programs")
    for name, settings in COMPARE_OPTIONS.items():
        compare.add_argument(_flag(name), **settings)
    programs.add_argument("--to", required=True, metavar="FOLDER", help="where to write them")
    programs.add_argument("--methods", **COMPARE_OPTIONS["methods"])
    for command in permanent, table, assignment, graph, compare, programs:
        add, output = command.add_argument, command.add_mutually_exclusive_group()
        add("--tol", type=float, default=1e-8, help="the goal for the relative gap")
        add("--max-seconds", type=float, metavar="S", help="for Z, true marginals, or a solver")
        output.add_argument("--json", **_SWITCH, help="print one JSON object")
        if command is graph:
            output.add_argument("--result", type=str.upper, choices=("PR", "MAR"), help=_RESULT)
        else:
            reading = command.add_argument_group("reading a matrix")
            for name, settings in FILE_OPTIONS.items():
                reading.add_argument(_flag(name), **settings)
    top.set_defaults(rows=None, cols=None, presence=False, evidence=[], result=None, query=None)
    arguments, rest = top.parse_known_args(argv)
    # More pairs may follow one --evidence. With nargs="+" it would swallow the model's file too.
    if rest and not (arguments.evidence and all(re.match(r"[^-].*=", word) for word in rest)):
        top.error(f"unrecognized arguments: {' '.join(rest)}")
    arguments.evidence += rest
    return arguments


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def as_flags(message: str) -> str:
    """A library message, with the keywords and verbs that it suggests spelled as flags."""
    message = re.sub(
        r"\b(header|edges)=(?:True|(False))", lambda m: _flag("no-" * bool(m[2]) + m[1]), message
    )
    others = "solver|sample|order|max_seconds|max_table"
    keywords = "|".join([*FILE_OPTIONS, *COMPARE_OPTIONS, others])
    message = re.sub(rf"\b({keywords})=", lambda m: f"{_flag(m[1])} ", message)
    return re.sub(r"\bbo\.(?:true_)?(estimate|exact|spa|marginals)\b", r"--\1", message)
