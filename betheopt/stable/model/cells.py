"""The layouts of models whose edges are the cells of a matrix: dense, labelled or sparse."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
import scipy.sparse as sp

from betheopt.foundations.arrays import Floats, Ints, as_floats, owners
from betheopt.foundations.errors import ModelError
from betheopt.foundations.frames import aligned, canonical, cells_of, is_pandas
from betheopt.stable.model.layout import Layout


class Dense(Layout):
    """Every cell of a matrix is an edge, row by row."""

    node_kinds = ("row", "column")

    def __init__(self, shape: tuple[int, int]) -> None:
        super().__init__(shape[0] * shape[1])
        self.shape = self.matrix_shape = shape

    def lines(self, axis: int) -> tuple[Ints, Ints]:
        """The edges by rows (axis 0) or by columns (axis 1), and where each line starts."""
        rows, columns = self.matrix_shape
        if axis == 0:
            return np.arange(self.shown), columns * np.arange(rows + 1)
        edges = np.arange(columns)[:, None] + columns * np.arange(rows)
        return edges.ravel(), rows * np.arange(columns + 1)

    def keys(self, edges: Ints) -> list[Any]:
        rows, columns = np.divmod(edges, max(self.shape[1], 1))
        return list(zip(self.node_names(0, rows), self.node_names(1, columns), strict=True))

    def number(self, key: Any) -> int:
        try:
            return int(np.ravel_multi_index(key, self.shape))
        except (TypeError, ValueError) as error:
            raise ModelError(f"the model has no cell {key!r}") from error


class Labelled(Dense):
    """A dense matrix as a DataFrame, whose labels name the cells."""

    def __init__(self, index: Any, columns: Any) -> None:
        super().__init__((len(index), len(columns)))
        self.axes = index.copy(), columns.copy()  # An index has a name that can be changed.

    def number(self, key: Any) -> int:
        try:
            cell = [axis.get_loc(label) for axis, label in zip(self.axes, key, strict=True)]
        except (KeyError, TypeError, ValueError) as error:
            raise ModelError(f"the model has no cell labelled {key!r}") from error
        if not all(isinstance(position, Integral) for position in cell):
            raise ModelError(f"more than one cell is labelled {key!r}")
        return super().number(tuple(cell))

    def wrap(self, values: Floats) -> Any:
        import pandas as pd

        return pd.DataFrame(super().wrap(values), *(axis.copy() for axis in self.axes))

    def unwrap(self, values: Any, name: str, absent: float = 0.0) -> Any:
        if is_pandas(values, "DataFrame"):
            values = cells_of(aligned(aligned(values, self.axes[0], name).T, self.axes[1], name).T)
        return super().unwrap(values, name, absent)

    def node_names(self, side: int, nodes: Ints) -> list[Any]:
        return self.axes[side][nodes].tolist()

    def wrap_nodes(self, side: int, values: Floats) -> Any:
        import pandas as pd

        return pd.Series(values, self.axes[side].copy())

    def unwrap_nodes(self, side: int, values: Any, name: str) -> Any:
        import pandas as pd

        values = pd.Series(dict(values)) if isinstance(values, Mapping) else values
        return aligned(values, self.axes[side], name) if is_pandas(values, "Series") else values


class Sparse(Layout):
    """The stored entries of a sparse matrix are the edges, row by row."""

    node_kinds = ("row", "column")

    def __init__(self, pattern: Any, kind: type) -> None:
        """`pattern` is in canonical CSR form, and `kind` is the class that went in."""
        super().__init__(pattern.nnz)
        self.indices, self.indptr, self.matrix_shape = (
            pattern.indices,
            pattern.indptr,
            pattern.shape,
        )
        self.kind = kind

    def lines(self, axis: int) -> tuple[Ints, Ints]:
        """See `Dense.lines`."""
        stored = np.arange(self.shown), self.indices, self.indptr
        numbered = sp.csr_array(stored, shape=self.matrix_shape)
        numbered = numbered.tocsc() if axis else numbered
        return numbered.data, numbered.indptr.astype(np.int64)

    def keys(self, edges: Ints) -> list[Any]:
        rows = np.searchsorted(self.indptr, edges, side="right") - 1
        return list(zip(rows.tolist(), self.indices[edges].tolist(), strict=True))

    def number(self, key: Any) -> int:
        row, column = divmod(Dense(self.matrix_shape).number(key), self.matrix_shape[1])
        found = np.flatnonzero(self.indices[self.indptr[row] : self.indptr[row + 1]] == column)
        if not len(found):
            raise ModelError(f"the sparse model has no entry at {key!r}")
        return int(self.indptr[row] + found[0])

    def wrap(self, values: Floats) -> Any:
        stored = values[: self.shown], self.indices.copy(), self.indptr.copy()
        return self.kind(sp.csr_array(stored, shape=self.matrix_shape))

    def unwrap(self, values: Any, name: str, absent: float = 0.0) -> Any:
        if np.shape(values) != self.matrix_shape:
            return super().unwrap(values, name, absent)
        given = canonical(values) if sp.issparse(values) else None
        if given is None:
            dense = as_floats(values, name) if np.ma.is_masked(values) else np.asarray(values)
            rows, columns = np.nonzero(dense != absent)
            entries = dense[rows, columns]
        else:
            stored = given.data != absent
            rows, columns = owners(given.indptr)[stored], given.indices[stored]
            entries = given.data[stored]
        width = self.matrix_shape[1]
        ours, theirs = owners(self.indptr) * width + self.indices, rows * width + columns
        if not (known := np.isin(theirs, ours)).all():
            stray = divmod(int(theirs[~known][0]), width)
            raise ModelError(f"{name} has an entry at {stray}, where the sparse model has none")
        unwrapped = np.full(self.shown, absent, dtype=float if absent else entries.dtype)
        unwrapped[np.searchsorted(ours, theirs)] = entries
        return unwrapped
