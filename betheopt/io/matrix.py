"""`read_matrix`: one door to every format that holds a matrix."""

import re
from tokenize import TokenError
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from betheopt.foundations.errors import ModelError, TooLargeError
from betheopt.io.files import FilePath, extension, naming, read_bytes, read_text
from betheopt.io.market import MAX_SIDE, read_market
from betheopt.io.rows import ReadOptions, below_titles, read_workbook, split_text

if TYPE_CHECKING:
    import pandas as pd

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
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
    options = ReadOptions(
        header, label_columns, footer_rows, footer_columns, delimiter, decimal, edges
    )
    with naming(path):
        _check(
            options._asdict() | {"skip_rows": skip_rows, "sheet": sheet, "encoding": encoding}, kind
        )
        if kind in (".npy", ".mtx"):
            return _read_npy(path) if kind == ".npy" else read_market(read_bytes(path))

        from betheopt.io.edges import read_edges  # pandas is slow to import
        from betheopt.io.table import read_table

        if kind in _WORKBOOKS:
            rows, used = read_workbook(read_bytes(path), skip_rows or 0, sheet), None
        else:
            text = read_text(path, encoding or "UTF-8", _REMEDY)
            if re.match(r"% *sym ", text):
                raise ModelError("lists each edge of an undirected graph once, so is half a matrix")
            if edges is None and re.match(r"% *(bip|asym) ", text):
                raise ModelError("has the banner of a KONECT list of edges; pass edges=True")
            rows, used = split_text(text, skip_rows or 0, delimiter, decimal)
        rows = below_titles(rows[: max(len(rows) - (footer_rows or 0), 0)], used)
        return (read_edges if edges else read_table)(rows, options._replace(separator=used))


def _check(options: dict[str, Any], kind: str) -> None:
    foreign = ("delimiter", "encoding") if kind in _WORKBOOKS else ("sheet",)
    for name, value in (option for option in options.items() if option[1] is not None):
        if kind in (".npy", ".mtx") or name in foreign:
            raise ModelError(f"{name}={value!r} does not apply to this kind of file")
        if name.endswith(("rows", "columns")) and not (hasattr(value, "__index__") and value >= 0):
            raise ModelError(f"{name}={value!r} must be a nonnegative whole number")
        if name == "decimal" and value not in (".", ","):
            raise ModelError(f"decimal={value!r} must be '.' or ','")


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
