"""Tell a table's header, labels and totals from its data.

Text is a label. A row or column of numbers is data only if nothing sets it apart from the others.
Otherwise the reader asks, so a doubt stops the reading and never drops data.
"""

import re
from collections.abc import Iterator
from itertools import pairwise, takewhile
from typing import Any

import numpy as np
import pandas as pd

from betheopt.foundations.arrays import Floats
from betheopt.foundations.errors import ModelError
from betheopt.io.cells import is_name, is_number, is_text, numbers, preview
from betheopt.io.rows import ReadOptions, Row, usual_width

_TOTAL = re.compile(
    r"(?i)(.*[\W_])?(grand|sub|row|col)?(total|sum)s?([\W_].*)?|all|mean|average|gesamt|summe"
)
_NUMBERING = re.compile(r"(?i)(.*[\W_])?id|#|unnamed: 0|n[or]\.|n[°º]")  # never data
_IDENTIFIER = re.compile(r"(?i)#? ?(index|name|label|code|number|no|nr|row|site|species|year)?")
_MARKED_CORNER = re.compile(r"#.*(\b[Ii]d|ID)")  # such as QIIME's "#OTU ID", which leaves no doubt
_EDGE_HEADER = re.compile(r"(?i)(source,target|from,to|row,col(umn)?|i,j|u,v)(,\w+)?")
_EDGES = "pass edges=True if each line is a row, a column and perhaps a weight"


def read_table(rows: list[Row], options: ReadOptions) -> pd.DataFrame:
    """The labelled matrix in some rows, which have no titles or footer."""
    block = to_block(rows, options)
    cells, quoted = block.to_numpy(), np.array([row.quoted for row in rows])
    top = int(_has_header(cells, quoted[:, 1]) if options.header is None else options.header)
    if (left := options.label_columns) is None:
        unnamed = top and (not cells[0, 0] or _MARKED_CORNER.fullmatch(cells[0, 0]))
        left = len(list(takewhile(is_text, cells[top:].T))) or int(bool(unnamed))
    if not cells[top:, left:].size:
        raise ModelError(
            f"holds no numbers when read with header={bool(top)} and label_columns={left}; line "
            f"{block.index[-1]} has the cells [{preview(cells[-1])}]. If it is split wrongly, "
            f"pass delimiter=; or {_EDGES}"
        )
    values = values_in(block, top, left, options)
    floats = values.clip(-1e300, 1e300).astype(np.float64)  # Huge integers are only compared.
    if doubts := [*_doubts(block, floats, bool((quoted[top:] == [True, False]).all()), options)]:
        raise ModelError(". Also, ".join(doubts))
    labels, index = cells[top:, :left].copy(), None
    if left:
        for above, row in pairwise(labels):  # An outer label is written once for all its rows.
            np.copyto(row, above, where=np.logical_and.accumulate(row == ""))
        names = [name or None for name in cells[0, :left] * top]
        index = pd.MultiIndex.from_arrays([*labels.T], names=names)
        index = index if left > 1 else index.get_level_values(0)
    return pd.DataFrame(values, index, cells[0, left:].tolist() if top else None, values.dtype)


def to_block(rows: list[Row], options: ReadOptions) -> pd.DataFrame:
    """The cells by line and column, less empty columns at either side. Absent cells are empty."""
    table = [row.cells for row in rows]
    if options.header is not False and len(rows) > 1 and len(table[0]) + 1 == len(table[1]):
        # R writes no cell above the row labels.
        named = _is_labels(table[0]) and _is_labels([cells[0] for cells in table[1:]])
        sure = options.header or named or all(rows[0].quoted)
        if table[1][-1] and (sure if options.label_columns is None else options.label_columns):
            rows = [rows[0]._replace(cells=["", *table[0]]), *rows[1:]]
    width = usual_width(rows)
    for line, cells, *_ in (row for row in rows if any(row.cells[width:])):
        column = next(k for k in range(width, len(cells)) if cells[k])
        raise ModelError(
            f"line {line}, column {column + 1}: {cells[column][:40]!r} lies beyond the {width} "
            "columns of the other lines; if notes surround the table, leave them out with "
            "skip_rows=N or footer_rows=N"
        )
    padded = np.array([(row.cells + [""] * width)[:width] for row in rows], dtype=object)
    used = [column for column in range(width) if any(padded[:, column])]
    if (stop := used[-1] + 1 - (options.footer_columns or 0)) <= used[0]:
        raise ModelError(f"footer_columns={options.footer_columns} leaves no columns")
    block = pd.DataFrame(padded, [row.line for row in rows], range(1, width + 1), object)
    return block.iloc[:, used[0] : stop]


