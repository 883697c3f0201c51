"""The polytope L_E of a real-stable model: its vertices, faces and inequalities."""

from betheopt.stable.polytope import (
    Decomposition,
    Inequality,
    common_base,
    constraints,
    contains,
    decompose,
    dimension,
    max_weight_base,
    solve_over,
    violated_inequalities,
    violated_inequality,
)

__all__ = [
    "Decomposition",
    "Inequality",
    "common_base",
    "constraints",
    "contains",
    "decompose",
    "dimension",
    "max_weight_base",
    "solve_over",
    "violated_inequalities",
    "violated_inequality",
]
