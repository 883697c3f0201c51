"""Bayesian networks in the Bayesian Interchange Format."""

import math
import re
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter

import numpy as np

from betheopt.foundations.arrays import Floats
from betheopt.foundations.errors import ModelError, TooLargeError
from betheopt.graphs.model.factor_graph import Evidence, FactorGraph
from betheopt.io.files import FilePath, naming, read_text
from betheopt.io.weights import check_distributions, entries_of

MAX_TABLE = 2**26

_QUOTED = r'"[^"\n]*"'
_COMMENT = r"(?<!:)//.*|/\*(?s:.*?)(?:\*/|\Z)"
# A property runs to its semicolon, but if that is missing it must not swallow a row.
_ROW = r"\n[ \t]*(?:\(.*\)|table|default)[-+\s\d.,eE]+;"
_PROPERTY = rf"property\b(?>{_QUOTED}|\{{.*?\}}|(?!{_ROW})[^;{{}}])*;"
_IGNORED = re.compile(rf"({_QUOTED})|{_COMMENT}|([{{;])(?:(?>\s|{_COMMENT})*{_PROPERTY})+")
_UNBRACED = rf"(?>(?:[^{{}}\x22]+|{_QUOTED}|\x22)*)"
_BLOCK = re.compile(rf"({_UNBRACED})\{{({_UNBRACED}(?:\{{{_UNBRACED}\}}{_UNBRACED})*)\}}")
# Free text may stand between blocks, so the last line that starts with a keyword is the head.
_HEAD = re.compile(r"(.*\n|)[ \t;]*(network|variable|probability)\b(.*)", re.DOTALL)
_SPLITTERS = [  # at spaces too, or only at commas; and then with what is in brackets kept whole
    re.compile(rf'{_QUOTED}|(?:{whole}[^\s,"])(?:{whole}[^{spaces},"])*')
    for whole in ("", r"[][(][^][()]*[][)]|")
    for spaces in (r"\s", "")
]
_TYPE = re.compile(r"\s*type\s+discrete\s*\[\s*(\d{1,9})\s*\]\s*\{(.*)\}[\s;]*", re.DOTALL)
_ENTRY = re.compile(r"(?:(table|default)|\(([^;]*)\))([^;()]*);|([^\s;].*)")


def read_bif(path: FilePath, evidence: Evidence | None = None) -> FactorGraph:
    """The Bayesian network in a BIF file, as bnlearn, pgmpy, pyAgrum and JavaBayes write them.

    Args:
        path: The file, which may be compressed (.gz, .bz2 or .xz).
        evidence: A dict as for `FactorGraph.condition`. Z is then its probability.

    Returns:
        A model with the file's names of variables and states. It has a factor on
        (parents..., child) for each `probability` block, in the file's order.

    Raises:
        ModelError: If the file is damaged, a distribution is missing or does not add up to 1, or
            the arrows form a cycle. The message names the line.

    Example:
        >>> import pathlib, tempfile
        >>> import betheopt as bo
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "coin.bif")
        ...     _ = path.write_text(
        ...         "variable coin { type discrete [2] { heads, tails }; }"
        ...         "probability (coin) { table 0.6, 0.4; }"
        ...     )
        ...     bo.map_state(bo.read_bif(path)).configuration
        {'coin': 'heads'}
    """
    with naming(path):
        model = _network(read_text(path))
    return model if evidence is None else model.condition(evidence)


def _network(text: str) -> FactorGraph:
    states: dict[str, list[str]] = {}
    tables: dict[str, tuple[list[str], Floats]] = {}
    # Variables first, as a file may declare one after its use.
    for line, kind, head, body in sorted(_blocks(text), key=lambda block: block[1] != "variable"):
        try:
            if kind == "variable":
                if (name := head.strip().strip('"')) in states:
                    raise ModelError(f"variable {name!r} is declared twice")
                states[name] = _states(name, body)
            elif kind == "probability":
                child, *parents = _family(head, states)
                if child in tables:
                    raise ModelError(f"{child!r} has a second probability block")
                tables[child] = [*parents, child], _table(child, parents, body, states)
        except ModelError as error:
            raise type(error)(f"line {line}: {error}") from None
    if not states:
        raise ModelError("declares no variable")
    for name in (name for name in states if name not in tables):
        raise ModelError(f"variable {name!r} has no probability block")
    try:
        TopologicalSorter({child: scope[:-1] for child, (scope, _) in tables.items()}).prepare()
    except CycleError as error:
        raise ModelError(f"the arrows form a cycle: {' -> '.join(error.args[1])}") from None
    return FactorGraph(states, tables.values())


