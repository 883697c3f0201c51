"""Delimited text and workbooks, as rows of text cells that remember their line numbers."""

import csv
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice, takewhile
from pathlib import Path
from statistics import multimode
from typing import Any, NamedTuple

from betheopt.foundations.errors import ModelError
from betheopt.io.cells import is_name, is_number

_DELIMITERS = "\t;, "  # in order of preference
_VOTERS = 20


class Row(NamedTuple):
    line: int
    cells: list[str]
    quoted: bool  # The file marks the cells as text, whatever they spell.
    marked: bool = False  # The line starts as a comment does.


def split_text(
    text: str, skip_rows: int, delimiter: str | None, decimal: str | None
) -> tuple[list[Row], str]:
    """The rows that are neither empty nor comments, and the delimiter."""
    if text.startswith("%%MatrixMarket"):
        raise ModelError("is a Matrix Market file, so its name must end in .mtx")
    lines = list(enumerate(text.split("\n"), start=1))[skip_rows:]
    if delimiter is None:
        delimiter = _elect_delimiter(lines, _DELIMITERS.replace("," if decimal == "," else "", ""))
    elif len(delimiter) != 1 or delimiter in '"\r\n':
        raise ModelError(f"delimiter={delimiter!r} must be one character, and not a quote")
    return _without_comments(list(_rows(lines, delimiter)), delimiter), delimiter


def usual_width(rows: list[Row]) -> int:
    return max(multimode(len(row.cells) for row in rows), default=0)


def _rows(lines: list[tuple[int, str]], delimiter: str) -> Iterator[Row]:
    """The rows that are not empty. A quoted cell may go on over several lines."""
    remaining = (
        (number, (line.replace("\t", " ").strip() if delimiter == " " else line.rstrip(" ")) + "\n")
        for number, line in lines
    )
    for number, line in remaining:
        # A comment may hold a lone quote, which must not swallow the next line.
        marked = line.lstrip().startswith(("#", "%"))
        source = chain([line], () if marked else (later for _, later in remaining))
        reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True, strict=not marked)
        try:
            cells = [cell.strip() for cell in next(reader)]
        except csv.Error as error:
            raise ModelError(f"line {number} has a stray quote or a huge cell ({error})") from error
        ends = line.strip(delimiter + " \n")
        if any(cells):
            yield Row(number, cells, ends[:1] == ends[-1:] == '"', marked)


def _elect_delimiter(lines: list[tuple[int, str]], candidates: str) -> str:
    """The first rows with digits each vote for the delimiter that leaves the least text."""
    numbered = (number for number, line in lines if re.match(r"(?!\s*[#%]).*?\d", line))
    last = next(islice(numbered, _VOTERS, None), math.inf)
    leftovers: dict[int, dict[str, int]] = defaultdict(dict)
    for candidate in candidates:
        with suppress(ModelError):
            for row in takewhile(lambda row: row.line <= last, _rows(lines, candidate)):
                numbers = [is_number(cell) for cell in row.cells if cell]
                if row.cells[1:] and any(numbers) and not (row.marked and numbers.count(False) > 1):
                    leftovers[row.line][candidate] = numbers.count(False)
    votes = Counter(min(texts, key=texts.__getitem__) for texts in leftovers.values())
    return max(candidates, key=votes.__getitem__)


def _without_comments(rows: list[Row], delimiter: str) -> list[Row]:
    """A line that starts with # or % is a comment, unless it fits as a row or as the header."""
    numeric = [row for row in rows if any(map(is_number, row.cells))]
    plain = [row for row in numeric if not row.marked] or numeric
    if not plain or not any(row.marked for row in rows):
        return [row for row in rows if not row.marked]
    width, labelled = usual_width(plain), any(is_name(row.cells[0]) for row in plain)
    full = (
        row for row in rows if not row.marked and sum(map(bool, row.cells)) >= max(width - 1, 2)
    )
    header = next((row.line for row in full if row.line < plain[0].line), 0)

    def is_data(row: Row) -> bool:
        values = list(takewhile(lambda cell: not is_name(cell), row.cells[:0:-1]))
        # Prose between spaces has a row's shape too often, so more is asked of it.
        enough = width - 1 if delimiter == " " else 1 if len(row.cells) == width else width / 2
        is_label = labelled or re.fullmatch(r".(\w.*|\D+)", row.cells[0])
        return len(values) >= enough and bool(is_label and re.search(r"\w", "".join(values)))

    kept = {row.line for row in rows if not row.marked or (row.line > header and is_data(row))}
    start = next((row.line for row in numeric if row.line in kept), 0)
    for line, cells, *_ in [row for row in rows if row.line < start and not header][-1:]:
        if len(cells) == width > 1 and all(cells) and (delimiter != " " or cells[0][1:].isalnum()):
            kept.add(line)
    return [row for row in rows if row.line in kept]


def read_workbook(path: Path, skip_rows: int, sheet: str | None) -> list[Row]:
    """The rows of one worksheet. Formulas give the values saved with them."""
    try:
        from openpyxl import load_workbook
    except ImportError as error:
        raise ModelError("reading .xlsx needs openpyxl, of the 'excel' extra") from error
    with path.open("rb") as file:
        try:
            book = load_workbook(file, read_only=True, data_only=True)
            sheets = {s.title: _sheet_rows(s) for s in book.worksheets if sheet in (None, s.title)}
        except Exception as error:  # openpyxl lets every kind of zip and XML error through
            raise ModelError(f"is damaged, or not an .xlsx workbook ({error})") from error
    if not sheets:
        raise ModelError(f"sheet={sheet!r} is not one of {book.sheetnames}")
    filled = [name for name in sheets if any(any(map(is_number, r.cells)) for r in sheets[name])]
    if len(filled) > 1:
        raise ModelError(f"has numbers on {filled}; choose one, as in sheet={filled[0]!r}")
    return [row for name in filled for row in sheets[name] if row.line > skip_rows]


def _sheet_rows(worksheet: Any) -> list[Row]:
    worksheet.reset_dimensions()  # Some programs declare too few cells, or far too many.
    rows = []
    for line, values in enumerate(worksheet.values, start=1):
        if any(cells := ["" if value is None else str(value).strip() for value in values]):
            rows.append(Row(line, cells, all(isinstance(value, str | None) for value in values)))
    # A workbook does not store the empty cells that end a row.
    width = max((len(row.cells) for row in rows), default=0)
    return [row._replace(cells=row.cells + [""] * (width - len(row.cells))) for row in rows]
