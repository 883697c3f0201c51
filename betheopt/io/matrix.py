"""`read_matrix`: one door to every format that holds a matrix."""

import re
from tokenize import TokenError
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from betheopt.foundations.errors import ModelError, TooLargeError
from betheopt.io.files import FilePath, extension, naming, read_bytes, read_text
from betheopt.io.market import MAX_SIDE, read_market
from betheopt.io.rows import Options, below_titles, read_workbook, split_text

if TYPE_CHECKING:
    import pandas as pd

_REMEDY = (
    "save it as UTF-8 CSV or .xlsx, or name its encoding, as in encoding='cp1252' or "
    "encoding='utf-16'"
)


def read_matrix(
    path: FilePath,
    *,
    header: bool | None = None,
    label_columns: int | None = None,
    footer_rows: int | None = None,
    footer_columns: int | None = None,
    skip_rows: int | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    edges: bool | None = None,
) -> "pd.DataFrame | np.ndarray | sparse.coo_array":
    """Read a matrix from delimited text, a workbook (.xlsx, .xls or .ods), .npy or .mtx.

    The options describe a table. One left as None is decided from the file if the file is
    unambiguous; if not, a `ModelError` says where the doubt lies and which option settles it.

    Args:
        path: The file. All but .npy may be compressed (.gz, .bz2 or .xz).
        header: Whether the first row names the columns.
        label_columns: How many columns on the left name the rows. Several give a `MultiIndex`.
        footer_rows: How many rows at the bottom to leave out: totals or notes.
        footer_columns: The same for columns on the right.
        skip_rows: How many lines at the top of the file to leave out, blank ones included.
        delimiter: The character between cells. A space stands for any run of spaces and tabs,
            and "" makes each digit a cell.
        decimal: The decimal mark, "." or ",".
        sheet: The name of the worksheet, if a workbook has several.
        encoding: The encoding of a text table, if it is not UTF-8.
        edges: Whether each line lists a row, a column and perhaps a weight.

    Returns:
        A DataFrame for a table, with a `RangeIndex` on an axis that has no labels, and exact
        integers if every entry is whole; an ndarray for .npy; a `coo_array` for Matrix Market,
        and for edges one that has the names of its rows and columns in `index` and `columns`.

    Raises:
        ModelError: If the file is damaged or ambiguous. The message names the line and column.
        TooLargeError: If it declares over 10^7 rows or columns, or 10^9 entries.

    Example:
        >>> import pathlib, tempfile
        >>> import betheopt as bo
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "moths.csv")
        ...     _ = path.write_text("moth;fen;heath\\nemperor;0;1\\ntiger;1;1")
        ...     bo.read_matrix(path).loc["emperor"].to_dict()
        {'fen': 0, 'heath': 1}
    """
    kind = extension(path)
    counts = {
        "label_columns": label_columns,
        "footer_rows": footer_rows,
        "footer_columns": footer_columns,
    }
    with naming(path):
        for name, count in (counts | {"skip_rows": skip_rows}).items():
            if count is not None and not (hasattr(count, "__index__") and count >= 0):
                raise ModelError(f"{name}={count!r} must be a nonnegative whole number")
        if decimal not in (None, ".", ","):
            raise ModelError(f"decimal={decimal!r} must be '.' or ','")
        if kind in (".npy", ".mtx"):
            _refuse_given(header=header, skip_rows=skip_rows, delimiter=delimiter, **counts)
            _refuse_given(decimal=decimal, sheet=sheet, encoding=encoding, edges=edges)
            return _read_npy(path) if kind == ".npy" else read_market(read_bytes(path))

        from betheopt.io.edges import read_edges  # pandas is slow to import
        from betheopt.io.table import read_table

        if kind in (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"):
            _refuse_given(delimiter=delimiter, encoding=encoding)
            rows, used = read_workbook(read_bytes(path), skip_rows or 0, sheet), None
        else:
            _refuse_given(sheet=sheet)
            text = read_text(path, encoding or "UTF-8", _REMEDY)
            if edges is None and re.match(r"% *(bip|a?sym) ", text):
                raise ModelError("has the banner of a KONECT list of edges; pass edges=True")
            rows, used = split_text(text, skip_rows or 0, delimiter, decimal)
        options = header, label_columns, footer_rows, footer_columns, decimal, edges
        rows = below_titles(rows[: max(len(rows) - (footer_rows or 0), 0)], used)
        read = read_edges if edges else read_table
        return read(rows, Options(*options, used, used != delimiter))


def _refuse_given(**options: object) -> None:
    for name, value in options.items():
        if value is not None:
            raise ModelError(f"{name}={value!r} does not apply to this kind of file")


def _read_npy(path: FilePath) -> np.ndarray:
    """The real matrix in a .npy file, with its own dtype."""
    try:
        # A memory map never unpickles, and checks the declared size without allocating it.
        with np.errstate(over="raise"):
            stored = np.lib.format.open_memmap(path, mode="r")
    # NumPy evaluates the header as a Python literal, and lets that parser's errors through.
    except (ValueError, TypeError, ArithmeticError, SyntaxError, TokenError) as error:
        raise ModelError(f"is truncated, or not a .npy file of numbers ({error})") from error
    if stored.ndim != 2 or stored.dtype.kind not in "biuf":
        raise ModelError(f"holds {stored.dtype.name} of shape {stored.shape}, not a real matrix")
    if max(stored.shape) > MAX_SIDE:
        raise TooLargeError(f"declares shape {stored.shape}; the limit is {MAX_SIDE:,} a side")
    return np.array(stored)