def _blocks(text: str) -> Iterator[tuple[int, str, str, str]]:
    """Each block's line, its keyword, what follows that, and what is between its braces."""
    if text.lstrip().startswith("<"):
        raise ModelError("is XML; load it with pgmpy or pyAgrum, for bo.from_pgmpy or from_pyagrum")
    # Comments and properties may hold any punctuation, so they go first. Their lines stay.
    text = _IGNORED.sub(lambda own: (own[1] or own[2] or " ") + "\n" * own[0].count("\n"), text)
    position, line = 0, 1
    while (block := _BLOCK.match(text, position)) and (head := _HEAD.fullmatch(block[1])):
        yield line + head[1].count("\n"), head[2], head[3], block[2]
        position, line = block.end(), line + block[0].count("\n")
    if rest := re.search(r"(?m)^.*[{}].*|^ *variable +\S+\s*\Z", text[position:]):
        line += text.count("\n", position, position + rest.start())
        raise ModelError(f"line {line}: {rest[0][:40]!r} is no whole variable or probability block")


def _names(text: str, count: int | None = None) -> list[str]:
    """The names in a list, split in the first way that gives `count` of them."""
    for pattern in _SPLITTERS:
        if count in (None, len(names := pattern.findall(text))):
            break
    return [name.strip().strip('"') for name in names]


def _states(name: str, body: str) -> list[str]:
    if not (declared := _TYPE.fullmatch(body)):
        raise ModelError(f"variable {name!r} needs a type such as 'type discrete [2] {{a, b}};'")
    count = int(declared[1])
    states = _names(declared[2], count)
    if not 0 < count == len(states) == len(set(states)):
        raise ModelError(f"variable {name!r} declares {count} distinct states, but has {states}")
    return states


def _family(head: str, states: dict[str, list[str]]) -> list[str]:
    """The child, and then its parents."""
    listed = head.strip().removeprefix("(").removesuffix(")").replace("|", ",")
    family = [name.strip().strip('"') for name in listed.split(",")]
    if not all(name in states for name in family):
        family = _names(listed)
    for name in (name for name in family or [""] if name not in states):
        raise ModelError(f"variable {name[:40]!r} is not declared")
    return family


def _table(child: str, parents: list[str], body: str, states: dict[str, list[str]]) -> Floats:
    """P(child | parents), with the child on the last axis."""
    *shape, size = (len(states[name]) for name in [*parents, child])
    if math.prod(shape) * size > MAX_TABLE or len(shape) >= 32:
        raise TooLargeError(f"{child!r} has over {MAX_TABLE:,} probabilities, or over 31 parents")
    numbers = [{state: number for number, state in enumerate(states[name])} for name in parents]
    heads, spelled = [], []
    for whole, listed, words, stray in _ENTRY.findall(body):
        if stray:
            raise ModelError(f"in the table of {child!r}, cannot read {stray[:40]!r}")
        heads.append(whole or f"row ({listed.strip()})")
        spelled.append(words.replace(",", " ").split())

    def what(k: int) -> str:
        return f"the {heads[k][:60]} of {child!r}"

    rows, values = math.prod(shape), entries_of(spelled, what)
    source = np.full(shape, -1)  # which row of `values` each distribution is
    for k, (head, words) in enumerate(zip(heads, spelled, strict=True)):
        if len(words) != (needed := size * rows if head == "table" else size):
            raise ModelError(f"{what(k)} has {len(words)} entries, where {needed} are needed")
        if head == "table":  # Here the child varies slowest.
            if len(heads) > 1:
                raise ModelError(f"{what(k)} is whole, so nothing may stand beside it")
            values, source = values.reshape(size, rows).T, np.arange(rows).reshape(shape)
        elif head == "default":
            if "default" in heads[:k]:
                raise ModelError(f"{what(k)} is given twice")
        else:
            given = _names(head[5:-1], len(parents))
            index = tuple(own.get(name, -1) for own, name in zip(numbers, given, strict=False))
            if len(given) != len(parents) or -1 in index:
                raise ModelError(f"{what(k)} must name one state of each of {parents}")
            if source[index] >= 0:
                raise ModelError(f"{what(k)} repeats an earlier entry")
            source[index] = k
    source[source < 0] = heads.index("default") if "default" in heads else -1
    table = np.vstack([values.reshape(-1, size), np.zeros(size)])[source]
    check_distributions(table, [*parents, child], states)
    return table