def _is_labels(cells: Any) -> bool:
    """Whether the cells are text, or the default labels of pandas or R: 0, 1, ... or 1, 2, ..."""
    return is_text(cells) or [*cells] in ([*map(str, range(k, k + len(cells)))] for k in (0, 1))


def _has_header(cells: np.ndarray, quoted: np.ndarray) -> bool:
    """Whether the first row is text, or numbers that the file itself marks as names."""
    first, side, marked = cells[0], cells[1:, 0], quoted[0] and not quoted[1:].any()
    if _MARKED_CORNER.fullmatch(first[0]) or (is_text(first) and is_text(first[len(first) > 1 :])):
        return True
    if len(set(first)) < len(first) or not len(side):
        return False
    if not first[0]:  # That could also be a missing value, so the labels must bear it out.
        return marked or is_text(side) or (_is_labels(side) and _is_labels(first[1:]))
    return marked and all(map(str.isdigit, first[1:])) and "," not in first[0]


def values_in(block: pd.DataFrame, top: int, left: int, options: ReadOptions) -> np.ndarray:
    """The values below and beside the labels. A bad cell may be a sign of more labels or notes."""
    cells = block.to_numpy()[top:, left:]
    try:
        return numbers(cells.ravel(), options.decimal, options.separator).reshape(cells.shape)
    except ValueError as error:
        fault, cell = error.args
    row, column = divmod(cells.ravel().tolist().index(cell), cells.shape[1])
    line, advice = block.index[top + row], ""
    if is_text(cells[:, column]) and len(cells) > 1 and column:
        advice = f". To leave that column out, pass footer_columns={cells.shape[1] - column}"
    elif row == 0 and top and not any(map(is_number, cells[0])):
        advice = f". A header must be one line; if it is this one, pass skip_rows={line - 1}"
    elif row == 0 and not top:
        advice = f". If that line is the header, pass header=True; if a title, skip_rows={line}"
    elif row == len(cells) - 1:
        advice = ". If that line holds totals or a note, pass footer_rows=1"
    if column == 0 and is_name(cell) and not options.edges:
        advice += f". If that column holds labels, pass label_columns={left + 1}"
    shown = f": {cell[:40]!r}" * bool(cell)
    raise ModelError(f"line {line}, column {block.columns[left + column]}{shown} {fault}{advice}")


def _doubts(
    block: pd.DataFrame, values: Floats, quoted: bool, options: ReadOptions
) -> Iterator[str]:
    """A question on each side of the numbers that stands out, and that no option has settled."""
    cells, (top, left) = block.to_numpy(), np.subtract(block.shape, values.shape)
    lines, columns, body = block.index[top:], block.columns[left:], cells[top:, left:]
    labels = [" ".join(filter(None, label)) for label in cells[top:, :left]] if left else []
    names = cells[0, left:].tolist() * top
    if options.separator != options.delimiter and _may_be_unseparated(body):
        yield (
            f"line {lines[0]} ({preview(body[0])}) may be digits with no separator; pass "
            f"delimiter='' if each digit is a cell, or delimiter={options.separator!r} if not"
        )
    listed = options.edges is None and options.label_columns is None
    if listed and (_EDGE_HEADER.fullmatch(",".join(cells[0])) or _may_be_edges(cells[top:])):
        yield f"this may be a list of edges; {_EDGES}, or edges=False if it is a matrix"
    if options.header is None:
        sign = "has no names above it, though the rows have names" * (not top and is_text(labels))
        if "" in names:
            yield (
                f"line {block.index[0]}, column {columns[names.index('')]} has no name; pass "
                f"header=True if that is the header, or skip_rows={block.index[0]} if it is a title"
            )
        elif sign := sign or _sign(values, labels, not top):
            yield (
                f"line {lines[0]} ({preview(cells[top])}) {sign}; pass "
                f"{f'skip_rows={lines[0] - 1} and ' * top}header=True if it names the columns, or "
                f"header={bool(top)}{' alone' * top} if it is data"
            )
    numbering = bool(left and top and _NUMBERING.fullmatch(names[0]))
    if options.label_columns is None or numbering:
        if sign := "is marked as text" * (quoted and not left) or _sign(values.T, names, not left):
            yield (
                f"column {columns[0]} ({preview(body[:, 0])}) {sign}; pass label_columns="
                f"{left + 1} if it names the rows, or "
                f"{'rename it' if numbering else f'label_columns={left}'} if it is data"
            )
        elif left > 1:
            yield f"the first {left} columns hold text; pass label_columns={left} if all are labels"
    for noun, option, places, own, sums in (
        ("line", "footer_rows", lines, labels, values),
        ("column", "footer_columns", columns, names, values.T),
    ):
        if getattr(options, option) is not None:
            continue
        if totals := [k for k, name in enumerate(own) if _TOTAL.fullmatch(name)]:
            yield (
                f"{noun} {places[totals[0]]} ({own[totals[0]]!r}) is labelled as totals; pass "
                f"{option}={len(places) - totals[0]} to stop before it, or {option}=0 if it is data"
            )
        elif sign := _sign(sums[::-1], own[::-1], False):
            yield f"{noun} {places[-1]} {sign}; pass {option}=1 to drop it, or {option}=0 if data"


