"""Models whose edges are the cells of a matrix."""

from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from betheopt.foundations.arrays import Ints, as_array, as_floats, as_integers, refuse
from betheopt.foundations.errors import ModelError, TooLargeError
from betheopt.foundations.frames import canonical, cells_of, is_pandas
from betheopt.models.names import in_order
from betheopt.stable.model.assignment import Assignment, Margin
from betheopt.stable.model.cells import Dense, Labelled, Sparse
from betheopt.stable.model.layout import Matrix, NodeValues, empty_weights, refuse_non_array
from betheopt.stable.model.stable_model import StableModel
from betheopt.stable.nodes.cardinality import Cardinalities
from betheopt.stable.nodes.side import Side

Loads: TypeAlias = "NodeValues | Sequence[Any] | Mapping[Any, Any]"

EDGE_LIMIT = 50_000_000
_SMALL = 2_500  # cells. The sides of such matrices are kept, since they cost more than the weights.


def permanent(
    weights: "Matrix | None" = None, *, log_weights: "Matrix | None" = None
) -> StableModel:
    """per(A) = Σ_σ ∏_i A[i, σ(i)]. A rectangular matrix must match all of its shorter side.

    Args:
        weights: A nonnegative array, SciPy sparse matrix or DataFrame. A 0 forbids its cell.
        log_weights: Its logarithm, in place of `weights`. Entries that a sparse matrix does not
            store are forbidden.

    Returns:
        A model with an edge for each cell. Marginals come back in the kind that went in.

    Raises:
        ModelError: If a weight is negative or not finite.
        TooLargeError: Past 50 million cells.

    Example:
        >>> import betheopt as bo
        >>> bo.exact(bo.models.permanent([[1, 2], [3, 4]])).count
        10
    """
    layout, values = _cells(weights, log_weights)
    rows, columns = layout.matrix_shape
    sides = (
        _at_most_one(layout, 0, int(rows > columns)),
        _at_most_one(layout, 1, int(columns > rows)),
    )
    return StableModel.assemble(*sides, layout, *values)


def matching(
    weights: "Matrix | None" = None,
    unmatched_rows: "NodeValues | None" = None,
    unmatched_cols: "NodeValues | None" = None,
    *,
    log_weights: "Matrix | None" = None,
    log_unmatched_rows: "NodeValues | None" = None,
    log_unmatched_cols: "NodeValues | None" = None,
) -> StableModel:
    """Partial matchings: each weighs its cells, times a factor for each line left unmatched.

    Args:
        weights: As for `permanent`. In data association, rows are tracks and columns detections.
        unmatched_rows: The weight of a missed detection: a number, 1 by default, or one a row.
        unmatched_cols: The weight of clutter, likewise.
        log_weights: In place of `weights`.
        log_unmatched_rows: In place of `unmatched_rows`.
        log_unmatched_cols: In place of `unmatched_cols`.

    Returns:
        A model whose results also give the chances `unmatched_rows` and `unmatched_cols`.

    Raises:
        ModelError: If a weight is negative or not finite, or a shape is wrong.

    Example:
        >>> import betheopt as bo
        >>> result = bo.exact(bo.models.matching([[0.6, 0.3]], 0.1), marginals=True)
        >>> result.marginals.round(3), result.unmatched_rows.round(3)
        (array([[0.6, 0.3]]), array([0.1]))
    """
    layout, values = _cells(weights, log_weights)
    rows = _at_most_one(layout, 0, unmatched_rows, log_unmatched_rows)
    columns = _at_most_one(layout, 1, unmatched_cols, log_unmatched_cols)
    return StableModel.assemble(rows, columns, layout, *values)


def assignment(
    weights: "Matrix | None" = None,
    rows: "Loads" = 1,
    cols: "Loads" = 1,
    *,
    log_weights: "Matrix | None" = None,
) -> StableModel:
    """The 0/1 matrices whose lines have the loads `rows` and `cols`, each weighing ∏ weights^x.

    A line with the range (lo, hi) has hi - lo spare places that may stay empty. That keeps the
    model real stable, and multiplies the weight of a matrix by C(hi - lo, k - lo), where k is the
    line's load. So middling loads are favoured, and Z counts the spare places too.

    Args:
        weights: As for `permanent`.
        rows: A number of cells or a range (lo, hi), ends included, for every row. Or one of those
            for each row, in a list, an array, a Series or a mapping. A tuple of two is a range even
            if there are two rows, and each of its ends may be a list with a number for each row.
        cols: The same for the columns.
        log_weights: In place of `weights`.

    Returns:
        A model with an edge for each cell. If no matrix has such loads, it is infeasible.

    Raises:
        ModelError: If a range is empty, or no line has a range and the two totals differ.
        TooLargeError: Past 50 million cells and spare places.

    Example:
        Two papers need one reviewer each, and each of two reviewers takes up to two.

        >>> import betheopt as bo
        >>> model = bo.models.assignment([[3, 1], [2, 1]], rows=1, cols=(0, 2))
        >>> bo.exact(model).count == 3 * 2 + 1 * 1 + 2 * 2 * (3 * 1 + 1 * 2)
        True
    """
    layout, values = _cells(weights, log_weights)
    return _table(layout, (_loads(layout, 0, rows), _loads(layout, 1, cols)), values)


