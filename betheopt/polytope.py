"""The polytope L_E of a real-stable model: its vertices, faces and inequalities."""

from betheopt.stable.polytope import (
    Inequality,
    constraints,
    contains,
    solve_over,
    violated_inequalities,
    violated_inequality,
)

__all__ = [
    "Inequality",
    "constraints",
    "contains",
    "solve_over",
    "violated_inequalities",
    "violated_inequality",
]