def _sign(values: Floats, names: list[str], expected: bool) -> str:
    """What sets the first row apart from the others, if anything does.

    Each sign is rare in a row that is drawn as the others are. More is asked of it unless labels
    are `expected` on this side, and none have been found.
    """
    for name in {*names[:1]} - {*names[1:]}:
        lone = len(names) > 2 and is_name(name) and all(map(is_number, names[1:]))
        if lone or _IDENTIFIER.fullmatch(name) or _NUMBERING.fullmatch(name):
            return f"is called {name!r}" if name else "has no name"
    line, rest, size = values[0], values[1:], values.shape[1]
    if size < 2 or values.size < 6 or not rest.size or np.isin(values, (0, 1)).all():
        return ""
    whole, top = values % 1 == 0, np.abs(rest).max(axis=0)
    slack = 0 if whole.all() else 0.02  # Fractions are often summed before they are rounded.
    if (abs(line) > (1 + slack) * top).any() and np.allclose(rest.sum(axis=0), line, slack, 0):
        return "is the sum of the others"
    symmetric = any(np.array_equal(own, own.T) for own in (values, values[::-1])[: 2 - expected])
    if not whole[0].all() or (symmetric and (size < 4 or not expected)):
        return ""
    steps, ordered, far = np.diff(values), np.sort(values), np.abs(values) > 2 * top.max()
    # Data too may run 1, 2, 3. That tells only above a square, or a matrix of another kind.
    telling = line[0] == 0 or (line[0] == 1 and (len(rest) == size or top.max() == 1 or slack > 0))
    short = size < 5 and not (expected and (size == 4 or (telling and len(rest) > 1)))
    distinct = ((np.diff(ordered, prepend=-np.inf) > 0) & (ordered % 1 == 0)).sum(axis=1)
    varied = (2 if expected else 4) * max(distinct[1:])
    traits = {
        "counts up": (steps > 0 if size > 5 else steps == 1).all(axis=1) & (not short),
        "is a shuffled numbering": (np.diff(ordered) == 1).all(axis=1) & (size > 6),
        "looks like years": ((values >= 1800) & (values <= 2100)).all(axis=1),
        "is far above the others": far.all(axis=1) & (size > 3),
        "has larger numbers": (far.mean(axis=1) > 0.5) & (expected or top.max() == 1),
        "alone has distinct whole numbers": (distinct == size) & (size >= varied),
    }
    sign = next((sign for sign, held in traits.items() if held[0] and held[1:].mean() < 0.5), "")
    corner = expected and size > 4 and line[0] == 0 and line[2:].all()  # between two numberings
    return sign or (_sign(values[:, 1:], [], True) if corner else "")


def _may_be_unseparated(body: np.ndarray) -> bool:
    """Whether the first column has equally long runs of digits, as numbers seldom do."""
    run, column = rf"\d{{{max(len(body[0, 0]), 2)}}}", body[:, 0]
    telling = body.shape[1] == 1 or all(re.fullmatch("[01]{3,}", cell) for cell in column)
    padded = len(body[0, 0]) > 3 and any(cell[0] == "0" for cell in column)
    return len(body) > 1 and (telling or padded) and all(re.fullmatch(run, c) for c in column)


def _may_be_edges(cells: np.ndarray) -> bool:
    """Whether the first two columns of a narrow table pair up names or numbers that recur."""
    (rows, width), ends = cells.shape, cells[:, :2].T
    if not 2 <= width <= 3 + (rows > 7) or rows < 3 or set(ends.flat) <= {"0", "1"}:
        return False
    if not all(is_text(end) or all(map(str.isdecimal, end)) for end in ends):
        return False
    if is_text(ends[0]):
        return width < 4 and (len(set(ends[0])) < rows or is_text(ends[1]))
    distinct, fewest = len(set(zip(*ends, strict=True))) == rows, min(map(len, map(set, ends)))
    grouped = any(1 < len(set(end)) == 1 + (end[1:] != end[:-1]).sum() < rows - 1 for end in ends)
    weighted = width > 2 and rows > 3 and not all(map(str.isdecimal, cells[:, 2]))
    recurring = width < 4 and (rows > 20 or (rows > 5 and fewest <= 0.75 * rows))
    return (distinct and (grouped or weighted or recurring)) or (grouped and rows > 7)
