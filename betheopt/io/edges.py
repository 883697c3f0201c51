"""Tables that list a matrix's entries: a row, a column and perhaps a weight on each line."""

import numpy as np
import pandas as pd
from scipy import sparse

from betheopt.foundations.arrays import repeats
from betheopt.foundations.errors import ModelError
from betheopt.io.cells import is_name, preview
from betheopt.io.rows import ReadOptions, Row
from betheopt.io.table import to_block, values_in


class EdgeMatrix(sparse.coo_array):
    """A sparse matrix whose rows and columns have the names `index` and `columns`."""

    index: pd.Index
    columns: pd.Index


def read_edges(rows: list[Row], options: ReadOptions) -> EdgeMatrix:
    """The matrix, with its rows and columns in the order of their names or numbers."""
    block = to_block(rows, options).iloc[:, options.label_columns :]
    cells, header = block.to_numpy(), options.header
    if (width := cells.shape[1]) not in (2, 3):
        raise ModelError(
            f"has {width} columns, where an edge has a row, a column and perhaps a weight; "
            "label_columns=N and footer_columns=N leave out others on the left and the right"
        )
    if header is None:
        first, second = ([*map(is_name, line)] for line in (cells[0], cells[:2][-1]))
        if (header := all(first)) == (first == second):
            raise ModelError(
                f"line {block.index[0]} ({preview(cells[0])}) may name the columns; pass "
                "header=True if so, or header=False if it is an edge"
            )
    lines, ends = block.index[int(header) :], cells[int(header) :, :2]
    for line in lines[(ends == "").any(axis=1)][:1]:
        raise ModelError(f"line {line} does not name both a row and a column")
    axes = [pd.Index(sorted(set(own), key=lambda n: (len(n) * n.isdecimal(), n))) for own in ends.T]
    row, col = (axis.get_indexer(own) for axis, own in zip(axes, ends.T, strict=True))
    for line in lines[repeats(row * len(axes[1]) + col) > 0][:1]:
        raise ModelError(f"line {line} repeats an earlier edge; merge the two")
    weights = values_in(block, int(header), 2, options) if width == 3 else np.ones(len(ends), int)
    if weights.dtype == object:
        raise ModelError("has a whole weight of 2^63 or more, which a sparse matrix cannot hold")
    matrix = EdgeMatrix((weights.ravel(), (row, col)), tuple(map(len, axes)))
    matrix.index, matrix.columns = axes
    return matrix
