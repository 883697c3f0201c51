"""How results print: huge numbers, summaries and tables."""

import html
import math
import sys
from collections.abc import Iterable
from copy import copy
from typing import TYPE_CHECKING, Any, Self, TypeVar

if TYPE_CHECKING:
    import pandas as pd

Row = TypeVar("Row")


def format_exp(log_value: float) -> str:
    """exp(log_value) to three significant figures, such as 6.71e16, at any magnitude."""
    if not math.isfinite(log_value):
        return "0" if log_value < 0 else "infinite"
    if abs(log_value) > 1e12:  # The leading digits are lost in the logarithm's round-off.
        return f"10^{log_value / math.log(10):.6g}"
    exponent, fraction = divmod(log_value / math.log(10), 1)
    mantissa, carry = f"{10**fraction:.2e}".split("e")
    power = int(exponent) + int(carry)
    return f"{float(f'{mantissa}e{power}'):g}" if -4 <= power < 6 else f"{mantissa}e{power}"


def counted(number: int, noun: str) -> str:
    """The number with its noun, in the plural if need be."""
    return f"{number:,} {noun}{'s' * (number != 1)}"


class Summary:
    """An object that prints as a few lines of text, in notebooks too."""

    note: str | None = None  # a last line: what a reader of Z must be told about its terms

    def noted(self, note: str | None) -> Self:
        """The same, with this note."""
        if note is None:
            return self
        vars(twin := copy(self))["note"] = note
        return twin

    def lines(self) -> Iterable[str]:
        """The lines that `print` shows."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n".join(self.lines()) + (f"\n  {self.note}" if self.note else "")

    def __str__(self) -> str:
        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"  # A label may not fit it.
        return repr(self).encode(encoding, "backslashreplace").decode(encoding)

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


class Rows(Summary, tuple[Row, ...]):
    """A tuple of named tuples of one type, such as a result's `history`. It prints as a table.

    Example:
        >>> import numpy as np, betheopt as bo
        >>> history = bo.spa(bo.models.permanent(np.ones((3, 3)))).history
        >>> history.to_frame()["solver"].tolist()
        ['SPA']
    """

    def to_frame(self) -> "pd.DataFrame":
        """The same table as a pandas DataFrame."""
        import pandas as pd

        return pd.DataFrame(list(self))

    def lines(self) -> Iterable[str]:
        if not self:
            return ["(no rows)"]
        fields: tuple[str, ...] = getattr(self[0], "_fields", ())
        names = [name for name in fields if any(getattr(row, name) is not None for row in self)]
        cells = [names, *([_cell(name, getattr(row, name)) for name in names] for row in self)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def _cell(name: str, value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.12g}" if name == "value" else f"{value:.3g}"
    return "-" if value is None else str(value)
