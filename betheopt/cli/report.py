"""What a command prints: lines for people, and the same facts as JSON."""

import math
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from betheopt.foundations.frames import is_pandas
from betheopt.foundations.report import Rows, format_exp
from betheopt.foundations.result import Bounds, Exact, Result

_SHOWN_DIGITS = 40


class Report:
    """Each method adds one finding to `lines` and to `data`. Logarithms of 0 are JSON's null."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.data: dict[str, Any] = {}

    def matrix(self, matrix: Any) -> None:
        """The shape and labels that were read, so that a misread file cannot go unnoticed."""
        labels = [_labels(getattr(matrix, axis, [])) for axis in ("index", "columns")]
        described = [
            f"{name} labels {own[0]!r} to {own[-1]!r}" if own else f"no {name} labels"
            for name, own in zip(("row", "column"), labels, strict=True)
        ]
        self.lines.append(
            f"Read a {' x '.join(map(str, matrix.shape))} matrix: {'; '.join(described)}."
        )
        self.data |= {"shape": matrix.shape, "row_labels": labels[0], "column_labels": labels[1]}

    def graph(self, model: Any) -> None:
        self.lines.append(f"Read {model!r}.")
        self.data["variables"] = len(model.cardinalities)

    def bethe(self, result: Any, meaning: str) -> None:
        value = result.log_z_bethe
        self.data |= {
            "z_is": meaning,
            "status": result.status,
            "log_z_bethe": _finite(value),
            "z_bethe": format_exp(value),
            "gap": result.gap,
            "is_lower_bound": result.bound is not None,
            "at_vertex": result.at_vertex,
        }
        self.lines.append(f"Z is {meaning}. {getattr(result.model, 'note', None) or ''}".strip())
        if result.status == "infeasible":
            self.data["witness"] = str(result.witness)
            self.lines.append(f"Z = 0 (infeasible). {result.witness}")
            return
        gap = "" if result.gap is None else f", gap {result.gap:.1e}"
        claim = "a lower bound on Z" if result.bound else "an approximation of Z, and no bound"
        self.lines.append(f"log Z_B = {value:.11g} ({result.status}{gap})")
        self.lines.append(f"Z_B = {format_exp(value)}, the Bethe value: {claim}")

    def bounds(self, bounds: Bounds) -> None:
        self.lines += bounds.lines()
        self.data["bounds"] = {name: _finite(value) for name, value in vars(bounds).items()}

    def exact(self, exact: Exact) -> None:
        # Python refuses to print integers of thousands of digits.
        count = str(exact.count) if exact.count is not None and exact.log_z < 9000 else None
        in_full = f" = {count}" if count and 6 < len(count) <= _SHOWN_DIGITS else ""
        shown = count if count and len(count) <= 6 else format_exp(exact.log_z)
        self.lines.append(f"Z = {shown}{in_full}, exactly (log Z = {exact.log_z:.11g})")
        self.data["exact"] = {"log_z": _finite(exact.log_z), "count": count}

    def estimate(self, estimate: Any) -> None:
        how = f"with a standard error of {estimate.stderr:.2%}, by importance sampling"
        self.lines.append(
            f"Z is about {format_exp(estimate.log_z)}, "
            f"{how if estimate.size else 'counted with no need to sample'} "
            f"(log Z = {estimate.log_z:.8g})"
        )
        self.data["estimate"] = {
            name: _finite(getattr(estimate, name)) for name in ("log_z", "stderr", "ess")
        }

    def corrected(self, corrected: Any) -> None:
        self.lines.append(
            f"Z is about {format_exp(corrected.log_z)}, by the Gaussian correction, which is no "
            f"bound (log Z = {corrected.log_z:.8g})"
        )
        self.data["corrected"] = {"log_z": corrected.log_z}

    def marginals(self, result: Any) -> None:
        """The marginals of a Bethe result, or true ones, under a line that says which."""
        marginals, bethe = result.marginals, isinstance(result, Result)
        title = "Bethe marginals, which only approximate the true ones" if bethe else repr(result)
        self.data["marginals_are"] = "bethe" if bethe else result.method
        self.data["marginals_stderr"] = None if bethe else result.max_stderr
        self.lines.append(f"{title.splitlines()[0]}:")
        if isinstance(marginals, dict):
            self.data["marginals"] = {name: row.to_dict() for name, row in marginals.items()}
            for name, row in marginals.items():
                self.lines.append(f"{_text([name])}: {', '.join(map(_text, row.items()))}")
            return
        if sp.issparse(marginals):
            entries, labels = marginals.tocoo(), map(self.data.get, ("row_labels", "column_labels"))
            ends = (
                np.take(own, at) if own else at
                for own, at in zip(labels, entries.coords, strict=True)
            )
            rows = [*zip(*(own.tolist() for own in (*ends, entries.data)), strict=True)]
            self.lines.append("(row and column, by name or from 0, and probability)")
        else:
            rows = [row.tolist() for row in getattr(marginals, "values", marginals)]
        self.data["marginals"] = rows
        self.lines += map(_text, rows)

    def joint(self, query: list[Any], states: list[Any], joint: Any) -> None:
        chances = np.ravel(joint).tolist()
        rows = [(*own, p) for own, p in zip(product(*states), chances, strict=True)]
        self.data |= {"query": query, "joint": rows}
        self.lines += map(_text, [(*query, "probability"), *rows])

    def program(self, path: Path, value: float | None) -> None:
        self.lines.append(f"Wrote {path}, whose optimal value is {value}")
        self.data.setdefault("programs", []).append({"file": str(path), "value": _finite(value)})

    def comparison(self, trials: Rows[Any]) -> None:
        self.lines += trials.lines()
        self.data["trials"] = [
            {name: _finite(cell) for name, cell in trial._asdict().items()} for trial in trials
        ]


def _text(cells: Any) -> str:
    """Names and probabilities on one line. A name cannot send the terminal a control code."""
    words = (f"{cell:.6f}" if isinstance(cell, float) else str(cell) for cell in cells)
    return " ".join(word if word.isprintable() else repr(word) for word in words)


def _labels(axis: Any) -> list[str]:
    if is_pandas(axis, "RangeIndex"):
        return []
    return [" / ".join(map(str, name)) if isinstance(name, tuple) else str(name) for name in axis]


def _finite(value: Any) -> Any:
    return None if isinstance(value, float) and not math.isfinite(value) else value
