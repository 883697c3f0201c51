"""The Conic Benchmark Format, in which CBLIB keeps its problems and MOSEK and JuMP read them."""

import gzip
from collections.abc import Iterator
from os import PathLike, fspath
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from betheopt.conic.cone_form import ConeForm, sense
from betheopt.foundations.errors import ModelError


def write_cbf(problem: cp.Problem, path: str | PathLike[str]) -> None:
    """Write a CVXPY problem in the Conic Benchmark Format, with the same optimal value.

    The file has free variables x, a linear objective, and rows Ax + b in the cones L=, L+, Q, EXP,
    POW or the semidefinite cone. A quadratic objective becomes a cone Q, and parameters take their
    current values. The format's EXP is x₀ >= x₁ exp(x₂/x₁), the reverse of `cp.ExpCone`'s order.

    Args:
        problem: A DCP problem in continuous variables, such as one of `bo.programs(model)`.
        path: The file to write. A name that ends in ".gz" is compressed.

    Raises:
        ModelError: If the problem has integer variables or a Bethe atom, or its data are not
            finite.

    Example:
        >>> import pathlib, tempfile, cvxpy as cp, betheopt as bo
        >>> x = cp.Variable()
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "entropy.cbf")
        ...     bo.write_cbf(cp.Problem(cp.Maximize(cp.entr(x)), [x <= 1]), path)
        ...     print(*path.read_text().split()[:16])
        VER 3 OBJSENSE MAX VAR 2 1 F 2 CON 4 2 L+ 1 EXP 3
    """
    if not isinstance(problem, cp.Problem):
        raise ModelError(
            "write_cbf takes a cp.Problem, such as one of bo.programs(model), "
            f"not a {type(problem).__name__}"
        )
    sections = _sections(ConeForm(problem, quadratic=False), sense(problem))
    text = "\n".join(f"{key}\n" + "".join(lines) for key, lines in sections if lines)
    with (gzip.open if fspath(path).endswith(".gz") else open)(path, "wb") as file:
        file.write(text.encode("ascii"))


def _sections(form: ConeForm, sign: int) -> Iterator[tuple[str, list[str]]]:
    """Each keyword with its lines, in the order that the format fixes."""
    cones, size = form.cones, len(form.c)
    kinds = [("L=", cones.zero), ("L+", cones.nonnegative)]
    kinds += [("Q", rows) for run in cones.second_order for rows in run]
    kinds += [("EXP", rows[::-1]) for rows in cones.exponential]
    kinds += [(f"@{k}:POW", rows) for k, rows in enumerate(cones.power)]
    listed = [f"{name} {len(rows)}\n" for name, rows in kinds if len(rows)]
    weights = [f"2\n{alpha!r}\n{1 - alpha!r}\n" for alpha in cones.alphas.tolist()]
    rows = np.concatenate([rows for _, rows in kinds])

    yield "VER", ["3\n"]
    yield "POWCONES", weights and [f"{len(weights)} {2 * len(weights)}\n", *weights]
    yield "OBJSENSE", ["MIN\n" if sign > 0 else "MAX\n"]
    yield "VAR", [f"{size} 1\n", f"F {size}\n"]
    yield "PSDCON", _table(np.array([len(square) for square in cones.semidefinite]))
    yield "CON", listed and [f"{len(rows)} {len(listed)}\n", *listed]
    yield "OBJACOORD", _table(np.arange(size), sign * form.c)
    yield "OBJBCOORD", [f"{sign * form.offset!r}\n"] if form.offset else []
    A = sp.coo_array(-form.A[rows])
    yield "ACOORD", _table(A.row, A.col, A.data)
    yield "BCOORD", _table(np.arange(len(rows)), form.b[rows])
    lower = [
        (k, i, j, s[i, j])
        for k, s in enumerate(cones.semidefinite)
        for i, j in np.argwhere(np.tri(len(s)))
    ]
    matrix, i, j, rows = np.array(lower, dtype=int).reshape(-1, 4).T
    scale, H = np.where(i == j, 1, np.sqrt(0.5)), sp.coo_array(-form.A[rows])
    yield "HCOORD", _table(matrix[H.row], H.col, i[H.row], j[H.row], scale[H.row] * H.data)
    yield "DCOORD", _table(matrix, i, j, scale * form.b[rows])


def _table(*columns: Any) -> list[str]:
    """A count, and the rows whose last entry is not 0. `repr` keeps every bit of a float."""
    kept = (column[columns[-1] != 0].tolist() for column in columns)
    lines = [" ".join(map(repr, row)) + "\n" for row in zip(*kept, strict=True)]
    return lines and [f"{len(lines)}\n", *lines]
