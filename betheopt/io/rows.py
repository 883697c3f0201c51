"""Delimited text and workbooks, as rows of text cells that remember their line numbers."""

import csv
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from itertools import chain, compress, islice, takewhile
from statistics import multimode
from typing import Any, NamedTuple

from betheopt.foundations.errors import ModelError
from betheopt.io.cells import is_name, is_number

_DELIMITERS = "\t;,| "  # in order of preference
_VOTERS = 20  # rows


class ReadOptions(NamedTuple):
    """Those of `read_matrix`. `separator` is the delimiter in use, given or found."""

    header: bool | None
    label_columns: int | None
    footer_rows: int | None
    footer_columns: int | None
    delimiter: str | None
    decimal: str | None
    edges: bool | None
    separator: str | None = None


class Row(NamedTuple):
    line: int
    cells: list[str]
    quoted: tuple[bool, bool]  # Whether the file marks the first and the last cell as text.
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
    elif len(delimiter) > 1 or delimiter in ('"', "\r", "\n"):
        raise ModelError(f"delimiter={delimiter!r} must be one character, and not a quote")
    rows = list(_rows(lines, delimiter or " "))
    for row in () if delimiter else rows:
        row.cells[:] = chain(*(cell if cell.isdecimal() else [cell] for cell in row.cells))
    marked = any(row.marked for row in rows)
    return _without_comments(rows, delimiter or " ") if marked else rows, delimiter


def below_titles(rows: list[Row], delimiter: str | None) -> list[Row]:
    """The rows from the first that is more than one piece of text."""
    width = usual_width(rows)
    for start, (_, cells, *_) in enumerate(rows):
        filled = [cell for cell in cells if cell]
        if delimiter in (" ", "") and len(cells) not in (width - 1, width):
            title = is_name(filled[0]) and is_name(filled[-1])
        else:
            title = len(filled) == 1 and is_name(filled[0]) and width > (1 if cells[0] else 2)
        if not title:
            return rows[start:]
    raise ModelError("holds no rows of numbers")


def usual_width(rows: list[Row]) -> int:
    return max(multimode(len(row.cells) for row in rows), default=0)


def _rows(lines: list[tuple[int, str]], delimiter: str) -> Iterator[Row]:
    """The rows that are not empty. A quoted cell may go on over several lines."""
    spaced = delimiter == " "
    remaining = ((k, line.replace("\t", " ").strip() if spaced else line) for k, line in lines)
    for number, line in remaining:
        cells, quoted = line.split(None if spaced else delimiter), (False, False)
        marked = line.lstrip().startswith(("#", "%"))
        if '"' in line:  # A comment may hold a lone one, which must not swallow the next line.
            source = chain([line], () if marked else (later for _, later in remaining))
            fed, ends = (own.rstrip(" ") + "\n" for own in source), line.strip(delimiter + " ")
            reader = csv.reader(fed, delimiter=delimiter, skipinitialspace=True, strict=not marked)
            try:
                cells, quoted = next(reader), (ends[:1] == '"', ends[-1:] == '"')
            except csv.Error as error:
                raise ModelError(f"line {number} has a stray quote ({error})") from error
        if any(cells := [*map(str.strip, cells)]):
            yield Row(number, cells, quoted, marked)


def _elect_delimiter(lines: list[tuple[int, str]], candidates: str) -> str:
    """The first rows with digits each vote for the delimiter that leaves the least text."""
    numbered = (number for number, line in lines if re.match(r"(?!\s*[#%]).*?\d", line))
    last = next(islice(numbered, _VOTERS, None), math.inf)
    leftovers: dict[int, dict[str, int]] = defaultdict(dict)
    for candidate in candidates:
        with suppress(ModelError):
            for row in takewhile(lambda row: row.line <= last, _rows(lines, candidate)):
                texts = [cell for cell in row.cells if cell and not is_number(cell)]
                pieces = len(texts) + len(re.findall("[;\t]", "".join(texts)))
                if row.cells[1:] and any(map(is_number, row.cells)) and pieces * row.marked < 2:
                    leftovers[row.line][candidate] = pieces
    votes = Counter(min(texts, key=texts.__getitem__) for texts in leftovers.values())
    first = next((line for _, line in lines if re.match(r"\s*[^#%\s].*[\t;,|]", line)), " ")
    return max(candidates, key=lambda candidate: (votes[candidate], candidate in first))


def _without_comments(rows: list[Row], delimiter: str) -> list[Row]:
    """A line that starts with # or % is a comment, unless it fits as a row or as the header."""
    numeric = [row for row in rows if any(map(is_number, row.cells))]
    if not (plain := [row for row in numeric if not row.marked] or numeric):
        return [row for row in rows if not row.marked]
    width, labelled = usual_width(plain), any(is_name(row.cells[0]) for row in plain)
    above = (row for row in rows if row.line < plain[0].line and not row.marked)
    header = next((row.line for row in above if sum(map(bool, row.cells)) >= max(width - 1, 2)), 0)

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


def read_workbook(content: bytes, skip_rows: int, sheet: str | None) -> list[Row]:
    """The rows of one worksheet. Formulas give the values saved with them."""
    try:
        from python_calamine import CalamineError, load_workbook
    except ImportError as error:
        raise ModelError("a workbook needs python-calamine, of the 'excel' extra") from error
    try:
        book = load_workbook(BytesIO(content))
        names = [name for name in book.sheet_names if sheet in (None, name)]
        sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in names]
    except CalamineError as error:
        raise ModelError(
            f"is damaged, locked, or not an .xlsx, .xls or .ods file ({error})"
        ) from error
    if not names:
        raise ModelError(f"sheet={sheet!r} is not one of {book.sheet_names}")
    tables = {own.name: [*_sheet_rows(own)] for own in sheets}
    filled = [name for name in names if any(any(map(is_number, r.cells)) for r in tables[name])]
    if len(filled) > 1:
        raise ModelError(f"has numbers on {filled}; choose one, as in sheet={filled[0]!r}")
    return [row for row in tables[(filled or names)[0]] if row.line > skip_rows]


def _sheet_rows(sheet: Any) -> Iterator[Row]:
    for line, row in enumerate(sheet.to_python(False, preserve_errors=True), start=1):
        shown = (getattr(cell, "value", cell) for cell in row)  # such as "#DIV/0!" for an error
        cells = [str(x).removesuffix(".0" * isinstance(x, float)).strip() for x in shown]
        if filled := [*compress(row, cells)]:
            yield Row(line, cells, (isinstance(filled[0], str), isinstance(filled[-1], str)))