def contingency_table(
    rows: ArrayLike,
    cols: ArrayLike,
    weights: "Matrix | None" = None,
    *,
    log_weights: "Matrix | None" = None,
) -> StableModel:
    """The 0/1 matrices with row sums `rows` and column sums `cols`, each weighing ∏ weights^x.

    Args:
        rows: The row sums. Labels come from `weights`, or from two pandas Series here.
        cols: The column sums.
        weights: As for `permanent`, and 1 by default. A weight of 0 forbids its cell.
        log_weights: In place of `weights`.

    Returns:
        A model with an edge for each cell. If no 0/1 matrix has these sums, it is infeasible.

    Raises:
        ModelError: If the two lists of sums have different totals.

    Example:
        >>> import betheopt as bo
        >>> bo.exact(bo.models.contingency_table([2, 2, 1], [1, 2, 2])).count
        5
    """
    given: tuple[Any, Any] = rows, cols
    layout: Dense | Sparse
    if weights is None and log_weights is None:
        shape, values = (len(_margin(rows, "rows")), len(_margin(cols, "cols"))), (None, None)
        labelled = is_pandas(rows, "Series") and is_pandas(cols, "Series")
        layout = Labelled(given[0].index, given[1].index) if labelled else Dense(shape)
        _check_size(layout.size)
    else:
        layout, values = _cells(weights, log_weights)
    margins = [
        _margin(layout.unwrap_nodes(axis, given[axis], name), name)
        for axis, name in enumerate(["rows", "cols"])
    ]
    if (lengths := tuple(map(len, margins))) != layout.matrix_shape:
        raise ModelError(f"weights has shape {layout.matrix_shape}, but the margins give {lengths}")
    return _table(layout, (Margin(margins[0], margins[0]), Margin(margins[1], margins[1])), values)


def fixed_margins(matrix: Matrix, *, forbidden: "Matrix | None" = None) -> StableModel:
    """All the 0/1 matrices with the row and column sums of this one. Its labels are kept.

    Args:
        matrix: A 0/1 array, sparse matrix or DataFrame.
        forbidden: True at the cells that must stay 0 (structural zeros). For the directed graphs
            with the degrees of a given one and no loops, pass the identity matrix.

    Returns:
        A model in which every such matrix has the weight 1.

    Raises:
        ModelError: If an entry is neither 0 nor 1, or `matrix` has a 1 in a forbidden cell.

    Example:
        >>> import betheopt as bo, numpy as np
        >>> cycle = [[0, 1, 0], [0, 0, 1], [1, 0, 0]]
        >>> bo.exact(bo.models.fixed_margins(cycle, forbidden=np.eye(3))).count
        2
    """
    given: Any = matrix
    refuse_non_array(given, "matrix")
    if sp.issparse(given):
        _check_size(given.shape[0] * given.shape[1])
        given = canonical(given).toarray()
    ones = as_floats(given, "matrix")
    if ones.ndim != 2:
        raise ModelError(f"matrix must have two dimensions, but has shape {ones.shape}")
    complaint = "must be 0 or 1 (only 0/1 tables are counted; matrix > 0 takes presence)"
    refuse((ones != 0) & (ones != 1), "matrix", complaint, ones)
    labelled = is_pandas(given, "DataFrame")
    layout = Labelled(given.index, given.columns) if labelled else Dense(ones.shape)
    model = contingency_table(*(layout.wrap_nodes(k, ones.sum(axis=1 - k)) for k in (0, 1)))
    if forbidden is None:
        return model
    barred = as_floats(layout.unwrap(forbidden, "forbidden"), "forbidden")
    refuse((barred != 0) & (barred != 1), "forbidden", "must be True or False", barred)
    refuse(barred * ones > 0, "matrix", "is 1 in a forbidden cell")
    return model.replaced(excluded=barred.ravel() > 0)


def _table(
    layout: Dense | Sparse, margins: tuple[Margin, Margin], values: tuple[Any, Any]
) -> StableModel:
    totals = [margin.high.sum() for margin in margins]
    if totals[0] != totals[1] and all((low == high).all() for low, high in margins):
        raise ModelError(f"the row sums total {totals[0]}, but the column sums total {totals[1]}")
    _check_size(layout.size + int(sum(margin.spares.sum(dtype=float) for margin in margins)))
    return Assignment.of(layout, margins, *values)


