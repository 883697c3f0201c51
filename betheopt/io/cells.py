"""What the text of a cell means: a number, a name or nothing."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal

import numpy as np

_MAX_DIGITS = 4000
_BOOLEANS = {"true": 1, "false": 0}
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d{1,9})?", re.IGNORECASE)
_MISSING = re.compile(r"[-–—.?]*|#?n/?a|null|none|[-+]?(nan|inf|infinity)|#.*[!?]", re.IGNORECASE)
# Such as 1 234,5 or 50% or 1/3: not read, but never to be mistaken for a name.
_FORMATTED = re.compile(r"[-+−<>~$€£(]*\d[\d\s.,']*(/\d+)?[%$€£)*]*")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


def is_number(cell: str) -> bool:
    """Whether the cell is a number, with either decimal mark, or TRUE or FALSE."""
    return bool(_NUMBER.fullmatch(cell)) or cell.lower() in _BOOLEANS


def is_name(cell: str) -> bool:
    """Whether the cell is text, and no attempt at a number or a missing value."""
    return not (is_number(cell) or _MISSING.fullmatch(cell) or _FORMATTED.fullmatch(cell))


def is_text(cells: Sequence[str] | np.ndarray) -> bool:
    """Whether some of these cells are names, and none is a number."""
    return not any(map(is_number, cells)) and any(map(is_name, cells))


def numbers(cells: np.ndarray, decimal: str | None, delimiter: str | None) -> np.ndarray:
    """Exact integers if every cell is whole, and otherwise floats.

    Raises:
        ValueError: With the end of a sentence on a cell, and then that cell.
    """
    text, values = "".join(cells), np.full(len(cells), np.nan)
    decimal = decimal or _decimal_mark(cells, text, delimiter)
    if "_" not in text and not (decimal == "," and "." in text):  # `float` would pass 1_0.
        with suppress(ValueError):
            spelled = cells if decimal == "." else (cell.replace(",", ".") for cell in cells)
            values = np.fromiter(map(float, spelled), np.float64, len(cells))
    # Outside this range a float may have overflowed, underflowed or lost an integer's last digit.
    unsure = ~((values != 0) & (np.abs(values) < 2.0**53))
    exact = {cell: _exactly(cell, decimal) for cell in dict.fromkeys(cells[unsure])}
    values[unsure] = 0
    whole = (n == n.to_integral_value() and n.adjusted() < _MAX_DIGITS for n in exact.values())
    if (values % 1).any() or not all(whole):
        parsed = {cell: to_float(number, cell) for cell, number in exact.items()}
    else:
        parsed, values = {cell: int(n) for cell, n in exact.items()}, values.astype(np.int64)
        if any(abs(number) >= 2**63 for number in parsed.values()):
            values = values.astype(object)
    values[unsure] = np.fromiter(map(parsed.__getitem__, cells[unsure]), values.dtype)
    return values


def _exactly(cell: str, decimal: str) -> Decimal:
    if not is_number(cell):
        fault = "is not a plain finite number" if cell else "is empty; write 0 if that is meant"
        raise ValueError(fault, cell)
    if ("," if decimal == "." else ".") in cell:
        raise ValueError(f"has a thousands separator, if decimal={decimal!r}", cell)
    return Decimal(_BOOLEANS.get(cell.lower(), cell.replace(",", ".")))


def _decimal_mark(cells: np.ndarray, text: str, delimiter: str | None) -> str:
    """The mark in use, unless every use of it could as well separate thousands."""
    # Where cells are split at semicolons, a point is as likely to separate thousands as a comma.
    for mark in (mark for mark in (",." if delimiter == ";" else ",") if mark in text):
        marked = [cell for cell in cells if mark in cell and is_number(cell)]
        if not all(map(_THOUSANDS.fullmatch, marked)):
            return mark
        if marked:
            remedy = f"pass decimal={mark!r}, or save the file without thousands separators"
            raise ValueError(f"may hold a decimal mark or a separator; {remedy}", marked[0])
    return "."


def to_float(exact: Decimal, cell: str) -> float:
    """The nearest float, unless that would turn the number into zero or infinity."""
    value = float(exact)
    if exact and not 0 < abs(value) < math.inf:
        raise ValueError("is outside the range of a float; rescale, or store logarithms", cell)
    return value


def preview(cells: np.ndarray) -> str:
    """The first few cells, for a message."""
    return ", ".join([*cells[:3], "..."] if len(cells) > 3 else cells).replace("\n", " ")[:80]