def _loads(layout: Dense | Sparse, axis: int, given: Any) -> Margin:
    """A margin from any of the forms that `assignment` takes."""
    name, count = ("rows", "cols")[axis], layout.matrix_shape[axis]

    def by_line(values: Any) -> Any:
        if isinstance(values, Mapping) and not isinstance(layout, Labelled):
            values = in_order(list(range(count)), values, name)
        if is_pandas(values, "DataFrame"):
            values = values.apply(tuple, axis=1)
        values = layout.unwrap_nodes(axis, values, name)
        if np.isscalar(values) or getattr(values, "ndim", None) == 0:
            return [values] * count
        if isinstance(values, range) or not isinstance(values, Collection) or len(values) != count:
            raise ModelError(
                f"{name} must be a number, a tuple (lo, hi) of numbers, or a list with one of "
                f"those for each of the {count} {layout.node_kinds[axis]}s, but has {values!r:.60}"
            )
        return list(values)

    is_range = isinstance(given, tuple) and len(given) == 2 and tuple not in map(type, given)
    lines = zip(*map(by_line, given), strict=True) if is_range else by_line(given)
    pairs = as_integers([line if np.ndim(line) else (line, line) for line in lines], name)
    if count and pairs.shape != (count, 2):
        raise ModelError(f"each entry of {name} must be a number or a range (lo, hi)")
    low, high = pairs.reshape(count, 2).T.copy()
    refuse(low > high, name, "is an empty range; put one number for each line in a list")
    return Margin(low, high)


def _cells(weights: Any, log_weights: Any) -> tuple[Dense | Sparse, tuple[Any, Any]]:
    """The layout of a matrix, and its entries as `weights` and `log_weights`."""
    if (weights is None) == (log_weights is None):
        raise ModelError("give either weights or log_weights")
    matrix = log_weights if weights is None else weights
    layout: Dense | Sparse
    if type(matrix) is np.ndarray and matrix.ndim == 2:
        layout, values = Dense(matrix.shape), matrix
    elif sp.issparse(matrix) and matrix.ndim == 2:
        _check_size(max(matrix.nnz, *matrix.shape))
        pattern = canonical(matrix)
        layout, values = Sparse(pattern, type(matrix)), pattern.data
        if weights is not None and values.dtype.kind != "c":
            _check_entries(layout, values)
    elif is_pandas(matrix, "DataFrame"):
        layout, values = Labelled(matrix.index, matrix.columns), cells_of(matrix)
    else:
        values = _two_dimensional(matrix)
        layout = Dense(values.shape)
    _check_size(layout.size)
    return layout, ((None, values) if weights is None else (values, None))


def _at_most_one(layout: Dense | Sparse, axis: int, empty: Any, log_empty: Any = None) -> Side:
    """The rows (axis 0) or the columns, each of which takes one cell or none."""
    is_plain = log_empty is None and (empty is None or isinstance(empty, int | float))
    if is_plain and type(layout) is Dense and layout.size <= _SMALL:
        return _small_side(layout.shape, axis, empty)
    return _side(layout, axis, empty, log_empty)


def _side(layout: Dense | Sparse, axis: int, empty: Any, log_empty: Any) -> Side:
    count = layout.matrix_shape[axis]
    given = empty_weights(layout, axis, count, empty, log_empty)
    return Side([Cardinalities(*layout.lines(axis), np.ones(count, np.int64), *given)])


@lru_cache(maxsize=256, typed=True)
def _small_side(shape: tuple[int, int], axis: int, empty: float | None) -> Side:
    return _side(Dense(shape), axis, empty, None)


def _two_dimensional(matrix: Any) -> Any:
    refuse_non_array(matrix, "weights")
    array = as_array(matrix, "weights")
    if array.shape == (0,):
        return array.reshape(0, 0)
    if array.ndim != 2:
        raise ModelError(f"weights must be a matrix, but has shape {array.shape}")
    return array


def _margin(sums: Any, name: str) -> Ints:
    margin = as_integers(sums, name)
    if margin.ndim != 1:
        raise ModelError(f"{name} must be a list of sums, but has shape {margin.shape}")
    return margin


def _check_entries(layout: Sparse, values: Any) -> None:
    """Name a faulty sparse entry by its cell, not by its place in storage."""
    faulty = np.flatnonzero(~((values >= 0) & (values < np.inf)))[:1]
    for (row, column), value in zip(layout.keys(faulty), values[faulty], strict=True):
        raise ModelError(
            f"weights[{row}, {column}] must be finite and nonnegative, but is {value:g}"
        )


def _check_size(edges: int) -> None:
    if edges > EDGE_LIMIT:
        raise TooLargeError(f"the model would have {edges:,} cells; the limit is {EDGE_LIMIT:,}")
